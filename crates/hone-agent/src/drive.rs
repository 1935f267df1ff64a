//! The loop: rounds until an ending.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::pin;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hone_core::{Error, Result, Task};
use hone_ledger::{Home, Ledger, Proposal, Round};

use crate::ending::{Ended, end, measure_again, waiting};
use crate::first_plan::ensure_plan;
use crate::lineage::MIN_ALIVE;
use crate::model::{self, Client};
use crate::research::{self, Reader};
use crate::{
    Agent, Ending, Event, OutsideSettings, Plan, Program, Session, Settings, WaitingStart, Watcher,
    headroom, outside, rehearsal, tuner,
};

/// So many rounds in a row in which an outside agent or a model's service fails, with nothing
/// handed in, end the run.
const MAX_FAILURES: u32 = 3;

/// What is asked of one sitting, and not kept with the run.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Wishes {
    /// Added to the plan.
    pub guidance: Vec<String>,
    pub plan_only: bool,
}

pub(crate) enum Proposer {
    Tuner,
    Model(Box<Client>),
    Outside(OutsideSettings),
    Manual,
    StandIn,
}

impl Proposer {
    /// Fails at once, before any work, if the agent could do none.
    fn new(task: &Task, settings: &Settings) -> Result<Self> {
        match &settings.agent {
            Agent::Tuner => tuner::require_knobs(task, settings).map(|()| Self::Tuner),
            Agent::Model(model) if settings.budget.usd.is_some() && model.price.is_none() => {
                Err(model::unknown_price(&model.name))
            }
            Agent::Model(model) => Ok(Self::Model(Box::new(Client::new(model, settings.budget)?))),
            Agent::Outside(outside) => outside
                .check(settings.budget)
                .map(|()| Self::Outside(outside.clone())),
            Agent::Manual => Ok(Self::Manual),
        }
    }

    /// Returns an ending that cut the round short. The inner error is a failure of the agent's, or
    /// of its service's.
    async fn round(
        &self,
        session: &Session<'_>,
        round: Round,
    ) -> (u32, Result<Result<Option<Ending>>>) {
        let number = round.number;
        let ended = match self {
            Self::Tuner => tuner::round(session, number).await.map(Ok),
            Self::Model(client) => model::round(client, session, round).await,
            Self::Outside(settings) => outside::round(settings, session, round).await,
            Self::Manual => Ok(Ok(Some(Ending::Manual))),
            Self::StandIn => rehearsal::round(session, round).await.map(|()| Ok(None)),
        };
        (number, ended)
    }

    fn last_error(&self) -> Option<Error> {
        match self {
            Self::Model(client) => client.last_error(),
            _ => None,
        }
    }

    async fn research(&self, session: &Session<'_>) -> Result<Option<Ending>> {
        let reader = match (&session.reader, self) {
            (Some(client), _) => Reader::Model(client),
            (_, Self::Model(client)) => Reader::Model(client),
            (_, Self::Outside(settings)) => Reader::Outside(settings),
            (_, Self::Tuner | Self::Manual | Self::StandIn) => return Ok(Some(Ending::Plateau)),
        };
        research::research(session, &reader).await
    }
}

pub async fn start(
    home: &Home,
    task: Task,
    settings: Settings,
    wishes: &Wishes,
    watcher: Watcher<'_>,
) -> Result<Ended> {
    let proposer = Proposer::new(&task, &settings)?;
    Plan::default().with_guidance(&wishes.guidance)?;
    let asked = Some(WaitingStart::new(&task, &settings, wishes))
        .filter(|_| settings.placement.is_bundle());
    let created = Session::create(home, task, settings, watcher).await;
    if let Some(asked) = asked.filter(|_| created.as_ref().is_err_and(Error::is_waiting)) {
        asked.keep(home)?;
    }
    let session = created?;
    end(&session, drive(&session, &proposer, wishes).await).await
}

pub async fn resume(
    home: &Home,
    ledger: Ledger,
    settings: Settings,
    wishes: &Wishes,
    watcher: Watcher<'_>,
) -> Result<Ended> {
    let proposer = Proposer::new(&ledger.task()?, &settings)?;
    Plan::of_run(home, &ledger.record()?.run)?
        .unwrap_or_default()
        .with_guidance(&wishes.guidance)?;
    let has_new_api = matches!((ledger.settings::<Settings>()?.agent, &settings.agent),
        (Agent::Model(before), Agent::Model(now)) if before.api != now.api);
    let session = Session::resume(home, ledger, settings, watcher).await?;
    // What was said over one cannot be sent over another.
    if has_new_api {
        session
            .run
            .ledger()
            .open_rounds()?
            .iter()
            .try_for_each(|round| session.run.close_round(round.number))?;
    }
    session.run.go_on()?;
    end(&session, drive(&session, &proposer, wishes).await).await
}

