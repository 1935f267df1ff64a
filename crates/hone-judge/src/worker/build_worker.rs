//! A Python worker that only makes first calls, so that their JITs build. The judge server never
//! waits for one, and so can keep many at work.

use std::time::Duration;

use hone_build::WorkerKind;
use hone_core::verdict::{Failure, Rejection};
use hone_core::{JudgeResult, Result};
use hone_device::Buffer;
use hone_sandbox::channel::ChannelError;
use rustix::process::Signal;
use serde_json::Value;

use super::client::{ProgramCall, Worker};
use super::config::WorkerConfig;
use super::jit_builds::Pack;
use super::packs;
use super::protocol::{PythonRequest, WorkerMessage, WorkerReply};
use super::start::{OPEN_TIMEOUT, StartingWorker};
use crate::lock::{Running, Stopwatch};

/// For the rest of a message that has begun to arrive.
const MESSAGE_TIMEOUT: Duration = Duration::from_millis(20);

/// What has become of a worker's request.
pub enum Progress {
    Working,
    /// It has opened the device, and waits for its first build.
    Opened,
    /// It waits for [`BuildWorker::lend_device`].
    Autotuning,
    /// The reply is for [`BuildWorker::collect`].
    Built(Value),
    /// The program does not build. The worker can go on.
    Refused,
    /// The worker cannot go on, and the program may not be to blame.
    Failed,
    TimedOut(Rejection),
}

// `running` comes first, so that it is dropped before the process is gone.
pub struct BuildWorker {
    running: Option<Running>,
    worker: Worker,
    is_open: bool,
    since_request: Stopwatch,
    /// How much of that time it was paused for.
    paused: Duration,
}

impl BuildWorker {
    pub fn start(slots: &Buffer, config: &WorkerConfig) -> Result<Self> {
        // Its context then opens three times as quickly.
        let config = WorkerConfig {
            is_private: true,
            ..config.clone()
        };
        let StartingWorker {
            running,
            mut worker,
        } = StartingWorker::new(WorkerKind::Python, slots, &config)?;
        worker.packs.is_apart = false;
        Ok(Self {
            running,
            worker,
            is_open: false,
            since_request: config.lock.stopwatch(),
            paused: Duration::ZERO,
        })
    }

    /// Has it copy the first slot, which must hold the call's inputs, and start the call on that
    /// copy. The slot is free again when this returns.
    pub fn begin(&mut self, call: ProgramCall) -> JudgeResult<()> {
        let bytes = call.layout.bytes();
        let binding = self.worker.binding(call)?;
        self.running = None;
        let copy = PythonRequest::CopySlot { bytes };
        self.worker.request(&copy, "copying its inputs")?;

        let connection = &mut self.worker.connection;
        connection.child.signal(Signal::CONT);
        // If it has gone, the next poll says so.
        let _ = connection
            .channel
            .send(&PythonRequest::Build { binding: &binding }, None);
        self.running = connection.running();
        self.since_request = connection.lock().stopwatch();
        self.paused = Duration::ZERO;
        Ok(())
    }

    pub fn poll(&mut self) -> Progress {
        let channel = &mut self.worker.connection.channel;
        let message = if channel.has_news() {
            channel.receive(Some(MESSAGE_TIMEOUT))
        } else {
            Err(ChannelError::Late)
        };
        self.progress(message)
    }

    /// Lets its autotuner measure. The caller must have paused all other workers.
    pub fn lend_device(&mut self) -> Progress {
        let left = self.timeout().saturating_sub(self.time_taken());
        match self.worker.connection.lend_device(left) {
            Ok(None) => Progress::Working,
            Ok(Some(reply)) => self.progress(Ok(WorkerMessage::Reply(reply))),
            Err(silence) => {
                // It may have been killed, and its process id reused.
                self.running = None;
                self.progress(Err(silence))
            }
        }
    }

    /// Keeps what `call` has built and tuned. Returns the pack, if it belongs to no one program.
    pub fn collect(&mut self, call: ProgramCall, mut reply: Value) -> Option<Pack> {
        let worker = &mut self.worker;
        let pins = (call.program.id.clone(), reply["pins"].take());
        worker.config.pins.extend([pins]);
        // An empty pack records that there is nothing more to build.
        let mut content = Vec::new();
        if reply["has_pack"] == true {
            content = packs::read(&worker.own_folder())?;
        }
        let config = &worker.config;
        worker
            .packs
            .file(call.program, call.workload, &content, config)
    }

    /// The time that its request has had, apart from any for which it was stopped.
    pub fn time_taken(&self) -> Duration {
        self.since_request.elapsed().saturating_sub(self.paused)
    }

    /// Stops it, and keeps the lock from continuing it.
    pub fn pause(&mut self) {
        if let Some(running) = self.running.take() {
            running.signal(Signal::STOP);
        }
    }

    pub fn resume(&mut self, paused: Duration) {
        self.paused += paused;
        self.running = self.worker.connection.running();
        self.worker.connection.child.signal(Signal::CONT);
    }

    pub fn into_worker(self) -> Worker {
        self.worker
    }

    fn timeout(&self) -> Duration {
        let limits = self.worker.config.limits;
        if self.is_open {
            limits.build.max(limits.call)
        } else {
            OPEN_TIMEOUT
        }
    }

    fn progress(&mut self, message: Result<WorkerMessage, ChannelError>) -> Progress {
        let is_dead = self.worker.is_dead();
        match message {
            Ok(WorkerMessage::Autotuning) => Progress::Autotuning,
            Ok(WorkerMessage::Reply(WorkerReply::Ok(_))) if !self.is_open => {
                self.is_open = true;
                Progress::Opened
            }
            Ok(WorkerMessage::Reply(WorkerReply::Ok(reply))) if reply.is_object() => {
                Progress::Built(reply)
            }
            Ok(WorkerMessage::Reply(WorkerReply::Rejected(_))) => Progress::Refused,
            Ok(WorkerMessage::Reply(_)) => Progress::Failed,
            Err(ChannelError::Closed | ChannelError::Garbled) => Progress::Failed,
            Ok(WorkerMessage::Measured) | Err(ChannelError::Late) => {
                if !is_dead && self.time_taken() < self.timeout() {
                    return Progress::Working;
                }
                if !self.is_open {
                    return Progress::Failed;
                }
                let reason = format!("a call did not finish in {:?}", self.timeout());
                Progress::TimedOut(Failure::TimedOut.because(reason))
            }
        }
    }
}
