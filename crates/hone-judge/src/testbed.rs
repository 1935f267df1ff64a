//! The testbed: the task, its device, and the one buffer that candidates can reach.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use hone_build::Program;
use hone_core::task::Workload;
use hone_core::{DeviceFacts, Digest, Dtype, Error, Result, Target, Task, text};
use hone_device::layout::Layout;
use hone_device::ops::{GUARD_BYTE, Randomness, Source};
use hone_device::{Buffer, Device};

use crate::guards::GuardPatterns;
use crate::inputs::Inputs;
use crate::worker::Call;

/// The most slots that timing goes round, for warming up and for timed calls each.
pub const MAX_SLOTS: usize = 1024;

/// A workload, laid out.
#[derive(Debug)]
pub struct Problem {
    pub workload: Workload,
    pub layout: Layout,
    /// It is none of the task's own workloads.
    pub hidden: bool,
    key: Digest,
}

impl Problem {
    pub fn new(workload: Workload, hidden: bool) -> Rc<Self> {
        Rc::new(Self {
            layout: Layout::native(&workload),
            key: Digest::of(&(&workload, hidden)),
            workload,
            hidden,
        })
    }

    pub fn call<'a>(&'a self, program: &'a Program) -> Call<'a> {
        Call {
            program: program.on(&self.workload),
            workload: &self.workload,
            layout: &self.layout,
        }
    }

    /// For a message.
    pub fn name(&self) -> String {
        format!(
            "{}{}",
            if self.hidden { "the hidden sizes " } else { "" },
            self.workload.name
        )
    }
}

impl PartialEq for Problem {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Problem {}

impl std::hash::Hash for Problem {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.key.hash(state);
    }
}

pub struct Testbed {
    pub task: Arc<Task>,
    /// One for each of the task's workloads.
    pub problems: Vec<Rc<Problem>>,
    /// Slots, each with room for one call's arguments.
    pub slots: Buffer,
    pub marks: GuardPatterns,
    pub device: Rc<Device>,
}

impl Testbed {
    /// Refuses at once a task that could only run the device out of memory.
    pub fn check_room(task: &Task, facts: &DeviceFacts) -> Result<()> {
        for workload in &task.workloads {
            let truths = workload.outputs().map(|(_, arg, tensor)| {
                tensor.elements()
                    * if arg.dtype.is_float() {
                        Dtype::Fp64
                    } else {
                        arg.dtype
                    }
                    .bytes()
            });
            let layouts = [
                Layout::native(workload),
                Layout::initial(workload),
                Layout::widened(workload, Dtype::Fp64),
            ];
            let needed = layouts
                .iter()
                .map(Layout::bytes)
                .chain(truths)
                .sum::<usize>() as u64;
            if needed > facts.memory_bytes {
                let (needed, there) = (text::size(needed), text::size(facts.memory_bytes));
                return Err(Error::input(format!(
                    "judging {} takes {needed}, and {} has {there}",
                    workload.name, facts.name
                ))
                .hint(
                    "the reference needs its own float64 copy of each tensor: use smaller sizes",
                ));
            }
        }
        Ok(())
    }

    /// `bytes`, and where sizes may vary, enough more for hidden ones.
    pub fn with_room_to_vary(task: &Task, bytes: usize) -> usize {
        if task.ranges.is_empty() {
            bytes
        } else {
            (bytes + bytes / 8).max(64 << 20)
        }
    }

    pub fn new(task: Arc<Task>, device: Rc<Device>, no_race: bool) -> Result<Self> {
        let problems = Vec::from_iter(
            task.workloads
                .iter()
                .map(|workload| Problem::new(workload.clone(), false)),
        );
        // Half a millisecond of an H100's bandwidth is 1.5 GB, and each call of a block gets its
        // own slot. Hidden sizes need the room too, and must not depend on whether there is
        // a race.
        let most = match task.target {
            Target::Cuda if no_race && task.ranges.is_empty() => 256 << 20,
            Target::Cuda => 2 << 30,
            Target::Cpu => 128 << 20,
        };
        let budget = most.min(device.facts().memory_bytes as usize / 8);
        let wanted = |slot: usize| {
            (2 * MAX_SLOTS * slot)
                .min(budget)
                .max(Self::with_room_to_vary(&task, slot))
        };
        let slots = device.allocate(
            problems
                .iter()
                .map(|problem| wanted(problem.layout.bytes()))
                .max()
                .unwrap_or(0),
        )?;
        Ok(Self {
            task,
            problems,
            slots,
            marks: GuardPatterns::new(&device)?,
            device,
        })
    }

    pub fn representative(&self) -> &Rc<Problem> {
        &self.problems[self.task.representative()]
    }

    /// Makes `slots` ready for a call each: inputs in, outputs poisoned, guard bands whole. With
    /// `redraw`, each slot gets inputs of its own, from that seed plus its place in `slots`.
    pub fn stage(&self, inputs: &Inputs, slots: Range<usize>, redraw: Option<u64>) -> Result<()> {
        if slots.is_empty() {
            return Ok(());
        }
        let Problem {
            workload, layout, ..
        } = &*inputs.case.problem;
        // The guard byte is poison to every floating type.
        self.slots.fill(
            slots.start * layout.bytes(),
            slots.len() * layout.bytes(),
            GUARD_BYTE,
        )?;
        for (index, _, tensor) in workload.tensors() {
            for band in layout.guards(&self.slots, slots.start, index) {
                if let (Some(mark), _) = self.marks.of(band, tensor, &inputs.case) {
                    self.device.write(
                        band.in_slots(slots.len(), layout.bytes()),
                        mark,
                        Randomness::default(),
                    )?;
                }
            }
        }
        for (index, arg, tensor) in workload.tensors() {
            let source = match (&tensor.values, redraw) {
                (Some(_), Some(_)) => inputs.redrawn(&self.task, index),
                (Some(_), None) => Source::Bits(inputs.storage(index)),
                (None, _) if arg.dtype.is_float() => continue,
                (None, _) => Source::Poison,
            };
            let randomness = Randomness {
                seed: redraw.unwrap_or(0),
                stream: index as u64,
            };
            self.device.write(
                layout.storage_in(&self.slots, &slots, index),
                source,
                randomness,
            )?;
        }
        Ok(())
    }
}
