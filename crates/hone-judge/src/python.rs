//! Learning a Python task's arguments by running its script.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hone_build::bundle;
use hone_build::toolchain::Toolchain;
use hone_core::task::{MAX_RANK, Script, Workload};
use hone_core::{Digest, Error, Precision, Result, Target, Task};
use hone_sandbox::Scratch;

use crate::worker::{
    DescribeRequest, ForkServer, ScriptFormat, ScriptRef, Worker, WorkerConfig, script_worker,
};

/// Enough to import a task's packages.
const IMPORT_TIMEOUT: Duration = Duration::from_secs(120);
/// For one workload on torch's `meta` device: as long as someone will wait to see its shapes.
const META_TIMEOUT: Duration = Duration::from_secs(5);

/// Why a task's arguments cannot be known yet, on a machine without its device.
pub enum Wait {
    /// The script fails on tensors that have no memory, for this reason.
    ForTheRun(String),
    /// The script needs this package, which is not installed here.
    ForPackage(String),
}

/// Runs the task's script on the device, if the task has a script and is not described yet. Returns
/// the worker that it ran in.
pub fn describe(task: &mut Task, config: &WorkerConfig) -> Result<Option<Worker>> {
    let script = match &task.script {
        Some(script) if !task.is_described() => script,
        _ => return Ok(None),
    };
    let mut worker = script_worker(task.target, config)?;
    let mut imported = ImportedScript::new(&mut worker, task, script)?;
    let device = task.target.to_string();
    imported.describe_task(task, &device, config.limits.build.max(IMPORT_TIMEOUT))?;
    Ok(Some(worker))
}

/// Describes one more workload, in a worker that has run only the task's own code.
pub fn describe_in(worker: &mut Worker, task: &Task, workload: &mut Workload) -> Result<()> {
    let Some(script) = &task.script else {
        return Ok(());
    };
    let mut imported = ImportedScript::new(worker, task, script)?;
    imported.describe_workload(workload, &task.target.to_string(), IMPORT_TIMEOUT)
}

/// Describes tasks without a device. One interpreter serves any number of them.
pub struct Inspector {
    python: Arc<ForkServer>,
    scratch: Scratch,
}

impl Inspector {
    pub fn new(python: Option<PathBuf>) -> Result<Self> {
        let scratch = hone_sandbox::scratch()?;
        let toolchain = Arc::new(Toolchain::new(python));
        let python = Arc::new(ForkServer::new(toolchain, Target::Cpu, scratch.path()));
        Ok(Self { python, scratch })
    }

    /// Imports the task's script, and describes its arguments with tensors that have no memory. If
    /// that cannot be done here, it leaves the task as it was, and returns why.
    pub fn inspect(&self, task: &mut Task) -> Result<Option<Wait>> {
        let Some(script) = &task.script else {
            return Ok(None);
        };
        let config = WorkerConfig {
            scratch: self.scratch.path().to_owned(),
            readable: task.include.clone(),
            limits: Default::default(),
            sm_count: 1,
            python: Arc::clone(&self.python),
            pins: Default::default(),
            jit_builds: Default::default(),
            target: task.target,
            is_private: true,
            lock: Default::default(),
            memory: Default::default(),
            shortage: Default::default(),
        };
        let mut worker = script_worker(task.target, &config)?;
        let mut imported = ImportedScript::new(&mut worker, task, script)?;
        if let Some(package) = imported.missing_package {
            // A task that declares its workloads can be shown without running its code.
            if hone_tasks::formats::of(script)?.declares_workloads() {
                return Ok(Some(Wait::ForPackage(package)));
            }
            return Err(missing_package(&package));
        }
        let mut described = task.clone();
        if let Err(error) = imported.describe_task(&mut described, "meta", META_TIMEOUT) {
            return Ok(Some(Wait::ForTheRun(error.message)));
        }
        *task = described;
        Ok(None)
    }
}

/// A script that a worker has imported, or has tried to.
struct ImportedScript<'a> {
    worker: &'a mut Worker,
    script: ScriptRef,
    precision: Option<Precision>,
    missing_package: Option<String>,
}

impl<'a> ImportedScript<'a> {
    fn new(worker: &'a mut Worker, task: &Task, script: &Script) -> Result<Self> {
        // The file has the same name as the built program's, so that the worker imports it once.
        let code = bundle(task, &script.provider.code);
        let path = worker.give(Digest::of(&code).as_str(), code.as_bytes())?;
        let script_ref = ScriptRef {
            path,
            symbol: script.provider.symbol.clone(),
            script: ScriptFormat {
                format: script.format.clone(),
                settings: script.settings.clone(),
            },
        };
        let missing_package = worker
            .import_script(&script_ref, IMPORT_TIMEOUT)
            .map_err(|error| error.into_script_error("cannot be imported"))?;
        Ok(Self {
            worker,
            script: script_ref,
            precision: script.precision,
            missing_package,
        })
    }

    fn describe_task(&mut self, task: &mut Task, device: &str, timeout: Duration) -> Result<()> {
        if let Some(package) = &self.missing_package {
            return Err(missing_package(package));
        }
        for workload in &mut task.workloads {
            self.describe_workload(workload, device, timeout)?;
        }
        task.params = task.workloads[0].params()?;
        Ok(())
    }

    fn describe_workload(
        &mut self,
        workload: &mut Workload,
        device: &str,
        timeout: Duration,
    ) -> Result<()> {
        let Some(scripted) = &mut workload.scripted else {
            return Ok(());
        };
        let request = DescribeRequest {
            script: &self.script,
            case: &scripted.case,
            device,
            precision: self.precision.unwrap_or(Precision::Fp32),
        };
        let description = self
            .worker
            .describe(&request, timeout)
            .map_err(|error| error.into_script_error(&format!("fails on {}", workload.name)))?;
        scripted.plan = Some(description.plan);
        scripted.narrow_because = description.narrow_because;
        scripted.random = description.random;
        scripted.peak_gib = description.peak_gib;
        workload.flops = workload.flops.or(description.flops);
        workload.describe(description.args, &description.weights, self.precision);
        require_judgeable(workload)
    }
}

fn require_judgeable(workload: &Workload) -> Result<()> {
    if workload.outputs().next().is_none() {
        let message = "the task's function neither returns a tensor nor changes one";
        return Err(Error::input(message).hint("there is nothing to judge"));
    }
    let mut ranks = workload.tensors().map(|(_, _, tensor)| tensor.shape.len());
    if workload.args.len() > Task::MAX_ARGS || ranks.any(|rank| rank > MAX_RANK) {
        let message = format!(
            "past the limit of {} arguments and weights, of {MAX_RANK} dimensions each",
            Task::MAX_ARGS
        );
        return Err(Error::input(message).hint("optimize a smaller part of it"));
    }
    Ok(())
}

fn missing_package(package: &str) -> Error {
    let message = format!("the task's Python code cannot be imported: No module named '{package}'");
    let hint = format!("install `{package}`, or name an interpreter that has it with `--python`");
    Error::input(message).hint(hint)
}
