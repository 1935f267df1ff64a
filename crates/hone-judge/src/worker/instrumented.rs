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
    pub(super) fn failed(child: Child, why: String) -> Self {
        Self {
            ending: None,
            output: why,
            child,
        }
    }

    /// Sends `requests` and then `measured`, until one fails, and then lets the worker exit. No
    /// other server uses the device from the first of `measured` on.
    pub(super) fn of<R: Serialize>(
        mut connection: Connection,
        requests: &[(R, Deadline)],
        measured: &[(R, Deadline)],
    ) -> Result<Self> {
        let mut complaint = None;
        let mut _exclusive = None;
        for (index, (request, deadline)) in requests.iter().chain(measured).enumerate() {
            if index == requests.len() {
                _exclusive = Some(connection.lock().exclude_others());
            }
            connection.lock().give_way();
            complaint = match connection.send_and_receive(request, *deadline) {
                Ok(WorkerReply::Ok(_)) => continue,
                Ok(WorkerReply::Err(error) | WorkerReply::OutOfMemory { error, .. }) => {
                    Some(error.message)
                }
                Ok(WorkerReply::Rejected(rejection)) => Some(rejection.reason),
                Err(ChannelError::Late) => {
                    connection.kill();
                    let why = format!("it did not finish in {:?}", deadline.timeout());
                    return Ok(Self::failed(connection.child, why));
                }
                // The exit status and the tool's output will say what happened.
                Err(ChannelError::Closed | ChannelError::Garbled) => None,
            };
            break;
        }
        drop(connection.channel);
        let mut child = connection.child;
        let Some(ending) = child.finish(EXIT_TIMEOUT)? else {
            return Ok(Self::failed(child, "its process did not end".into()));
        };
        match complaint {
            Some(why) if ending.success() => Ok(Self::failed(child, text::first_line(&why).into())),
            _ => Ok(Self {
                ending: Some(ending),
                output: child.first_output(MAX_OUTPUT_BYTES),
                child,
            }),
        }
    }
}
