//! Headroom: how far the fastest code that the user already has is from the device's roofline.

use hone_core::Task;
use hone_core::rivals::{fastest_on, why_out};
use hone_core::verdict::Verdict;
use hone_judge::job::Audit;
use serde::Serialize;

/// With less headroom than this, there is nothing to win.
const MIN_HEADROOM: f64 = 1.03;

#[derive(Clone, Debug, Serialize)]
pub struct Headroom {
    pub workloads: Vec<WorkloadHeadroom>,
    /// The rivals that could not race, and why.
    pub out: Vec<String>,
}

/// Times are seconds a call.
#[derive(Clone, Debug, Serialize)]
pub struct WorkloadHeadroom {
    pub name: String,
    pub baseline: f64,
    pub best_rival: Option<RivalTime>,
    /// The roofline: the longest of the call's memory traffic, its arithmetic and a launch.
    pub floor: Option<f64>,
    /// The time of the baseline or the best rival, whichever is faster, over the floor.
    pub headroom: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RivalTime {
    pub name: String,
    pub seconds: f64,
}

impl Headroom {
    /// `rivals` holds each rival's verdict against the baseline.
    pub fn of(task: &Task, audit: &Audit, rivals: &[(String, Verdict)]) -> Self {
        let workloads = (0..task.workloads.len())
            .map(|index| WorkloadHeadroom::of(task, index, audit, rivals))
            .collect();
        let mut out = Vec::new();
        for (name, verdict) in rivals {
            if let Some(rejection) = verdict.rejection() {
                out.push(format!("{name} is out ({})", why_out(rejection)));
            }
        }
        Self { workloads, out }
    }

    /// The weighted sum of `time` over the workloads. Where `time` is unknown, or longer than the
    /// baseline's, the baseline's counts.
    pub fn weighted_total(
        &self,
        weights: &[f64],
        time: fn(&WorkloadHeadroom) -> Option<f64>,
    ) -> f64 {
        let capped = |workload: &WorkloadHeadroom| {
            time(workload).map_or(workload.baseline, |time| time.min(workload.baseline))
        };
        let times = self.workloads.iter().map(capped);
        times.zip(weights).map(|(time, weight)| time * weight).sum()
    }

    /// The speed-up over the baseline of the fastest rival on each workload, taken together.
    pub fn gain_of_rivals(&self, task: &Task) -> f64 {
        let weights = Vec::from_iter(task.workloads.iter().map(|workload| workload.weight));
        let rivals = self.weighted_total(&weights, |it| Some(it.best_rival.as_ref()?.seconds));
        self.weighted_total(&weights, |_| None) / rivals
    }

    /// Whether every workload is known to be at its floor already.
    pub fn is_exhausted(&self) -> bool {
        let is_at_floor = |headroom: f64| headroom < MIN_HEADROOM;
        let mut workloads = self.workloads.iter();
        workloads.all(|workload| workload.headroom.is_some_and(is_at_floor))
    }
}

impl WorkloadHeadroom {
    fn of(task: &Task, index: usize, audit: &Audit, rivals: &[(String, Verdict)]) -> Self {
        let workload = &task.workloads[index];
        let best = fastest_on(rivals, index);
        let baseline = best.map_or(audit.baseline_seconds[index], |(_, race)| race.best_seconds);
        let fastest = best.map_or(baseline, |(_, race)| race.candidate_seconds.min(baseline));
        let floor = audit
            .ceilings
            .and_then(|ceilings| ceilings.floor_under(workload, fastest));
        Self {
            name: workload.name.clone(),
            baseline,
            best_rival: best.map(|(name, race)| RivalTime {
                name: name.into(),
                seconds: race.candidate_seconds,
            }),
            floor,
            headroom: floor.map(|floor| fastest / floor),
        }
    }
}
