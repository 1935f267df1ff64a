//! The roofline model: a lower bound on the time of a call.

use serde::{Deserialize, Serialize};

use crate::task::Workload;
use crate::{Dtype, Precision};

/// A GPU's measured peak rates.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ceilings {
    /// The rate of a large copy, counting bytes read and bytes written.
    pub bytes_per_second: f64,
    pub fp32_flops: f64,
    /// The rate of the tensor cores on 16-bit floats, if their fastest instructions could be timed.
    pub tensor_flops: Option<f64>,
    /// Whether the tensor cores lack bf16, tf32 and fp8.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fp16_only: bool,
    /// It is given only where calls are timed in context, and so can find their inputs in L2.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub l2: Option<CacheRate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CacheRate {
    pub bytes: u64,
    pub bytes_per_second: f64,
}

impl Ceilings {
    /// The approximate cost of a launch and one memory access, however little data is moved.
    pub(crate) const MIN_CALL_SECONDS: f64 = 1e-6;
    /// How many times slower than fp32 a GPU may be at fp64.
    const MAX_FP64_SLOWDOWN: f64 = 64.0;
    /// A call that moves this many times L2's size evicts its own inputs before it reads them.
    const MAX_HELPED_BY_L2: f64 = 1.5;

    /// Returns the shortest possible time of a call, if it is known.
    pub fn floor(&self, workload: &Workload) -> Option<f64> {
        Some(self.roofline(workload)?.max(Self::MIN_CALL_SECONDS))
    }

    /// Like [`Self::floor`], but `None` if the measured `seconds` are far below it. Such a kernel
    /// does not touch all of its arguments, so the floor does not apply to it.
    pub fn floor_under(&self, workload: &Workload, seconds: f64) -> Option<f64> {
        self.floor(workload).filter(|floor| seconds / floor > 0.85)
    }

    /// The time to move a call's bytes. In context, its activations and outputs need go no further
    /// than L2.
    pub fn copy_seconds(&self, workload: &Workload) -> f64 {
        let traffic = workload.traffic() as f64;
        let from_memory = traffic / self.bytes_per_second;
        let helps = |l2: &CacheRate| traffic <= Self::MAX_HELPED_BY_L2 * l2.bytes as f64;
        let Some(l2) = self.l2.filter(helps) else {
            return from_memory;
        };
        let cached = (workload.traffic() - workload.likely_cold_bytes()).min(l2.bytes) as f64;
        let uncached = (traffic - cached) / self.bytes_per_second;
        uncached.max(traffic / l2.bytes_per_second).min(from_memory)
    }

    /// Returns the time to copy a call's bytes or to do its arithmetic, whichever is longer.
    ///
    /// It is `None` if the arithmetic may dominate and its rate was not measured, since
    /// substituting another rate would report a limit that does not exist.
    pub fn roofline(&self, workload: &Workload) -> Option<f64> {
        let copy = self.copy_seconds(workload);
        let flops = workload.flops.unwrap_or(0.0);
        if let Some(rate) = self.arithmetic_rate(workload) {
            return Some(copy.max(flops / rate));
        }
        let slowdown = if workload.precision == Precision::Fp64 {
            Self::MAX_FP64_SLOWDOWN
        } else {
            1.0
        };
        let is_memory_bound = flops * slowdown / self.fp32_flops <= copy;
        is_memory_bound.then_some(copy)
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
