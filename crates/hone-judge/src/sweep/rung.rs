//! Building, checking and timing the settings on one rung of a sweep.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use hone_build::{BuildPlan, Builder, Program, WorkerKind};
use hone_core::comparison::Method;
use hone_core::knobs::Setting;
use hone_core::verdict::Rejection;
use hone_core::{Candidate, Digest, JudgeResult, Result, stats};
use rand::prelude::*;

use super::halving::successive_halving;
use crate::check::Checker;
use crate::job::{SweepRequest, Trial};
use crate::pool::KernelRunner;
use crate::prebuild::{self, Prebuild, Prebuilt, Sharing};
use crate::problem::Problem;
use crate::race::{BlockSize, BlockTimer};
use crate::worker::Pack;

/// A Python worker captures its CUDA graphs again whenever the setting changes, which takes far
/// longer than a block. So each setting's blocks are run in at most this many groups.
const MAX_PYTHON_ROUNDS: usize = 6;

/// Runs one sweep request.
pub struct Sweep<'a> {
    pub checker: &'a mut Checker,
    pub builder: &'a Builder,
    /// The worker of the last rung, which the next may use again.
    pub cache: &'a mut Option<SweepWorker>,
}

/// The worker of a sweep, and what is known of the settings that it has loaded.
pub struct SweepWorker {
    runner: KernelRunner,
    /// By program, and the index of the workload. A program is here only once it has passed its
    /// check on that workload.
    block_sizes: HashMap<(Digest, usize), BlockSize>,
    method: Option<Method>,
    /// What was built for several settings at once. A restarted worker needs it again.
    shared_packs: Vec<Pack>,
}

/// One setting of the kernel, built.
struct Variant {
    program: Arc<Program>,
    /// The time of one call, on each workload so far.
    seconds: Vec<f64>,
}

/// A variant, or why it is out of the sweep.
type Contender = Result<Variant, Rejection>;

impl Sweep<'_> {
    pub fn run(&mut self, request: &SweepRequest) -> Result<Vec<Trial>> {
        successive_halving(request, |settings, blocks| {
            self.run_rung(request, settings, blocks)
        })
    }

    fn run_rung(
        &mut self,
        request: &SweepRequest,
        settings: &[Setting],
        blocks: usize,
    ) -> Result<Vec<Trial>> {
        self.prestart_workers(&request.candidate)?;
        let mut contenders = self.build(&request.candidate, settings)?;

        let testbed = Rc::clone(&self.checker.testbed);
        let _lock = self.checker.config.lock.share();
        if let Some(mut worker) = self.worker_for(request, &mut contenders)? {
            let mut rung = Rung {
                checker: self.checker,
                worker: &mut worker,
                blocks: blocks.max(1),
                seed: request.seed,
            };
            rung.check_tails(&mut contenders)?;
            for (index, problem) in testbed.problems.iter().enumerate() {
                rung.time_on(index, problem, &mut contenders)?;
            }
            *self.cache = Some(worker);
        }

        let trial = |(setting, contender): (&Setting, Contender)| Trial {
            setting: setting.clone(),
            blocks,
            outcome: contender.map(|variant| testbed.task.weighted_mean(&variant.seconds)),
        };
        Ok(settings.iter().zip(contenders).map(trial).collect())
    }

    /// One worker is for the verdict on the sweep's winner, and one for the sweep if it has none.
    /// They start while the settings build.
    fn prestart_workers(&mut self, candidate: &Candidate) -> Result<()> {
        let kind = if candidate.is_python() {
            WorkerKind::Python
        } else {
            WorkerKind::Native
        };
        let count = if self.cache.is_some() { 1 } else { 2 };
        self.checker.pool.prestart(&vec![kind; count])
    }

    fn build(&self, candidate: &Candidate, settings: &[Setting]) -> Result<Vec<Contender>> {
        let task = &self.checker.testbed.task;
        let plan = |setting| BuildPlan::candidate(task, &candidate.with_setting(setting)?);
        let mut contenders = Vec::new();
        for built in self.builder.build_all(settings.iter().map(plan).collect()) {
            contenders.push(match built {
                Ok(program) => Ok(Variant {
                    program,
                    seconds: Vec::new(),
                }),
                Err(error) => Err(error.into_rejection()?),
            });
        }
        Ok(contenders)
    }

    /// Returns `None` if no setting has built.
    fn worker_for(
        &mut self,
        request: &SweepRequest,
        contenders: &mut [Contender],
    ) -> Result<Option<SweepWorker>> {
        let Some(first) = contenders.iter().flatten().next() else {
            return Ok(None);
        };
        let first = Arc::clone(&first.program);
        // Only a later rung of the same sweep may have the last worker. Any other kernel would
        // share a process with code that is not its own.
        if let Some(worker) = self.cache.take()
            && contenders
                .iter()
                .flatten()
                .all(|variant| worker.knows(&variant.program))
        {
            return Ok(Some(worker));
        }
        let shared_packs = self.prebuild(request, contenders)?;
        Ok(Some(SweepWorker {
            runner: self.checker.pool.runner(&first)?,
            block_sizes: HashMap::new(),
            method: None,
            shared_packs,
        }))
    }

    /// Has the settings' JITs build side by side. Returns the packs that belong to no one setting.
    fn prebuild(
        &mut self,
        request: &SweepRequest,
        contenders: &mut [Contender],
    ) -> Result<Vec<Pack>> {
        if !prebuild::suits(&request.candidate, self.checker.testbed.task.target) {
            return Ok(Vec::new());
        }
        let mut problems = Vec::from_iter(self.checker.tail_problem(request.seed)?);
        problems.extend_from_slice(&self.checker.testbed.problems);
        let variants = contenders.iter().flatten();
        let prebuild = Prebuild {
            programs: &Vec::from_iter(variants.map(|variant| Arc::clone(&variant.program))),
            built_once: &[],
            problems: &problems,
            seed: request.seed,
            sharing: Sharing::AmongSettings,
        };
        let Prebuilt {
            shared_packs,
            timeouts,
        } = prebuild.run(self.checker)?;

        // A setting that has hung is not waited for a second time.
        for (program, rejection) in timeouts {
            self.checker.config.shortage.note();
            let has_hung =
                |it: &&mut Contender| it.as_ref().is_ok_and(|it| it.program.id == program);
            if let Some(contender) = contenders.iter_mut().find(has_hung) {
                *contender = Err(rejection);
            }
        }
        Ok(shared_packs)
    }
}

