//! One request to a worker's process, with a deadline. A crash or a hang becomes a rejection here.

use std::time::{Duration, Instant};

use hone_core::verdict::{Failure, Rejection};
use hone_core::{Digest, Error, JudgeResult, Target, text};
use hone_device::Buffer;
use hone_device::host::MemoryHeadroom;
use hone_sandbox::Child;
use hone_sandbox::channel::{Channel, ChannelError};
use rustix::process::Signal;
use serde::Serialize;
use serde_json::Value;

use super::config::WorkerConfig;
use super::crash::WorkerCrash;
use super::protocol::{WorkerMessage, WorkerReply};
use crate::lock::{Running, TimingLock};

/// How much of a worker's own text, and of its output, goes into a verdict.
pub const MAX_REASON_CHARS: usize = 3000;
const MAX_OUTPUT_BYTES: u64 = 1500;
/// How long a worker that has closed its connection is given to exit.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// How often a server that is waiting for a build looks whether another wants to measure.
const GIVE_WAY_INTERVAL: Duration = Duration::from_millis(20);
/// An autotuner that measures again within this time keeps the device. Otherwise it is compiling.
const NEXT_MEASUREMENT_TIMEOUT: Duration = Duration::from_millis(10);

/// How long a worker may take over a request, apart from any time for which it is stopped.
#[derive(Clone, Copy)]
pub enum Deadline {
    /// The request mostly waits for the device, so stopping the worker would free nothing.
    Call(Duration),
    /// The request may import or build. The worker is stopped whenever another server measures.
    Build(Duration),
}

impl Deadline {
    pub fn timeout(self) -> Duration {
        let (Self::Call(timeout) | Self::Build(timeout)) = self;
        timeout
    }

    fn with_timeout(self, timeout: Duration) -> Self {
        match self {
            Self::Call(_) => Self::Call(timeout),
            Self::Build(_) => Self::Build(timeout),
        }
    }
}

pub struct Connection {
    pub child: Child,
    pub channel: Channel,
    /// The program that a crash is blamed on: the last that the worker was asked to load or call.
    pub last_program: Option<Digest>,
    /// False for a worker on the CPU in a task for the GPU.
    uses_device: bool,
    /// It runs under a tool, which may hang if it is stopped and continued. So while it starts or
    /// builds, it runs on beside others' measurements.
    is_instrumented: bool,
    config: WorkerConfig,
    is_dead: bool,
}

impl Connection {
    pub fn new(
        child: Child,
        channel: Channel,
        target: Target,
        is_instrumented: bool,
        config: WorkerConfig,
    ) -> Self {
        Self {
            child,
            channel,
            last_program: None,
            uses_device: target == config.target,
            is_instrumented,
            config,
            is_dead: false,
        }
    }

    pub fn is_dead(&self) -> bool {
        self.is_dead
    }

    /// Returns the reply's value. `action` names the request in a verdict. After an error that the
    /// worker cannot classify its state is unknown, so it is killed.
    pub fn request(
        &mut self,
        request: &impl Serialize,
        action: &str,
        deadline: Deadline,
    ) -> JudgeResult<Value> {
        match self.exchange(request, action, deadline)? {
            WorkerReply::Ok(value) => Ok(value),
            WorkerReply::Rejected(Rejection { failure, reason }) => {
                let reason = text::clip(&reason, MAX_REASON_CHARS);
                Err(failure.because(reason).into())
            }
            WorkerReply::Err(error) | WorkerReply::OutOfMemory { error, .. } => {
                Err(self.reject(Failure::Crashed, &error.explained()).into())
            }
        }
    }

