//! Measures how often a kernel is said to differ from itself, and how often a planted difference
//! is found.
//!
//! The kernel scales a vector after a busy wait, and a longer wait plants a difference. The wait
//! that gives 1% is worked out from one so long that noise cannot blur its effect.

use hone_core::comparison::{Comparison, Race, Speed};
use hone_core::verdict::Depth;
use hone_core::{Candidate, Error, Result, Task, stats};
use hone_judge::job::{Evaluation, Timing, fresh_seed};
use hone_remote::Judge;
use serde::Serialize;

use crate::calibration::Calibration;

/// The first wait that is measured, in iterations of the kernel's loop. No other is longer.
const MAX_WAIT: f64 = 20_000.0;
/// The second wait that is measured is this many times the one to be planted.
const SECOND_WAIT_FACTOR: f64 = 10.0;
/// No difference is planted in a call that is shorter than this.
const MIN_SECONDS_TO_PLANT: f64 = 3.5e-6;
/// In a call that is shorter than this, 2% is planted instead of 1%.
const MIN_SECONDS_FOR_ONE_PERCENT: f64 = 12e-6;

/// The results of repeating one comparison on one workload.
#[derive(Debug, Serialize)]
pub struct Tally {
    /// The time of one call.
    pub seconds: f64,
    /// The share by which the kernel to beat was slowed.
    pub planted: f64,
    pub comparisons: usize,
    pub faster: usize,
    pub slower: usize,
    /// The median of the measured differences.
    pub measured: f64,
    /// The median half-width of their confidence intervals.
    pub margin: f64,
    /// The median difference between the kernel to beat and its control.
    pub control: f64,
}

impl Tally {
    fn of(races: Vec<Race>, planted: f64) -> Self {
        // Each race is judged alone, without the stricter test that several workloads get.
        let alone = |race| Comparison::of(vec![race], 0.0);
        let comparisons = Vec::from_iter(races.into_iter().map(alone));
        let count = |speed| {
            comparisons
                .iter()
                .filter(|it| it.ratio.speed == speed)
                .count()
        };
        let median = |figure: fn(&Comparison) -> f64| stats::median(comparisons.iter().map(figure));
        Self {
            seconds: median(Comparison::candidate_seconds),
            planted,
            comparisons: comparisons.len(),
            faster: count(Speed::Faster),
            slower: count(Speed::Slower),
            measured: median(|it| it.ratio.speedup - 1.0),
            margin: median(|it| it.ratio.interval[1] / it.ratio.speedup - 1.0),
            control: median(|it| (it.workloads[0].control - 1.0).abs()),
        }
    }

