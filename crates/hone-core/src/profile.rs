//! What was observed of a kernel at work. [`crate::diagnosis`] says what it means.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::comparison::Method;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// Seconds a call, for each workload. They are rough, and no verdict rests on them.
    pub seconds: Vec<f64>,
    /// The workload on which all the rest was found.
    pub workload: usize,
    /// It was asked for, and another has more to gain.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_aside: bool,
    pub method: Method,
    /// What issuing a call costs the CPU, if it is not in a graph.
    pub host_seconds: f64,
    /// In the order of their launches. A CPU's code counts as one.
    pub kernels: Vec<Kernel>,
    /// What could not be found out, and why.
    pub missing: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    pub launch: Option<Launch>,
    pub code: Option<Code>,
    pub counters: Option<Counters>,
}

/// As the driver describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub blocks: u64,
    pub threads: u32,
    /// Of a thread.
    pub registers: u32,
    /// Of a thread: spills, and arrays that are indexed by a variable.
    pub local_bytes: u32,
    /// Of a block.
    pub shared_bytes: u32,
    /// The share of a multiprocessor's threads that it can fill.
    pub occupancy: f64,
}

/// Counts of instructions in the machine code, however often each is run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Code {
    pub instructions: u32,
    /// From global memory, by their width in bytes.
    pub loads: BTreeMap<u32, u32>,
    pub stores: BTreeMap<u32, u32>,
    /// `cp.async` and TMA.
    pub asynchronous_copies: u32,
    pub local_accesses: u32,
    pub atomics: u32,
    pub fp64: u32,
    /// By their names, such as `HGMMA`.
    pub tensor: BTreeMap<String, u32>,
    /// A CPU's floating arithmetic, by the bytes that it works on at once.
    pub arithmetic: BTreeMap<u32, u32>,
}

/// From Nsight Compute. Shares are from 0 to 1.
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
    /// Of all sectors asked for, those of local memory.
    pub local_share: f64,
    /// Of all cycles, those that shared memory spends on bank conflicts.
    pub conflict_share: f64,
    /// Why warps wait, the commonest first, with its share.
    pub stalls: Vec<(String, f64)>,
    pub hot_lines: Vec<HotLine>,
}

/// Each share is of the whole kernel's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HotLine {
    /// `file:line`, or an instruction's offset.
    pub place: String,
    pub text: String,
    pub samples: f64,
    pub excess_sectors: f64,
    pub conflicts: f64,
}

impl Profile {
    /// The one that takes the longest, or without counters, that has the most threads.
    pub fn main_kernel(&self) -> Option<&Kernel> {
        let weight = |kernel: &Kernel| {
            let threads = kernel.launch.as_ref().map_or(0.0, |launch| {
                launch.blocks as f64 * f64::from(launch.threads)
            });
            (
                kernel
                    .counters
                    .as_ref()
                    .map_or(0.0, |counters| counters.seconds),
                threads,
            )
        };
        self.kernels.iter().rev().max_by(|a, b| {
            weight(a)
                .partial_cmp(&weight(b))
                .unwrap_or(std::cmp::Ordering::Equal)
        })
    }

    /// Leaves only numbers, so that none of the kernel's text can be learnt from it.
    pub fn anonymise(&mut self) {
        for kernel in &mut self.kernels {
            kernel.name.clear();
            kernel
                .counters
                .iter_mut()
                .for_each(|counters| counters.hot_lines.clear());
        }
        for missing in &mut self.missing {
            missing.truncate(missing.find(": ").unwrap_or(missing.len()));
        }
    }
}