    /// Returns the reply, whatever it says.
    ///
    /// The worker is stopped between requests. So threads that a kernel leaves running cannot slow
    /// its opponent, read its opponent's outputs, or do work outside the clock.
    pub fn exchange(
        &mut self,
        request: &impl Serialize,
        action: &str,
        deadline: Deadline,
    ) -> JudgeResult<WorkerReply> {
        self.config.lock.give_way();
        self.child.signal(Signal::CONT);
        let timeout = deadline.timeout();
        let reply = match self.send_and_receive(request, deadline) {
            Ok(reply) => reply,
            Err(silence) => return Err(self.reject_silence(silence, action, timeout).into()),
        };
        if let WorkerReply::OutOfMemory { headroom, .. } = reply
            && let Some(error) = held_by_others(headroom, Buffer::held_on_the_gpu() as u64)
        {
            self.kill();
            return Err(error.into());
        }
        self.child.signal(Signal::STOP);
        Ok(reply)
    }

    /// The bare exchange, which neither stops the worker nor judges a failure.
    pub fn send_and_receive(
        &mut self,
        request: &impl Serialize,
        deadline: Deadline,
    ) -> Result<WorkerReply, ChannelError> {
        self.channel.send(request, None)?;
        self.receive(deadline)
    }

    pub fn receive(&mut self, deadline: Deadline) -> Result<WorkerReply, ChannelError> {
        let stopwatch = self.config.lock.stopwatch();
        let left = || deadline.timeout().saturating_sub(stopwatch.elapsed());
        let mut next = deadline;
        let reply = loop {
            let reply = match self.next_message(next) {
                Ok(WorkerMessage::Reply(reply)) => Ok(Some(reply)),
                Ok(WorkerMessage::Autotuning) => self.lend_device(left()),
                Ok(WorkerMessage::Measured) => Ok(None),
                Err(silence) => Err(silence),
            };
            match reply.transpose() {
                Some(reply) => break reply,
                None if left().is_zero() => break Err(ChannelError::Late),
                None => next = deadline.with_timeout(left()),
            }
        };
        if let Ok(WorkerReply::OutOfMemory { .. }) | Err(ChannelError::Late) = reply {
            self.config.shortage.note();
        }
        reply
    }

    fn next_message(&mut self, deadline: Deadline) -> Result<WorkerMessage, ChannelError> {
        let may_build = matches!(deadline, Deadline::Build(_));
        if !self.uses_device || (may_build && self.is_instrumented) {
            let _released = self.config.lock.release();
            return self.channel.receive(Some(deadline.timeout()));
        }
        if !may_build {
            return self.channel.receive(Some(deadline.timeout()));
        }
        let _running = self.running();
        let stopwatch = self.config.lock.stopwatch();
        loop {
            match self.channel.receive(Some(GIVE_WAY_INTERVAL)) {
                Err(ChannelError::Late) if stopwatch.elapsed() < deadline.timeout() => {
                    self.config.lock.give_way();
                }
                message => return message,
            }
        }
    }

    /// Keeps other servers off the device while the worker's autotuner measures. Returns the reply
    /// to its request, if that comes first.
    pub fn lend_device(&mut self, timeout: Duration) -> Result<Option<WorkerReply>, ChannelError> {
        let _exclusive = self.config.lock.exclude_others();
        let start = Instant::now();
        let mut message = Ok(WorkerMessage::Autotuning);
        loop {
            let left = timeout.saturating_sub(start.elapsed());
            message = match message {
                Ok(WorkerMessage::Reply(reply)) => return Ok(Some(reply)),
                Ok(WorkerMessage::Autotuning) if !left.is_zero() => {
                    self.channel.send(&(), None)?;
                    self.channel.receive(Some(left))
                }
                Ok(WorkerMessage::Measured) if !left.is_zero() => {
                    match self.channel.receive(Some(NEXT_MEASUREMENT_TIMEOUT)) {
                        Err(ChannelError::Late) => return Ok(None),
                        next => next,
                    }
                }
                Ok(_) | Err(ChannelError::Late) => {
                    // Its kernel must be gone before the next server measures.
                    self.kill();
                    return Err(ChannelError::Late);
                }
                Err(silence) => return Err(silence),
            };
        }
    }

    /// Has the worker stopped while others measure, if it can be.
    pub fn running(&self) -> Option<Running> {
        let processes = match self.config.target {
            _ if self.is_instrumented => return None,
            // The compilers that it starts do not use the GPU.
            Target::Cuda => self.child.processes().first_only(),
            Target::Cpu => self.child.processes(),
        };
        Some(self.config.lock.running(processes))
    }

