//! How many of a bundle's tasks a device has room for at once.
//!
//! These are estimates. A job that still runs short beside others is repeated alone by its judge
//! server, so a wrong one costs time and no verdict.

use hone_core::{DeviceFacts, Task};
use hone_judge::min_bytes_to_judge;

/// What one task's server, workers and compilers take of the host.
const HOST_BYTES: u64 = 8 << 30;
const CORES: u32 = 2;
/// What the contexts of its server and its workers take of the device.
const CONTEXT_BYTES: u64 = 5 << 30;
/// A race's slots, the cached answers and a model's intermediates come to about this many times
/// the least that a verdict needs.
const BYTES_PER_LEAST_BYTE: u64 = 2;
/// A task of unknown size is taken to be one of this many that fill the device.
const UNKNOWN_TASKS: u64 = 4;

/// `None` for a script that has not been run, whose tensors are not known yet.
pub fn bytes_to_judge(task: &Task) -> Option<u64> {
    if task.workloads.iter().any(|it| it.args.is_empty()) {
        return None;
    }
    let least = task.workloads.iter().map(min_bytes_to_judge).max()?;
    Some(BYTES_PER_LEAST_BYTE * least as u64)
}

#[derive(Clone, Copy)]
pub struct Room {
    pub tasks: usize,
    /// The device's memory, if it is known.
    pub bytes: Option<u64>,
    /// What each task takes of that, beside its tensors.
    overhead: u64,
}

impl Room {
    /// For a device of which nothing is known here.
    pub const ONE_TASK: Self = Self {
        tasks: 1,
        bytes: None,
        overhead: 0,
    };

    /// `gpu` is one of the host's `devices`. With none, the host itself runs the kernels.
    pub fn of(host: &DeviceFacts, gpu: Option<&DeviceFacts>, devices: usize) -> Self {
        let tasks = u64::from(host.sm_count / CORES).min(host.memory_bytes / HOST_BYTES);
        Self {
            tasks: (tasks as usize / devices).max(1),
            bytes: Some(gpu.unwrap_or(host).memory_bytes),
            overhead: gpu.map_or(0, |_| CONTEXT_BYTES),
        }
    }

    /// Whether a task of size `new` may begin beside those that are `running`. Any may run alone.
    pub fn admits(&self, running: &[Option<u64>], new: Option<u64>) -> bool {
        let fits = |total: u64| {
            let taken = |size: &Option<u64>| match size {
                Some(bytes) => bytes.saturating_add(self.overhead),
                None => total / UNKNOWN_TASKS,
            };
            let sizes = running.iter().chain([&new]).map(taken);
            sizes.fold(0, u64::saturating_add) <= total
        };
        running.is_empty() || (running.len() < self.tasks && self.bytes.is_none_or(fits))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn facts(cores: u32, gib: u64) -> DeviceFacts {
        DeviceFacts {
            sm_count: cores,
            memory_bytes: gib << 30,
            ..hone_device::cpu_facts()
        }
    }

    /// How many tasks of `gib` GiB run at once, on a host with a GPU of 80 GiB.
    fn at_once(host: &DeviceFacts, gib: Option<u64>) -> usize {
        let room = Room::of(host, Some(&facts(132, 80)), 1);
        let size = gib.map(|gib| gib << 30);
        let mut running = Vec::new();
        while room.admits(&running, size) {
            running.push(size);
        }
        running.len()
    }

    #[test]
    fn tasks_run_side_by_side_until_the_cores_or_either_memory_run_out() {
        let host = facts(16, 128);
        assert_eq!(at_once(&host, Some(1)), 8, "the cores");
        assert_eq!(at_once(&facts(16, 24), Some(1)), 3, "the host's memory");
        assert_eq!(at_once(&host, Some(20)), 3, "the device's");
        assert_eq!(at_once(&host, None), 4);
    }

    #[test]
    fn a_task_that_fits_nowhere_still_runs_alone() {
        assert_eq!(at_once(&facts(16, 128), Some(100)), 1);
        assert_eq!(at_once(&facts(1, 1), Some(1)), 1);
    }
}
