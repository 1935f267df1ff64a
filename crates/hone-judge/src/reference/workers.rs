//! A buffer that no candidate maps, and the workers that run the task's own code on it.

use std::collections::HashMap;

use hone_build::WorkerKind;
use hone_core::{JudgeResult, Result};
use hone_device::Buffer;

use crate::worker::{ProgramCall, StartingWorker, Worker, WorkerConfig};

// The workers come first, so that they are gone before the memory that they have mapped.
pub struct PrivateWorkers {
    workers: HashMap<WorkerKind, Worker>,
    pub memory: Buffer,
    config: WorkerConfig,
}

impl PrivateWorkers {
    pub fn new(memory: Buffer, config: WorkerConfig) -> Self {
        Self {
            workers: HashMap::new(),
            memory,
            config: WorkerConfig {
                is_private: true,
                ..config
            },
        }
    }

    /// Takes over a Python worker that is already running.
    pub fn adopt(&mut self, python: Worker) -> Result<()> {
        let mut worker = StartingWorker::opening(python, &self.memory)?.ready()?;
        worker.set_limits(self.config.limits);
        self.workers.insert(WorkerKind::Python, worker);
        Ok(())
    }

    /// Lends `work` a worker, starting one if need be. A failure is blamed on `code_name`.
    pub fn with_worker<T>(
        &mut self,
        kind: WorkerKind,
        code_name: &str,
        work: impl FnOnce(&mut Worker) -> JudgeResult<T>,
    ) -> Result<T> {
        let mut worker = match self.workers.remove(&kind) {
            Some(worker) => worker,
            None => StartingWorker::new(kind, &self.memory, &self.config)?.ready()?,
        };
        let result = work(&mut worker).and_then(|value| {
            worker.release_memory()?;
            Ok(value)
        });
        if !worker.is_dead() {
            self.workers.insert(kind, worker);
        }
        result.map_err(|error| error.into_task_error(code_name))
    }

    pub fn call(&mut self, call: ProgramCall, code_name: &str) -> Result<()> {
        self.with_worker(call.program.worker_kind(), code_name, |worker| {
            worker.call_once(call)
        })
    }
}
