//! Keeping a crew of build workers busy.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hone_build::Program;
use hone_core::verdict::{Evidence, Rejection};
use hone_core::{Digest, Result};
use hone_sandbox::mps;

use super::capacity::Capacity;
use super::queue::{FirstCall, Queue};
use crate::check::Checker;
use crate::footprint;
use crate::inputs::{Inputs, TestCase};
use crate::lock::{self, Permit, Permits};
use crate::problem::Problem;
use crate::race::BUSY_GPU_VARIABLE;
use crate::worker::{BuildWorker, Pack, Progress};

const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// After a program that took this long, a new worker costs little by comparison. It keeps the next
/// program's packs to itself, so that its verdict can use them.
const SLOW_BUILD: Duration = Duration::from_secs(4);
/// Every problem's inputs are held at once, in at most one part in this many of the device's memory.
const MEMORY_DIVISOR: u64 = 8;
/// So many workers use the memory that the server has reserved for a race. Any more must borrow.
const RESERVED_WORKERS: usize = 2;

/// Whether one worker may build several of the programs.
#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    Never,
    /// They are one kernel's settings, which will share a worker in their sweep too.
    AmongSettings,
}

pub struct Prebuild<'a> {
    pub programs: &'a [Arc<Program>],
    /// The indices of those whose problems share one build, which a second worker would only repeat.
    pub built_once: &'a [usize],
    pub problems: &'a [Rc<Problem>],
    pub seed: u64,
    pub sharing: Sharing,
}

/// What is left over, once each program's own packs have been filed under it.
#[derive(Default)]
pub struct Prebuilt {
    /// From workers that had run several programs.
    pub shared_packs: Vec<Pack>,
    /// By program.
    pub timeouts: Vec<(Digest, Rejection)>,
}

impl Prebuild<'_> {
    pub fn run(&self, checker: &mut Checker) -> Result<Prebuilt> {
        let mut calls = self.calls_to_make(checker);
        // Fewer take about as long one by one as workers take to start.
        let min_calls = match self.sharing {
            Sharing::Never => 2,
            Sharing::AmongSettings => 6,
        };
        let testbed = Rc::clone(&checker.testbed);
        let device = &testbed.device;
        let slot_bytes = self.problems.iter().map(|it| it.layout.bytes() as u64);
        // Under MPS one worker's fault ends all, and could not be blamed on its program.
        if calls.len() < min_calls
            || slot_bytes.sum::<u64>() > device.facts().memory_bytes / MEMORY_DIVISOR
            || mps::pipes().is_some()
        {
            return Ok(Prebuilt::default());
        }

        let _lock = checker.config.lock.share();
        let mut inputs = Vec::new();
        for problem in self.problems {
            let case = TestCase::own(problem, self.seed);
            let expected = checker.expected(&case, &mut Evidence::default())?;
            inputs.push(expected.map(|expected| Rc::clone(&expected.inputs)));
        }
        calls.retain(|call| inputs[call.problem].is_some());
        let workloads = self.problems.iter().map(|problem| &problem.workload);
        let call_bytes = workloads.map(footprint::float64_call_bytes).max();
        let capacity = Capacity::of(
            &hone_device::cpu_facts(),
            device
                .free_bytes()?
                .map_or(device.facts().memory_bytes, |free| free as u64),
            call_bytes.unwrap_or(0),
        );
        let permits = lock::build_permits(device.facts(), capacity.permits);
        let Some(permits) = permits.filter(|_| capacity.workers >= 2) else {
            return Ok(Prebuilt::default());
        };
        let queue = Queue {
            calls,
            donors: self.donors(checker),
            built_once: self.built_once.into(),
        };
        let crew = Crew {
            order: self,
            checker,
            inputs,
            queue,
            permits,
            capacity,
            members: VecDeque::new(),
            staged: None,
            prebuilt: Prebuilt::default(),
        };
        crew.work()
    }

    fn donors(&self, checker: &Checker) -> Vec<Option<usize>> {
        let donor_of = |program: &Arc<Program>| {
            let donor = checker.config.jit_builds.donor_of(program)?;
            self.programs.iter().position(|it| it.id == donor.id)
        };
        self.programs.iter().map(donor_of).collect()
    }

    fn calls_to_make(&self, checker: &Checker) -> Vec<FirstCall> {
        let mut calls = Vec::new();
        for (program, built) in self.programs.iter().enumerate() {
            for (problem, sizes) in self.problems.iter().enumerate() {
                let call = sizes.call(built);
                if !checker.config.jit_builds.has(call.program, call.workload) {
                    calls.push(FirstCall { program, problem });
                }
            }
        }
        calls
    }
}

struct Crew<'a> {
    order: &'a Prebuild<'a>,
    checker: &'a mut Checker,
    /// By problem.
    inputs: Vec<Option<Rc<Inputs>>>,
    queue: Queue,
    capacity: Capacity,
    permits: Permits,
    /// All but the one that is being attended to.
    members: VecDeque<Member>,
    /// The problem whose inputs are in the first slot.
    staged: Option<usize>,
    prebuilt: Prebuilt,
}

