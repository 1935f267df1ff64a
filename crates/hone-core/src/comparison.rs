//! Is the candidate faster? A comparison starts as unresolved and must earn any other answer.

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::memory::{MemoryComparison, PeakChange};
use crate::stats::{self, Estimate};

/// The chance that an interval misses the true ratio.
pub(crate) const RISK: f64 = 0.001;
/// The smallest relative difference that is reported as one.
const MIN_DIFFERENCE: f64 = 0.005;
/// The largest slowdown of a workload that may be put down to noise.
const MAX_NOISE: f64 = 0.1;
const MIN_ROUNDS: usize = 12;
const MAX_ROUNDS: usize = 200;
/// A block that takes this many times as long as the fastest was interrupted. Changes in a GPU's
/// clocks slow a kernel by less, and sharing the GPU with another process at least doubles its
/// time.
const INTERRUPTED_FACTOR: f64 = 1.5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Speed {
    Faster,
    Slower,
    Same,
    Unresolved,
}

/// How calls were issued. Both sides of a ratio always share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Method {
    Graph,
    Eager,
}

/// The seconds of one call, in each round. The entries at one index were taken in the same round,
/// in random order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub best: Vec<f64>,
    pub candidate: Vec<f64>,
    /// A second copy of the best, in a process of its own.
    pub control: Vec<f64>,
}

impl Samples {
    pub fn best_median(&self) -> f64 {
        stats::median(self.best.iter().copied())
    }

    pub fn candidate_median(&self) -> f64 {
        stats::median(self.candidate.iter().copied())
    }

    /// The candidate against the best, as if this were the task's only workload.
    pub fn ratio(&self) -> Ratio {
        Ratio::decide(self.candidate_gain(), self.bias(), RISK)
    }

    /// The control's speedup over the best, which would be 1 on a perfect machine.
    pub fn control_speedup(&self) -> f64 {
        self.control_gain().value.exp()
    }

    /// The logarithm of the candidate's speedup.
    pub(crate) fn candidate_gain(&self) -> Estimate {
        paired_gain(&self.best, &self.candidate)
    }

    /// The logarithm of the control's speedup.
    fn control_gain(&self) -> Estimate {
        paired_gain(&self.best, &self.control)
    }

    /// The measurement's own error, as the control shows it. If the control differs from the best
    /// by more than noise, the machine is biased, and this is the most that the bias can be.
    pub(crate) fn bias(&self) -> f64 {
        let control = self.control_gain();
        let seen = control.value.abs();
        let margin = control.margin(RISK);
        if seen > margin { seen + margin } else { seen }
    }

    /// Whether the best and its control differ beyond doubt, and by enough to hide a small gain.
    pub fn is_biased(&self) -> bool {
        let control = self.control_gain();
        control.value.abs() > control.margin(RISK).max(MIN_DIFFERENCE / 2.0)
    }

    /// Whether the best kernel was interrupted more often than trimming makes up for. Only in a
    /// CUDA graph are its times steady enough to tell.
    pub fn were_disturbed(&self, method: Method) -> bool {
        let times = || self.best.iter().chain(&self.control).copied();
        let threshold = INTERRUPTED_FACTOR * times().fold(f64::MAX, f64::min);
        let interrupted = times().filter(|time| *time > threshold).count();
        method == Method::Graph && interrupted as f64 > stats::TRIM * times().count() as f64
    }

    /// Whether they show a difference that would count, but with too much noise to be sure of it.
    pub fn is_inconclusive(&self) -> bool {
        self.candidate_gain().value.abs() >= MIN_DIFFERENCE
            && self.ratio().speed == Speed::Unresolved
    }

    /// How many rounds to run after these samples, the pilot, if there is time for `affordable`.
    ///
    /// The number is fixed beforehand and the pilot is thrown away. Stopping as soon as an interval
    /// looks good would make it miss the true ratio more often than it says.
    pub fn rounds_after_pilot(&self, affordable: usize) -> usize {
        let gain = self.candidate_gain();
        let standard_error = gain.standard_error.max(self.control_gain().standard_error);
        let deviation = standard_error * (self.best.len() as f64).sqrt();
        // A large difference needs only a rough figure, and a small one must be told from none.
        let wanted_margin = (gain.value.abs() / 8.0).max(MIN_DIFFERENCE / 3.0);
        // At `RISK`, a margin is about four standard errors.
        let needed = (4.0 * deviation / wanted_margin).powi(2) as usize;
        needed.min(affordable).clamp(MIN_ROUNDS, MAX_ROUNDS)
    }
}

