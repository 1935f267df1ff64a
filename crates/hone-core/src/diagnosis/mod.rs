//! From a profile to what limits the kernel, and the one edit to make next.
//!
//! Each rule in [`rules`] that applies names a suspect, with a rough figure for what removing it
//! would gain. The suspect with the largest gain is the bottleneck. Those rules look only at
//! kernels that can be edited; [`libraries`] has the rules for the rest.

mod libraries;
mod rules;
mod suspect;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

use self::rules::Observations;
pub use self::suspect::{Bottleneck, Suspect};
use crate::profile::Profile;
use crate::task::Workload;
use crate::{Ceilings, DeviceFacts};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    #[serde(flatten)]
    pub first: Suspect,
    pub others: Vec<Suspect>,
    /// The least time that this GPU's ceilings allow.
    pub floor: Option<f64>,
}

impl Diagnosis {
    pub fn of(
        profile: &Profile,
        workloads: &[Workload],
        device: &DeviceFacts,
        ceilings: Option<Ceilings>,
    ) -> Self {
        let workload = &workloads[profile.workload];
        let observed = Observations::new(profile, workload, device, ceilings);
        let mut suspects = rules::suspects(&observed);
        let floor = ceilings.and_then(|ceilings| ceilings.floor(workload));
        if let Some(floor) = floor {
            let max_gain = (profile.seconds[profile.workload] / floor).max(1.0);
            for suspect in &mut suspects {
                suspect.gain = suspect.gain.min(max_gain);
            }
        }
        let mut suspects = suspects.into_iter();
        Self {
            first: suspects.next().unwrap_or_else(|| rules::unknown(&observed)),
            others: suspects.collect(),
            floor,
        }
    }
}

/// The index of the workload whose weighted time lies furthest above its floor.
pub fn most_to_gain(workloads: &[Workload], seconds: &[f64], ceilings: Option<Ceilings>) -> usize {
    let gain = |index: usize| {
        let workload = &workloads[index];
        let floor = ceilings.and_then(|ceilings| ceilings.floor_under(workload, seconds[index]));
        workload.weight * (seconds[index] - floor.unwrap_or(0.0))
    };
    (0..seconds.len())
        .max_by(|&a, &b| gain(a).total_cmp(&gain(b)))
        .unwrap_or(0)
}
