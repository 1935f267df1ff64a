//! Workers for candidates, started before they are needed.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hone_build::{Host, Judged, Program};
use hone_core::Result;
use hone_device::host::Block;

use crate::testbed::{Problem, Testbed};
use crate::worker::{Request, Setup, Starting, Timed, Worker};

pub struct Pool {
    setup: Setup,
    starting: Vec<(Host, Starting)>,
    ready: Vec<(Host, Worker)>,
    testbed: Rc<Testbed>,
}

/// One side of a comparison: a program, and the worker that has it.
pub struct Side {
    pub program: Arc<Program>,
    pub worker: Worker,
    /// It has been found that it cannot be captured in a graph.
    pub needs_eager_calls: bool,
}

impl Side {
    pub fn run(&mut self, problem: &Problem, block: Block) -> Judged<Timed> {
        self.worker.run(problem.call(&self.program), block)
    }

    /// Asks something that calls the kernel.
    pub fn ask(
        &mut self,
        problem: &Problem,
        request: impl FnOnce(u32) -> Request,
    ) -> Judged<serde_json::Value> {
        self.worker
            .ask_of_kernel(problem.call(&self.program), request)
    }
}

impl Pool {
    pub fn new(testbed: Rc<Testbed>, setup: Setup) -> Self {
        Self {
            setup,
            starting: Vec::new(),
            ready: Vec::new(),
            testbed,
        }
    }

    /// How long a busy GPU is waited for.
    pub fn patience(&self) -> Duration {
        self.setup.limits.call.saturating_mul(6)
    }

    /// Has a worker ready, or on its way, for each of `hosts`.
    pub fn prepare(&mut self, hosts: &[Host]) -> Result<()> {
        for &host in hosts {
            let had = self
                .starting
                .iter()
                .map(|(kind, _)| kind)
                .chain(self.ready.iter().map(|(kind, _)| kind));
            if had.filter(|kind| **kind == host).count()
                < hosts.iter().filter(|kind| **kind == host).count()
            {
                self.starting
                    .push((host, Starting::new(host, &self.testbed.slots, &self.setup)?));
            }
        }
        Ok(())
    }

    /// Waits for those on their way. It must precede any timing: a GPU that is opening a context is
    /// not idle.
    pub fn settle(&mut self) -> Result<()> {
        for (host, starting) in self.starting.drain(..) {
            self.ready.push((host, starting.ready()?));
        }
        Ok(())
    }

    /// A worker that has run nothing yet.
    pub fn side(&mut self, program: &Arc<Program>) -> Result<Side> {
        let host = program.host();
        self.prepare(&[host])?;
        let worker = match (take(&mut self.ready, host), &mut self.starting) {
            (Some(worker), _) => worker,
            (None, starting) => take(starting, host)
                .expect("one was just prepared")
                .ready()?,
        };
        Ok(Side {
            program: Arc::clone(program),
            worker,
            needs_eager_calls: false,
        })
    }

    /// Gives `side` a new worker if its own has failed.
    pub fn revive(&mut self, side: &mut Side) -> Result<()> {
        if side.worker.is_spoilt() {
            *side = self.side(&side.program)?;
        }
        Ok(())
    }
}

/// The oldest of this kind.
fn take<T>(workers: &mut Vec<(Host, T)>, host: Host) -> Option<T> {
    workers
        .iter()
        .position(|(kind, _)| *kind == host)
        .map(|place| workers.remove(place).1)
}
