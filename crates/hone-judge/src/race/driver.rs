//! Running races on real workers.

use std::rc::Rc;
use std::time::{Duration, Instant};

use hone_core::comparison::{Comparison, Method, Race};
use hone_core::verdict::Evidence;
use hone_core::{JudgeError, JudgeResult, Result, Target, stats};

use super::executor::{Arm, BlockRequest, Executor, OutputCheck, PerArm};
use super::measure::measure;
use super::outputs::{OutputMonitor, Summaries};
use super::plan::{BandwidthLimit, ClockTolerance, RacePlan, WhenBusy, race_duration};
use super::sampling::Sampler;
use super::slots::{BlockSize, CacheState};
use super::timer::BlockTimer;
use crate::check::{CheckPlan, Checker};
use crate::pool::KernelRunner;
use crate::problem::Problem;
use crate::worker::BlockTime;

/// The CPU's cost of issuing a call is reported only for calls shorter than this. Beside a longer
/// call it does not matter.
const MAX_SECONDS_FOR_HOST_TIME: f64 = 1e-3;
const MAX_HOST_TIME_CALLS: usize = 8;
const COLD_BLOCKS: usize = 3;

/// Races the candidate against the best kernel and its control, on each of the task's workloads.
pub fn all(
    checker: &mut Checker,
    candidate: &mut KernelRunner,
    [best, control]: &mut [KernelRunner; 2],
    check_plan: &CheckPlan,
    seed: u64,
    evidence: &mut Evidence,
) -> JudgeResult<Comparison> {
    let testbed = Rc::clone(&checker.testbed);
    let mut races = Vec::new();
    for problem in &testbed.problems {
        let runners = PerArm {
            best: &mut *best,
            control: &mut *control,
            candidate: &mut *candidate,
        };
        let executor = WorkerExecutor::new(checker, runners, problem, check_plan, seed, evidence)?;
        races.push(executor.race()?);
    }
    Ok(Comparison::of(races, testbed.task.rules.allow_slower))
}

/// The three workers of one workload's race.
struct WorkerExecutor<'a> {
    checker: &'a mut Checker,
    runners: PerArm<&'a mut KernelRunner>,
    problem: &'a Problem,
    check_plan: &'a CheckPlan,
    evidence: &'a mut Evidence,
    timer: BlockTimer,
    /// Made when a cold time is first asked for.
    cold_timer: Option<BlockTimer>,
    monitor: OutputMonitor,
    /// The outputs of the block that ran just before the candidate's.
    opponent_outputs: Option<Summaries>,
}

impl<'a> WorkerExecutor<'a> {
    fn new(
        checker: &'a mut Checker,
        runners: PerArm<&'a mut KernelRunner>,
        problem: &'a Rc<Problem>,
        check_plan: &'a CheckPlan,
        seed: u64,
        evidence: &'a mut Evidence,
    ) -> JudgeResult<Self> {
        let inputs = checker.inputs(problem, seed)?;
        let shares_outputs = blame(Arm::Best, checker.shares_outputs(runners.best, &inputs))?
            || checker.shares_outputs(runners.candidate, &inputs)?;
        let redraws = checker.can_redraw(&inputs)?;
        let mut timer = BlockTimer::new(checker, inputs)?;
        // A kernel that returns the same memory from every call overwrites its earlier outputs.
        timer.single_call |= shares_outputs;
        timer.redraws = redraws;
        if !redraws {
            evidence.unchecked.push(format!(
                "for remembered results on {}: its inputs cannot be varied",
                problem.name()
            ));
        }
        Ok(Self {
            checker,
            runners,
            problem,
            check_plan,
            evidence,
            timer,
            cold_timer: None,
            monitor: OutputMonitor::new(),
            opponent_outputs: None,
        })
    }

    fn race(mut self) -> JudgeResult<Race> {
        for arm in Arm::ALL {
            blame(arm, self.timer.make_first_call(self.runners[arm]))?;
        }
        self.checker.pool.wait_for_startup()?;
        let _exclusive = self.checker.config.lock.exclude_others();
        let sizes = self.size_blocks()?;
        let plan = self.plan(sizes);
        let mut notes = Vec::new();
        let samples = measure(&mut Sampler {
            executor: &mut self,
            plan: &plan,
            notes: &mut notes,
        });
        // The notes belong in the verdict even if the candidate was rejected.
        self.evidence.notes.extend(notes);
        let samples = samples?;

        let asked_method = self.checker.testbed.task.rules.launch;
        if plan.target == Target::Cuda && plan.method == Method::Eager && asked_method.is_none() {
            self.evidence.notes.push(format!(
                "on {} one side could not be captured in a CUDA graph, so both ran eagerly, \
                 back to back",
                plan.name
            ));
        }
        let mut host_seconds = None;
        if plan.method == Method::Graph && samples.best_median() < MAX_SECONDS_FOR_HOST_TIME {
            self.timer.method = Method::Eager;
            host_seconds = Some([
                self.host_seconds(Arm::Best, sizes.best)?,
                self.host_seconds(Arm::Candidate, sizes.candidate)?,
            ]);
        }
        for arm in Arm::ALL {
            blame(arm, self.runners[arm].worker.release_memory())?;
        }
        Ok(Race {
            name: plan.name,
            weight: self.problem.workload.weight,
            method: plan.method,
            samples,
            host_seconds,
        })
    }

