//! Ending a run: measuring its result, naming its ending, and writing what it leaves behind.

use hone_core::{Error, Result, text};
use hone_ledger::Ending;

use super::dispatcher::try_dispatching;
use super::final_race::{
    Reuse, Withdrawal, grounds_to_withdraw, race_best, race_best_rivals, withdraw_best,
};
use crate::active_run::ActiveRun;
use crate::halt::{Deferral, Halt};
use crate::harness::Harness;
use crate::report::summary::Summary;
use crate::research::{expansion, lessons};
use crate::round::submission::settle_pending;
use crate::round::{folder, late_verdicts};
use crate::tools::reply::ToolReply;

/// A run that has ended or paused.
pub struct Ended {
    pub summary: Summary,
    /// The verdicts of a person's attempts that this command found pending, and settled.
    pub late_verdicts: Vec<ToolReply>,
    /// What ended the run, if that was a fault.
    pub fault: Option<Error>,
}

impl Ended {
    pub fn into_result(self) -> Result<Summary> {
        self.fault.map_or(Ok(self.summary), Err)
    }
}

/// Even after a fault, what was gained is measured.
pub async fn finish(harness: &Harness, ended: Result<Ending, Halt>) -> Result<Ended> {
    let run = &harness.run;
    let is_complete = ended.as_ref().is_ok_and(|ending| is_complete(*ending));
    let measured = measure_result(harness, is_complete).await;
    let ended = match ended.and_then(|ending| measured.map(|()| ending)) {
        Ok(ending) => Ok(ending),
        Err(Halt::Deferred(_)) => Ok(ending_for_deferral(harness)),
        Err(Halt::Fault(fault)) => Err(fault),
    };
    // On a full disk even this fails, and then the first fault is the one to tell.
    let recorded = run.store.end(*ended.as_ref().unwrap_or(&Ending::Failed));
    let ended = ended.and_then(|ending| recorded.map(|()| ending));

    // The run's result stands without a reading list or a lesson.
    let mut listed = Ok(());
    if ended == Ok(Ending::Plateau) {
        listed = expansion::suggest_reading(&harness.researcher).await;
    }
    if let Err(error) = listed.and(lessons::write(&harness.researcher)) {
        run.note(error.message);
    }

    let mut summary = Summary::of(&run.home, run.ledger())?;
    let late_verdicts = late_verdicts::take(harness)?;
    let waiting = late_verdicts::count_waiting(run)?;
    // From scratch, the baseline may be in no commit, and the package falls back to it.
    let mut exported = Ok(());
    if summary.confirmed && !run.settings.from_scratch {
        exported = write_standalone_branch(run, &summary);
    }
    if waiting > 0 {
        let kernels = text::count(waiting, "kernel");
        let note = format!("still without a verdict: {kernels}");
        summary.notes.push(note);
    }
    if let Err(error) = exported {
        let note = format!("the branch `standalone` was not written: {error}");
        summary.notes.push(note);
    }
    let applied = apply_in_place(run, &mut summary);
    let fault = ended.err().map(|fault| with_resume_hint(run, fault));
    Ok(Ended {
        summary,
        late_verdicts,
        fault: fault.or(applied.err()),
    })
}

/// Whether the search has run its course, and has not just paused or been stopped.
fn is_complete(ending: Ending) -> bool {
    match ending {
        Ending::Rounds
        | Ending::Attempts
        | Ending::Budget
        | Ending::Tokens
        | Ending::Time
        | Ending::Plateau
        | Ending::Exhausted
        | Ending::Finished => true,
        Ending::NoHeadroom
        | Ending::Planned
        | Ending::Manual
        | Ending::Waiting
        | Ending::Interrupted
        | Ending::Failed => false,
    }
}

/// Without bundles, a job is deferred only when the run stops while the job is queued. The ending
/// is then whatever stopped the run.
pub fn ending_for_deferral(harness: &Harness) -> Ending {
    match harness.stop.ending() {
        Some(ending) if !harness.run.settings.placement.is_bundle() => ending,
        _ => Ending::Waiting,
    }
}

/// Leaves as the best a kernel that was correct, and within `allow_slower`, in its final races.
async fn measure_result(harness: &Harness, is_complete: bool) -> Result<(), Halt> {
    let run = &harness.run;
    if run.settings.defers_last_races() {
        if !is_complete {
            return Ok(());
        }
        // A kernel that still waits may yet become the best.
        if late_verdicts::count_waiting(run)? > 0 {
            return Err(Deferral::bundle().into());
        }
    }
    loop {
        let mut dispatched = Ok(());
        if is_complete {
            dispatched = try_dispatching(harness).await;
        }
        // The best is raced even if a dispatcher's verdict is deferred, or meets a fault.
        let raced = race_best(harness, Reuse::Undisturbed).await;
        if matches!(raced, Err(Halt::Deferred(_))) && run.settings.defers_last_races() {
            // These go into the same bundle.
            race_best_rivals(harness).await?;
        }
        raced?;
        dispatched?;
        // No kernel is withdrawn on the word of one disturbed race.
        if let Some(Withdrawal::TooSlow(_)) = grounds_to_withdraw(run)? {
            race_best(harness, Reuse::Undisturbed).await?;
        }
        if is_complete && grounds_to_withdraw(run)?.is_none() {
            if run.settings.placement.is_bundle() && late_verdicts::count_waiting(run)? > 0 {
                return Err(Deferral::bundle().into());
            }
            race_best_rivals(harness).await?;
        }
        let Some(grounds) = grounds_to_withdraw(run)? else {
            break;
        };
        withdraw_best(run, grounds)?;
        folder::check_out(run, &run.leader()?.candidate)?;
        settle_pending(harness).await?;
    }
    if !is_complete {
        return Ok(());
    }
    // The folder may hold an attempt that lost.
    let best = run.store.best()?;
    if run.may_show(&best) {
        folder::check_out(run, &best.candidate)?;
    }
    Ok(())
}

fn write_standalone_branch(run: &ActiveRun, summary: &Summary) -> Result<()> {
    let export = hone_export::export(&run.home, run.ledger(), summary.findings())?;
    run.store.set_standalone(&export.files)
}

fn apply_in_place(run: &ActiveRun, summary: &mut Summary) -> Result<()> {
    let Some(checkout) = &run.settings.in_place else {
        return Ok(());
    };
    let applied =
        hone_export::in_place::apply(&run.home, run.ledger(), &run.task, run.device(), checkout)?;
    summary.applied = applied.files;
    summary.notes.extend(applied.notes);
    Ok(())
}

fn with_resume_hint(run: &ActiveRun, mut fault: Error) -> Error {
    let resume = format!("nothing is lost: `hone resume {}` goes on", run.store.id());
    fault.hint = Some(match fault.hint {
        Some(hint) => format!("{hint}\n{resume}"),
        None => resume,
    });
    fault
}