pub(crate) async fn drive(
    session: &Session<'_>,
    proposer: &Proposer,
    wishes: &Wishes,
) -> Result<Ending> {
    warn(session, proposer);
    // The guidance must not be lost if the run has to wait.
    session.revise_plan("Add the user's guidance", |plan| {
        plan.guide(&wishes.guidance)
    })?;
    measure_again(session).await?;
    let headroom = headroom::measure(session).await?;
    session.tell(Event::Headroom(&headroom));
    if headroom.is_none() && !session.settings.go_on {
        return Ok(Ending::NoHeadroom);
    }
    try_start(session).await?;
    if !matches!(proposer, Proposer::Manual) && !session.run.ledger().pending_attempts()?.is_empty()
    {
        return Err(Error::waiting("an attempt waits for its verdict"));
    }
    if wishes.plan_only || !matches!(proposer, Proposer::Tuner) {
        ensure_plan(session).await?;
    }
    match proposer {
        _ if wishes.plan_only => Ok(Ending::Planned),
        Proposer::Manual => Ok(Ending::Manual),
        _ => committing(session, rounds(session, proposer)).await,
    }
}

fn warn(session: &Session, proposer: &Proposer) {
    let Settings {
        budget,
        from_scratch,
        ..
    } = session.settings;
    if let Proposer::Outside(outside) = proposer
        && (budget.usd.is_some() || budget.tokens.is_some())
    {
        session.note(outside.caveat());
    }
    let has_shell = matches!(
        proposer,
        Proposer::Manual
            | Proposer::Outside(OutsideSettings {
                program: Program::Codex | Program::Command,
                ..
            })
    );
    if from_scratch && has_shell {
        session.note(
            "hone shows nothing of the baseline, but from scratch cannot be enforced on an agent \
             with a shell, which can read it",
        );
    }
}

/// Commits what `rounds` has deferred, whenever it comes to wait.
async fn committing(
    session: &Session<'_>,
    rounds: impl Future<Output = Result<Ending>>,
) -> Result<Ending> {
    let (mut rounds, mut committed) = (pin!(rounds), Ok(()));
    let ending = poll_fn(|context| {
        let progress = rounds.as_mut().poll(context);
        if let Err(fault) = session.run.commit() {
            session.halt(Ending::Failed);
            committed = Err(fault);
        }
        progress
    })
    .await;
    committed.and(ending)
}

/// Keeps up to `parallel` rounds open, until one meets an ending and the others have come to rest.
async fn rounds(session: &Session<'_>, proposer: &Proposer) -> Result<Ending> {
    let name = session.settings.agent.proposer();
    let (ours, others): (VecDeque<_>, _) = session
        .run
        .ledger()
        .open_rounds()?
        .into_iter()
        .partition(|round| round.proposer == name);
    others
        .iter()
        .try_for_each(|round| session.run.close_round(round.number))?;
    let (mut cut_off, mut open, mut ended, mut failures) = (ours, FuturesUnordered::new(), None, 0);
    let attempts_before = session.run.ledger().record()?.attempts;
    let mut last_failure = None;
    // One round's end and the next one's beginning go to the disk with that one's first call.
    let close = |number| session.run.defer(|| session.run.close_round(number));
    loop {
        while ended.is_none() {
            match next_round(session, proposer, open.len(), &mut cut_off) {
                Ok(Next::Round(round)) => open.push(proposer.round(session, round)),
                Ok(Next::Wait) => break,
                Ok(Next::Research) => ended = proposer.research(session).await.transpose(),
                Ok(Next::MeasureAgain) => ended = measure_again(session).await.err().map(Err),
                Ok(Next::End(ending)) => ended = Some(Ok(ending)),
                Err(fault) => ended = Some(Err(fault)),
            }
        }
        // A round is never dropped: it may have a call or a job in flight.
        if matches!(ended, Some(Err(_))) {
            session.halt(Ending::Failed);
        }
        let Some((number, result)) = open.next().await else {
            break;
        };
        let closed =
            match result.or_else(|error| waiting(session, error).map(|ending| Ok(Some(ending)))) {
                Ok(Ok(None)) => close(number).map(|()| failures = 0),
                Ok(Ok(Some(ending))) => {
                    // Running out of rounds is foreseen while they are still open, so what cuts one
                    // short comes first.
                    if matches!(ended, None | Some(Ok(Ending::Rounds))) {
                        ended = Some(Ok(ending));
                    }
                    Ok(())
                }
                // One that fails from the first is more likely set up wrongly than unlucky.
                Ok(Err(failure)) if failures + 1 < MAX_FAILURES && number > 1 => {
                    session.note(&failure.message);
                    last_failure = Some(failure);
                    close(number).map(|()| failures += 1)
                }
                Ok(Err(fault)) | Err(fault) => Err(fault),
            };
        if let Err(fault) = closed
            && !matches!(ended, Some(Err(_)))
        {
            ended = Some(Err(fault));
        }
    }
    let ending = ended.unwrap_or(Ok(Ending::Rounds))?;
    let has_met_a_cap = matches!(
        ending,
        Ending::Rounds | Ending::Budget | Ending::Tokens | Ending::Time
    );
    let has_no_attempt = session.run.ledger().record()?.attempts == attempts_before;
    // A cap that the service's failures have used up is not why the run has nothing to show.
    match last_failure.or_else(|| proposer.last_error()) {
        Some(error) if has_met_a_cap && has_no_attempt => Err(Error {
            message: format!(
                "the run ran out of {ending} with no attempt: {}",
                error.message
            ),
            ..error
        }),
        _ => Ok(ending),
    }
}

