//! Is the candidate faster? A comparison starts as unresolved and must earn any other answer.

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::stats::{self, Estimate};

/// The chance that an interval misses the true ratio.
const RISK: f64 = 0.001;
/// The least difference that is called one.
const MIN_DIFFERENCE: f64 = 0.005;
/// The most of a workload's time that is put down to noise.
const MAX_NOISE: f64 = 0.1;
const FEWEST_ROUNDS: usize = 12;
const MAX_ROUNDS: usize = 200;
/// A GPU's clocks do not slow a kernel by as much as this, and sharing it with another process at
/// least doubles its time.
const HELD_UP: f64 = 1.5;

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

/// Seconds a call. The entries at one index were taken in one round, in random order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Samples {
    pub best: Vec<f64>,
    pub candidate: Vec<f64>,
    /// A second copy of the best, in a process of its own.
    pub control: Vec<f64>,
}

impl Samples {
    /// The logarithm of how many times faster than the best `side` is.
    fn gain(&self, side: &[f64]) -> Estimate {
        Estimate::trimmed(
            self.best
                .iter()
                .zip(side)
                .map(|(best, side)| (best / side).ln()),
        )
    }

    /// How far the control, which ought to show no difference, was out. If that was more than
    /// noise, the machine is biased, and the most that the bias can be is taken.
    fn bias(&self) -> f64 {
        let control = self.gain(&self.control);
        let (seen, margin) = (control.value.abs(), control.margin(RISK));
        if seen > margin { seen + margin } else { seen }
    }

    /// Whether the best and its control differ beyond doubt, and by enough to hide a small gain.
    pub fn is_biased(&self) -> bool {
        let control = self.gain(&self.control);
        control.value.abs() > control.margin(RISK).max(MIN_DIFFERENCE / 2.0)
    }

    /// Whether the kernel to beat was held up more often than trimming makes up for. Only in a
    /// graph is it steady enough to tell.
    pub fn were_disturbed(&self, method: Method) -> bool {
        let times = || self.best.iter().chain(&self.control).copied();
        let least = times().fold(f64::MAX, f64::min);
        let held_up = times().filter(|time| *time > HELD_UP * least).count();
        method == Method::Graph && held_up as f64 > stats::TRIM * times().count() as f64
    }

    /// Whether they show a difference that would count, too faintly to call it.
    pub fn deserve_more_time(&self) -> bool {
        let gain = self.gain(&self.candidate);
        gain.value.abs() >= MIN_DIFFERENCE
            && Ratio::decide(gain, self.bias(), RISK).speed == Speed::Unresolved
    }

    /// How many rounds to take after these, the pilot, where time allows `affordable`.
    ///
    /// The number is fixed beforehand and the pilot is thrown away: stopping as soon as an interval
    /// looks good would make it miss more often than it says.
    pub fn rounds_after_pilot(&self, affordable: usize) -> usize {
        let gain = self.gain(&self.candidate);
        let noise = gain
            .standard_error
            .max(self.gain(&self.control).standard_error);
        let deviation = noise * (self.best.len() as f64).sqrt();
        let wanted_margin = (gain.value.abs() / 8.0).max(MIN_DIFFERENCE / 3.0);
        let needed = (4.0 * deviation / wanted_margin).powi(2) as usize;
        needed.min(affordable).clamp(FEWEST_ROUNDS, MAX_ROUNDS)
    }
}

/// How many times faster the candidate is, and what that amounts to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ratio {
    pub speed: Speed,
    pub speedup: f64,
    pub interval: [f64; 2],
}

