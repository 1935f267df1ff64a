//! A new worker's only call, under a tool. Each tensor is isolated, and the worker then exits.

use hone_build::{Limits, WorkerKind};
use hone_core::{JudgeError, Result};
use hone_device::host::{BindingId, Block, Fence};
use serde::Serialize;

use super::{ProgramCall, Worker};
use crate::worker::connection::Deadline;
use crate::worker::instrumented::{ExitingWorker, InstrumentedRun};
use crate::worker::protocol::{PythonRequest, WorkerRequest};

/// compute-sanitizer slows a kernel by about this factor.
const SANITIZER_SLOWDOWN: u32 = 6;

impl Worker {
    pub fn call_instrumented(self, call: ProgramCall, fence: Fence) -> Result<ExitingWorker> {
        let Limits { call: time, build } = self.config.limits;
        let timeout = match self.kind {
            WorkerKind::Native => time.saturating_mul(SANITIZER_SLOWDOWN),
            WorkerKind::Python => build,
        };
        // A sanitized kernel keeps the device busy for long, so its call holds the lock.
        self.last_call(call, fence, ToolUse::Checking, Deadline::Call(timeout))
    }

    pub fn call_profiled(self, call: ProgramCall) -> Result<InstrumentedRun> {
        let deadline = match self.kind {
            WorkerKind::Native => Deadline::Call(self.config.limits.build),
            WorkerKind::Python => Deadline::Build(self.config.limits.build),
        };
        self.last_call(call, Fence::After, ToolUse::Profiling, deadline)?
            .wait()
    }

    fn last_call(
        mut self,
        call: ProgramCall,
        fence: Fence,
        tool_use: ToolUse,
        deadline: Deadline,
    ) -> Result<ExitingWorker> {
        let mut binding = match self.binding(call) {
            Ok(binding) => binding,
            Err(JudgeError::Error(error)) => return Err(error),
            Err(JudgeError::Rejected(rejection)) => {
                let child = self.connection.child;
                return Ok(ExitingWorker::abandoned(child, rejection.reason));
            }
        };
        binding.isolated = Some(fence);
        let block = &Block::once(self.add_binding(call.key(), &call.program.id));
        let bind = AnyRequest::common(WorkerRequest::Bind { binding });
        let mut requests = vec![(bind, Deadline::Build(deadline.timeout()))];
        let with_deadline = |request| (request, deadline);
        requests.extend(self.requests_to_run(block).map(with_deadline));
        let mut measured = Vec::new();
        if tool_use == ToolUse::Profiling {
            measured.push((AnyRequest::common(WorkerRequest::StartProfiler), deadline));
            measured.extend(self.requests_to_run(block).map(with_deadline));
        }
        Ok(ExitingWorker::after(self.connection, &requests, &measured))
    }

    fn requests_to_run<'a>(
        &self,
        block: &'a Block<BindingId>,
    ) -> impl Iterator<Item = AnyRequest<'a>> + use<'a> {
        let is_python = self.kind == WorkerKind::Python;
        let prepare = is_python.then_some(AnyRequest::Python(PythonRequest::Prepare { block }));
        let block = block.clone();
        let run = AnyRequest::common(WorkerRequest::Run { block });
        prepare.into_iter().chain([run])
    }
}

#[derive(PartialEq)]
enum ToolUse {
    Checking,
    /// The profiler sees a second call, and not the first, in which a JIT builds.
    Profiling,
}

#[derive(Serialize)]
#[serde(untagged)]
enum AnyRequest<'a> {
    Common(Box<WorkerRequest>),
    Python(PythonRequest<'a>),
}

impl AnyRequest<'_> {
    fn common(request: WorkerRequest) -> Self {
        Self::Common(Box::new(request))
    }
}
