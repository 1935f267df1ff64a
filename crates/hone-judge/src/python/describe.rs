//! Learning a script's arguments by running it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hone_build::bundle;
use hone_build::toolchain::Toolchain;
use hone_core::task::{Arg, Format, MAX_RANK, Script, Workload};
use hone_core::{Context, Digest, Error, Precision, Result, Target, Task};
use hone_sandbox::Scratch;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Python;
use crate::worker::{Request, Setup, Worker};

/// Enough to import a task's packages; and for its shapes, as long as someone will wait to see
/// them.
const LOAD_PATIENCE: Duration = Duration::from_secs(120);
const SKETCH_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Description {
    args: Vec<Arg>,
    weights: Vec<usize>,
    plan: Value,
    narrow_because: Option<String>,
    random: bool,
    flops: Option<f64>,
}

/// What keeps a task's arguments from being known without a device.
pub enum Wait {
    /// Why they cannot be sketched.
    ForTheRun(String),
    ForPackage(String),
}

/// A worker that has imported the script.
struct Reader<'a> {
    worker: &'a mut Worker,
    /// What each request says of the script.
    about: Value,
    precision: Option<Precision>,
    missing_package: Option<String>,
}

impl<'a> Reader<'a> {
    fn open(worker: &'a mut Worker, task: &Task, script: &Script) -> Result<Self> {
        // Named as its built program is, so that a worker imports it once.
        let code = bundle(task, &script.provider.code);
        let path = worker.give(Digest::of(&code).as_str(), code.as_bytes())?;
        let format = json!({ "format": script.format, "settings": script.settings });
        let about = json!({ "path": path, "symbol": script.provider.symbol, "script": format });
        let missing = worker
            .answer(&Request::Load(about.clone()), "importing it", LOAD_PATIENCE)
            .map_err(|stop| stop.blaming_script("cannot be imported"))?;
        Ok(Self {
            worker,
            about,
            precision: script.precision,
            missing_package: missing.as_str().map(str::to_owned),
        })
    }

    fn require_packages(&self) -> Result<()> {
        let Some(package) = &self.missing_package else {
            return Ok(());
        };
        Err(Error::input(format!(
            "the task's Python code cannot be imported: No module named '{package}'"
        ))
        .hint(format!(
            "install `{package}`, or name an interpreter that has it with `--python`"
        )))
    }

    fn describe_all(&mut self, task: &mut Task, device: &str, patience: Duration) -> Result<()> {
        self.require_packages()?;
        task.workloads
            .iter_mut()
            .try_for_each(|workload| self.describe(workload, device, patience))?;
        task.params = task.workloads[0].params()?;
        Ok(())
    }

    fn describe(
        &mut self,
        workload: &mut Workload,
        device: &str,
        patience: Duration,
    ) -> Result<()> {
        let Some(scripted) = &mut workload.scripted else {
            return Ok(());
        };
        let mut request = self.about.clone();
        (request["case"], request["device"], request["precision"]) = (
            scripted.case.clone(),
            device.into(),
            json!(self.precision.unwrap_or(Precision::Fp32)),
        );
        let answer = self.worker.answer(
            &Request::Describe(request),
            "making its inputs and calling it",
            patience,
        );
        let answer =
            answer.map_err(|stop| stop.blaming_script(&format!("fails on {}", workload.name)))?;
        let Description {
            args,
            weights,
            plan,
            narrow_because,
            random,
            flops,
        } = serde_json::from_value(answer).doing("reading a description")?;
        (scripted.plan, scripted.narrow_because, scripted.random) =
            (Some(plan), narrow_because, random);
        workload.flops = workload.flops.or(flops);
        workload.describe(args, &weights, self.precision);
        if workload.outputs().next().is_none() {
            return Err(Error::input(
                "the task's function neither returns a tensor nor changes one",
            )
            .hint("there is nothing to judge"));
        }
        if workload.args.len() > Task::MAX_ARGS
            || workload
                .tensors()
                .any(|(_, _, tensor)| tensor.shape.len() > MAX_RANK)
        {
            return Err(Error::input(format!(
                "past the limit of {} arguments and weights, of {MAX_RANK} dimensions each",
                Task::MAX_ARGS
            ))
            .hint("optimize a smaller part of it"));
        }
        Ok(())
    }
}

/// Runs the script on the device, if the task has one and is not described yet. Returns the worker
/// that it ran in.
pub fn describe(task: &mut Task, setup: &Setup) -> Result<Option<Worker>> {
    let Some(script) = task.script.clone().filter(|_| !task.is_described()) else {
        return Ok(None);
    };
    let (mut worker, device) = (
        Worker::without_slots(setup, task.target)?,
        task.target.to_string(),
    );
    Reader::open(&mut worker, task, &script)?.describe_all(
        task,
        &device,
        setup.limits.build.max(LOAD_PATIENCE),
    )?;
    Ok(Some(worker))
}

/// Likewise for one more workload, in a worker that only the task's own code has run in.
pub fn describe_in(worker: &mut Worker, task: &Task, workload: &mut Workload) -> Result<()> {
    let Some(script) = &task.script else {
        return Ok(());
    };
    Reader::open(worker, task, script)?.describe(workload, &task.target.to_string(), LOAD_PATIENCE)
}

/// Looks into tasks without a device. One interpreter serves any number of them.
pub struct Inspector {
    python: Arc<Python>,
    scratch: Scratch,
}

impl Inspector {
    pub fn new(python: Option<PathBuf>) -> Result<Self> {
        let scratch = hone_sandbox::scratch()?;
        Ok(Self {
            python: Arc::new(Python::new(
                Arc::new(Toolchain::new(python)),
                Target::Cpu,
                scratch.path(),
            )),
            scratch,
        })
    }

    /// Imports the task's script, and sketches its arguments with tensors that have no memory.
    /// Returns what they wait for, if they must.
    pub fn inspect(&self, task: &mut Task) -> Result<Option<Wait>> {
        let Some(script) = task.script.clone() else {
            return Ok(None);
        };
        let setup = Setup {
            scratch: self.scratch.path().to_owned(),
            readable: task.include.clone(),
            limits: Default::default(),
            sm_count: 1,
            python: Arc::clone(&self.python),
            pins: Default::default(),
        };
        let mut worker = Worker::without_slots(&setup, task.target)?;
        let mut reader = Reader::open(&mut worker, task, &script)?;
        // A KernelBench task is nothing but its code. The others declare their workloads.
        if let Some(package) = reader
            .missing_package
            .take_if(|_| script.format != Format::KernelBench)
        {
            return Ok(Some(Wait::ForPackage(package)));
        }
        reader.require_packages()?;
        let mut sketch = task.clone();
        match reader.describe_all(&mut sketch, "meta", SKETCH_PATIENCE) {
            Ok(()) => *task = sketch,
            Err(error) => return Ok(Some(Wait::ForTheRun(error.message))),
        }
        Ok(None)
    }
}
