//! Where a measurement was taken.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::task::Workload;
use crate::{Digest, Dtype, Precision};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantNames,
)]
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
    #[serde(rename = "processors")]
    pub sm_count: u32,
    pub memory_bytes: u64,
    /// A GPU's L2. Zero for the CPU, whose caches are not flushed.
    pub cache_bytes: u64,
    /// The most shared memory that a block can ask for.
    pub shared_bytes: u64,
    /// A GPU's memory bandwidth on paper, which nothing can beat.
    pub peak_bytes_per_second: Option<f64>,
    pub driver: Option<String>,
}

/// An architecture's compute capability, as 90 is `sm_90a`'s. A CPU's has none.
pub fn capability_of(architecture: &str) -> Option<u32> {
    architecture
        .strip_prefix("sm_")?
        .trim_end_matches(char::is_alphabetic)
        .parse()
        .ok()
}

impl DeviceFacts {
    pub fn capability(&self) -> Option<u32> {
        capability_of(&self.architecture)
    }

    /// Whether a kernel can begin while the one ahead of it ends.
    pub fn has_pdl(&self) -> bool {
        self.capability() >= Some(90)
    }

    pub fn has_tensor_cores_for(&self, precision: Precision) -> bool {
        match precision {
            Precision::Fp16 => self.capability() >= Some(70),
            Precision::Bf16 | Precision::Tf32 => self.capability() >= Some(80),
            Precision::Fp32 | Precision::Fp64 => false,
        }
    }
}

/// What a GPU was measured to do at best.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ceilings {
    /// Of a large copy, counting bytes read and written.
    pub bytes_per_second: f64,
    pub fp32_flops: f64,
    /// Of its tensor cores on 16-bit floats, if their fastest instructions could be timed.
    pub tensor_flops: Option<f64>,
    /// Its tensor cores take no bf16, tf32 or fp8.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fp16_only: bool,
}

impl Ceilings {
    /// About what a launch and one trip to memory take, however little is moved.
    pub(crate) const MIN_CALL_SECONDS: f64 = 1e-6;
    /// How many times slower than fp32 a GPU may be at fp64.
    const MAX_FP64_SLOWDOWN: f64 = 64.0;

    /// The least time for a call, if that is known.
    pub fn floor(&self, workload: &Workload) -> Option<f64> {
        Some(self.roofline(workload)?.max(Self::MIN_CALL_SECONDS))
    }

    /// As `floor`, unless a kernel takes far less. That one does not touch all of its arguments, so
    /// the floor says nothing of it.
    pub fn floor_under(&self, workload: &Workload, seconds: f64) -> Option<f64> {
        self.floor(workload).filter(|floor| seconds / floor > 0.85)
    }

    /// The time of a copy of a call's bytes, or of its arithmetic if that is longer. It is unknown
    /// where the arithmetic may be longer and its rate was not measured: another rate in its
    /// place would give a ceiling that is not there.
    pub fn roofline(&self, workload: &Workload) -> Option<f64> {
        let copy = workload.traffic() as f64 / self.bytes_per_second;
        let flops = workload.flops.unwrap_or(0.0);
        if let Some(rate) = self.arithmetic_rate(workload) {
            return Some(copy.max(flops / rate));
        }
        let slowdown = if workload.precision == Precision::Fp64 {
            Self::MAX_FP64_SLOWDOWN
        } else {
            1.0
        };
        Some(copy).filter(|copy| flops * slowdown / self.fp32_flops <= *copy)
    }

    fn arithmetic_rate(&self, workload: &Workload) -> Option<f64> {
        let has_input =
            |wanted: fn(Dtype) -> bool| workload.inputs().any(|(_, arg, _)| wanted(arg.dtype));
        let since_ampere = self.tensor_flops.filter(|_| !self.fp16_only);
        match workload.precision {
            _ if has_input(Dtype::is_quantised) => Some(2.0 * since_ampere?),
            Precision::Fp16 => self.tensor_flops,
            Precision::Bf16 => since_ampere,
            Precision::Tf32 => Some(since_ampere? / 2.0),
            // Products of these may run on tensor cores, whose integer rate is not measured.
            Precision::Fp32 if has_input(|dtype| matches!(dtype, Dtype::I8 | Dtype::U8)) => None,
            Precision::Fp32 => Some(self.fp32_flops),
            Precision::Fp64 => None,
        }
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
    /// The same for all under which a kernel should build and run alike: the kind of device, its
    /// driver, and the tools.
    pub fn setup(&self) -> Digest {
        let tools = Vec::from_iter(self.versions.iter().filter(|(name, _)| *name != "linux"));
        Digest::of(&(
            &self.device.name,
            &self.device.architecture,
            &self.device.driver,
            tools,
        ))
    }
}
