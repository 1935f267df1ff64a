//! The real loop, ledger and repository, with a proposer that takes no time. With stand-ins to
//! judge, all that is left is our own cost.

use hone_core::{Result, Task};
use hone_ledger::{Call, CallPurpose, CallState, Cost, Home, Round};
use serde_json::json;

use crate::brief::{Brief, Via};
use crate::drive::{Proposer, drive};
use crate::workbench::{Refusal, Workbench};
use crate::{Agent, Direction, Session, Settings, Watcher, Wishes};

pub async fn run(home: &Home, task: Task, settings: Settings, watcher: Watcher<'_>) -> Result<()> {
    let settings = Settings {
        agent: Agent::Manual,
        sources: 0,
        tries: u32::MAX,
        start: false,
        counters: false,
        ..settings
    };
    let session = Session::create(home, task, settings, watcher).await?;
    let directions = (0..session.parallel().max(8))
        .map(|number| Direction::new(&format!("Direction {number}"), 1.1, ""));
    session.revise_plan("Plan", |plan| plan.add(directions))?;
    drive(&session, &Proposer::StandIn, &Wishes::default())
        .await
        .map(drop)
}

/// As a model's that wins nothing: a brief, one call, and one attempt.
pub(crate) async fn round(session: &Session<'_>, round: Round) -> Result<()> {
    let (brief, number) = (Brief::of(session, &round, Via::Tools).await?, round.number);
    let mut bench = Workbench::new(session, round)?;
    let (sent, edited) = (
        [json!(brief.round)],
        format!("{}// {number}\n", session.task.baseline.source()),
    );
    let call = Call {
        round: Some(number),
        purpose: CallPurpose::Proposal,
        about: None,
        model: "stand-in",
        instructions: None,
        sent: &sent,
    };
    session.left()?;
    session.grant(&call, 0, Cost::default())?.close(
        CallState::Answered,
        Cost::default(),
        &edited,
    )?;
    bench.draft = bench.draft.with_source(edited);
    bench
        .hand_in("Change a comment")
        .await
        .map(drop)
        .map_err(|(Refusal::Mistake(error) | Refusal::Fault(error))| error)
}
