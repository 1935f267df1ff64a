//! From a proposal to its row in the ledger: commit, verdict, review, and a second race.

use futures_util::future::join_all;
use hone_core::Result;
use hone_core::comparison::Comparison;
use hone_core::verdict::{Verdict, Win};
use hone_ledger::{Attempt, Judgement, Proposal, Purpose};

use super::review;
use crate::event::Event;
use crate::halt::{Halt, unless_deferred};
use crate::harness::Harness;

/// An attempt with its verdict.
pub struct Settled {
    pub attempt: Attempt,
    pub first: Verdict,
    /// The confirmation, if the first verdict was a win and no reviewer objected.
    pub second: Option<Verdict>,
}

/// Commits a proposal, has it judged against the best, and promotes it if it wins twice.
pub async fn submit(harness: &Harness, proposal: &Proposal) -> Result<Settled, Halt> {
    let run = &harness.run;
    run.ledger().check_task()?;
    let attempt = run.attempt(run.store.propose(proposal)?)?;
    let first = judge_against_best(harness, &attempt).await?;
    settle(harness, &attempt, first).await
}

/// Settles the attempts that were cut off, or whose results a bundle has brought. Any whose results
/// are still to come stay pending.
pub async fn settle_pending(harness: &Harness) -> Result<()> {
    let pending = harness.run.ledger().pending_attempts()?;
    let judging = pending
        .iter()
        .map(|attempt| judge_against_best(harness, attempt));
    let mut judged = Vec::new();
    for (attempt, first) in pending.iter().zip(join_all(judging).await) {
        judged.extend(unless_deferred(first)?.map(|first| (attempt, first)));
    }
    // The fastest goes first, since every promotion makes the other winners race again.
    let speedup = |first: &Judgement| first.verdict.ratio().map_or(0.0, |ratio| ratio.speedup);
    judged.sort_by(|(_, a), (_, b)| speedup(b).total_cmp(&speedup(a)));
    for (attempt, first) in judged {
        let Some(settled) = unless_deferred(settle(harness, attempt, first).await)? else {
            continue;
        };
        harness.settled_late.borrow_mut().push(attempt.attempt);
        if harness.run.settings.placement.is_bundle() {
            let evaluator = &harness.evaluator;
            evaluator.profile_for_verdict(&settled.attempt).await?;
        }
    }
    Ok(())
}

async fn judge_against_best(harness: &Harness, attempt: &Attempt) -> Result<Judgement, Halt> {
    let Harness { run, evaluator, .. } = harness;
    let candidate = run.store.version(attempt.attempt)?.candidate;
    let best = run.store.best()?;
    run.working(format!("judging attempt {}", attempt.attempt));
    if attempt.probe {
        return evaluator.evaluate(Purpose::Probe, &candidate, &best).await;
    }
    evaluator.prefetch_verdict(&candidate, &best)?;
    evaluator
        .evaluate(Purpose::Verdict, &candidate, &best)
        .await
}

async fn settle(harness: &Harness, attempt: &Attempt, first: Judgement) -> Result<Settled, Halt> {
    // A kernel that did not beat an earlier best would not beat the present one either.
    if first.verdict.is_win() && !review::objects(harness, attempt, &first.verdict).await? {
        return try_promotion(harness, attempt, first).await;
    }
    Ok(Settled {
        attempt: record(harness, attempt.attempt, &[&first], None)?,
        first: first.verdict,
        second: None,
    })
}

/// Races a winner again. The best cannot change until the result stands in the ledger.
async fn try_promotion(
    harness: &Harness,
    attempt: &Attempt,
    mut first: Judgement,
) -> Result<Settled, Halt> {
    let Harness { run, evaluator, .. } = harness;
    let number = attempt.attempt;
    let _best_is_fixed = evaluator.lock_best().await;
    let best = run.store.best()?;
    let mut against_old_best = None;
    if best.commit != first.against_commit {
        against_old_best = Some(first);
        first = judge_against_best(harness, attempt).await?;
    }
    let mut second = None;
    if first.verdict.is_win() {
        run.working(format!(
            "confirming attempt {number} on fresh inputs, in fresh processes"
        ));
        let candidate = run.store.version(number)?.candidate;
        let confirmation = evaluator.evaluate(Purpose::Promotion, &candidate, &best);
        second = Some(confirmation.await?);
    }
    let mut win = second
        .as_ref()
        .and_then(|second| Win::confirmed(&first.verdict, &second.verdict));

    let mut against_baseline = None;
    if let Some(confirmed) = win
        && may_be_slower_than_baseline(harness, confirmed)?
    {
        run.working(format!("racing attempt {number} against the baseline"));
        let candidate = run.store.version(number)?.candidate;
        let race = evaluator.evaluate(Purpose::Final, &candidate, run.store.baseline());
        let race = race.await?;
        if race.verdict.rejection().is_some() || race.shortfall_against_the_baseline().is_some() {
            win = None;
        }
        against_baseline = Some(race);
    }

    let mut judgements = Vec::from_iter(&against_old_best);
    judgements.push(&first);
    judgements.extend(&second);
    judgements.extend(&against_baseline);
    Ok(Settled {
        attempt: record(harness, number, &judgements, win)?,
        first: first.verdict,
        second: second.map(|second| second.verdict),
    })
}

/// Each promotion may lose a little on a workload against the best before it. This says whether
/// those losses, with the new winner's, may add up to more than `allow_slower` permits.
fn may_be_slower_than_baseline(harness: &Harness, win: Win) -> Result<bool> {
    let ledger = harness.run.ledger();
    let optimizations = ledger.optimizations()?;
    if optimizations.is_empty() {
        return Ok(false);
    }
    // A lower peak beats the best at any speed, so only the baseline can show it to be too slow.
    if win.comparison().memory.is_some() {
        return Ok(true);
    }
    if harness.run.task.workloads.len() < 2 {
        return Ok(false);
    }
    let mut promotions = Vec::new();
    for optimization in optimizations {
        promotions.extend(ledger.verdict(optimization.attempt, Purpose::Promotion)?);
    }
    let mut steps = Vec::from_iter(promotions.iter().filter_map(Verdict::comparison));
    steps.push(win.comparison());
    Ok(Comparison::may_add_up_to_too_slow(&steps))
}

/// Writes an attempt's verdict, and returns its new row.
fn record(
    harness: &Harness,
    number: u32,
    judgements: &[&Judgement],
    win: Option<Win>,
) -> Result<Attempt> {
    let Harness { run, planner, .. } = harness;
    run.store.settle(number, judgements, win)?;
    let attempt = run.attempt(number)?;
    run.emit(Event::Attempt(&attempt));
    if attempt.promoted
        && let Some(speedup) = attempt.speedup
    {
        planner.revise("Drop the directions that have been overtaken", |plan| {
            plan.drop_overtaken(speedup)
        })?;
    }
    Ok(attempt)
}