/// The logarithm of how many times faster `other` is than `best`. Taking the ratio within each
/// round cancels any drift that both share.
fn paired_gain(best: &[f64], other: &[f64]) -> Estimate {
    let rounds = best.iter().zip(other);
    Estimate::trimmed(rounds.map(|(best, other)| (best / other).ln()))
}

/// How many times faster the candidate is, with a confidence interval and the conclusion from it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ratio {
    pub speed: Speed,
    pub speedup: f64,
    pub interval: [f64; 2],
}

impl Ratio {
    /// The estimate decides, and not the interval's better end, so a wide interval excuses only a
    /// slowdown that is both small and in doubt.
    pub(crate) fn is_slower_than_allowed(self, allow_slower: f64) -> bool {
        let slowdown = 1.0 / self.speedup - 1.0;
        slowdown > allow_slower && (self.speed == Speed::Slower || slowdown > MAX_NOISE)
    }

    /// `gain` is the logarithm of the speedup. The control's `bias` widens the interval.
    pub(crate) fn decide(gain: Estimate, bias: f64, risk: f64) -> Self {
        let margin = gain.margin(risk) + bias;
        let low = gain.value - margin;
        let high = gain.value + margin;
        let threshold = MIN_DIFFERENCE.ln_1p();
        let speed = if low > 0.0 && gain.value >= threshold {
            Speed::Faster
        } else if high < 0.0 && gain.value <= -threshold {
            Speed::Slower
        } else if -threshold < low && high < threshold {
            Speed::Same
        } else {
            Speed::Unresolved
        };
        Self {
            speed,
            speedup: gain.value.exp(),
            interval: [low.exp(), high.exp().min(f64::MAX)],
        }
    }
}

impl std::fmt::Display for Ratio {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let decimals = if (0.9..1.1).contains(&self.speedup) || self.speedup < 0.1 {
            3
        } else {
            2
        };
        let [low, high] = self.interval;
        write!(
            f,
            "{:.decimals$}x ({low:.decimals$} to {high:.decimals$})",
            self.speedup
        )
    }
}

/// What was measured on one workload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Race {
    pub name: String,
    pub weight: f64,
    pub method: Method,
    pub samples: Samples,
    /// What issuing one call costs the CPU, for the best and for the candidate, where a graph
    /// hides that.
    pub host_seconds: Option<[f64; 2]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkloadResult {
    #[serde(flatten)]
    pub ratio: Ratio,
    pub best_seconds: f64,
    pub candidate_seconds: f64,
    /// The control's speed-up, which would be 1 on a perfect machine.
    pub control: f64,
    #[serde(flatten)]
    pub race: Race,
}

impl WorkloadResult {
    fn of(race: Race, risk: f64) -> Self {
        let samples = &race.samples;
        let ratio = Ratio::decide(samples.candidate_gain(), samples.bias(), risk);
        let best_seconds = samples.best_median();
        Self {
            ratio,
            best_seconds,
            candidate_seconds: best_seconds / ratio.speedup,
            control: samples.control_speedup(),
            race,
        }
    }
}

/// A candidate against the best kernel, on all of a task's workloads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// The ratio of the total times, in which each workload counts as often as its weight says.
    #[serde(flatten)]
    pub ratio: Ratio,
    pub workloads: Vec<WorkloadResult>,
    /// How much longer the task lets a workload take, as a share of its time.
    pub allow_slower: f64,
    /// Only in a task that optimizes memory.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub memory: Option<MemoryComparison>,
}

impl Comparison {
    /// Needs one race or more, each of two rounds or more, with positive times.
    pub fn of(races: Vec<Race>, allow_slower: f64) -> Self {
        // Each workload gets a chance to look slower by luck, so each is tested more strictly.
        let risk_each = RISK / races.len() as f64;
        let workloads: Vec<_> = races
            .into_iter()
            .map(|race| WorkloadResult::of(race, risk_each))
            .collect();
        Self {
            ratio: overall_ratio(&workloads),
            workloads,
            allow_slower,
            memory: None,
        }
    }

    /// The weighted mean time of a call to the best.
    pub fn best_seconds(&self) -> f64 {
        weighted_mean(&self.workloads, |workload| workload.best_seconds)
    }

    /// The weighted mean time of a call to the candidate.
    pub fn candidate_seconds(&self) -> f64 {
        weighted_mean(&self.workloads, |workload| workload.candidate_seconds)
    }

