//! The main loop of a native worker.

use hone_core::{Context, Error, Result};
use hone_device::host::NativeHost;
use hone_sandbox::channel::Channel;
use serde::Serialize;

use super::protocol::{WorkerReply, WorkerRequest};

/// Answers requests until the judge server closes the connection.
pub fn serve() -> Result<()> {
    let mut channel = Channel::to_parent()?;
    let Ok(first) = channel.receive(None) else {
        return Ok(());
    };
    let opened = open(first, &mut channel);
    let mut sent = channel.send(
        &reply(opened.as_ref().map(drop).map_err(Error::clone)),
        None,
    );
    let Ok(mut host) = opened else {
        return Ok(());
    };
    while sent.is_ok()
        && let Ok(request) = channel.receive(None)
    {
        sent = channel.send(&answer(&mut host, request), None);
    }
    Ok(())
}

fn open(request: WorkerRequest, channel: &mut Channel) -> Result<NativeHost> {
    let WorkerRequest::Open {
        target,
        slots,
        seal,
        ..
    } = request
    else {
        return Err(Error::machine("a worker has not opened its device"));
    };
    let host = NativeHost::open(target, &slots, channel.take_descriptor())?;
    seal.apply()?;
    Ok(host)
}

fn answer(host: &mut NativeHost, request: WorkerRequest) -> WorkerReply {
    match request {
        WorkerRequest::Open { .. } => {
            WorkerReply::Err(Error::machine("a worker has opened its device already"))
        }
        WorkerRequest::Bind { binding } => {
            let workspace_bytes = binding.workspace_bytes;
            match host.bind(binding) {
                Err(error) if let Some(headroom) = host.headroom_if_short_of(workspace_bytes) => {
                    WorkerReply::OutOfMemory { error, headroom }
                }
                bound => reply(bound),
            }
        }
        WorkerRequest::Run { block } => reply(host.run(&block)),
        WorkerRequest::RunBehind { program, producer } => {
            reply(host.run_behind(program, &producer))
        }
        WorkerRequest::Launches { program } => reply(host.launches(program)),
        WorkerRequest::StartProfiler => reply(host.start_profiler()),
    }
}

fn reply(result: Result<impl Serialize>) -> WorkerReply {
    match result.and_then(|value| serde_json::to_value(value).doing("writing a reply")) {
        Ok(value) => WorkerReply::Ok(value),
        Err(error) => WorkerReply::Err(error),
    }
}
