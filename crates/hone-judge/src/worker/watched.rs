//! A worker's one call under a tool, such as the sanitizer, that reports when the worker has ended.

use std::process::ExitStatus;
use std::time::Duration;

use hone_build::{Host, Stop};
use hone_core::{Result, text};
use hone_device::host::{Binding, Block, Fence};
use hone_sandbox::Child;
use hone_sandbox::channel::Silence;

use super::protocol::{Reply, Shortage};
use super::{Call, Request, Worker};

/// A tool slows a kernel by about this much.
const SLOWING: u32 = 6;
const ENDING_PATIENCE: Duration = Duration::from_secs(20);
const MAX_OUTPUT_BYTES: u64 = 1 << 14;

pub struct Watched {
    /// With none, the call could not be made, and `output` says why.
    pub ending: Option<ExitStatus>,
    pub output: String,
    /// It has ended, and its folders last until this is dropped.
    pub child: Child,
}

impl Worker {
    /// Makes one call on isolated tensors, and ends. If it is to be `counted`, another goes before
    /// it, in which a JIT builds.
    pub fn call_watched(mut self, call: Call, fence: Fence, counted: bool) -> Result<Watched> {
        let (id, block, limits, is_python) =
            (0, Block::ONCE, self.setup.limits, self.host == Host::Python);
        let binding = match Stop::split(self.binding(call))? {
            Ok(binding) => Binding {
                isolated: Some(fence),
                ..binding
            },
            Err(rejection) => {
                return Ok(Watched {
                    ending: None,
                    output: rejection.reason,
                    child: self.child,
                });
            }
        };
        let once = || {
            is_python
                .then_some(Request::Prepare { id, block })
                .into_iter()
                .chain([Request::Run { id, block }])
        };
        let mut requests =
            Vec::from_iter([Request::Bind { id, binding }].into_iter().chain(once()));
        if counted {
            requests.extend([Request::StartCounting].into_iter().chain(once()));
        }
        let patience = if is_python || counted {
            limits.build
        } else {
            limits.call.saturating_mul(SLOWING)
        };
        let Self {
            mut child,
            mut channel,
            ..
        } = self;
        let mut trouble = None;
        for request in requests {
            match channel
                .send(&request, None)
                .and_then(|()| channel.receive(Some(patience)))
            {
                Ok(Reply::Ok(_)) => continue,
                Ok(Reply::Err(error) | Reply::Starved(Shortage { error, .. })) => {
                    trouble = Some(error.message)
                }
                Ok(Reply::Rejected(rejection)) => trouble = Some(rejection.reason),
                Err(Silence::Late) => {
                    return Ok(Watched {
                        ending: None,
                        output: format!("it did not finish in {patience:?}"),
                        child,
                    });
                }
                Err(_) => {}
            }
            break;
        }
        drop(channel);
        let (ending, output) = match (child.finish(patience.min(ENDING_PATIENCE))?, trouble) {
            (None, _) => (None, "its process did not end".into()),
            (Some(ending), Some(trouble)) if ending.success() => {
                (None, text::first_line(&trouble).to_owned())
            }
            (ending, _) => (ending, child.first_output(MAX_OUTPUT_BYTES)),
        };
        Ok(Watched {
            ending,
            output,
            child,
        })
    }
}