struct Member {
    worker: BuildWorker,
    call: FirstCall,
    /// How long its earlier calls of the same program took.
    time_on_program: Duration,
    _core: Vec<Permit>,
    borrowed_memory: Vec<Permit>,
}

impl Crew<'_> {
    fn work(mut self) -> Result<Prebuilt> {
        loop {
            self.checker.config.lock.give_way();
            self.hire()?;
            if self.members.is_empty() {
                return Ok(self.prebuilt);
            }
            for _ in 0..self.members.len() {
                let mut member = self.members.pop_front().expect("each is taken once");
                let progress = member.worker.poll();
                if self.attend_to(&mut member, progress)? {
                    self.members.push_back(member);
                } else {
                    self.checker.pool.retire(member.worker.into_worker());
                }
            }
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Starts one more worker, if there is room and work for it.
    fn hire(&mut self) -> Result<()> {
        if self.members.len() < self.capacity.workers
            && self.queue.has_ready(&self.busy())
            && let Some(core) = self.permits.try_take(1)
            && let Some(borrowed_memory) = self.memory_for_another()
            && let Some(call) = self.least_served()
        {
            self.members.push_back(Member {
                worker: BuildWorker::start(&self.checker.testbed.slots, &self.checker.config)?,
                call,
                time_on_program: Duration::ZERO,
                _core: core,
                borrowed_memory,
            });
        }
        Ok(())
    }

    fn memory_for_another(&self) -> Option<Vec<Permit>> {
        let borrows_nothing = |member: &&Member| member.borrowed_memory.is_empty();
        if self.members.iter().filter(borrows_nothing).count() < RESERVED_WORKERS {
            return Some(Vec::new());
        }
        let memory = &self.checker.config.memory;
        memory.try_borrow(self.capacity.worker_bytes)
    }

    /// Returns whether the member goes on working.
    fn attend_to(&mut self, member: &mut Member, progress: Progress) -> Result<bool> {
        let FirstCall { program, problem } = member.call;
        let built = &self.order.programs[program];
        match progress {
            Progress::Working => Ok(true),
            Progress::Opened => self.begin(member),
            Progress::Autotuning => {
                let progress = self.lend_device(member)?;
                self.attend_to(member, progress)
            }
            Progress::Built(reply) => {
                let call = self.order.problems[problem].call(built);
                let pack = member.worker.collect(call, reply);
                self.prebuilt.shared_packs.extend(pack);
                self.begin_next(member)
            }
            Progress::Refused => {
                self.queue.give_up(program);
                self.begin_next(member)
            }
            Progress::Failed => {
                self.queue.give_up(program);
                Ok(false)
            }
            Progress::TimedOut(rejection) => {
                self.queue.give_up(program);
                self.prebuilt.timeouts.push((built.id.clone(), rejection));
                Ok(false)
            }
        }
    }

    fn begin_next(&mut self, member: &mut Member) -> Result<bool> {
        member.time_on_program += member.worker.time_taken();
        let mut next = self.queue.next_of(member.call.program, &self.busy());
        if next.is_none()
            && self.order.sharing == Sharing::AmongSettings
            && member.time_on_program < SLOW_BUILD
        {
            member.time_on_program = Duration::ZERO;
            next = self.least_served();
        }
        let Some(call) = next else {
            return Ok(false);
        };
        member.call = call;
        self.begin(member)
    }

    fn begin(&mut self, member: &mut Member) -> Result<bool> {
        let FirstCall { program, problem } = member.call;
        if self.staged.replace(problem) != Some(problem)
            && let Some(inputs) = &self.inputs[problem]
        {
            self.checker.testbed.stage_one_call(inputs)?;
        }
        let call = self.order.problems[problem].call(&self.order.programs[program]);
        Ok(member.worker.begin(call).is_ok())
    }

    /// Our own workers must leave the device to an autotuner, just as other servers' must.
    fn lend_device(&mut self, member: &mut Member) -> Result<Progress> {
        self.checker.pool.wait_for_startup()?;
        let lock = self.checker.config.lock.clone();
        let pause = lock.stopwatch();
        for other in &mut self.members {
            other.worker.pause();
        }
        let exclusive = lock.exclude_others();
        // On a device that never falls idle, each of hundreds of measurements would wait in vain.
        let may_fall_idle = std::env::var_os(BUSY_GPU_VARIABLE).is_none()
            && !self.checker.config.shortage.was_noted();
        if may_fall_idle && !self.members.is_empty() {
            lock.settle();
        }
        let progress = member.worker.lend_device();
        drop(exclusive);
        for other in &mut self.members {
            other.worker.resume(pause.elapsed());
        }
        Ok(progress)
    }

    fn least_served(&mut self) -> Option<FirstCall> {
        self.queue.least_served(&self.busy())
    }

    fn busy(&self) -> Vec<FirstCall> {
        self.members.iter().map(|member| member.call).collect()
    }
}
