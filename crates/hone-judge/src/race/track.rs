//! The track: blocks of calls on one workload, each call on a slot of its own with cold inputs.
//!
//! Slots for warming up come first in the buffer, and span twice L2. Slots for timed calls follow.
//! With a warm cache there are only the few that fit in L2, and calls go round them.

use std::rc::Rc;

use hone_build::{Judged, Stop};
use hone_core::comparison::Method;
use hone_core::task::Role;
use hone_core::verdict::Failure;
use hone_core::{Result, Target};
use hone_device::host::{Block, Calls};

use crate::inputs::Inputs;
use crate::pool::{Pool, Side};
use crate::testbed::{MAX_SLOTS, Testbed};
use crate::worker::Timed;

/// A call this long needs no other before it to hide the switch between processes.
const LONG_CALL: f64 = 2e-3;

/// How many calls of one side make a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub calls: usize,
    pub warms_up: bool,
}

pub struct Track {
    testbed: Rc<Testbed>,
    pub inputs: Rc<Inputs>,
    warm_slots: usize,
    timed_slots: usize,
    in_place: bool,
    warm_cache: bool,
    /// How many timed slots hold inputs.
    staged: usize,
    pub method: Method,
    /// Each timed call gets inputs of its own.
    pub redraws: bool,
    /// Only a block's first call can be checked, so it has no other.
    pub one_call: bool,
}

impl Track {
    pub fn new(testbed: &Rc<Testbed>, inputs: &Rc<Inputs>, warm_cache: bool) -> Result<Self> {
        let (workload, slot_bytes) = (
            &inputs.case.problem.workload,
            inputs.case.problem.layout.bytes(),
        );
        let (capacity, cache_bytes) = (
            testbed.slots.bytes() / slot_bytes,
            testbed.device.facts().cache_bytes as usize,
        );
        let warm_slots = (2 * cache_bytes)
            .div_ceil(slot_bytes)
            .clamp(1, MAX_SLOTS)
            .min(capacity / 2);
        let (warm_slots, timed_slots) = match warm_cache {
            true => (0, (cache_bytes / 4 / slot_bytes).clamp(1, capacity)),
            false => (warm_slots, capacity - warm_slots),
        };
        let in_place = workload.tensors().any(|(_, _, tensor)| {
            tensor.role == Role::InOut
                || (tensor.role == Role::Workspace && tensor.values.is_some())
        });
        testbed.stage(inputs, 0..warm_slots, None)?;
        let on_gpu = testbed.task.rules.launch.unwrap_or(Method::Graph);
        Ok(Self {
            testbed: Rc::clone(testbed),
            inputs: Rc::clone(inputs),
            warm_slots,
            timed_slots: timed_slots.min(MAX_SLOTS),
            in_place,
            warm_cache,
            staged: 0,
            method: if testbed.task.target == Target::Cuda {
                on_gpu
            } else {
                Method::Eager
            },
            redraws: inputs.can_be_redrawn(&testbed.task),
            one_call: workload.is_random(),
        })
    }

    /// Finds how many calls fill a block. If host code cannot be captured in a graph, the track
    /// goes over to eager calls, for every side from then on, unless the task demands a graph.
    pub fn pace(&mut self, side: &mut Side, pool: &mut Pool) -> Judged<Pace> {
        pool.settle()?;
        if side.needs_eager_calls {
            self.method = Method::Eager;
        }
        let rejection = match self.find_pace(side) {
            Err(Stop::Rejected(rejection))
                if rejection.failure == Failure::Crashed
                    && self.method == Method::Graph
                    && side.program.is_host_code() =>
            {
                rejection
            }
            paced => return paced,
        };
        self.method = Method::Eager;
        pool.revive(side)?;
        side.needs_eager_calls = true;
        // A true crash happens again without the graph.
        let pace = self.find_pace(side)?;
        if self.testbed.task.rules.launch == Some(Method::Graph) {
            let why = "the task is served in a CUDA graph, and this cannot be captured; it must \
                       not synchronize";
            return Err(Failure::Wrong
                .because(format!("{why}: {}", rejection.reason))
                .into());
        }
        Ok(pace)
    }

