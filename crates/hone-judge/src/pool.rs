//! A pool of workers for candidates, started before they are needed.

use std::rc::Rc;
use std::sync::Arc;
use std::thread::JoinHandle;

use hone_build::{Program, WorkerKind};
use hone_core::{JudgeResult, Result};

use crate::problem::Problem;
use crate::testbed::Testbed;
use crate::worker::{StartingWorker, Worker, WorkerConfig};

/// A program, and the worker that runs it.
pub struct KernelRunner {
    pub program: Arc<Program>,
    pub worker: Worker,
    /// The program has turned out not to be capturable in a CUDA graph.
    pub needs_eager_calls: bool,
}

impl KernelRunner {
    /// Makes one checked call, on the first slot.
    pub fn call_once(&mut self, problem: &Problem) -> JudgeResult<()> {
        self.worker.call_once(problem.call(&self.program))
    }
}

// The workers come first, so that they are dropped before the buffers that they have mapped.
pub struct WorkerPool {
    starting: Vec<(WorkerKind, StartingWorker)>,
    ready: Vec<(WorkerKind, Worker)>,
    retiring: Vec<JoinHandle<()>>,
    config: WorkerConfig,
    testbed: Rc<Testbed>,
}

impl WorkerPool {
    pub fn new(testbed: Rc<Testbed>, config: WorkerConfig) -> Self {
        Self {
            starting: Vec::new(),
            ready: Vec::new(),
            retiring: Vec::new(),
            config,
            testbed,
        }
    }

    /// Starts workers until there is one, ready or starting, for each entry of `kinds`.
    pub fn prestart(&mut self, kinds: &[WorkerKind]) -> Result<()> {
        for &kind in kinds {
            let wanted = kinds.iter().filter(|other| **other == kind).count();
            if count(&self.starting, kind) + count(&self.ready, kind) < wanted {
                self.starting.push((kind, self.start(kind)?));
            }
        }
        Ok(())
    }

    /// Kills a worker. The next [`Self::wait_for_startup`] waits until it has gone.
    pub fn retire(&mut self, worker: Worker) {
        self.retiring.push(worker.kill_in_background());
    }

    /// Waits for the workers that are starting or retiring. This must come before any timing,
    /// because a GPU that is opening or closing a context is not idle.
    pub fn wait_for_startup(&mut self) -> Result<()> {
        for worker in self.retiring.drain(..) {
            worker.join().expect("ending a worker does not panic");
        }
        for (kind, worker) in self.starting.drain(..) {
            self.ready.push((kind, worker.ready()?));
        }
        Ok(())
    }

    /// A runner whose worker has run nothing yet.
    pub fn runner(&mut self, program: &Arc<Program>) -> Result<KernelRunner> {
        let kind = program.worker_kind();
        let mut worker = if let Some(worker) = take_oldest(&mut self.ready, kind) {
            worker
        } else if let Some(worker) = take_oldest(&mut self.starting, kind) {
            worker.ready()?
        } else {
            self.start(kind)?.ready()?
        };
        worker.keep_glue();
        Ok(KernelRunner {
            program: Arc::clone(program),
            worker,
            needs_eager_calls: false,
        })
    }

    pub fn restart_if_dead(&mut self, runner: &mut KernelRunner) -> Result<()> {
        if runner.worker.is_dead() {
            *runner = self.runner(&runner.program)?;
        }
        Ok(())
    }

    fn start(&self, kind: WorkerKind) -> Result<StartingWorker> {
        StartingWorker::new(kind, &self.testbed.slots, &self.config)
    }
}

fn count<T>(workers: &[(WorkerKind, T)], kind: WorkerKind) -> usize {
    workers.iter().filter(|(other, _)| *other == kind).count()
}

fn take_oldest<T>(workers: &mut Vec<(WorkerKind, T)>, kind: WorkerKind) -> Option<T> {
    let index = workers.iter().position(|(other, _)| *other == kind)?;
    Some(workers.remove(index).1)
}
