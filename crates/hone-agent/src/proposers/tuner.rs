//! The tuner as proposer. Each round sweeps a batch of knob settings, and submits the winner.

use hone_core::Result;
use hone_ledger::{Ending, Proposal};

use crate::active_run::ActiveRun;
use crate::halt::Halt;
use crate::harness::Harness;
use crate::round::rules::RoundEnd;
use crate::round::submission::submit;
use crate::settings::Agent;
use crate::tuning::{Gate, describe_changes, kernel_to_tune, sweep};

/// How much of the kernel's settings the tuner has tried on this kind of device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Coverage {
    None,
    Some,
    All,
}

pub fn coverage(run: &ActiveRun) -> Result<Coverage> {
    let Some((_, space)) = kernel_to_tune(run)? else {
        return Ok(Coverage::All);
    };
    let tried = run.ledger().trials(&space.kernel)?;
    if space.untried(&tried, 1, &mut rand::rng()).is_empty() {
        Ok(Coverage::All)
    } else if tried.is_empty() {
        Ok(Coverage::None)
    } else {
        Ok(Coverage::Some)
    }
}

pub async fn round(harness: &Harness, round: u32) -> Result<RoundEnd, Halt> {
    let run = &harness.run;
    // The round was cut off after its attempt, and has only to be closed.
    if !run.ledger().attempts_in(round)?.is_empty() {
        return Ok(RoundEnd::Completed);
    }
    let Some((kernel, space)) = kernel_to_tune(run)? else {
        return Ok(RoundEnd::CutShort(Ending::Exhausted));
    };
    let result = sweep(harness, &kernel, &space, Some(round), Gate::None).await?;
    let Some(winner) = result.winner() else {
        let ending = harness.stop.ending();
        return Ok(ending.map_or(RoundEnd::Completed, RoundEnd::CutShort));
    };
    let candidate = kernel.with_setting(winner)?;
    let same_files = run.ledger().attempts_of(&candidate.digest())?;
    let has_verdict = same_files
        .iter()
        .any(|earlier| !earlier.probe && !earlier.outdated);
    if *winner == space.current() || has_verdict {
        run.note("no new setting beat the present one");
        return Ok(RoundEnd::Completed);
    }
    let hypothesis = format!("Set {}", describe_changes(&space.current(), winner));
    let proposal = Proposal::new(candidate, hypothesis, &Agent::Tuner.proposer(), Some(round));
    submit(harness, &proposal).await?;
    Ok(RoundEnd::Completed)
}
