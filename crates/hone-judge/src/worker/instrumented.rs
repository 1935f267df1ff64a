//! Running a worker under a tool, such as compute-sanitizer, that reports when the worker exits.

use std::path::PathBuf;
use std::process::ExitStatus;
use std::time::Duration;

use hone_core::{Result, text};
use hone_sandbox::Child;
use hone_sandbox::channel::ChannelError;
use serde::Serialize;

use super::connection::{Connection, Deadline};
use super::protocol::WorkerReply;
use crate::lock::Held;

const EXIT_TIMEOUT: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: u64 = 1 << 14;

/// The tool that a worker is started under. The default is none.
#[derive(Clone, Default)]
pub struct Instrumentation {
    pub command: Vec<String>,
    /// The tool's own folders.
    pub readable: Vec<PathBuf>,
    /// The tool needs access to the GPU's performance counters.
    pub reads_counters: bool,
}

pub struct InstrumentedRun {
    /// `None` if the call could not be made, and then `output` says why.
    pub ending: Option<ExitStatus>,
    pub output: String,
    /// The process has ended, but its folders last until this is dropped.
    pub child: Child,
}

impl InstrumentedRun {
    fn failed(child: Child, why: String) -> Self {
        Self {
            ending: None,
            output: why,
            child,
        }
    }
}

/// A worker that has had its last request. Exiting under a tool is slow, so others may run meanwhile.
pub struct ExitingWorker {
    child: Child,
    last_request: LastRequest,
    _exclusive: Option<Held>,
}

enum LastRequest {
    /// Or the worker died in it, and then its exit status and the tool's output say why.
    Done,
    /// The worker answered with this error, which the tool's finding may explain.
    Refused(String),
    /// The exit status says nothing about the kernel, for this reason.
    Abandoned(String),
}

impl ExitingWorker {
    pub(super) fn abandoned(child: Child, why: String) -> Self {
        Self {
            child,
            last_request: LastRequest::Abandoned(why),
            _exclusive: None,
        }
    }

    /// Sends `requests` and then `measured`, until one fails, and then lets the worker exit. No
    /// other server uses the device from the first of `measured` until it has exited.
    pub(super) fn after<R: Serialize>(
        mut connection: Connection,
        requests: &[(R, Deadline)],
        measured: &[(R, Deadline)],
    ) -> Self {
        let mut last_request = LastRequest::Done;
        let mut exclusive = None;
        for (index, (request, deadline)) in requests.iter().chain(measured).enumerate() {
            if index == requests.len() {
                exclusive = Some(connection.lock().exclude_others());
            }
            connection.lock().give_way();
            last_request = match connection.send_and_receive(request, *deadline) {
                Ok(WorkerReply::Ok(_)) => continue,
                Ok(WorkerReply::Err(error) | WorkerReply::OutOfMemory { error, .. }) => {
                    LastRequest::Refused(error.message)
                }
                Ok(WorkerReply::Rejected(rejection)) => LastRequest::Refused(rejection.reason),
                Err(ChannelError::Late) => {
                    connection.kill();
                    let why = format!("it did not finish in {:?}", deadline.timeout());
                    return Self::abandoned(connection.child, why);
                }
                Err(ChannelError::Closed | ChannelError::Garbled) => LastRequest::Done,
            };
            break;
        }
        drop(connection.channel);
        Self {
            child: connection.child,
            last_request,
            _exclusive: exclusive,
        }
    }

    pub fn wait(self) -> Result<InstrumentedRun> {
        let mut child = self.child;
        if let LastRequest::Abandoned(why) = self.last_request {
            return Ok(InstrumentedRun::failed(child, why));
        }
        let Some(ending) = child.finish(EXIT_TIMEOUT)? else {
            let why = "its process did not end".into();
            return Ok(InstrumentedRun::failed(child, why));
        };
        Ok(match self.last_request {
            LastRequest::Refused(why) if ending.success() => {
                InstrumentedRun::failed(child, text::first_line(&why).into())
            }
            _ => InstrumentedRun {
                ending: Some(ending),
                output: child.first_output(MAX_OUTPUT_BYTES),
                child,
            },
        })
    }
}