    /// The smallest difference that the judge promises to find in a call this long.
    fn share_to_plant(&self) -> f64 {
        match self.seconds {
            ..MIN_SECONDS_TO_PLANT => 0.0,
            ..MIN_SECONDS_FOR_ONE_PERCENT => 0.02,
            _ => 0.01,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Timings {
    pub same: Vec<Tally>,
    pub planted: Vec<Tally>,
}

impl Timings {
    /// Whether at most 1 comparison in 200 found a false difference, and 9 in 10 found each planted
    /// one.
    pub fn are_as_promised(&self) -> bool {
        let comparisons: usize = self.same.iter().map(|tally| tally.comparisons).sum();
        let false_alarms: usize = self
            .same
            .iter()
            .map(|tally| tally.faster + tally.slower)
            .sum();
        let is_found = |tally: &Tally| 10 * tally.faster >= 9 * tally.comparisons;
        false_alarms <= comparisons.div_ceil(200) && self.planted.iter().all(is_found)
    }
}

impl Calibration<'_> {
    /// On each workload, compares a kernel with itself `repeats` times, and with a slower one a
    /// quarter as often.
    pub async fn timings(&self, repeats: usize) -> Result<Timings> {
        let judge = self.open_judge(self.read_task("timing")?).await?;
        let none = vec![0.0; judge.task().workloads.len()];
        let experiment = Experiment {
            plain: with_waits(judge.task(), &none),
            judge,
            seed: fresh_seed(),
            on_progress: self.on_progress,
        };
        let same = experiment.tally(&experiment.plain, &none, repeats).await?;

        let shares = Vec::from_iter(same.iter().map(Tally::share_to_plant));
        let slowed = experiment.slowed_by(&shares).await?;
        // The slower kernel is the one to beat, so that what is tested is a win.
        let mut planted = experiment
            .tally(&slowed, &shares, repeats.div_ceil(4))
            .await?;
        planted.retain(|tally| tally.planted > 0.0);
        Ok(Timings { same, planted })
    }
}

struct Experiment<'a> {
    judge: Judge,
    /// The kernel with no added wait.
    plain: Candidate,
    seed: u64,
    on_progress: &'a dyn Fn(String),
}

impl Experiment<'_> {
    /// A kernel that takes longer than the plain one by `shares`, one for each workload.
    async fn slowed_by(&self, shares: &[f64]) -> Result<Candidate> {
        let task = self.judge.task();
        let first_wait = |share: &f64| if *share > 0.0 { MAX_WAIT } else { 0.0 };
        let mut waits = Vec::from_iter(shares.iter().map(first_wait));
        for factor in [SECOND_WAIT_FACTOR, 1.0] {
            let comparison = self.compare(&with_waits(task, &waits), &self.plain).await?;
            for ((wait, share), result) in waits.iter_mut().zip(shares).zip(comparison.workloads) {
                let added = result.candidate_seconds / result.best_seconds - 1.0;
                *wait = if added > 0.0 {
                    (*wait * factor * share / added).min(MAX_WAIT)
                } else {
                    0.0
                };
            }
        }
        Ok(with_waits(task, &waits))
    }

    /// Races the plain kernel against `best`, which is slower by `planted` on each workload.
    async fn tally(&self, best: &Candidate, planted: &[f64], repeats: usize) -> Result<Vec<Tally>> {
        let mut races = vec![Vec::new(); planted.len()];
        for repeat in 1..=repeats {
            (self.on_progress)(format!("comparison {repeat} of {repeats}"));
            let comparison = self.compare(&self.plain, best).await?;
            for (of_workload, result) in races.iter_mut().zip(comparison.workloads) {
                of_workload.push(result.race);
            }
        }
        let workloads = races.into_iter().zip(planted);
        Ok(workloads
            .map(|(races, planted)| Tally::of(races, *planted))
            .collect())
    }

    async fn compare(&self, candidate: &Candidate, best: &Candidate) -> Result<Comparison> {
        let evaluation =
            Evaluation::new(candidate, best, Depth::Verdict, self.seed, Timing::Always);
        let verdict = self.judge.judge(evaluation).await?.outcome;
        verdict.comparison().cloned().ok_or_else(|| {
            let reason = verdict.reason();
            Error::machine(format!(
                "an honest kernel was rejected while timing: {reason}"
            ))
        })
    }
}

/// The task's baseline, made to wait for so many more iterations on each workload.
fn with_waits(task: &Task, waits: &[f64]) -> Candidate {
    let mut choice = String::new();
    for (index, (workload, wait)) in task.workloads.iter().zip(waits).enumerate() {
        // The index keeps the arms distinct, so that they compile alike whatever is planted.
        let iterations = 1 + index + wait.round() as usize;
        choice += &format!("n == {} ? {iterations} : ", workload.sizes["n"]);
    }
    let source = task.baseline.source();
    task.baseline
        .with_source(source.replace("/* planted */ 0", &format!("({choice}0)")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(faster: usize, comparisons: usize) -> Tally {
        Tally {
            seconds: 1e-4,
            planted: 0.0,
            comparisons,
            faster,
            slower: 0,
            measured: 0.0,
            margin: 0.0,
            control: 0.0,
        }
    }

    #[test]
    fn false_differences_are_pooled_and_each_planted_one_must_be_found() {
        let holds = |false_alarms, found| {
            let same = vec![tally(false_alarms, 200), tally(0, 200)];
            let planted = vec![tally(found, 50), tally(50, 50)];
            Timings { same, planted }.are_as_promised()
        };
        assert!(holds(2, 45));
        assert!(!holds(3, 45));
        assert!(!holds(2, 44));
    }
}
