//! The names that the checker still uses.

use hone_device::host::Producer;
use serde::Serialize;

pub use super::{
    InstrumentedRun as Watched, ProgramCall as Call, StartingWorker as Starting,
    WorkerConfig as Setup,
};

#[derive(Default)]
pub struct Watch {
    pub command: Vec<String>,
    pub readable: Vec<std::path::PathBuf>,
    pub counts: bool,
}

impl From<&Watch> for super::Instrumentation {
    fn from(watch: &Watch) -> Self {
        Self {
            command: watch.command.clone(),
            readable: watch.readable.clone(),
            reads_counters: watch.counts,
        }
    }
}

impl From<&Self> for super::Instrumentation {
    fn from(tool: &Self) -> Self {
        tool.clone()
    }
}

#[derive(Serialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Request {
    RunBehind {
        #[serde(rename = "program")]
        id: u32,
        producer: Producer,
    },
    #[serde(rename = "behavior")]
    Habits {
        #[serde(rename = "program")]
        id: u32,
        #[serde(rename = "with_operators")]
        operators: bool,
    },
    Operators {
        #[serde(rename = "program")]
        id: u32,
    },
    BreakTies {
        #[serde(rename = "program")]
        id: u32,
        seed: u64,
    },
    #[serde(rename = "provide_inputs")]
    Provide {
        #[serde(rename = "program")]
        id: u32,
        seed: u64,
    },
    Assess {
        #[serde(rename = "program")]
        id: u32,
    },
}

use hone_build::Judged;
use serde_json::Value;

impl super::Worker {
    pub fn is_spoilt(&self) -> bool {
        self.is_dead()
    }
    pub fn rest(&mut self) -> Judged<()> {
        self.release_memory()
    }
    pub fn dismiss(self) {
        self.kill_in_background()
    }
    pub fn take_limits_of(&mut self, setup: &Setup) {
        self.set_limits(setup.limits)
    }
    pub fn run(&mut self, call: Call, (): ()) -> Judged<()> {
        self.call_once(call)
    }
    pub fn answer(
        &mut self,
        request: &Request,
        what: &str,
        timeout: std::time::Duration,
    ) -> Judged<Value> {
        self.connection.request(request, what, timeout)
    }
    pub fn call_watched(
        self,
        call: Call,
        fence: hone_device::host::Fence,
        _: bool,
    ) -> hone_core::Result<Watched> {
        self.call_instrumented(call, fence)
    }
}

impl crate::pool::KernelRunner {
    pub fn run(&mut self, problem: &crate::testbed::Problem, (): ()) -> Judged<()> {
        self.call_once(problem)
    }
    pub fn ask(
        &mut self,
        problem: &crate::testbed::Problem,
        request: impl FnOnce(u32) -> Request,
    ) -> Judged<Value> {
        let id = self.worker.bind(problem.call(&self.program))?;
        let timeout = self.worker.first_call_timeout();
        self.worker.answer(&request(id), "a call", timeout)
    }
}

impl crate::pool::WorkerPool {
    pub fn prepare(&mut self, kinds: &[hone_build::Host]) -> hone_core::Result<()> {
        self.prestart(kinds)
    }
    pub fn side(
        &mut self,
        program: &std::sync::Arc<hone_build::Program>,
    ) -> hone_core::Result<crate::pool::KernelRunner> {
        self.runner(program)
    }
    pub fn revive(&mut self, runner: &mut crate::pool::KernelRunner) -> hone_core::Result<()> {
        self.restart_if_dead(runner)
    }
}
