//! Verdicts that come in later than the command that asked for them: after a bundle's trip, or an
//! interruption.

use hone_core::{Result, text};
use hone_ledger::Round;

use super::submission::settle_pending;
use super::verdict_reply;
use super::workbench::Workbench;
use crate::active_run::ActiveRun;
use crate::halt::Halt;
use crate::harness::Harness;
use crate::settings::Agent;
use crate::tools::reply::{ToolError, ToolReply};

/// Settles whatever was left waiting and can be settled now.
pub async fn catch_up(harness: &Harness) -> Result<()> {
    let run = &harness.run;
    propose_held(harness).await?;
    let old_best = run.store.best()?.attempt;
    settle_pending(harness).await?;
    let best = run.store.best()?.attempt;
    if best == old_best {
        return Ok(());
    }
    // A person's round that was begun meanwhile goes on from the new best.
    for mut round in run.ledger().open_rounds()? {
        if is_manual(&round) && round.parent == old_best && !has_submissions(run, round.number)? {
            round.parent = best;
            run.store.redirect(&round)?;
        }
    }
    Ok(())
}

/// Makes pending attempts of the kernels whose sweeps have come back.
async fn propose_held(harness: &Harness) -> Result<()> {
    let run = &harness.run;
    for held in run.store.held()? {
        let Some(round) = run.ledger().round(held.round)? else {
            continue;
        };
        match Workbench::new(harness, round)?.propose_held(&held).await {
            Ok(()) => run.store.release(&held.candidate)?,
            Err(ToolError::Halt(Halt::Deferred(_))) => {}
            Err(ToolError::Halt(Halt::Fault(error))) => return Err(error),
            Err(ToolError::Mistake(error)) => {
                run.note(format!("a kernel cannot be taken up: {error}"));
            }
        }
    }
    Ok(())
}

pub fn is_manual(round: &Round) -> bool {
    round.proposer == Agent::Manual.proposer()
}

pub fn has_submissions(run: &ActiveRun, round: u32) -> Result<bool> {
    Ok(!run.ledger().attempts_in(round)?.is_empty()
        || run.store.held()?.iter().any(|held| held.round == round))
}

/// How many kernels have no verdict yet.
pub fn count_waiting(run: &ActiveRun) -> Result<usize> {
    Ok(run.ledger().pending_attempts()?.len() + run.store.held()?.len())
}

/// A further line that gives that count. It is empty if no kernel waits.
pub fn waiting_line(run: &ActiveRun) -> Result<String> {
    Ok(match count_waiting(run)? {
        0 => String::new(),
        count => format!(
            "\nStill without a verdict: {}.",
            text::count(count, "kernel")
        ),
    })
}

/// What `hone submit` would have said of each of a person's attempts that was settled late. Each is
/// returned once.
pub fn take(harness: &Harness) -> Result<Vec<ToolReply>> {
    let run = &harness.run;
    let mut numbers = harness.settled_late.take();
    numbers.sort_unstable();
    let mut replies = Vec::new();
    for number in numbers {
        let attempt = run.attempt(number)?;
        if let Some(round) = run.round_of(&attempt)?.filter(is_manual) {
            let reply = verdict_reply::for_earlier_attempt(harness, round.number, &attempt)?;
            replies.push(reply);
        }
    }
    Ok(replies)
}
