//! A proposer that takes no time, with which `hone bench --harness` measures hone's own cost.

use hone_core::{CallState, Cost};
use hone_ledger::{Call, CallPurpose, Round};
use hone_llm::Reservation;
use serde_json::json;

use crate::halt::Halt;
use crate::harness::Harness;
use crate::round::brief::Brief;
use crate::round::rules::RoundEnd;
use crate::round::workbench::Workbench;
use crate::tools::request::{Submission, Via};

/// Does the work of a model's round that wins nothing: a brief, one call, and one attempt.
pub async fn round(harness: &Harness, round: Round) -> Result<RoundEnd, Halt> {
    let number = round.number;
    let brief = Brief::of(harness, &round, Via::Tools).await?;
    let mut bench = Workbench::new(harness, round)?;
    bench.wants_profiles = false;
    let edited = format!("{}// {number}\n", harness.run.task.baseline.source());
    let call = Call {
        round: Some(number),
        purpose: CallPurpose::Proposal,
        about: None,
        model: "stand-in",
        instructions: None,
        sent: &[json!(brief.round)],
    };
    // A real call looks up what is left first.
    harness.spending.left()?;
    let open = harness.spending.open_call(&call, 0, Cost::default())?;
    open.close(CallState::Answered, Cost::default(), &edited)?;
    bench.draft = bench.draft.with_source(edited);
    bench.submit(Submission::new("Change a comment")).await?;
    Ok(RoundEnd::Completed)
}
