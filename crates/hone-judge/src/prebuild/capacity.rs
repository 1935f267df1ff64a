//! How many build workers a machine has room for.

use hone_core::DeviceFacts;

use crate::footprint::CONTEXT_BYTES;

const MAX_WORKERS: u64 = 32;
/// What a worker and its compilers take of the host's memory.
const HOST_BYTES: u64 = 3 << 29;

#[derive(Debug, PartialEq)]
pub struct Capacity {
    /// How many workers all servers on the device may have: one for each core, in half of the host's
    /// memory.
    pub permits: usize,
    /// What one worker takes of the device's memory.
    pub worker_bytes: u64,
    /// How many workers this server may have.
    pub workers: usize,
}

impl Capacity {
    /// `call_bytes` is what a call takes in float64. That leaves a worker room for an autotuner's
    /// copies of the tensors.
    pub fn of(host: &DeviceFacts, free_bytes: u64, call_bytes: u64) -> Self {
        let permits = u64::from(host.sm_count)
            .min(host.memory_bytes / 2 / HOST_BYTES)
            .clamp(1, MAX_WORKERS);
        let worker_bytes = CONTEXT_BYTES + 3 * call_bytes / 2;
        Self {
            permits: permits as usize,
            worker_bytes,
            workers: permits.min(free_bytes * 3 / 4 / worker_bytes) as usize,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes are in GiB, but for the call's, which is in MiB.
    fn workers(host: u64, free: u64, call: u64) -> usize {
        let host = DeviceFacts {
            sm_count: 16,
            memory_bytes: host << 30,
            ..hone_device::cpu_facts()
        };
        Capacity::of(&host, free << 30, call << 20).workers
    }

    #[test]
    fn there_is_a_worker_for_each_core_unless_some_memory_is_short() {
        assert_eq!(workers(128, 70, 256), 16);
        assert_eq!(workers(12, 70, 256), 4, "the host's");
        assert_eq!(workers(128, 5, 256), 3, "what is free");
        assert_eq!(workers(128, 70, 8 << 10), 4, "large workloads");
        assert_eq!(workers(128, 70, 48 << 10), 0);
    }
}