impl SweepWorker {
    /// Whether the program has passed its checks on an earlier rung.
    fn knows(&self, program: &Program) -> bool {
        self.block_sizes.contains_key(&(program.id.clone(), 0))
    }
}

struct Rung<'a> {
    checker: &'a mut Checker,
    worker: &'a mut SweepWorker,
    blocks: usize,
    seed: u64,
}

impl Rung<'_> {
    /// Checks the settings on small, odd sizes. One that mishandles a tail could otherwise win the
    /// sweep, only to be rejected by its verdict.
    fn check_tails(&mut self, contenders: &mut [Contender]) -> Result<()> {
        let Some(problem) = self.checker.tail_problem(self.seed)? else {
            return Ok(());
        };
        for contender in contenders {
            self.with_variant(contender, |rung| {
                if rung.worker.knows(&rung.worker.runner.program) {
                    return Ok(());
                }
                let runner = &mut rung.worker.runner;
                rung.checker.spot_check(runner, &problem, rung.seed)
            })?;
        }
        Ok(())
    }

    /// Adds a time on the workload `index` to each contender that does not fail on it.
    fn time_on(
        &mut self,
        index: usize,
        problem: &Rc<Problem>,
        contenders: &mut [Contender],
    ) -> Result<()> {
        for contender in &mut *contenders {
            self.with_variant(contender, |rung| rung.check_once(index, problem))?;
        }
        self.checker.pool.wait_for_startup()?;

        let inputs = self.checker.inputs(problem, self.seed)?;
        let _exclusive = self.checker.config.lock.exclude_others();
        let mut timer = BlockTimer::new(self.checker, inputs)?;
        timer.method = self.worker.method.unwrap_or(timer.method);
        let mut running = Vec::new();
        for contender in contenders {
            let size = self.with_variant(contender, |rung| rung.block_size(index, &mut timer))?;
            if let Some(size) = size {
                running.push((contender, size, Vec::new()));
            }
        }
        self.worker.method = Some(timer.method);

        // The settings' blocks are interleaved, so that drift falls on all of them alike.
        let rounds = match self.worker.runner.program.worker_kind() {
            WorkerKind::Native => self.blocks,
            WorkerKind::Python => self.blocks.min(MAX_PYTHON_ROUNDS),
        };
        for round in 0..rounds {
            running.shuffle(&mut rand::rng());
            for (contender, size, samples) in &mut running {
                for _ in (round..self.blocks).step_by(rounds) {
                    let estimate = |rung: &mut Self| timer.estimate(&mut rung.worker.runner, *size);
                    samples.extend(self.with_variant(contender, estimate)?);
                }
            }
        }
        for (contender, _, samples) in running {
            if let Ok(variant) = contender {
                variant.seconds.push(stats::median(samples));
            }
        }
        Ok(())
    }

    /// Checks the current variant on the workload `index`, unless an earlier rung has.
    fn check_once(&mut self, index: usize, problem: &Rc<Problem>) -> JudgeResult<()> {
        let runner = &mut self.worker.runner;
        let key = (runner.program.id.clone(), index);
        if self.worker.block_sizes.contains_key(&key) {
            return Ok(());
        }
        self.checker.spot_check(runner, problem, self.seed)
    }

    /// Sizes the current variant's block on the workload `index`, unless an earlier rung has.
    fn block_size(&mut self, index: usize, timer: &mut BlockTimer) -> JudgeResult<BlockSize> {
        let runner = &mut self.worker.runner;
        let key = (runner.program.id.clone(), index);
        if let Some(&size) = self.worker.block_sizes.get(&key) {
            return Ok(size);
        }
        let size = timer.size_block(runner, &mut self.checker.pool)?;
        self.worker.block_sizes.insert(key, size);
        Ok(size)
    }

    /// Runs `step` with the contender's program in the worker, unless the contender is out. If the
    /// step fails, the contender is out from then on.
    fn with_variant<T>(
        &mut self,
        contender: &mut Contender,
        step: impl FnOnce(&mut Self) -> JudgeResult<T>,
    ) -> Result<Option<T>> {
        let Ok(variant) = contender else {
            return Ok(None);
        };
        self.worker.runner.program = Arc::clone(&variant.program);
        self.checker.pool.restart_if_dead(&mut self.worker.runner)?;
        let packs = &mut self.worker.runner.worker.packs;
        packs.offer(&self.worker.shared_packs);
        match step(self) {
            Ok(value) => Ok(Some(value)),
            Err(error) => {
                *contender = Err(error.into_rejection()?);
                Ok(None)
            }
        }
    }
}
