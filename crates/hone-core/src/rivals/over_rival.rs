//! A kernel's speed-up over the best rival.
//!
//! Each rival has raced the baseline, which shows the best one on each workload. A run ends by
//! racing its kernel against that one. Where it has not, dividing the two speed-ups over the
//! baseline cancels the baseline, and the errors of both races go into the interval.

use serde::Serialize;

use super::fastest::to_beat_on;
use crate::comparison::{Comparison, RISK, Ratio, Speed, WorkloadResult};
use crate::stats::Estimate;
use crate::text;
use crate::verdict::Verdict;

/// The best rival of a workload on which no rival beat the baseline.
const BASELINE: &str = "baseline";

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OverRival {
    /// The ratio of the total times, in which each workload counts as often as its weight says,
    /// and is run by its own best rival.
    #[serde(flatten)]
    pub ratio: Ratio,
    pub workloads: Vec<WorkloadOverRival>,
}

/// Times are seconds a call.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct WorkloadOverRival {
    pub name: String,
    pub weight: f64,
    pub seconds: f64,
    pub rival: String,
    /// If it is `derived`, what the rival would have taken in the kernel's race.
    pub rival_seconds: f64,
    #[serde(flatten)]
    pub ratio: Ratio,
    /// It is slower beyond doubt, or by more than noise can excuse.
    pub loses: bool,
    /// The two have not raced each other, but each has raced the baseline.
    pub derived: bool,
    /// One race was in a CUDA graph and the other was not, so the baseline does not cancel.
    pub methods_differ: bool,
}

impl OverRival {
    /// `kernel` is the kernel's race against the baseline, or `None` if the kernel is the baseline.
    /// `rivals` holds each rival's verdict against the baseline. At least one must have raced.
    /// `direct` holds the kernel's verdict against any rival that it has raced.
    pub fn of(
        kernel: Option<&Comparison>,
        rivals: &[(String, Verdict)],
        direct: &[(String, Verdict)],
    ) -> Option<Self> {
        let first_rival = rivals
            .iter()
            .find_map(|(_, verdict)| verdict.comparison())?;
        let mut pairings = Vec::new();
        for (index, anchor) in kernel.unwrap_or(first_rival).workloads.iter().enumerate() {
            let (rival, rival_race) = to_beat_on(rivals, index).unzip();
            let met = direct.iter().find(|(name, _)| Some(name.as_str()) == rival);
            let met = met.and_then(|(_, verdict)| verdict.comparison()?.workloads.get(index));
            pairings.push(match met {
                Some(race) => Pairing {
                    rival,
                    anchor: race,
                    kernel_race: Some(race),
                    rival_race: None,
                },
                None => Pairing {
                    rival,
                    anchor,
                    kernel_race: kernel.map(|_| anchor),
                    rival_race,
                },
            });
        }
        // Each workload gets a chance to look slower by luck, so each is tested more strictly.
        let risk_each = RISK / pairings.len() as f64;
        Some(Self {
            ratio: ratio_of(&pairings, RISK),
            workloads: pairings.iter().map(|it| it.result(risk_each)).collect(),
        })
    }

    /// The best rivals in words, such as "cuBLAS and torch.compile".
    pub fn rival_names(&self) -> String {
        let mut names = Vec::new();
        for name in self.workloads.iter().map(WorkloadOverRival::rival_name) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        match names.split_last() {
            Some((last, others @ [_, ..])) => format!("{} and {last}", text::join(others, ", ")),
            _ => names.concat(),
        }
    }

    /// What the user must hear before any figure, unless the kernel is faster.
    pub fn warning(&self) -> Option<String> {
        let mut rivals = self.rival_names();
        let mut pairs = self.workloads.windows(2);
        if pairs.any(|pair| pair[0].rival != pair[1].rival) {
            rivals += ", each where it is the fastest";
        }
        match self.ratio.speed {
            Speed::Faster => None,
            Speed::Slower => Some(format!("You would do better with {rivals}.")),
            Speed::Same => Some(format!("You would do as well with {rivals}.")),
            Speed::Unresolved => Some(format!("You may do as well with {rivals}.")),
        }
    }

