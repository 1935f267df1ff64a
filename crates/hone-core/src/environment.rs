//! Where a measurement was taken.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::task::Workload;
use crate::{Digest, Precision};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Display, EnumString, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Target {
    Cuda,
    Cpu,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceFacts {
    pub target: Target,
    pub name: String,
    /// Tells this device from others on its machine: a GPU's UUID, or `cpu-` and a digest.
    pub id: String,
    /// `sm_90a`, or `x86_64` with its widest vector extensions.
    pub architecture: String,
    /// Multiprocessors, or cores.
    pub processors: u32,
    pub memory_bytes: u64,
    /// A GPU's L2. Zero for the CPU, whose caches are not flushed.
    pub cache_bytes: u64,
    /// The most shared memory that a block can ask for.
    pub shared_bytes: u64,
    /// A GPU's memory bandwidth on paper, which nothing can beat.
    pub peak_bytes_per_second: Option<f64>,
    pub driver: Option<String>,
}

impl DeviceFacts {
    /// Whether a kernel can begin while the one ahead of it ends.
    pub fn has_dependent_launch(&self) -> bool {
        let capability = self.architecture.strip_prefix("sm_").map(|rest| rest.trim_end_matches(char::is_alphabetic));
        capability.and_then(|digits| digits.parse::<u32>().ok()).is_some_and(|capability| capability >= 90)
    }
}

/// What a GPU was measured to do at best.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ceilings {
    /// Of a large copy, counting bytes read and written.
    pub bytes_per_second: f64,
    pub fp32_flops: f64,
    /// Of its tensor cores on 16-bit floats.
    pub tensor_flops: Option<f64>,
}

impl Ceilings {
    /// About what a launch and one trip to memory take, however little is moved.
    pub(crate) const LEAST_CALL_SECONDS: f64 = 1e-6;

    /// The least time for a call.
    pub fn floor(&self, workload: &Workload) -> f64 {
        self.roofline(workload).max(Self::LEAST_CALL_SECONDS)
    }

    /// As `floor`, unless a kernel takes far less. That one does not touch all of its arguments, so the floor says nothing of it.
    pub fn floor_under(&self, workload: &Workload, seconds: f64) -> Option<f64> {
        Some(self.floor(workload)).filter(|floor| seconds / floor > 0.85)
    }

    /// The time of a copy of a call's bytes, or of its arithmetic if that is known and longer.
    pub fn roofline(&self, workload: &Workload) -> f64 {
        let has_bytes = workload.inputs().any(|(_, arg, _)| arg.dtype.is_quantised());
        let rate = match (workload.precision, self.tensor_flops) {
            (_, Some(tensor)) if has_bytes => 2.0 * tensor,
            (Precision::Tf32, Some(tensor)) => tensor / 2.0,
            (Precision::Fp16 | Precision::Bf16, Some(tensor)) => tensor,
            _ => self.fp32_flops,
        };
        (workload.traffic() as f64 / self.bytes_per_second).max(workload.flops.unwrap_or(0.0) / rate)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Environment {
    pub device: DeviceFacts,
    /// Versions of `hone`, the system and each compiler found.
    pub versions: BTreeMap<String, String>,
    /// Protections from candidates that this machine cannot give.
    pub unprotected: Vec<String>,
}

impl Environment {
    /// The same for all under which a kernel should build and run alike: the kind of device, its driver, and the tools.
    pub fn setup(&self) -> Digest {
        let tools = Vec::from_iter(self.versions.iter().filter(|(name, _)| *name != "linux"));
        Digest::of(&(&self.device.name, &self.device.architecture, &self.device.driver, tools))
    }
}
