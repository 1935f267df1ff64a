//! How much of the device's memory it takes to judge a task.

use hone_core::task::Workload;
use hone_core::{DeviceFacts, Dtype, Error, Result, Target, Task, text};
use hone_device::layout::Layout;

/// What a GPU context takes on an H100, with its libraries.
pub const CONTEXT_BYTES: u64 = 640 << 20;
/// The server's, the reference's, the baseline's, three in a race, and the next candidate's.
const CONTEXTS: u64 = 7;

/// The most that a row of slots takes, unless one slot needs more.
pub fn slot_budget(target: Target) -> usize {
    match target {
        // Half a millisecond of an H100's bandwidth is 1.5 GB, and each call of a block gets its
        // own slot.
        Target::Cuda => 2 << 30,
        Target::Cpu => 128 << 20,
    }
}

/// The other judge servers on a device.
#[derive(Clone, Copy)]
pub enum Company {
    Nobody,
    Neighbours,
    /// There is no memory to spare.
    Crowd,
}

/// What a server keeps of its test cases.
pub fn cache_bytes(device: &DeviceFacts, company: Company) -> u64 {
    let divisor = match company {
        Company::Nobody => 4,
        Company::Neighbours => 16,
        Company::Crowd => 64,
    };
    device.memory_bytes / divisor
}

/// A guess at the most that a server and its workers hold at once, apart from its cache. Until a
/// script's task is described, it leaves out the tensors.
pub fn expected_bytes(task: &Task) -> u64 {
    let contexts = match task.target {
        Target::Cuda => CONTEXTS * CONTEXT_BYTES,
        Target::Cpu => 0,
    };
    // The three workers of a race together hold about twice what one call in float64 does.
    let tensors = |workload| min_bytes_to_judge(workload) + 2 * float64_call_bytes(workload);
    let tensors = task.workloads.iter().map(tensors).max().unwrap_or(0);
    contexts + slot_budget(task.target) as u64 + tensors
}

/// What one call holds at its peak, with its intermediates if a script has shown them.
pub fn float64_call_bytes(workload: &Workload) -> u64 {
    let seen = workload.scripted.as_ref().map_or(0, |it| it.peak_gib);
    let arguments = Layout::widened(workload, Dtype::Fp64).bytes() as u64;
    arguments.max(u64::from(seen) << 30)
}

/// Refuses a task that is sure to run the device out of memory.
pub fn require_memory(task: &Task, device: &DeviceFacts) -> Result<()> {
    for workload in &task.workloads {
        let needed = min_bytes_to_judge(workload);
        if needed > device.memory_bytes {
            let message = format!(
                "judging {} takes {}, and {} has {}",
                workload.name,
                text::size(needed),
                device.name,
                text::size(device.memory_bytes),
            );
            let hint = "the reference needs its own float64 copy of each tensor: use smaller sizes";
            return Err(Error::input(message).hint(hint));
        }
    }
    Ok(())
}

/// One slot, the master copy of the inputs, the reference's memory, and the expected outputs.
fn min_bytes_to_judge(workload: &Workload) -> u64 {
    let expected_outputs = workload.outputs().map(|(_, arg, tensor)| {
        let dtype = if arg.dtype.is_float() {
            Dtype::Fp64
        } else {
            arg.dtype
        };
        tensor.elements() * dtype.bytes()
    });
    let bytes = Layout::native(workload).bytes()
        + Layout::initial(workload).bytes()
        + Layout::widened(workload, Dtype::Fp64).bytes()
        + expected_outputs.sum::<usize>();
    bytes as u64
}

#[cfg(test)]
mod tests {
    use hone_core::task::Scripted;

    use super::*;
    use crate::sample::vector_task;

    #[test]
    fn intermediates_count_though_the_arguments_are_small() {
        let mut task = vector_task(&[64]);
        let before = expected_bytes(&task);
        let mut scripted = Scripted::default();
        scripted.peak_gib = 4;
        task.workloads[0].scripted = Some(scripted);
        assert!(expected_bytes(&task) > before + (7 << 30));
    }
}