    /// The workloads that are slower than the task allows.
    pub fn slower_workloads(&self) -> impl Iterator<Item = &WorkloadResult> {
        let workloads = self.workloads.iter();
        workloads.filter(|workload| workload.ratio.is_slower_than_allowed(self.allow_slower))
    }

    /// The names of [`Self::slower_workloads`], if there are any.
    pub fn slower_names(&self) -> Option<String> {
        let slower = self.slower_workloads();
        let names: Vec<&str> = slower.map(|workload| workload.race.name.as_str()).collect();
        (!names.is_empty()).then(|| names.join("; "))
    }

    /// `steps` compare each kernel of a chain with the one before. Returns whether, on some
    /// workload, they add up to a slowdown that is near or past `allow_slower`.
    pub fn may_add_up_to_too_slow(steps: &[&Self]) -> bool {
        let Some(last) = steps.last() else {
            return false;
        };
        (0..last.workloads.len()).any(|index| {
            let results = steps.iter().filter_map(|step| step.workloads.get(index));
            let speedup: f64 = results.map(|workload| workload.ratio.speedup).product();
            speedup * (1.0 + last.allow_slower) < 1.0 + MAX_NOISE
        })
    }

    pub fn was_disturbed(&self) -> bool {
        let mut races = self.workloads.iter().map(|workload| &workload.race);
        races.any(|race| race.samples.were_disturbed(race.method))
    }

    /// Faster on the whole, and nowhere slower than the task allows.
    ///
    /// Where memory is optimized, that decides only between equal peaks. A higher peak loses, and a
    /// lower one wins unless it is too slow for the baseline.
    pub fn is_win(&self) -> bool {
        let is_fast_enough = self.slower_workloads().next().is_none();
        let is_faster = self.ratio.speed == Speed::Faster && is_fast_enough;
        let Some(memory) = self.memory else {
            return is_faster;
        };
        match memory.peaks.change() {
            PeakChange::Lower => is_fast_enough || !memory.against_baseline,
            PeakChange::Same => is_faster,
            PeakChange::Higher => false,
        }
    }
}

/// The ratio of the weighted times. Each workload's error counts by its share of the candidate's.
fn overall_ratio(workloads: &[WorkloadResult]) -> Ratio {
    let best = weighted_mean(workloads, |workload| workload.best_seconds);
    let candidate = weighted_mean(workloads, |workload| workload.candidate_seconds);
    let total_weight: f64 = workloads.iter().map(|workload| workload.race.weight).sum();
    let mut parts = Vec::new();
    let mut bias = 0.0;
    for workload in workloads {
        let race = &workload.race;
        let share = race.weight / total_weight * workload.candidate_seconds / candidate;
        parts.push((share, race.samples.candidate_gain()));
        bias += share * race.samples.bias();
    }
    let gain = Estimate::combined((best / candidate).ln(), &parts);
    Ratio::decide(gain, bias, RISK)
}

