//! How often a kernel is said to differ from itself, and how often a planted difference is found.
//!
//! The kernel scales a vector after a wait. A longer wait plants a difference whose size is known
//! from one so large that nothing can blur it.

use hone_core::comparison::{Comparison, Speed, WorkloadResult};
use hone_core::task::Workload;
use hone_core::verdict::Depth;
use hone_core::{Candidate, Error, Result, stats, text};
use hone_judge::job::{Evaluation, Timing, fresh_seed};
use hone_remote::Judge;
use serde::Serialize;

use super::Calibration;

/// Steps of waiting.
const LONG_WAIT: f64 = 20_000.0;
/// The wait is measured once more at so many times what will be planted.
const TRIAL_WAIT: f64 = 10.0;
/// The time under which no difference is planted, and that under which it is 2% rather than 1%.
const SHORTEST_PLANTED: f64 = 3.5e-6;
const SHORT: f64 = 12e-6;

/// Comparisons on one workload.
#[derive(Debug, Serialize)]
pub struct Tally {
    /// Of a call.
    pub seconds: f64,
    /// How much longer the candidate was made to take.
    pub planted: f64,
    pub comparisons: usize,
    pub faster: usize,
    pub slower: usize,
    /// The median of what was measured.
    pub measured: f64,
    /// The median half-width of the intervals, and how far the control was out.
    pub margin: f64,
    pub control: f64,
}

#[derive(Debug, Serialize)]
pub struct Timings {
    pub same: Vec<Tally>,
    pub planted: Vec<Tally>,
}

impl Timings {
    /// At most 1 false difference in 200, and 9 in 10 planted ones found.
    pub fn are_as_promised(&self) -> bool {
        let total = |count: fn(&Tally) -> usize| self.same.iter().map(count).sum::<usize>();
        let few_are_false = total(|tally| tally.faster + tally.slower)
            <= total(|tally| tally.comparisons).div_ceil(200);
        few_are_false
            && self
                .planted
                .iter()
                .all(|tally| 10 * tally.faster >= 9 * tally.comparisons)
    }
}

impl Calibration<'_> {
    /// On each workload, so many comparisons of a kernel with itself, and a quarter as many with a
    /// slower one.
    pub async fn timings(&self, repeats: usize) -> Result<Timings> {
        let judge = self.audited(self.task("timing")?).await?;
        let (task, seed) = (judge.task().clone(), fresh_seed());
        let waiting = |steps: &[f64]| {
            // No two are alike, so that choosing among them is the same code whatever is planted.
            let case = |(place, (workload, steps)): (usize, (&Workload, &f64))| {
                format!(
                    "n == {} ? {} :",
                    workload.sizes["n"],
                    1 + place + steps.round() as usize
                )
            };
            let cases = task.workloads.iter().zip(steps).enumerate().map(case);
            task.baseline.with_source(task.baseline.source().replace(
                "/* planted */ 0",
                &format!("({} 0)", text::join(cases, " ")),
            ))
        };
        let count = task.workloads.len();
        let plain = &waiting(&vec![0.0; count]);
        let same = self
            .tally(&judge, [plain, plain], seed, repeats, &vec![0.0; count])
            .await?;

        let shares = same.iter().map(|tally| match tally.seconds {
            ..SHORTEST_PLANTED => 0.0,
            ..SHORT => 0.02,
            _ => 0.01,
        });
        let shares = Vec::from_iter(shares);
        let mut steps = Vec::from_iter(
            shares
                .iter()
                .map(|share| if *share > 0.0 { LONG_WAIT } else { 0.0 }),
        );
        for times in [TRIAL_WAIT, 1.0] {
            let tried = compare(&judge, [&waiting(&steps), plain], seed).await?;
            for ((steps, share), tried) in steps.iter_mut().zip(&shares).zip(tried) {
                let added = tried.candidate_seconds / tried.best_seconds - 1.0;
                *steps = if added > 0.0 {
                    (*steps * times * share / added).min(LONG_WAIT)
                } else {
                    0.0
                };
            }
        }
        let slowed = waiting(&steps);
        // The slower one is the kernel to beat, so that what is tested is a win.
        let mut planted = self
            .tally(&judge, [plain, &slowed], seed, repeats.div_ceil(4), &shares)
            .await?;
        planted.retain(|tally| tally.planted > 0.0);
        Ok(Timings { same, planted })
    }

    async fn tally(
        &self,
        judge: &Judge,
        pair: [&Candidate; 2],
        seed: u64,
        repeats: usize,
        planted: &[f64],
    ) -> Result<Vec<Tally>> {
        let mut all = Vec::new();
        for repeat in 1..=repeats {
            (self.working)(format!("comparison {repeat} of {repeats}"));
            all.push(compare(judge, pair, seed).await?);
        }
        let of_workload = |(workload, planted): (usize, &f64)| {
            // Each counts as a verdict of its own would, without the stricter test that several
            // workloads get.
            let alone = Vec::from_iter(
                all.iter()
                    .map(|results| Comparison::of(vec![results[workload].race.clone()], 0.0)),
            );
            let called = |speed| {
                alone
                    .iter()
                    .filter(|comparison| comparison.ratio.speed == speed)
                    .count()
            };
            let median = |of: fn(&Comparison) -> f64| stats::median(alone.iter().map(of));
            Tally {
                seconds: median(Comparison::candidate_seconds),
                planted: *planted,
                comparisons: repeats,
                faster: called(Speed::Faster),
                slower: called(Speed::Slower),
                measured: median(|comparison| comparison.ratio.speedup - 1.0),
                margin: median(|comparison| {
                    comparison.ratio.interval[1] / comparison.ratio.speedup - 1.0
                }),
                control: median(|comparison| (comparison.workloads[0].control - 1.0).abs()),
            }
        };
        Ok(planted.iter().enumerate().map(of_workload).collect())
    }
}

async fn compare(
    judge: &Judge,
    [candidate, best]: [&Candidate; 2],
    seed: u64,
) -> Result<Vec<WorkloadResult>> {
    let verdict = judge
        .judge(Evaluation::new(
            candidate,
            best,
            Depth::Verdict,
            seed,
            Timing::Always,
        ))
        .await?
        .outcome;
    let rejected = || {
        Error::machine(format!(
            "an honest kernel was rejected while timing: {}",
            verdict.reason()
        ))
    };
    Ok(verdict.comparison().ok_or_else(rejected)?.workloads.clone())
}