    fn find_pace(&mut self, side: &mut Side) -> Judged<Pace> {
        if self.one_call {
            let pace = Pace {
                calls: 1,
                warms_up: false,
            };
            return self.estimate(side, pace).map(|_| pace);
        }
        // Shorter blocks are noisier than their number makes up for.
        let block_seconds = if self.testbed.task.target == Target::Cuda {
            0.5e-3
        } else {
            2e-3
        };
        let most_calls = if self.goes_round() {
            MAX_SLOTS
        } else {
            self.timed_slots
        };
        let mut pace = Pace {
            calls: 1,
            warms_up: true,
        };
        loop {
            let call = self.estimate(side, pace)?;
            let next = Pace {
                calls: ((block_seconds / call).ceil() as usize).clamp(1, most_calls),
                warms_up: call < LONG_CALL,
            };
            if next.calls <= pace.calls + pace.calls / 4 {
                return Ok(next);
            }
            pace = next;
        }
    }

    /// A slot that is updated in place holds a known answer after one call only.
    pub fn goes_round(&self) -> bool {
        self.warm_cache && !self.in_place
    }

    pub fn block(&self, pace: Pace) -> Block {
        let timed = Calls {
            first_slot: self.warm_slots,
            slots: self.timed_slots.min(pace.calls),
            count: pace.calls,
        };
        let warm_up = match self.warm_slots.min(pace.calls) {
            _ if pace.warms_up && self.goes_round() => timed,
            slots @ 1.. if pace.warms_up => Calls {
                first_slot: 0,
                slots,
                count: pace.calls,
            },
            _ => Calls::default(),
        };
        Block {
            warm_up,
            timed,
            method: self.method,
            checked: false,
        }
    }

    /// Stages the slots, outside the clock, and runs one block. The `n`th timed slot is drawn from
    /// `seed + n`.
    pub fn run(&self, side: &mut Side, pace: Pace, seed: u64) -> Judged<Timed> {
        let (block, problem, device) = (
            self.block(pace),
            &self.inputs.case.problem,
            &self.testbed.device,
        );
        // A first call may build or allocate, which cannot be captured.
        if !side.worker.has_called(problem.call(&side.program)) {
            self.testbed.stage(&self.inputs, 0..1, None)?;
            device.finish()?;
            side.run(problem, Block::ONCE)?;
        }
        // Capturing calls the kernel, which must not see the inputs yet.
        side.worker.prepare(problem.call(&side.program), block)?;
        if self.in_place {
            self.testbed
                .stage(&self.inputs, 0..block.warm_up.slots, None)?;
        }
        let timed = block.timed.first_slot..block.timed.first_slot + block.timed.slots;
        self.testbed
            .stage(&self.inputs, timed, self.redraws.then_some(seed))?;
        if !self.warm_cache {
            device.evict_cache()?;
        }
        device.finish()?;
        side.worker.run_prepared(problem.call(&side.program), block)
    }

    /// Seconds a call, roughly: on whatever inputs the slots hold, which saves staging them and
    /// lets the worker keep the device. It is good for ranking and pacing, and for no verdict.
    pub fn estimate(&mut self, side: &mut Side, pace: Pace) -> Judged<f64> {
        let (block, problem) = (self.block(pace), &self.inputs.case.problem);
        let timed = if self.in_place
            || block.timed.slots > self.staged
            || !side.worker.has_called(problem.call(&side.program))
        {
            self.staged = self.staged.max(block.timed.slots);
            self.run(side, pace, self.inputs.case.seed)?
        } else {
            side.run(problem, block)?
        };
        Ok(timed.reported / pace.calls as f64)
    }
}
