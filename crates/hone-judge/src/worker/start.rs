//! Starting a worker, and having it open the device.

use std::time::Duration;

use hone_build::WorkerKind;
use hone_core::{Error, Result, Target};
use hone_device::Buffer;
use hone_sandbox::channel::Channel;
use hone_sandbox::confine::Policy;
use hone_sandbox::filters::Seal;
use hone_sandbox::{Child, Folders};
use rustix::process::Signal;

use super::client::Worker;
use super::config::WorkerConfig;
use super::connection::{Connection, Deadline};
use super::instrumented::Instrumentation;
use super::packs;
use super::protocol::{WorkerReply, WorkerRequest};
use crate::lock::Running;

/// Opening a GPU can take long on a busy machine, or on one with many GPUs.
pub(super) const OPEN_TIMEOUT: Duration = Duration::from_secs(120);

/// The driver opens and closes one context at a time, which is what limits a shared GPU. With this
/// variable that takes 0.06 s on an H100, and not 0.17 s. But streams then cannot overlap, so it is
/// not for a process whose kernels are timed, or checked for their order.
pub const ONE_GPU_QUEUE: (&str, &str) = ("CUDA_DEVICE_MAX_CONNECTIONS", "1");

/// A worker that is still opening its device, which on a GPU takes a third of a second.
// `running` comes first, so that it is dropped before the process is gone.
pub struct StartingWorker {
    pub(super) running: Option<Running>,
    pub(super) worker: Worker,
}

impl StartingWorker {
    pub fn new(kind: WorkerKind, slots: &Buffer, config: &WorkerConfig) -> Result<Self> {
        Self::under(&Instrumentation::default(), kind, slots, config)
    }

    pub fn under(
        tool: &Instrumentation,
        kind: WorkerKind,
        slots: &Buffer,
        config: &WorkerConfig,
    ) -> Result<Self> {
        Self::opening(spawn(tool, kind, slots.target(), config)?, slots)
    }

    /// Has a worker from [`script_worker`] open the device and map `slots`.
    pub fn opening(mut worker: Worker, slots: &Buffer) -> Result<Self> {
        let Connection { child, channel, .. } = &mut worker.connection;
        let builds = Vec::from_iter(packs::give_glue(&child.folders, &worker.config));
        child.signal(Signal::CONT);
        let (share, descriptor) = slots.share()?;
        let open = WorkerRequest::Open {
            target: slots.target(),
            slots: share,
            seal: Seal::new()?,
            builds,
        };
        channel
            .send(&open, descriptor)
            .map_err(|_| child.failed_to_start("a worker"))?;
        let running = worker.connection.running();
        Ok(Self { running, worker })
    }

    /// Waits until the device is open.
    pub fn ready(self) -> Result<Worker> {
        let mut worker = self.worker;
        drop(self.running);
        match worker.connection.receive(Deadline::Build(OPEN_TIMEOUT)) {
            Ok(WorkerReply::Ok(_)) => Ok(worker),
            Ok(WorkerReply::Err(error) | WorkerReply::OutOfMemory { error, .. }) => {
                let hint = error.hint.as_deref().unwrap_or(
                    "check that its torch, if any, is built for this device; if HONE_CONFINE=off \
                     fixes it, the driver needs a file that the sandbox hides",
                );
                Err(Error::machine(format!("a worker cannot open the device: {error}")).hint(hint))
            }
            _ => Err(worker.connection.child.failed_to_start("a worker")),
        }
    }
}

/// A Python worker with no slots, which can only import and describe a task's script.
pub fn script_worker(target: Target, config: &WorkerConfig) -> Result<Worker> {
    let config = WorkerConfig {
        is_private: true,
        ..config.clone()
    };
    spawn(
        &Instrumentation::default(),
        WorkerKind::Python,
        target,
        &config,
    )
}

fn spawn(
    tool: &Instrumentation,
    kind: WorkerKind,
    target: Target,
    config: &WorkerConfig,
) -> Result<Worker> {
    let readable = [&config.readable[..], &tool.readable].concat();
    if kind == WorkerKind::Python && !config.python.is_running() {
        let _released = config.lock.release();
        config.python.ensure_running()?;
    }
    let variables = config.is_private.then_some(ONE_GPU_QUEUE);
    let variables = variables.as_slice();
    let (child, channel) = match kind {
        WorkerKind::Python if tool.command.is_empty() => {
            config.python.fork(&readable, variables)?
        }
        WorkerKind::Python => config.python.spawn_under(tool, &readable)?,
        WorkerKind::Native => {
            let (channel, stdin) = Channel::pair()?;
            let policy = Policy::reading(readable)
                .with_gpu(target == Target::Cuda)
                .under(&tool.command, tool.reads_counters);
            let command = [
                hone_sandbox::own_program()?,
                hone_sandbox::INTERNAL.into(),
                "worker".into(),
            ];
            let variables =
                Vec::from_iter(variables.iter().map(|&(name, value)| (name, value.into())));
            let folders = Folders::new(&config.scratch)?;
            let child = Child::spawn_with(&command, &variables, policy, folders, stdin.into())?;
            (child, channel)
        }
    };
    let is_instrumented = !tool.command.is_empty();
    let connection = Connection::new(child, channel, target, is_instrumented, config.clone());
    Ok(Worker::new(connection, kind, config.clone()))
}
