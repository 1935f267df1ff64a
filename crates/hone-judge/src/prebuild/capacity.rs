//! How many build workers a machine has room for.

use hone_core::DeviceFacts;

const MAX_WORKERS: u64 = 32;
/// What a worker and its compilers take of the host's memory.
const HOST_BYTES: u64 = 3 << 29;
/// What a context and its libraries take of the device's.
const CONTEXT_BYTES: u64 = 3 << 28;
/// A call takes about this many times its arguments' bytes, with its intermediates.
const BYTES_PER_ARGUMENT_BYTE: u64 = 4;

#[derive(Debug, PartialEq)]
pub struct Capacity {
    /// How many there are for all servers on the device. Together they stand for the cores, half of
    /// the host's memory and half of the device's.
    pub permits: usize,
    pub permits_per_worker: usize,
    /// How many workers this server may have.
    pub workers: usize,
}

impl Capacity {
    pub fn of(host: &DeviceFacts, device: &DeviceFacts, free_bytes: u64, slot_bytes: u64) -> Self {
        let permits = u64::from(host.sm_count)
            .min(host.memory_bytes / 2 / HOST_BYTES)
            .clamp(1, MAX_WORKERS);
        let worker_bytes = CONTEXT_BYTES + BYTES_PER_ARGUMENT_BYTE * slot_bytes;
        let budget = (device.memory_bytes / 2).max(1);
        let permits = permits.min(budget / CONTEXT_BYTES).max(1);
        let permits_per_worker = (worker_bytes * permits).div_ceil(budget);
        let workers = (permits / permits_per_worker).min(free_bytes * 3 / 4 / worker_bytes);
        Self {
            permits: permits as usize,
            permits_per_worker: permits_per_worker as usize,
            workers: workers as usize,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes are in GiB, but for the slot's, which is in MiB.
    fn workers(host: u64, device: u64, free: u64, slot: u64) -> usize {
        let facts = |gib: u64| DeviceFacts {
            sm_count: 16,
            memory_bytes: gib << 30,
            ..hone_device::cpu_facts()
        };
        Capacity::of(&facts(host), &facts(device), free << 30, slot << 20).workers
    }

    #[test]
    fn there_is_a_worker_for_each_core_unless_some_memory_is_short() {
        assert_eq!(workers(128, 80, 70, 128), 16);
        assert_eq!(workers(12, 80, 70, 128), 4, "the host's");
        assert_eq!(workers(128, 80, 5, 128), 3, "what is free");
        assert_eq!(workers(128, 80, 70, 2048), 4, "large workloads");
        assert_eq!(workers(128, 80, 70, 12 << 10), 0);
    }
}