enum Next {
    Round(Round),
    /// For an open one to close.
    Wait,
    Research,
    MeasureAgain,
    End(Ending),
}

fn next_round(
    session: &Session,
    proposer: &Proposer,
    open: usize,
    cut_off: &mut VecDeque<Round>,
) -> Result<Next> {
    let (ledger, plateau) = (session.run.ledger(), session.settings.plateau);
    let (closed, of) = (ledger.closed_rounds()?, session.settings.budget.rounds);
    let is_tuner = matches!(proposer, Proposer::Tuner);
    let ending = match () {
        _ if is_tuner && open == 0 && cut_off.is_empty() && tuner::is_exhausted(session)? => {
            Some(Ending::Exhausted)
        }
        _ if of.is_some_and(|most| closed as usize + open >= most as usize) => Some(Ending::Rounds),
        _ if is_tuner
            && !tuner::is_untried_here(session)?
            && plateau.is_reached(&ledger.round_speedups(0, plateau.rounds)?) =>
        {
            Some(Ending::Plateau)
        }
        _ => None,
    };
    if let Some(ending) = session.must_stop().or(ending) {
        return Ok(Next::End(ending));
    }
    // The first round has the plan to itself, and fills the prompt cache for the others.
    if open
        >= if is_tuner || closed == 0 {
            1
        } else {
            session.parallel() as usize
        }
    {
        return Ok(Next::Wait);
    }
    let round = match cut_off.pop_front() {
        Some(round) => round,
        None if session.has_moved.get() => {
            return Ok(if open > 0 {
                Next::Wait
            } else {
                Next::MeasureAgain
            });
        }
        None if is_tuner => session
            .run
            .open_round("tuner", None, session.run.best()?.attempt)?,
        // A plateau holds up only new rounds.
        None if session.is_research_due()? => {
            return Ok(if open > 0 { Next::Wait } else { Next::Research });
        }
        None => {
            let direction = session.direction()?;
            // With more room than directions, one round at a time looks for further ones.
            let may_look = || {
                Ok::<_, Error>(
                    open >= MIN_ALIVE
                        && ledger
                            .open_rounds()?
                            .iter()
                            .all(|round| round.direction.is_some()),
                )
            };
            if direction.is_none() && open > 0 && !may_look()? {
                return Ok(Next::Wait);
            }
            let parent = session.starting_point(direction.as_deref())?;
            session.run.defer(|| {
                session
                    .run
                    .open_round(&session.settings.agent.proposer(), direction, parent)
            })?
        }
    };
    session.announce(&round, of)?;
    Ok(Next::Round(round))
}

/// The task's `start` is an attempt like any other, so that no proposer is credited with it.
async fn try_start(session: &Session<'_>) -> Result<()> {
    let Some(start) = session.settings.start_of(&session.task).cloned() else {
        return Ok(());
    };
    if let Some(why) = start.unsuited_to(&session.environment.device.architecture) {
        session.note(format!("the start is left out: {why}"));
    } else if session.must_stop().is_none()
        && session.run.ledger().attempt_of(&start.digest())?.is_none()
    {
        session
            .submit(&Proposal::new(
                start,
                "Begin from the given start".into(),
                "task",
                None,
            ))
            .await?;
    }
    Ok(())
}