    /// A phrase for each workload on which the kernel is slower than the best rival.
    pub fn losses(&self) -> Vec<String> {
        let describe = |workload: &WorkloadOverRival| {
            let WorkloadOverRival { name, ratio, .. } = workload;
            format!("{name}, to {}: {ratio}", workload.rival_name())
        };
        let losing = self.workloads.iter().filter(|workload| workload.loses);
        losing.map(describe).collect()
    }

    /// Whether any workload's figure comes from two races against the baseline.
    pub fn is_derived(&self) -> bool {
        self.workloads.iter().any(|workload| workload.derived)
    }

    /// Why the figure is only a rough one, if it is.
    pub fn caveat(&self) -> Option<String> {
        let mixed = self.workloads.iter().filter(|it| it.methods_differ);
        let names = text::join(mixed.map(|workload| &workload.name), "; ");
        if names.is_empty() {
            return None;
        }
        Some(format!(
            "the speed-up over the best rival is rough on {names}: only one of the two was timed \
             in a CUDA graph. `hone compare` races them directly"
        ))
    }
}

impl WorkloadOverRival {
    fn rival_name(&self) -> &str {
        if self.rival == BASELINE {
            "the baseline"
        } else {
            &self.rival
        }
    }
}

/// Both sides' races against a common opponent, on one workload. A side that has none is that
/// opponent itself.
struct Pairing<'a> {
    /// None if it is the baseline.
    rival: Option<&'a str>,
    /// The race whose time for the opponent sets the scale of both sides' times.
    anchor: &'a WorkloadResult,
    kernel_race: Option<&'a WorkloadResult>,
    rival_race: Option<&'a WorkloadResult>,
}

impl Pairing<'_> {
    fn seconds_of(&self, side: Option<&WorkloadResult>) -> f64 {
        self.anchor.best_seconds / side.map_or(1.0, |race| race.ratio.speedup)
    }

    fn weighted_seconds_of(&self, side: Option<&WorkloadResult>) -> f64 {
        self.anchor.race.weight * self.seconds_of(side)
    }

    /// How far the baseline's time moved between the two races, as a logarithm. Whatever moved it
    /// may not have moved the other sides alike, so it counts as bias, as a race's control does.
    fn drift(&self) -> f64 {
        match (self.kernel_race, self.rival_race) {
            (Some(kernel), Some(rival)) => (kernel.best_seconds / rival.best_seconds).ln().abs(),
            _ => 0.0,
        }
    }

    fn result(&self, risk: f64) -> WorkloadOverRival {
        let ratio = ratio_of(std::slice::from_ref(self), risk);
        let both = self.kernel_race.zip(self.rival_race);
        WorkloadOverRival {
            name: self.anchor.race.name.clone(),
            weight: self.anchor.race.weight,
            seconds: self.seconds_of(self.kernel_race),
            rival: self.rival.unwrap_or(BASELINE).into(),
            rival_seconds: self.seconds_of(self.rival_race),
            ratio,
            loses: ratio.is_slower_than_allowed(0.0),
            derived: both.is_some(),
            methods_differ: both.is_some_and(|(a, b)| a.race.method != b.race.method),
        }
    }
}

/// The ratio of the weighted times. Each race's error counts by its share of its own side's time.
fn ratio_of(pairings: &[Pairing], risk: f64) -> Ratio {
    let mut kernel_total = 0.0;
    let mut rival_total = 0.0;
    for pairing in pairings {
        kernel_total += pairing.weighted_seconds_of(pairing.kernel_race);
        rival_total += pairing.weighted_seconds_of(pairing.rival_race);
    }
    let mut parts = Vec::new();
    let mut bias = 0.0;
    for pairing in pairings {
        let kernel_share = pairing.weighted_seconds_of(pairing.kernel_race) / kernel_total;
        let rival_share = pairing.weighted_seconds_of(pairing.rival_race) / rival_total;
        let sides = [
            (kernel_share, pairing.kernel_race),
            (rival_share, pairing.rival_race),
        ];
        for (share, side) in sides {
            if let Some(result) = side {
                parts.push((share, result.race.samples.candidate_gain()));
                bias += share * result.race.samples.bias();
            }
        }
        bias += rival_share * pairing.drift();
    }
    let gain = Estimate::combined((rival_total / kernel_total).ln(), &parts);
    Ratio::decide(gain, bias, risk)
}
