//! All that the judge server keeps on the device between jobs, and which code runs each kind of job.

use std::path::Path;
use std::rc::Rc;

use hone_build::{BuildPlan, Builder, WorkerKind};
use hone_core::profile::Resources;
use hone_core::{Candidate, JudgeResult, Result, Stack, Task};

use super::audit;
use super::evaluate::{EvaluationCache, Evaluator};
use super::startup::{self, LastingState};
use crate::check::Checker;
use crate::job::{Job, Outcome, Site, Terms};
use crate::profile::Profiler;
use crate::sweep::{Sweep, SweepWorker};

// The caches hold workers, so they come first and are dropped before the checker's buffers.
pub struct Session {
    evaluation_cache: EvaluationCache,
    sweep_cache: Option<SweepWorker>,
    checker: Checker,
    builder: Builder,
    /// The kind of worker that the next candidate is likeliest to need.
    next_worker: WorkerKind,
}

impl Session {
    pub fn start(
        task: Task,
        min_reservation: u64,
        terms: &Terms,
        scratch: &Path,
        lasting: &LastingState,
    ) -> Result<Self> {
        let (checker, builder) = startup::start(task, min_reservation, terms, scratch, lasting)?;
        Ok(Self {
            evaluation_cache: EvaluationCache::default(),
            sweep_cache: None,
            next_worker: first_worker(&checker.testbed.task, terms)?,
            checker,
            builder,
        })
    }

    /// The task, with all that running its script has added.
    pub fn task(&self) -> &Task {
        &self.checker.testbed.task
    }

    pub fn audit(&mut self, terms: &Terms) -> Result<Site> {
        let environment = startup::environment(&self.checker, &self.builder.toolchain);
        let audit = match &terms.audited {
            Some(earlier) if earlier.environment.setup() == environment.setup() => {
                earlier.audit.clone()
            }
            _ => audit::audit(&mut self.checker, &self.builder, terms.seed)?,
        };
        Ok(Site { environment, audit })
    }

    pub fn resize_cache(&mut self, bytes: u64) -> Result<()> {
        let Checker { truth, config, .. } = &mut self.checker;
        // Evicting an answer launches kernels, to fingerprint its inputs.
        let may_evict = truth.cache.bytes() as u64 > bytes;
        let _shared = may_evict.then(|| config.lock.share());
        truth.cache.resize(bytes as usize)
    }

    pub fn leave_room_for_others(&mut self) {
        self.checker.stop_baseline_if_crowded();
    }

    pub fn prestart_next_worker(&mut self) -> Result<()> {
        self.checker.pool.prestart(&[self.next_worker])
    }

    pub fn run(&mut self, job: &Job) -> Result<Outcome> {
        let checker = &mut self.checker;
        let builder = &self.builder;
        match job {
            Job::Judge(evaluation) => {
                let evaluator = Evaluator {
                    checker,
                    builder,
                    cache: &mut self.evaluation_cache,
                    next_worker: &mut self.next_worker,
                    evaluation,
                };
                Ok(Outcome::Verdict(Box::new(evaluator.run()?)))
            }
            Job::Build { candidate } => {
                Ok(Outcome::Built(match build(checker, builder, candidate) {
                    Ok(kernels) => Ok((!kernels.is_empty()).then_some(kernels)),
                    Err(error) => Err(error.into_rejection()?),
                }))
            }
            Job::Profile(request) => {
                let profiled = match (Profiler { checker, builder }).run(request) {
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
fn build(
    checker: &mut Checker,
    builder: &Builder,
    candidate: &Candidate,
) -> JudgeResult<Vec<Resources>> {
    let testbed = Rc::clone(&checker.testbed);
    builder.admit(&testbed.task, candidate)?;
    let program = builder.build(BuildPlan::candidate(&testbed.task, candidate))?;
    program.bindings(&testbed.task, checker.config.sm_count)?;
    if program.worker_kind() == WorkerKind::Python {
        let _lock = checker.config.lock.share();
        let mut runner = checker.pool.runner(&program)?;
        runner
            .worker
            .bind(testbed.representative().call(&program))?;
    }
    Ok(program.resources())
}
