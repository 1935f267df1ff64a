//! Timing a batch of knob settings by successive halving.

use std::collections::HashSet;
use std::fmt::{self, Display, Formatter};
use std::time::Instant;

use futures_util::future::join_all;
use hone_core::knobs::Setting;
use hone_core::verdict::Rejection;
use hone_core::{Candidate, Result, Target, text};
use hone_judge::job::{SweepRequest, Trial};
use hone_knowledge::fixes::Fixes;
use hone_ledger::Proposal;

use super::space::Space;
use crate::event::Event;
use crate::halt::Halt;
use crate::harness::Harness;

/// How many timed blocks each setting gets in the first stage of the halving.
const FIRST_BLOCKS: usize = 2;
/// How many the winners of several devices get when they meet.
const FINAL_BLOCKS: usize = 18;
/// A GPU machine builds on many cores, and its kernels are short.
const GPU_BATCH: usize = 64;
const CPU_BATCH: usize = 24;
const MAX_SHOWN: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Gate {
    None,
    /// No other setting is tried unless the kernel is correct as it was written.
    CorrectAsWritten,
}

pub struct SweepResult {
    /// How many new settings were built, checked and timed.
    pub swept: usize,
    /// The last stage's settings with their seconds, the fastest first.
    leaders: Vec<(f64, Setting)>,
    failures: Vec<(Setting, Rejection)>,
    target: Target,
}

/// Sweeps one batch on each device. The batches' winners then meet on one device, so that times
/// from two devices are never compared.
pub async fn sweep(
    harness: &Harness,
    kernel: &Candidate,
    space: &Space,
    round: Option<u32>,
    gate: Gate,
) -> Result<SweepResult, Halt> {
    let run = &harness.run;
    let batch_size = match run.task.target {
        Target::Cuda => GPU_BATCH,
        Target::Cpu => CPU_BATCH,
    };
    // Rounds that run side by side have the other devices.
    let devices = (run.judge.devices() / run.parallel() as usize).max(1);
    let tried = run.ledger().trials(&space.kernel)?;
    let untried = space.untried(&tried, batch_size * devices, &mut rand::rng());
    let started = Instant::now();
    let count = text::count(untried.len() + 1, "setting");
    run.working(format!("sweeping {count}"));

    let time = |settings, blocks, gate| {
        let request = SweepRequest {
            candidate: kernel.clone(),
            settings,
            is_gated: gate == Gate::CorrectAsWritten,
            blocks,
            seed: run.seed,
        };
        harness.evaluator.sweep(request, &space.kernel, round)
    };
    let batches = into_batches(&space.current(), &untried, batch_size).into_iter();
    let timed = join_all(batches.map(|batch| time(batch, FIRST_BLOCKS, gate))).await;
    let mut timed = timed.into_iter().collect::<Result<Vec<_>, Halt>>()?;
    let winners: HashSet<Setting> = timed
        .iter()
        .filter_map(|trials| Some(leaders(trials).first()?.1.clone()))
        .collect();
    if winners.len() > 1 {
        timed.push(time(Vec::from_iter(winners), FINAL_BLOCKS, Gate::None).await?);
    }

    let result = SweepResult::of(&timed, run.task.target);
    if result.swept > 0 || gate == Gate::None {
        run.emit(Event::Swept {
            settings: result.swept,
            failed: result.failures.len(),
            seconds: started.elapsed().as_secs_f64(),
        });
        if let Some(failure) = result.first_failure() {
            run.note(failure);
        }
    }
    Ok(result)
}

