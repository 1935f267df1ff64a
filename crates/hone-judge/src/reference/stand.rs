//! The stand: a buffer that no candidate maps, and the workers that run the task's own code on it.

use std::collections::HashMap;

use hone_build::{Host, Judged};
use hone_core::Result;
use hone_device::Buffer;
use hone_device::host::Block;
use serde_json::Value;

use crate::worker::{Call, Request, Setup, Starting, Worker};

pub struct Stand {
    workers: HashMap<Host, Worker>,
    pub memory: Buffer,
    setup: Setup,
}

impl Stand {
    pub fn new(memory: Buffer, setup: Setup) -> Self {
        Self {
            workers: HashMap::new(),
            memory,
            setup,
        }
    }

    pub fn adopt(&mut self, python: Worker) -> Result<()> {
        let mut worker = Starting::opening(python, &self.memory)?.ready()?;
        worker.take_limits_of(&self.setup);
        self.workers.insert(Host::Python, worker);
        Ok(())
    }

    pub fn with_worker<T>(
        &mut self,
        host: Host,
        whose: &str,
        work: impl FnOnce(&mut Worker) -> Judged<T>,
    ) -> Result<T> {
        let mut worker = self.workers.remove(&host).map_or_else(
            || Starting::new(host, &self.memory, &self.setup)?.ready(),
            Ok,
        )?;
        let done = work(&mut worker).and_then(|done| worker.rest().map(|()| done));
        if !worker.is_spoilt() {
            self.workers.insert(host, worker);
        }
        done.map_err(|stop| stop.blaming(whose))
    }

    pub fn run(&mut self, call: Call, whose: &str) -> Result<()> {
        self.with_worker(call.program.host(), whose, |worker| {
            worker.run(call, Block::ONCE).map(drop)
        })
    }

    /// Asks something of the task's Python code.
    pub fn ask(
        &mut self,
        call: Call,
        whose: &str,
        request: impl FnOnce(u32) -> Request,
    ) -> Result<Value> {
        let patience = self.setup.limits.call;
        self.with_worker(Host::Python, whose, |worker| {
            let id = worker.bind(call)?;
            worker.answer(&request(id), "a call", patience)
        })
    }
}
