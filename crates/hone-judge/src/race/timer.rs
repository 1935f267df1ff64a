//! Timing blocks of one workload on real workers: staging the inputs, flushing L2, and running.

use std::rc::Rc;

use hone_core::comparison::Method;
use hone_core::task::{Role, Tensor};
use hone_core::verdict::{Failure, Rejection};
use hone_core::{JudgeError, JudgeResult, Result, Target};

use super::context::Context;
use super::plan::block_seconds;
use super::slots::{BlockSize, CacheState, SlotBudget, SlotPlan};
use crate::check::Checker;
use crate::inputs::Inputs;
use crate::pool::{KernelRunner, WorkerPool};
use crate::testbed::Testbed;
use crate::worker::{BlockTime, PreparedBlock};

pub struct BlockTimer {
    testbed: Rc<Testbed>,
    pub inputs: Rc<Inputs>,
    pub slots: SlotPlan,
    cache: CacheState,
    context: Option<Context>,
    /// A call overwrites some of its own inputs, so they must be staged again for every block.
    in_place: bool,
    /// How many of the timed slots hold inputs.
    staged_slots: usize,
    pub method: Method,
    /// Each timed slot gets inputs of its own. Otherwise they all get a copy of `inputs`.
    pub redraws: bool,
    /// A block has one call, because only its first call could be checked.
    pub single_call: bool,
}

impl BlockTimer {
    /// A timer with the cache, the neighbours and the launch method that the task asks for.
    pub fn new(checker: &Checker, inputs: Rc<Inputs>) -> Result<Self> {
        let testbed = &checker.testbed;
        let cache = if testbed.task.rules.warm_cache {
            CacheState::Warm
        } else {
            CacheState::Cold
        };
        let operations = checker.programs.operations.as_ref();
        Ok(Self {
            context: Context::of(testbed, &inputs.case.problem, operations)?,
            ..Self::with_cache(testbed, inputs, cache)?
        })
    }

    /// A timer like this one, but with this cache, and no neighbours.
    pub fn alone_with(&self, cache: CacheState) -> Result<Self> {
        let alone = Self::with_cache(&self.testbed, Rc::clone(&self.inputs), cache)?;
        Ok(Self {
            method: self.method,
            redraws: self.redraws,
            single_call: self.single_call,
            ..alone
        })
    }

    fn with_cache(testbed: &Rc<Testbed>, inputs: Rc<Inputs>, cache: CacheState) -> Result<Self> {
        let problem = &inputs.case.problem;
        let mut tensors = problem.workload.tensors();
        let in_place = testbed.has_in_place_rival.get()
            || tensors.any(|(index, _, tensor)| {
                is_updated_in_place(tensor) || problem.workload.may_overwrite(index)
            });
        let slots = SlotPlan::new(SlotBudget {
            buffer_bytes: testbed.slots.bytes(),
            slot_bytes: problem.layout.bytes(),
            l2_bytes: testbed.device.facts().cache_bytes as usize,
            cache,
            in_place,
        });
        testbed.stage(&inputs, slots.reserved_for_warm_up(), None)?;
        Ok(Self {
            testbed: Rc::clone(testbed),
            inputs: Rc::clone(&inputs),
            slots,
            cache,
            context: None,
            in_place,
            staged_slots: 0,
            method: match testbed.task.target {
                Target::Cuda => testbed.task.rules.launch.unwrap_or(Method::Graph),
                Target::Cpu => Method::Eager,
            },
            redraws: false,
            single_call: problem.workload.is_random(),
        })
    }

    /// Eager calls have no neighbours, even where the task would have had them in a graph.
    pub fn is_in_context(&self) -> bool {
        self.context().is_some()
    }

    fn context(&self) -> Option<&Context> {
        let is_graph = self.method == Method::Graph;
        self.context.as_ref().filter(|_| is_graph)
    }

    pub fn max_calls(&self) -> usize {
        if self.single_call {
            1
        } else {
            self.slots.max_calls()
        }
    }

    /// Finds how many of the runner's calls fill a block.
    ///
    /// If its host code cannot be captured in a CUDA graph, the timer changes to eager calls, for
    /// every runner from then on. If the task demands a graph, the kernel is rejected instead.
    pub fn size_block(
        &mut self,
        runner: &mut KernelRunner,
        pool: &mut WorkerPool,
    ) -> JudgeResult<BlockSize> {
        pool.wait_for_startup()?;
        if runner.needs_eager_calls {
            self.method = Method::Eager;
        }
        let may_fail_capture = self.method == Method::Graph && runner.program.is_host_code();
        let crash = match self.find_size(runner) {
            Err(JudgeError::Rejected(crash))
                if may_fail_capture && crash.failure == Failure::Crashed =>
            {
                crash
            }
            size => return size,
        };
        self.method = Method::Eager;
        pool.restart_if_dead(runner)?;
        runner.needs_eager_calls = true;
        // A crash that was not the capture's fault happens again here.
        let size = self.find_size(runner)?;
        if self.testbed.task.rules.launch == Some(Method::Graph) {
            return Err(not_capturable(&crash).into());
        }
        Ok(size)
    }

