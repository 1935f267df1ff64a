//! Racing the best kernel against the baseline and the best rivals. Each optimization was measured
//! against another kernel at another time, so a run's result is not their product, but a race of
//! its own.

use std::time::Duration;

use hone_core::comparison::Comparison;
use hone_core::verdict::{Failure, Verdict};
use hone_core::{Error, Result, text};
use hone_ledger::{AttemptStatus, Purpose};

use crate::active_run::ActiveRun;
use crate::halt::Halt;
use crate::harness::Harness;
use crate::report::summary::start_attempt;

/// Which earlier races on this kind of device need not be repeated.
#[derive(Clone, Copy)]
pub enum Reuse {
    Any,
    Undisturbed,
}

/// Races the best against the baseline, and against the task's `start`.
pub async fn race_best(harness: &Harness, reuse: Reuse) -> Result<(), Halt> {
    let Harness { run, evaluator, .. } = harness;
    let best = run.store.best()?;
    let Some(attempt) = best.attempt else {
        return Ok(());
    };
    let mut opponents = vec![(Purpose::Final, run.store.baseline().clone())];
    if let Some(start) = start_attempt(run.ledger(), &run.task)?
        && start.attempt != attempt
    {
        opponents.push((Purpose::FinalOverStart, run.store.version(start.attempt)?));
    }
    run.working("measuring the result");
    let will_do = |earlier: Verdict| match reuse {
        Reuse::Any => true,
        Reuse::Undisturbed => !earlier.race().is_some_and(Comparison::was_disturbed),
    };
    let mut outcome = Ok(());
    for (purpose, opponent) in opponents {
        let earlier = run.ledger().current_verdict(attempt, purpose)?;
        if earlier.is_some_and(will_do) {
            continue;
        }
        match evaluator
            .evaluate(purpose, &best.candidate, &opponent)
            .await
        {
            Ok(judgement) => run.store.add_judgement(attempt, &judgement)?,
            // The other race still goes into the same bundle.
            Err(deferral @ Halt::Deferred(_)) => outcome = Err(deferral),
            Err(fault) => return Err(fault),
        }
    }
    outcome
}

/// Races the best against each rival that is the fastest on some workload. The run's result stands
/// without these races, so none begins once the time is up, and a rival that fails gets only a note.
pub async fn race_best_rivals(harness: &Harness) -> Result<(), Halt> {
    let Harness { run, evaluator, .. } = harness;
    let best = run.store.best()?;
    let Some(attempt) = best.attempt else {
        return Ok(());
    };
    let mut earlier = run.ledger().races_with_rivals(attempt)?;
    earlier.retain(|(_, verdict)| verdict.race().is_some_and(|race| !race.was_disturbed()));
    let mut outcome = Ok(());
    for rival in run.rivals_to_beat()? {
        let has_raced = earlier.iter().any(|(name, _)| *name == rival.name);
        let is_stopped =
            *run.watcher.interrupt.borrow() || harness.stop.time.left() == Some(Duration::ZERO);
        if has_raced || is_stopped {
            continue;
        }
        run.working(format!("racing the result against {}", rival.name));
        match evaluator.race_against(&best.candidate, rival).await {
            Ok(judgement) => run.store.add_judgement(attempt, &judgement)?,
            Err(Halt::Fault(fault)) => {
                let why = text::first_line(&fault.message);
                run.note(format!("the race against {} failed: {why}", rival.name));
            }
            // The other races still go into the same bundle.
            Err(deferral) => outcome = Err(deferral),
        }
    }
    outcome
}

/// After a change of device, driver or tools, this times the rivals again, and the best, which may
/// not even be correct any more. Otherwise it does nothing.
pub async fn remeasure(harness: &Harness) -> Result<(), Halt> {
    let Harness { run, evaluator, .. } = harness;
    if evaluator.take_device_change() {
        evaluator.race_rivals().await?;
    }
    let Some(best) = run.store.best()?.attempt else {
        return Ok(());
    };
    if was_promoted_here(run, best)? {
        return Ok(());
    }
    race_best(harness, Reuse::Any).await?;
    if let Some(verdict) = run.ledger().current_verdict(best, Purpose::Final)?
        && verdict.rejection().is_some()
    {
        let word = verdict.word();
        let message = format!("the best kernel fails here ({word}): {}", verdict.reason());
        let hint = "go on where it was made, or begin another run here";
        return Err(Error::machine(message).hint(hint).into());
    }
    Ok(())
}

fn was_promoted_here(run: &ActiveRun, attempt: u32) -> Result<bool> {
    let promotion = run.ledger().current_verdict(attempt, Purpose::Promotion)?;
    Ok(promotion.is_some())
}

/// Why the best kernel cannot stay the best.
pub enum Withdrawal {
    /// It breaks `allow_slower` on the named workloads.
    TooSlow(String),
    /// It was wrong, or crashed.
    Failed(Box<Verdict>),
}

/// What the best kernel's final races hold against it, if anything.
pub fn grounds_to_withdraw(run: &ActiveRun) -> Result<Option<Withdrawal>> {
    let Some(best) = run.store.best()?.attempt else {
        return Ok(None);
    };
    let Some(last) = run.ledger().current_verdict(best, Purpose::Final)? else {
        return Ok(None);
    };
    if let Some(race) = last.comparison()
        && (race.workloads.len() > 1 || race.memory.is_some())
        && let Some(workloads) = race.slower_names()
    {
        return Ok(Some(Withdrawal::TooSlow(workloads)));
    }
    // A kernel that fails only after the run has moved is still the best for its own device.
    if !was_promoted_here(run, best)? {
        return Ok(None);
    }
    let has_failed = |verdict: &Verdict| {
        let failure = verdict.rejection().map(|rejection| rejection.failure);
        matches!(failure, Some(Failure::Wrong | Failure::Crashed))
    };
    let with_rivals = run.ledger().races_with_rivals(best)?.into_iter();
    let mut races = std::iter::once(last).chain(with_rivals.map(|(_, verdict)| verdict));
    let failed = races.find(has_failed);
    Ok(failed.map(|verdict| Withdrawal::Failed(Box::new(verdict))))
}

pub fn withdraw_best(run: &ActiveRun, grounds: Withdrawal) -> Result<()> {
    let (status, why) = match grounds {
        Withdrawal::TooSlow(workloads) => (
            AttemptStatus::Correct,
            format!("slower than the baseline on {workloads}"),
        ),
        Withdrawal::Failed(last) => (AttemptStatus::of(&last), last.reason()),
    };
    run.note(format!("the best kernel is withdrawn: {why}"));
    run.store.withdraw_best(status, &why)
}
