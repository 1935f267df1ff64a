//! What the judge server keeps between jobs, and which code runs each kind of job.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use hone_build::{BuildPlan, Builder, WorkerKind};
use hone_core::{Candidate, JudgeResult, JudgeResultExt, Result, Stack, Target, Task};
use hone_device::cuda;

use super::evaluate::{EvaluationCache, Evaluator};
use super::{audit, startup};
use crate::archive::TaskArchive;
use crate::check::Checker;
use crate::job::{Job, Opened, Outcome, Site, Terms};
use crate::lock;
use crate::profile::Profiler;
use crate::sweep::{Sweep, SweepWorker};

// The caches hold workers, so they come first and are dropped before the checker's buffers.
pub struct JudgeServer {
    evaluation_cache: EvaluationCache,
    sweep_cache: Option<SweepWorker>,
    checker: Checker,
    builder: Builder,
    /// The kind of worker that the next candidate is likeliest to need.
    next_worker: WorkerKind,
}

impl JudgeServer {
    /// Starts up and audits the task, whose `archive` is in the folder `unpacked`.
    pub fn open(
        archive: &TaskArchive,
        unpacked: &Path,
        terms: &Terms,
        scratch: &Path,
    ) -> Result<(Self, Opened)> {
        let mut task = Task::clone(&archive.task);
        task.include = archive.include(unpacked)?;
        let (checker, builder) = startup::start(task, terms, scratch)?;
        let mut task = Task::clone(&checker.testbed.task);
        let mut server = Self {
            evaluation_cache: EvaluationCache::default(),
            sweep_cache: None,
            checker,
            builder,
            next_worker: first_worker(&task, terms)?,
        };
        let site = Site {
            environment: startup::environment(&server.checker, &server.builder.toolchain),
            audit: audit::audit(&mut server.checker, &server.builder, terms.seed)?,
        };
        let gpus = match task.target {
            Target::Cuda => cuda::count(),
            Target::Cpu => 0,
        };
        // This machine's folders are no part of the task.
        task.include.clone_from(&archive.task.include);
        let opened = Opened {
            site: Arc::new(site),
            gpus,
            described: (task != *archive.task).then(|| Arc::new(task)),
        };
        server.prestart_next_worker()?;
        Ok((server, opened))
    }

    pub fn prestart_next_worker(&mut self) -> Result<()> {
        self.checker.pool.prestart(&[self.next_worker])
    }

    pub fn run(&mut self, job: Job) -> Result<Outcome> {
        let checker = &mut self.checker;
        let builder = &self.builder;
        match job {
            Job::Judge(evaluation) => {
                let evaluator = Evaluator {
                    checker,
                    builder,
                    cache: &mut self.evaluation_cache,
                    next_worker: &mut self.next_worker,
                    evaluation: &evaluation,
                };
                Ok(Outcome::Verdict(Box::new(evaluator.run()?)))
            }
            Job::Build { candidate } => {
                let rejection = build(checker, builder, &candidate).rejection()?;
                Ok(Outcome::Built(rejection.map_or(Ok(()), Err)))
            }
            Job::Profile(request) => {
                let profiled = match (Profiler { checker, builder }).run(&request) {
                    Ok(profiled) => Ok(profiled),
                    Err(error) => Err(error.into_rejection()?),
                };
                Ok(Outcome::Profiled(Box::new(profiled)))
            }
            Job::Sweep(request) => {
                self.next_worker = worker_for(request.candidate.is_python());
                let cache = &mut self.sweep_cache;
                Ok(Outcome::Trials(
                    Sweep {
                        checker,
                        builder,
                        cache,
                    }
                    .run(request)?,
                ))
            }
        }
    }
}

/// Guessing this spares a run's first Python candidate the wait for torch to be imported.
fn first_worker(task: &Task, terms: &Terms) -> Result<WorkerKind> {
    let stack = match terms.stack {
        Some(stack) => stack,
        None => Stack::of(task.start.as_ref().unwrap_or(&task.baseline))?,
    };
    Ok(worker_for(stack.extension() == Some("py")))
}

fn worker_for(is_python: bool) -> WorkerKind {
    if is_python {
        WorkerKind::Python
    } else {
        WorkerKind::Native
    }
}

/// Builds a candidate without calling it. Python is only imported, since its JIT builds in a call.
fn build(checker: &mut Checker, builder: &Builder, candidate: &Candidate) -> JudgeResult<()> {
    let testbed = Rc::clone(&checker.testbed);
    builder.admit(&testbed.task, candidate)?;
    let program = builder.build(BuildPlan::candidate(&testbed.task, candidate))?;
    program.bindings(&testbed.task, checker.config.sm_count)?;
    if program.worker_kind() == WorkerKind::Python {
        let _lock = lock::take(testbed.device.facts());
        let mut runner = checker.pool.runner(&program)?;
        runner
            .worker
            .bind(testbed.representative().call(&program))?;
    }
    Ok(())
}
