//! The testbed: the task, its device, and the one buffer that candidates can reach.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use hone_core::{Result, Target, Task};
use hone_device::ops::{Fill, GUARD_BYTE, Randomness, View};
use hone_device::{Buffer, Device};

use crate::footprint;
use crate::guards::GuardPatterns;
use crate::inputs::Inputs;
use crate::problem::Problem;

/// A timed block uses at most this many slots for warming up, and as many again for timed calls.
pub const MAX_SLOTS: usize = 1024;

/// What a testbed is for, which decides how much memory it takes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TestbedUse {
    Checking,
    CheckingAndTiming,
}

pub struct Testbed {
    pub task: Arc<Task>,
    /// One for each of the task's workloads.
    pub problems: Vec<Rc<Problem>>,
    /// A row of slots, each with room for one call's arguments.
    pub slots: Buffer,
    pub guards: GuardPatterns,
    pub device: Rc<Device>,
    /// Set while a rival that overwrites its inputs is checked or raced.
    pub has_in_place_rival: Cell<bool>,
}

impl Testbed {
    pub fn new(task: Arc<Task>, device: Rc<Device>, usage: TestbedUse) -> Result<Self> {
        let problems = Vec::from_iter(task.workloads.iter().cloned().map(Problem::declared));
        // Hidden sizes need the room too, and must fit whether or not anything is timed.
        let max_bytes = match task.target {
            Target::Cuda if usage == TestbedUse::Checking && task.ranges.is_empty() => 256 << 20,
            target => footprint::slot_budget(target),
        };
        let budget = max_bytes.min(device.facts().memory_bytes as usize / 8);
        let wanted_bytes = |problem: &Rc<Problem>| {
            let slot = problem.layout.bytes();
            (2 * MAX_SLOTS * slot)
                .min(budget)
                .max(with_room_for_hidden_sizes(&task, slot))
        };
        let slots = device.allocate(problems.iter().map(wanted_bytes).max().unwrap_or(0))?;
        let guards = GuardPatterns::new(&device)?;
        Ok(Self {
            task,
            problems,
            slots,
            guards,
            device,
            has_in_place_rival: Cell::new(false),
        })
    }

    /// The problem that stands for the task where only one is tried.
    pub fn representative(&self) -> &Rc<Problem> {
        &self.problems[self.task.representative()]
    }

    /// The compared part of the argument at `index`, after a call on `problem` in `slot`.
    pub fn output(&self, problem: &Problem, slot: usize, index: usize) -> View<'_> {
        problem.layout.valid(&self.slots, slot, index)
    }

    /// Stages the first slot, and waits until a worker can see it.
    pub fn stage_one_call(&self, inputs: &Inputs) -> Result<()> {
        self.stage(inputs, 0..1, None)?;
        self.device.finish()
    }

    /// Prepares `slots` for a call each: it writes the inputs, poisons the outputs and fills the
    /// guard bands. With `redraw`, the nth of `slots` gets inputs of its own from that seed plus n.
    pub fn stage(&self, inputs: &Inputs, slots: Range<usize>, redraw: Option<u64>) -> Result<()> {
        if slots.is_empty() {
            return Ok(());
        }
        let Problem {
            workload, layout, ..
        } = &*inputs.case.problem;
        let slot_bytes = layout.bytes();
        // This poisons the floating outputs too.
        self.slots.fill(
            slots.start * slot_bytes,
            slots.len() * slot_bytes,
            GUARD_BYTE,
        )?;
        for (index, _, tensor) in workload.tensors() {
            for band in layout.guards(&self.slots, slots.start, index) {
                if let Some(fill) = self.guards.of(band, tensor.role, inputs.case.family).fill {
                    self.device
                        .write(band.in_slots(slots.len(), slot_bytes), fill)?;
                }
            }
        }
        for (index, arg, tensor) in workload.tensors() {
            let fill = match (&tensor.values, redraw) {
                (Some(_), Some(_)) => inputs.fresh_values(index),
                (Some(_), None) => Fill::Bits(inputs.storage(index)),
                (None, _) if arg.dtype.is_float() => continue,
                (None, _) => Fill::Poison,
            };
            let randomness = Randomness {
                seed: redraw.unwrap_or(0),
                stream: index as u64,
            };
            let storage = layout.storage_in(&self.slots, &slots, index);
            self.device.write_seeded(storage, fill, randomness)?;
        }
        Ok(())
    }
}

/// `bytes`, plus enough for hidden sizes if the task's sizes may vary.
///
/// One step up from a small size adds a large share, as from a batch of 2 to one of 3. So the room
/// is doubled while that is cheap.
pub fn with_room_for_hidden_sizes(task: &Task, bytes: usize) -> usize {
    const CHEAP_BYTES: usize = 1 << 30;
    if task.ranges.is_empty() {
        return bytes;
    }
    let extra = bytes.min(CHEAP_BYTES).max(bytes / 8);
    (bytes + extra).max(64 << 20)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::vector_task;

    #[test]
    fn a_workload_has_room_to_grow_by_half_unless_it_is_huge() {
        let task = vector_task(&[64]);
        let room = |bytes| with_room_for_hidden_sizes(&task, bytes);
        assert!(room(300 << 20) >= 450 << 20);
        assert_eq!(room(16 << 30), 18 << 30);
    }
}
