//! Starting workers.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hone_build::{Host, Limits};
use hone_core::{Digest, Error, Result, Target};
use hone_device::Buffer;
use hone_sandbox::channel::Channel;
use hone_sandbox::confine::Policy;
use hone_sandbox::filters::Seal;
use hone_sandbox::{Child, Folders};
use rustix::process::Signal;
use serde_json::Value;

use super::protocol::{Reply, Shortage};
use super::{Request, Worker};
use crate::python::Python;

/// Opening a GPU can take long on a machine with many, or a busy one.
const START_PATIENCE: Duration = Duration::from_secs(120);

/// How workers are started, and how long they are given.
#[derive(Clone)]
pub struct Setup {
    pub scratch: PathBuf,
    /// Folders with the libraries and packages that kernels may need.
    pub readable: Vec<PathBuf>,
    pub limits: Limits,
    pub sm_count: u32,
    pub python: Arc<Python>,
    pub pins: Pins,
}

/// What `triton.autotune` chose for each program in its first worker. Left to itself it would
/// choose anew in each, and what is timed would not be what was checked.
#[derive(Clone, Default)]
pub struct Pins(Arc<Mutex<HashMap<Digest, Value>>>);

impl Pins {
    fn all(&self) -> MutexGuard<'_, HashMap<Digest, Value>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn of(&self, program: &Digest) -> Option<Value> {
        self.all().get(program).cloned()
    }

    /// A choice that has been made stands.
    pub fn extend(&self, pins: impl IntoIterator<Item = (Digest, Value)>) {
        for (program, choices) in pins {
            for (key, choice) in choices.as_object().into_iter().flatten() {
                let mut all = self.all();
                let known = &mut all.entry(program.clone()).or_default()[key];
                if known.is_null() {
                    *known = choice.clone();
                }
            }
        }
    }
}

/// A program that a worker is run under, such as the sanitizer. The default is none.
#[derive(Default)]
pub struct Watch {
    pub command: Vec<String>,
    pub readable: Vec<PathBuf>,
    /// It reads the GPU's performance counters.
    pub counts: bool,
}

/// A worker that is still opening its device, which on a GPU takes a third of a second.
pub struct Starting(Worker);

impl Starting {
    pub fn new(host: Host, slots: &Buffer, setup: &Setup) -> Result<Self> {
        Self::under(&Watch::default(), host, slots, setup)
    }

    pub fn under(watch: &Watch, host: Host, slots: &Buffer, setup: &Setup) -> Result<Self> {
        Self::opening(Worker::spawn(watch, host, setup, slots.target())?, slots)
    }

    /// For a worker that has no slots yet.
    pub fn opening(mut worker: Worker, slots: &Buffer) -> Result<Self> {
        worker.child.signal(Signal::CONT);
        let (share, descriptor) = slots.share()?;
        let open = Request::Open {
            target: slots.target(),
            slots: share,
            seal: Seal::new()?,
        };
        worker
            .channel
            .send(&open, descriptor)
            .map_err(|_| worker.child.failed_to_start("a worker"))?;
        Ok(Self(worker))
    }

    pub fn ready(self) -> Result<Worker> {
        let Self(mut worker) = self;
        match worker.channel.receive(Some(START_PATIENCE)) {
            Ok(Reply::Ok(_)) => Ok(worker),
            Ok(Reply::Err(error) | Reply::Starved(Shortage { error, .. })) => {
                let usual = "check that its torch, if any, is built for this device; if \
                             HONE_CONFINE=off mends it, the driver needs a hidden file";
                Err(
                    Error::machine(format!("a worker cannot open the device: {error}"))
                        .hint(error.hint.as_deref().unwrap_or(usual)),
                )
            }
            _ => Err(worker.child.failed_to_start("a worker")),
        }
    }
}

impl Worker {
    fn spawn(watch: &Watch, host: Host, setup: &Setup, target: Target) -> Result<Self> {
        let readable = [&setup.readable[..], &watch.readable].concat();
        let (child, channel) = match host {
            Host::Python if watch.command.is_empty() => setup.python.fork(&readable)?,
            Host::Python => setup.python.start_under(watch, &readable)?,
            Host::Native => {
                let (channel, stdin) = Channel::pair()?;
                let policy = Policy::reading(readable).with_gpu(target == Target::Cuda);
                let worker = [
                    hone_sandbox::own_program()?,
                    hone_sandbox::INTERNAL.into(),
                    "worker".into(),
                ];
                (
                    Child::spawn(
                        &worker,
                        policy.under(&watch.command, watch.counts),
                        Folders::new(&setup.scratch)?,
                        stdin.into(),
                    )?,
                    channel,
                )
            }
        };
        let (bound, called) = Default::default();
        Ok(Self {
            child,
            channel,
            setup: setup.clone(),
            host,
            bound,
            called,
            last_program: None,
            spoilt: false,
            layout_complaint: None,
        })
    }

    /// A Python worker that only runs the task's script.
    pub fn without_slots(setup: &Setup, target: Target) -> Result<Self> {
        Self::spawn(&Watch::default(), Host::Python, setup, target)
    }
}