    pub fn lock(&self) -> &TimingLock {
        &self.config.lock
    }

    fn reject_silence(
        &mut self,
        silence: ChannelError,
        action: &str,
        timeout: Duration,
    ) -> Rejection {
        match silence {
            ChannelError::Late => {
                let reason = format!("{action} did not finish in {timeout:?}");
                self.reject(Failure::TimedOut, &reason)
            }
            ChannelError::Garbled => {
                let reason = "the kernel wrote into its worker's connection";
                self.reject(Failure::Crashed, reason)
            }
            ChannelError::Closed => {
                let ending = match self.child.finish(EXIT_TIMEOUT) {
                    Ok(Some(status)) => hone_sandbox::describe_ending(status),
                    _ => "closed its connection".to_owned(),
                };
                let reason = format!("during {action}, the kernel's process {ending}");
                self.reject(Failure::Crashed, &reason)
            }
        }
    }

    /// Kills the worker, and returns a rejection that ends with its last output.
    fn reject(&mut self, failure: Failure, reason: &str) -> Rejection {
        self.kill();
        let mut reason = text::clip(reason, MAX_REASON_CHARS).into_owned();
        let output = self.child.last_output(MAX_OUTPUT_BYTES);
        if !output.is_empty() {
            reason = format!("{reason}\nits last output:\n{output}");
        }
        let crash = WorkerCrash {
            program: self.last_program.clone(),
            rejection: failure.because(reason),
        };
        crash.record(&self.config.scratch);
        crash.rejection
    }

    /// Returns once the process is gone, so that a kernel that hung no longer holds the device.
    pub fn kill(&mut self) {
        self.is_dead = true;
        let _ = self.child.finish(Duration::ZERO);
    }
}

/// Running out of GPU memory is the machine's fault if the worker had little of it, and much of the
/// rest was held by processes other than the judge server.
fn held_by_others(headroom: MemoryHeadroom, judge_server_bytes: u64) -> Option<Error> {
    let MemoryHeadroom { available, total } = headroom;
    let others = total
        .saturating_sub(available)
        .saturating_sub(judge_server_bytes);
    if available >= total / 4 || others <= total / 4 {
        return None;
    }
    let error = Error::machine(format!(
        "the GPU ran out of memory, while other processes held {} of its {}",
        text::size(others),
        text::size(total)
    ));
    Some(error.hint("stop other programs on this GPU, or use smaller workloads"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_memory_is_the_machines_fault_only_if_other_processes_hold_it() {
        let is_machines_fault = |available, judge_server_bytes| {
            let total = 100;
            held_by_others(MemoryHeadroom { available, total }, judge_server_bytes).is_some()
        };
        assert!(is_machines_fault(10, 20));
        assert!(!is_machines_fault(30, 20), "the worker had plenty");
        assert!(!is_machines_fault(10, 70), "our own buffers hold the rest");
    }

    #[test]
    fn a_request_to_autotune_is_told_from_a_reply() {
        let read = |text| serde_json::from_str(text).unwrap();
        assert!(matches!(read(r#""Autotuning""#), WorkerMessage::Autotuning));
        assert!(matches!(read(r#""Measured""#), WorkerMessage::Measured));
        let reply = read(r#"{"Ok": {"seconds": 1.5e-6}}"#);
        assert!(matches!(reply, WorkerMessage::Reply(WorkerReply::Ok(_))));
    }

    #[test]
    fn the_python_hosts_out_of_memory_reply_is_understood() {
        let error = r#"{"blame": "input", "message": "out of memory", "hint": null}"#;
        let fields = format!(r#""error": {error}, "available": 1, "total": 8"#);
        let reply = format!(r#"{{"OutOfMemory": {{{fields}}}}}"#);
        let Ok(WorkerMessage::Reply(WorkerReply::OutOfMemory { headroom, .. })) =
            serde_json::from_str(&reply)
        else {
            panic!("it was misread");
        };
        assert_eq!([headroom.available, headroom.total], [1, 8]);
    }
}
