//! What profiling a kernel has found. [`crate::diagnosis`] says what it means.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::comparison::Method;
use crate::kernel_name::KernelName;
use crate::text;

/// Parts of the names of torch's, cuBLAS's and cuDNN's kernels.
const LIBRARIES: [&str; 6] = ["_ZN2at", "nvjet", "xmma", "cublas", "cudnn", "cutlass_80_"];
const MAX_RESOURCES_SHOWN: usize = 12;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// The seconds of one call, on each workload. They are rough, and no verdict rests on them.
    pub seconds: Vec<f64>,
    /// The index of the workload that all the other fields are about.
    pub workload: usize,
    /// That workload was asked for, and is not the one with the most to gain.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_aside: bool,
    pub method: Method,
    /// What issuing a call costs the CPU, if it is not in a graph.
    pub host_seconds: f64,
    /// In the order of their launches. A CPU's code counts as one.
    pub kernels: Vec<Kernel>,
    /// What could not be found out, and why.
    pub missing: Vec<String>,
    /// An excerpt of what Inductor has generated. Only a rival's profile has it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated_code: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub launch: Option<Launch>,
    pub code: Option<Code>,
    pub counters: Option<Counters>,
    /// Its time in a trace of one call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds: Option<f64>,
    /// The torch operator that launched it, with its inputs' shapes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operator: Option<String>,
    /// A Python kernel launched it, and does not define it. See [`Kernel::is_from_library`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_library: bool,
}

/// What the compiler has given a kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Resources {
    pub name: String,
    /// Per thread.
    pub registers: u32,
    /// Per thread. Local memory holds spills, and arrays that are indexed by a variable.
    pub local_bytes: u32,
    /// Per block, without the dynamic shared memory that a launch adds.
    pub shared_bytes: u64,
}

impl Resources {
    /// A line for each kernel, each of which begins with a line break.
    pub fn lines(kernels: &[Self]) -> String {
        let line = |kernel: &Self| {
            format!(
                "\n{}: {} registers, {} B spilled or local, {} of static shared memory",
                KernelName::of(&kernel.name),
                kernel.registers,
                kernel.local_bytes,
                text::size(kernel.shared_bytes)
            )
        };
        kernels.iter().take(MAX_RESOURCES_SHOWN).map(line).collect()
    }
}

/// A kernel's launch, as the driver describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub blocks: u64,
    pub threads: u32,
    /// Per thread.
    pub registers: u32,
    /// Per thread. Local memory holds spills, and arrays that are indexed by a variable.
    pub local_bytes: u32,
    /// Per block.
    pub shared_bytes: u32,
    /// The theoretical occupancy: the share of an SM's threads that the kernel can fill.
    pub occupancy: f64,
}

/// Counts of instructions in the machine code, however often each is run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Code {
    pub instructions: u32,
    /// Loads from global memory, by their width in bytes.
    pub loads: BTreeMap<u32, u32>,
    pub stores: BTreeMap<u32, u32>,
    /// `cp.async` and TMA.
    pub asynchronous_copies: u32,
    pub local_accesses: u32,
    pub atomics: u32,
    pub fp64: u32,
    /// Tensor-core instructions, by their names, such as `HGMMA`.
    pub tensor: BTreeMap<String, u32>,
    /// A CPU's floating arithmetic, by the bytes that it works on at once.
    pub arithmetic: BTreeMap<u32, u32>,
}

/// Nsight Compute's counters. Shares are from 0 to 1.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    pub seconds: f64,
    pub dram_bytes: f64,
    pub dram_busy: f64,
    pub fp64_busy: f64,
    pub tensor_busy: f64,
    pub achieved_occupancy: f64,
    /// The sectors that global accesses touch, over the fewest that could hold their bytes.
    pub sectors_over_ideal: f64,
    /// The share of all requested sectors that are in local memory.
    pub local_share: f64,
    /// The share of all cycles that shared memory spends on bank conflicts.
    pub conflict_share: f64,
    /// The reasons for which warps stall, the commonest first, each with its share.
    pub stalls: Vec<(String, f64)>,
    pub hot_lines: Vec<HotLine>,
}

/// A line of source, with its shares of the kernel's samples, wasted sectors and bank conflicts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HotLine {
    /// `file:line`, or an instruction's offset.
    pub place: String,
    pub text: String,
    pub samples: f64,
    pub excess_sectors: f64,
    pub conflicts: f64,
}

impl Kernel {
    pub fn time(&self) -> Option<f64> {
        let counted = self.counters.as_ref().map(|counters| counters.seconds);
        self.seconds.or(counted)
    }

    /// Whether its source is out of the user's reach. Host code's kernels are not marked, nor are
    /// those in older profiles, so the name counts too.
    pub fn is_from_library(&self) -> bool {
        let has_library_name = LIBRARIES.iter().any(|part| self.name.contains(part));
        self.is_library || (self.code.is_none() && has_library_name)
    }

    fn total_threads(&self) -> u64 {
        let total = |launch: &Launch| launch.blocks.saturating_mul(launch.threads.into());
        self.launch.as_ref().map_or(0, total)
    }
}

impl Profile {
    /// Of the kernels that can be edited, the one that takes the longest or, without times, the one
    /// with the most threads. Of equal ones it is the first.
    pub fn main_kernel(&self) -> Option<&Kernel> {
        let own = self.kernels.iter().filter(|it| !it.is_from_library());
        let seconds = |kernel: &Kernel| kernel.time().unwrap_or(0.0);
        own.rev().max_by(|a, b| {
            let by_time = seconds(a).total_cmp(&seconds(b));
            by_time.then(a.total_threads().cmp(&b.total_threads()))
        })
    }

    /// Each launch's share of the time that all of them take, if that is known.
    pub fn shares(&self) -> Option<Vec<f64>> {
        if self.kernels.len() == 1 {
            return Some(vec![1.0]);
        }
        let times: Vec<f64> = self
            .kernels
            .iter()
            .map(Kernel::time)
            .collect::<Option<_>>()?;
        let total: f64 = times.iter().sum();
        (total > 0.0).then(|| times.iter().map(|time| time / total).collect())
    }

    /// Leaves only numbers, so that none of the kernel's source can be learnt from the profile.
    pub fn anonymise(&mut self) {
        self.generated_code = None;
        for kernel in &mut self.kernels {
            // What is left would not tell which of a library's kernels are worth replacing.
            kernel.is_library = false;
            kernel.operator = None;
            kernel.name.clear();
            if let Some(counters) = &mut kernel.counters {
                counters.hot_lines.clear();
            }
        }
        for missing in &mut self.missing {
            missing.truncate(missing.find(": ").unwrap_or(missing.len()));
        }
    }
}