    fn find_size(&mut self, runner: &mut KernelRunner) -> JudgeResult<BlockSize> {
        if self.single_call {
            self.estimate(runner, BlockSize::SINGLE_CALL)?;
            return Ok(BlockSize::SINGLE_CALL);
        }
        let seconds = block_seconds(self.testbed.task.target);
        // The neighbours count, so that a block lasts as long in context as back to back.
        BlockSize::lasting(seconds, self.max_calls(), |size| {
            Ok(self.run_roughly(runner, size)?.reported / size.calls as f64)
        })
    }

    /// A first call may build or allocate, which cannot be captured. Making it before other servers
    /// are excluded spares them the wait.
    pub fn make_first_call(&self, runner: &mut KernelRunner) -> JudgeResult<()> {
        if self.has_called(runner) {
            return Ok(());
        }
        self.testbed.stage_one_call(&self.inputs)?;
        runner.call_once(&self.inputs.case.problem)
    }

    /// Stages the inputs, outside the clock, and runs one block. If inputs are redrawn, the `n`th
    /// timed slot's come from `seed + n`.
    pub fn run(
        &mut self,
        runner: &mut KernelRunner,
        size: BlockSize,
        seed: u64,
    ) -> JudgeResult<BlockTime> {
        self.measure_neighbours(size)?;
        let gross = self.run_staged(runner, size, seed)?;
        Ok(self.net(gross, size))
    }

    fn run_staged(
        &self,
        runner: &mut KernelRunner,
        size: BlockSize,
        seed: u64,
    ) -> JudgeResult<BlockTime> {
        let Self {
            testbed, inputs, ..
        } = self;
        self.make_first_call(runner)?;
        // Capturing calls the kernel, so it comes before the kernel can see the inputs.
        let block = self.prepare(runner, size)?;
        if self.in_place {
            testbed.stage(inputs, self.slots.warm_up(size), None)?;
        }
        testbed.stage(inputs, self.slots.timed(size), self.redraws.then_some(seed))?;
        if self.cache == CacheState::Cold {
            testbed.device.evict_cache()?;
        }
        testbed.device.finish()?;
        runner.worker.run_block(block)
    }

    /// The seconds of one call, on whatever inputs the slots hold. That saves staging them, and
    /// lets the worker keep the device. It is good enough to rank settings and to size blocks, but
    /// not for a verdict.
    pub fn estimate(&mut self, runner: &mut KernelRunner, size: BlockSize) -> JudgeResult<f64> {
        self.measure_neighbours(size)?;
        let gross = self.run_roughly(runner, size)?;
        Ok(self.net(gross, size).reported / size.calls as f64)
    }

    fn run_roughly(
        &mut self,
        runner: &mut KernelRunner,
        size: BlockSize,
    ) -> JudgeResult<BlockTime> {
        let slots = self.slots.timed(size).len();
        if self.in_place || slots > self.staged_slots || !self.has_called(runner) {
            self.staged_slots = self.staged_slots.max(slots);
            return self.run_staged(runner, size, self.inputs.case.seed);
        }
        let block = self.prepare(runner, size)?;
        runner.worker.run_block(block)
    }

    /// Does nothing if they have just been measured.
    fn measure_neighbours(&mut self, size: BlockSize) -> Result<()> {
        match &mut self.context {
            Some(context) if self.method == Method::Graph && !context.is_fresh(size) => {
                context.measure(&self.testbed, &self.slots, size)
            }
            _ => Ok(()),
        }
    }

    fn net(&self, gross: BlockTime, size: BlockSize) -> BlockTime {
        self.context().map_or(gross, |it| it.net(gross, size))
    }

    fn prepare(&self, runner: &mut KernelRunner, size: BlockSize) -> JudgeResult<PreparedBlock> {
        let call = self.inputs.case.problem.call(&runner.program);
        let block = self.slots.block(call, size, self.method);
        let neighbour = self.context().map(Context::neighbour);
        runner.worker.prepare(&block, neighbour)
    }

    fn has_called(&self, runner: &KernelRunner) -> bool {
        let call = self.inputs.case.problem.call(&runner.program);
        runner.worker.has_called(call)
    }
}

fn is_updated_in_place(tensor: &Tensor) -> bool {
    tensor.role == Role::InOut || (tensor.role == Role::Workspace && tensor.values.is_some())
}

fn not_capturable(crash: &Rejection) -> Rejection {
    Failure::Wrong.because(format!(
        "the task is served in a CUDA graph, and this cannot be captured; it must not \
         synchronize: {}",
        crash.reason
    ))
}