    /// This also settles the launch method, which all three arms share.
    fn size_blocks(&mut self) -> JudgeResult<PerArm<BlockSize>> {
        if self.runners.best.needs_eager_calls {
            self.timer.method = Method::Eager;
        }
        let pool = &mut self.checker.pool;
        let candidate = self.timer.size_block(self.runners.candidate, pool)?;
        let best = blame(Arm::Best, self.timer.size_block(self.runners.best, pool))?;
        Ok(PerArm {
            best,
            control: best,
            candidate: candidate.matched_to(best),
        })
    }

    fn plan(&self, sizes: PerArm<BlockSize>) -> RacePlan {
        let task = &self.checker.testbed.task;
        let device = self.checker.testbed.device.facts();
        let in_context = self.timer.is_in_context();
        let bandwidth = match device.peak_bytes_per_second {
            Some(bytes_per_second) if !task.rules.warm_cache => Some(BandwidthLimit {
                bytes_per_second,
                l2_bytes: device.cache_bytes,
                traffic_bytes: self.problem.workload.traffic(),
                in_context,
            }),
            _ => None,
        };
        let candidate = &self.runners.candidate.program.id;
        let mut rivals = task.rivals.iter().map(|rival| rival.kernel.digest());
        RacePlan {
            name: self.problem.workload.name.clone(),
            target: task.target,
            method: self.timer.method,
            slots: self.timer.slots,
            sizes,
            max_calls_in_context: in_context.then(|| self.timer.max_calls()),
            duration: race_duration(task.target, self.check_plan, task.workloads.len()),
            is_confirmation: self.check_plan.is_confirmation,
            verifies: self.check_plan.checks_outputs,
            is_rival: !self.check_plan.enforces_rules && rivals.any(|rival| rival == *candidate),
            when_busy: WhenBusy::from_environment(self.checker.config.limits.call),
            bandwidth,
            clock_tolerance: ClockTolerance::new(
                task.target,
                self.runners.best.program.worker_kind(),
                self.runners.candidate.program.worker_kind(),
            ),
        }
    }

    /// What issuing one call costs the CPU. The timer must be set to eager calls.
    fn host_seconds(&mut self, arm: Arm, mut size: BlockSize) -> JudgeResult<f64> {
        size.calls = size.calls.min(MAX_HOST_TIME_CALLS);
        let time = blame(arm, self.timer.run(self.runners[arm], size, rand::random()))?;
        Ok(time.host / size.calls as f64)
    }

    fn check_outputs(&mut self, request: BlockRequest) -> JudgeResult<()> {
        if request.outputs == OutputCheck::Skip {
            return Ok(());
        }
        let slots = self.timer.slots.timed(request.size);
        let testbed = &self.checker.testbed;
        let outputs = self
            .monitor
            .summarize(testbed, self.problem, slots.clone())?;
        let OutputCheck::Compare { offset, spot_check } = request.outputs else {
            self.opponent_outputs = Some(outputs);
            return Ok(());
        };
        let outlier = match self.opponent_outputs.take() {
            Some(opponent) => self.monitor.outlier(&outputs, &opponent, offset),
            None => None,
        };
        let Some(index) = outlier.or(spot_check) else {
            return Ok(());
        };
        let seed = request.seed.wrapping_add(index as u64);
        self.checker.check_timed_call(
            &self.timer.inputs,
            slots.start + index,
            self.timer.redraws.then_some(seed),
            self.check_plan,
            self.evidence,
        )
    }
}

impl Executor for WorkerExecutor<'_> {
    fn run_block(&mut self, request: BlockRequest) -> JudgeResult<BlockTime> {
        let runner = &mut self.runners[request.arm];
        let time = blame(
            request.arm,
            self.timer.run(runner, request.size, request.seed),
        )?;
        self.check_outputs(request)?;
        Ok(time)
    }

    fn cold_seconds(&mut self, arm: Arm) -> JudgeResult<f64> {
        let timer = match &mut self.cold_timer {
            Some(timer) => timer,
            None => self
                .cold_timer
                .insert(self.timer.alone_with(CacheState::Cold)?),
        };
        let runner = &mut self.runners[arm];
        let size = blame(arm, timer.size_block(runner, &mut self.checker.pool))?;
        let mut seconds = Vec::new();
        for _ in 0..COLD_BLOCKS {
            let time = blame(arm, timer.run(runner, size, rand::random()))?;
            seconds.push(time.reported / size.calls as f64);
        }
        Ok(stats::median(seconds))
    }

    fn run_warm(&mut self, calls: usize) -> JudgeResult<(BlockTime, usize)> {
        let mut timer = self.timer.alone_with(CacheState::Warm)?;
        let size = BlockSize {
            calls: calls.min(timer.max_calls()),
            warms_up: false,
        };
        let time = timer.run(self.runners.candidate, size, rand::random())?;
        Ok((time, size.calls))
    }

    fn compulsory_bytes(&mut self) -> Result<u64> {
        self.checker.compulsory_bytes(&self.timer.inputs)
    }

    fn disturbance(&mut self) -> Result<Option<String>> {
        self.checker.testbed.device.disturbance()
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&mut self, duration: Duration) {
        std::thread::sleep(duration);
    }
}

/// Only the candidate's failure is a verdict. An opponent's is an error.
fn blame<T>(arm: Arm, result: JudgeResult<T>) -> JudgeResult<T> {
    match arm {
        Arm::Candidate => result,
        Arm::Best | Arm::Control => {
            result.map_err(|error| JudgeError::Error(error.into_task_error("the kernel to beat")))
        }
    }
}