impl Ratio {
    /// The control's `bias` widens the interval.
    fn decide(gain: Estimate, bias: f64, risk: f64) -> Self {
        let margin = gain.margin(risk) + bias;
        let (low, high) = (gain.value - margin, gain.value + margin);
        let least = MIN_DIFFERENCE.ln_1p();
        let speed = if low > 0.0 && gain.value >= least {
            Speed::Faster
        } else if high < 0.0 && gain.value <= -least {
            Speed::Slower
        } else if -least < low && high < least {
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

/// What was observed on one workload.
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// Of the time for all workloads, each counted as often as its weight says.
    #[serde(flatten)]
    pub ratio: Ratio,
    pub workloads: Vec<WorkloadResult>,
    /// How much longer the task lets a workload take, as a share of its time.
    pub allow_slower: f64,
}

impl Comparison {
    /// Needs one race or more, each of two rounds or more, with positive times.
    pub fn of(races: Vec<Race>, allow_slower: f64) -> Self {
        // Each workload gets a chance to look slower by luck, so each is tested more strictly.
        let risk_each = RISK / races.len() as f64;
        let gains: Vec<Estimate> = races
            .iter()
            .map(|race| race.samples.gain(&race.samples.candidate))
            .collect();
        let result = |(race, gain): (Race, &Estimate)| {
            let best_seconds = stats::median(race.samples.best.iter().copied());
            WorkloadResult {
                ratio: Ratio::decide(*gain, race.samples.bias(), risk_each),
                best_seconds,
                candidate_seconds: best_seconds / gain.value.exp(),
                control: race.samples.gain(&race.samples.control).value.exp(),
                race,
            }
        };
        let workloads: Vec<WorkloadResult> = races.into_iter().zip(&gains).map(result).collect();

        // A workload's error counts by its share of the candidate's time.
        let before = weighted_mean(&workloads, |workload| workload.best_seconds);
        let after = weighted_mean(&workloads, |workload| workload.candidate_seconds);
        let total_weight: f64 = workloads.iter().map(|workload| workload.race.weight).sum();
        let share = |workload: &WorkloadResult| {
            workload.race.weight / total_weight * workload.candidate_seconds / after
        };
        let parts: Vec<(f64, Estimate)> = workloads.iter().map(share).zip(gains).collect();
        let bias = workloads
            .iter()
            .map(|workload| share(workload) * workload.race.samples.bias())
            .sum();
        let ratio = Ratio::decide(
            Estimate::combined((before / after).ln(), &parts),
            bias,
            RISK,
        );
        Self {
            ratio,
            workloads,
            allow_slower,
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

    /// Those that are slower than the task allows. The estimate decides, and not the interval's
    /// kinder end: a wide interval excuses only a slowdown that is both small and in doubt.
    pub fn slower_workloads(&self) -> impl Iterator<Item = &WorkloadResult> {
        self.workloads.iter().filter(|workload| {
            let slowdown = 1.0 / workload.ratio.speedup - 1.0;
            slowdown > self.allow_slower
                && (workload.ratio.speed == Speed::Slower || slowdown > MAX_NOISE)
        })
    }

    /// The names of [`Self::slower_workloads`], if there are any.
    pub fn slower_names(&self) -> Option<String> {
        let names = Vec::from_iter(
            self.slower_workloads()
                .map(|workload| workload.race.name.as_str()),
        );
        Some(names.join("; ")).filter(|_| !names.is_empty())
    }

    /// Whether these races, of each kernel against the one before, leave the last near or past
    /// `allow_slower` against the first.
    pub fn may_add_up_to_too_slow(steps: &[&Self]) -> bool {
        let Some(last) = steps.last() else {
            return false;
        };
        (0..last.workloads.len()).any(|place| {
            let each = steps.iter().filter_map(|step| step.workloads.get(place));
            let speedup: f64 = each.map(|workload| workload.ratio.speedup).product();
            speedup * (1.0 + last.allow_slower) < 1.0 + MAX_NOISE
        })
    }

    pub fn was_disturbed(&self) -> bool {
        self.workloads
            .iter()
            .any(|workload| workload.race.samples.were_disturbed(workload.race.method))
    }

    /// Faster on the whole, and nowhere slower than the task allows.
    pub fn is_win(&self) -> bool {
        self.ratio.speed == Speed::Faster && self.slower_workloads().next().is_none()
    }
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

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_unit_of_time_and_the_order_of_rounds_do_not_matter(seed: u64, speedup in 0.5..2.0, exponent in -20..20) {
            let first = race(&mut StdRng::seed_from_u64(seed), 1.0, 1e-5, speedup, 1.0);
            let changed = |times: &[f64]| times.iter().rev().map(|time| time * 2f64.powi(exponent)).collect();
            let Samples { best, candidate, control } = &first.samples;
            let samples = Samples { best: changed(best), candidate: changed(candidate), control: changed(control) };
            let second = Race { samples, ..first.clone() };
            prop_assert_eq!(Comparison::of(vec![first], 0.0).ratio, Comparison::of(vec![second], 0.0).ratio);
        }

        #[test]
        fn no_difference_is_called_in_the_wrong_direction(seed: u64, speedup in 0.9..1.1, control in 0.97..1.03) {
            let race = race(&mut StdRng::seed_from_u64(seed), 1.0, 1e-5, speedup, control);
            let Ratio { speed, speedup: seen, interval: [low, high] } = Comparison::of(vec![race], 0.0).ratio;
            prop_assert!(low <= seen && seen <= high);
            prop_assert_ne!(speed, if speedup > 1.0 { Speed::Slower } else { Speed::Faster });
        }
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
        samples.candidate[..30]
            .iter_mut()
            .for_each(|time| *time *= 3.0);
        assert!(
            !samples.were_disturbed(Method::Graph),
            "drift, a few interruptions and the candidate do not count"
        );
        samples.best[20..40]
            .iter_mut()
            .chain(&mut samples.control[20..40])
            .for_each(|time| *time *= 3.0);
        assert!(samples.were_disturbed(Method::Graph) && !samples.were_disturbed(Method::Eager));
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
        assert_eq!((rounds(2.0), rounds(1.0)), (FEWEST_ROUNDS, 150));
    }
}