fn weighted_mean(workloads: &[WorkloadResult], of: fn(&WorkloadResult) -> f64) -> f64 {
    let total: f64 = workloads.iter().map(|workload| workload.race.weight).sum();
    workloads
        .iter()
        .map(|workload| workload.race.weight / total * of(workload))
        .sum()
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config as ProptestConfig, RngSeed};
    use proptest::{prop_assert, prop_assert_eq, prop_assert_ne, proptest};
    use rand::prelude::*;

    use super::*;
    use crate::memory::Peaks;

    /// Times with 1% noise, a drift that all sides share, and an interruption in one block of
    /// twenty.
    fn race(rng: &mut StdRng, weight: f64, seconds: f64, speedup: f64, control: f64) -> Race {
        let mut side = |speedup: f64| {
            let time = |round: i32| {
                let interruption = if rng.random_bool(0.05) { 3.0 } else { 1.0 };
                seconds / speedup
                    * rng.random_range(0.99..1.01)
                    * 1.002f64.powi(round)
                    * interruption
            };
            (0..60).map(time).collect()
        };
        let samples = Samples {
            best: side(1.0),
            candidate: side(speedup),
            control: side(control),
        };
        Race {
            name: format!("{seconds} s"),
            weight,
            method: Method::Eager,
            samples,
            host_seconds: None,
        }
    }

    fn share_called(speed: Speed, speedup: f64, control: f64) -> f64 {
        let mut rng = StdRng::seed_from_u64(7);
        let called = (0..500).filter(|_| {
            Comparison::of(vec![race(&mut rng, 1.0, 1e-5, speedup, control)], 0.0)
                .ratio
                .speed
                == speed
        });
        called.count() as f64 / 500.0
    }

    impl Samples {
        /// Rounds with no noise, whose control equals the best.
        pub(crate) fn exact(best: f64, candidate: f64, rounds: usize) -> Self {
            Self {
                best: vec![best; rounds],
                candidate: vec![candidate; rounds],
                control: vec![best; rounds],
            }
        }
    }

    fn exact_race(weight: f64, best: f64, candidate: f64) -> Race {
        Race {
            name: format!("{best} s"),
            weight,
            method: Method::Graph,
            samples: Samples::exact(best, candidate, MIN_ROUNDS),
            host_seconds: None,
        }
    }

    fn repeatable() -> ProptestConfig {
        ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        }
    }

    proptest! {
        #![proptest_config(repeatable())]

        #[test]
        fn the_unit_of_time_and_the_order_of_rounds_do_not_matter(
            seed: u64,
            speedup in 0.5..2.0,
            exponent in -20..20,
        ) {
            let first = race(&mut StdRng::seed_from_u64(seed), 1.0, 1e-5, speedup, 1.0);
            let mut second = first.clone();
            let Samples { best, candidate, control } = &mut second.samples;
            for times in [best, candidate, control] {
                *times = times.iter().rev().map(|time| time * 2f64.powi(exponent)).collect();
            }
            let ratio = |race| Comparison::of(vec![race], 0.0).ratio;
            prop_assert_eq!(ratio(first), ratio(second));
        }

        #[test]
        fn no_difference_is_called_in_the_wrong_direction(
            seed: u64,
            speedup in 0.9..1.1,
            control in 0.97..1.03,
        ) {
            let race = race(&mut StdRng::seed_from_u64(seed), 1.0, 1e-5, speedup, control);
            let ratio = Comparison::of(vec![race], 0.0).ratio;
            let [low, high] = ratio.interval;
            prop_assert!(low <= ratio.speedup && ratio.speedup <= high);
            let wrong = if speedup > 1.0 { Speed::Slower } else { Speed::Faster };
            prop_assert_ne!(ratio.speed, wrong);
        }
    }

    #[test]
    fn the_interval_is_students_t_on_the_trimmed_log_ratios() {
        let log_ratios = [0.1, 0.2, 0.3, 0.4, 9.0];
        let samples = Samples {
            best: log_ratios.map(f64::exp).into(),
            candidate: vec![1.0; 5],
            control: log_ratios.map(f64::exp).into(),
        };
        // With 2 degrees of freedom, t exceeds 31.599 in magnitude once in 1000.
        let margin = 31.599 * (0.04f64 / 6.0).sqrt();
        let ratio = samples.ratio();
        let [low, high] = ratio.interval.map(f64::ln);
        assert!((low - (0.3 - margin)).abs() < 1e-4, "{low}");
        assert!((high - (0.3 + margin)).abs() < 1e-4, "{high}");
        assert_eq!(ratio.speed, Speed::Unresolved);
    }

    #[test]
    fn a_workload_counts_by_its_weight_times_its_time() {
        let races = vec![exact_race(3.0, 2.0, 1.0), exact_race(1.0, 4.0, 5.0)];
        let comparison = Comparison::of(races, 0.0);
        let expected = (3.0 * 2.0 + 4.0) / (3.0 * 1.0 + 5.0);
        assert!((comparison.ratio.speedup - expected).abs() < 1e-12);
        assert_eq!(comparison.best_seconds(), 2.5);
        assert_eq!(comparison.slower_names().as_deref(), Some("4 s"));
    }

    #[test]
    fn slowdowns_that_each_step_allows_can_add_up_to_too_much() {
        let step = &Comparison::of(vec![exact_race(1.0, 1.0, 1.2)], 0.5);
        assert!(!Comparison::may_add_up_to_too_slow(&[step]));
        assert!(Comparison::may_add_up_to_too_slow(&[step, step]));
    }

    /// The opponent takes 1 s and 1,000 bytes, and the task allows 25% more time.
    fn wins_with(candidate_bytes: u64, seconds: f64, against_baseline: bool) -> bool {
        let mut comparison = Comparison::of(vec![exact_race(1.0, 1.0, seconds)], 0.25);
        comparison.memory = Some(MemoryComparison {
            peaks: Peaks {
                best_bytes: 1000,
                candidate_bytes,
            },
            against_baseline,
        });
        comparison.is_win()
    }

    #[test]
    fn a_lower_peak_wins_unless_it_is_too_slow_for_the_baseline() {
        assert!(wins_with(500, 1.2, true));
        assert!(!wins_with(500, 1.3, true));
        assert!(wins_with(500, 3.0, false), "the best may be far ahead");
    }

    #[test]
    fn speed_decides_between_equal_peaks_and_never_excuses_a_higher_one() {
        for against_baseline in [true, false] {
            assert!(wins_with(1000, 0.9, against_baseline));
            assert!(!wins_with(1000, 1.0, against_baseline));
            assert!(!wins_with(995, 1.1, against_baseline));
            assert!(!wins_with(1005, 0.1, against_baseline));
        }
    }

    #[test]
    fn a_race_of_time_alone_stores_no_peaks() {
        let comparison = Comparison::of(vec![exact_race(1.0, 1.0, 0.5)], 0.0);
        let stored = serde_json::to_string(&comparison).unwrap();
        assert!(!stored.contains("memory"));
    }

    #[test]
    fn a_kernel_does_not_differ_from_itself() {
        assert_eq!(
            share_called(Speed::Faster, 1.0, 1.0) + share_called(Speed::Slower, 1.0, 1.0),
            0.0
        );
    }

    #[test]
    fn a_planted_difference_is_found() {
        assert!(share_called(Speed::Faster, 1.015, 1.0) > 0.95);
        assert!(share_called(Speed::Slower, 0.985, 1.0) > 0.95);
    }

    #[test]
    fn a_gain_that_the_control_shows_too_is_unresolved() {
        assert_eq!(share_called(Speed::Unresolved, 1.03, 1.03), 1.0);
    }

    #[test]
    fn a_burst_of_other_work_shows_in_the_kernel_to_beat() {
        let mut samples = race(&mut StdRng::seed_from_u64(10), 1.0, 1e-3, 7.0, 1.0).samples;
        let interrupt = |times: &mut [f64]| {
            for time in times {
                *time *= 3.0;
            }
        };
        interrupt(&mut samples.candidate[..30]);
        assert!(
            !samples.were_disturbed(Method::Graph),
            "drift, a few interruptions and the candidate do not count"
        );
        interrupt(&mut samples.best[20..40]);
        interrupt(&mut samples.control[20..40]);
        assert!(samples.were_disturbed(Method::Graph));
        assert!(!samples.were_disturbed(Method::Eager));
    }

    #[test]
    fn the_interval_covers_the_weighted_ratio() {
        let mut rng = StdRng::seed_from_u64(8);
        let truth = (100.0 * 1e-6 + 1e-4) / (100.0 * 1e-6 / 2.0 + 1e-4 / 0.9);
        for _ in 0..100 {
            let comparison = Comparison::of(
                vec![
                    race(&mut rng, 100.0, 1e-6, 2.0, 1.0),
                    race(&mut rng, 1.0, 1e-4, 0.9, 1.0),
                ],
                0.0,
            );
            let [low, high] = comparison.ratio.interval;
            assert!(
                low < truth && truth < high && high / low < 1.03,
                "{low} {high}"
            );
            assert_eq!(comparison.ratio.speed, Speed::Faster);
            assert!(!comparison.is_win(), "one workload got slower");
            assert!(
                Comparison {
                    allow_slower: 0.15,
                    ..comparison
                }
                .is_win()
            );
        }
    }

    #[test]
    fn noise_does_not_excuse_a_workload_that_is_far_too_slow() {
        let mut rng = StdRng::seed_from_u64(11);
        let mut is_win = |slowdown: f64, control: f64, allow_slower: f64| {
            let races = vec![
                race(&mut rng, 1e4, 1e-4, 3.0, 1.0),
                race(&mut rng, 1.0, 1e-6, 1.0 / slowdown, control),
            ];
            Comparison::of(races, allow_slower).is_win()
        };
        assert!(!is_win(2.2, 1.5, 0.6), "its interval reaches the limit");
        assert!(!is_win(2.2, 3.0, 0.6), "its interval reaches 1");
        assert!(is_win(1.5, 1.5, 0.6));
        assert!(is_win(1.03, 1.05, 0.0));
    }

    #[test]
    fn a_small_difference_gets_more_rounds_than_a_large_one() {
        let mut rng = StdRng::seed_from_u64(9);
        let mut rounds = |speedup| {
            race(&mut rng, 1.0, 1e-5, speedup, 1.0)
                .samples
                .rounds_after_pilot(150)
        };
        assert_eq!(rounds(2.0), MIN_ROUNDS);
        assert_eq!(rounds(1.0), 150);
    }
}