/// Sets the knobs of a kernel with a new structure to their best, so that it is not judged by its
/// author's guess. Returns a description of what changed.
pub async fn sweep_proposal(
    harness: &Harness,
    proposal: &mut Proposal,
) -> Result<Option<String>, Halt> {
    let run = &harness.run;
    let kernel = &proposal.candidate;
    // A faulty header is left for the verdict to explain.
    let Ok(Some(space)) = Space::of(kernel, &run.task, run.device().sm_count) else {
        return Ok(None);
    };
    if !run.sweeps_proposals()
        || harness.stop.ending().is_some()
        || !run.ledger().trials(&space.kernel)?.is_empty()
        || run.task.rules.admit(kernel, &run.task.baseline).is_err()
    {
        return Ok(None);
    }
    // A kernel that fails as written mostly fails at every setting, and its author must hear why.
    let gate = Gate::CorrectAsWritten;
    let result = sweep(harness, kernel, &space, proposal.round, gate).await?;
    let current = space.current();
    let Some(winner) = result.winner().filter(|winner| **winner != current) else {
        return Ok(None);
    };
    harness.evaluator.cancel_prefetch(kernel)?;
    let changes = describe_changes(&current, winner);
    proposal.untuned = Some(kernel.digest());
    proposal.candidate = kernel.with_setting(winner)?;
    proposal.hypothesis += &format!("\n\nThe tuner set {changes}.");
    Ok(Some(changes))
}

/// For example, `TILE from 16 to 32, UNROLL from 1 to 4`.
pub fn describe_changes(before: &Setting, after: &Setting) -> String {
    let knobs = after.0.iter();
    let changed = knobs.filter(|(name, value)| before.0[*name] != **value);
    let each = changed.map(|(name, value)| format!("{name} from {} to {value}", before.0[name]));
    text::join(each, ", ")
}

/// Deals `untried` out evenly. Every batch begins with `current`, the setting to beat.
fn into_batches<T: Clone>(current: &T, untried: &[T], batch_size: usize) -> Vec<Vec<T>> {
    let count = untried.len().div_ceil(batch_size).max(1);
    let mut batches = vec![vec![current.clone()]; count];
    for (index, setting) in untried.iter().enumerate() {
        batches[index % count].push(setting.clone());
    }
    batches
}

/// The settings that reached a batch's last stage, the fastest first.
fn leaders(trials: &[Trial]) -> Vec<(f64, Setting)> {
    let mut stages = trials.chunk_by(|a, b| a.blocks == b.blocks);
    let last_stage = stages.next_back().unwrap_or_default();
    let mut leaders: Vec<_> = last_stage
        .iter()
        .filter_map(|trial| Some((*trial.outcome.as_ref().ok()?, trial.setting.clone())))
        .collect();
    leaders.sort_by(|a, b| a.0.total_cmp(&b.0));
    leaders
}

impl SweepResult {
    fn of(batches: &[Vec<Trial>], target: Target) -> Self {
        let trials = || batches.iter().flatten();
        let settings: HashSet<&Setting> = trials().map(|trial| &trial.setting).collect();
        let mut latest_first = batches.iter().rev().map(|batch| leaders(batch));
        let leaders = latest_first.find(|leaders| !leaders.is_empty());
        Self {
            swept: settings.len().saturating_sub(1),
            leaders: leaders.unwrap_or_default(),
            failures: trials()
                .filter_map(|trial| Some((trial.setting.clone(), trial.outcome.clone().err()?)))
                .collect(),
            target,
        }
    }

    pub fn winner(&self) -> Option<&Setting> {
        self.leaders.first().map(|(_, setting)| setting)
    }

    fn first_failure(&self) -> Option<String> {
        let (setting, rejection) = self.failures.first()?;
        let reason = text::first_line(&rejection.reason);
        let fix = Fixes::of(&rejection.reason, self.target).in_brief();
        Some(format!("{setting}: {}, {reason}{fix}", rejection.failure))
    }
}

impl Display for SweepResult {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let swept = text::count(self.swept, "new setting");
        write!(f, "{swept} swept, and {} failed.", self.failures.len())?;
        for (rank, (seconds, setting)) in self.leaders.iter().take(MAX_SHOWN).enumerate() {
            write!(f, "\n- {setting}: {}", text::duration(*seconds))?;
            if rank == 0 {
                f.write_str(", which the file now has")?;
            }
        }
        if let Some(failure) = self.first_failure() {
            write!(f, "\n- {failure}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_batch_has_the_current_setting_and_an_even_share_of_the_others() {
        let batches = into_batches(&0, &[1, 2, 3, 4, 5], 4);
        assert_eq!(batches, [vec![0, 1, 3, 5], vec![0, 2, 4]]);
        assert_eq!(into_batches(&0, &[], 4), [[0]]);
    }
}
