//! Opens the device, builds the task's own code, and sets up a checker for it.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hone_build::toolchain::{Compiler, Toolchain};
use hone_build::{Builder, TaskPrograms, device_operations, stacks};
use hone_core::{DeviceFacts, Digest, Environment, Result, Target, Task};
use hone_device::{Device, cuda};
use hone_sandbox::confine;

use crate::check::Checker;
use crate::footprint::{self, Company};
use crate::job::Terms;
use crate::lock::{self, MemoryLock, TimingLock};
use crate::python;
use crate::race::BUSY_GPU_VARIABLE;
use crate::testbed::{Testbed, TestbedUse};
use crate::worker::{AutotunePins, ForkServer, JitBuilds, JitStore, Shortage, WorkerConfig};

/// How long the kernels that another server had launched are given to end.
const MAX_DRAINING_TIME: Duration = Duration::from_secs(3);

/// What a server keeps when it frees its memory.
pub struct LastingState {
    pub device: DeviceFacts,
    pub memory: MemoryLock,
    pub shortage: Shortage,
    toolchain: Arc<Toolchain>,
    python: Arc<ForkServer>,
    /// A winner must have the same configuration in both of its races.
    pins: AutotunePins,
    /// Made once the task is described.
    jit_builds: OnceCell<JitBuilds>,
}

impl LastingState {
    /// This takes none of the device's memory.
    pub fn new(target: Target, terms: &Terms, scratch: &Path) -> Result<Self> {
        let device = match target {
            Target::Cuda => cuda::probe()?,
            Target::Cpu => hone_device::cpu_facts(),
        };
        let toolchain = Arc::new(Toolchain::new(terms.python.clone()));
        Ok(Self {
            memory: MemoryLock::at(&lock::stem(&device), device.memory_bytes),
            device,
            shortage: Shortage::default(),
            python: Arc::new(ForkServer::new(Arc::clone(&toolchain), target, scratch)),
            toolchain,
            pins: AutotunePins::default(),
            jit_builds: OnceCell::new(),
        })
    }

    /// For a job that is repeated: Python may have been killed, and what was tuned beside other work
    /// may be tuned badly.
    pub fn distrust_python(&mut self, scratch: &Path) {
        let toolchain = Arc::clone(&self.toolchain);
        self.python = Arc::new(ForkServer::new(toolchain, self.device.target, scratch));
        self.jit_builds.take();
    }

    /// What a server for `task` reserves beside others.
    pub fn usual_reservation(&self, task: &Task) -> u64 {
        footprint::expected_bytes(task) + footprint::cache_bytes(&self.device, Company::Crowd)
    }
}

/// `min_reservation` is for a server that has found its usual reservation too small.
pub fn start(
    mut task: Task,
    min_reservation: u64,
    terms: &Terms,
    scratch: &Path,
    lasting: &LastingState,
) -> Result<(Checker, Builder)> {
    let toolchain = Arc::clone(&lasting.toolchain);
    stacks::equip_all(&toolchain, &mut task, terms.stack)?;
    let facts = &lasting.device;
    let reservation = |task: &Task| lasting.usual_reservation(task).max(min_reservation);
    lasting.memory.reserve(reservation(&task));
    let mut config = WorkerConfig {
        scratch: scratch.into(),
        python: Arc::clone(&lasting.python),
        jit_builds: JitBuilds::default(),
        readable: readable_folders(&task, &toolchain),
        limits: terms.limits,
        sm_count: facts.sm_count,
        pins: lasting.pins.clone(),
        target: task.target,
        is_private: false,
        lock: TimingLock::at(&lock::stem(facts)),
        memory: lasting.memory.clone(),
        shortage: lasting.shortage.clone(),
    };
    let _shared = config.lock.share();
    let context = match task.target {
        Target::Cuda => Some(cuda::Context::open()?),
        Target::Cpu => None,
    };
    let mut script_worker = python::describe(&mut task, &config)?;
    task.require_known_activations()?;
    task.require_sound_backward()?;
    footprint::require_memory(&task, facts)?;
    let new_builds = || JitBuilds::new(jit_store(&task, facts, &config.python));
    config.jit_builds = lasting.jit_builds.get_or_init(new_builds).clone();

    // Only now are a script's sizes known. A server that waits for memory keeps only its context.
    if !lasting.memory.try_reserve(reservation(&task)) {
        script_worker = None;
        let _released = config.lock.release();
        lasting.memory.reserve(reservation(&task));
    }

    let released = config.lock.release();
    let builder = Builder::new(&task, toolchain, &facts.architecture, terms.limits, scratch)?;
    let (device, programs) = build_and_load(&task, &builder, context)?;
    drop(released);

    let device = Rc::new(device);
    let drained = Rc::clone(&device);
    let shortage = config.shortage.clone();
    config
        .lock
        .after_taking_over(move || drain(&drained, &shortage));

    let usage = if terms.no_race {
        TestbedUse::Checking
    } else {
        TestbedUse::CheckingAndTiming
    };
    let testbed = Testbed::new(Arc::new(task), device, usage)?;
    let mut checker = Checker::new(testbed, programs, config)?;
    if let Some(worker) = script_worker {
        checker.truth.reference.adopt(worker)?;
    }
    Ok((checker, builder))
}

/// `task` must be described. A tuned build suits one model of device, with one driver.
fn jit_store(task: &Task, device: &DeviceFacts, python: &Arc<ForkServer>) -> Option<JitStore> {
    let folder = hone_fs::folders::cache()?.join("jit");
    let device = Digest::of(&DeviceFacts {
        id: String::new(),
        ..device.clone()
    });
    let python = Arc::clone(python);
    // What was tuned beside other work must not weaken a rival in a later, quiet run.
    let may_be_busy = std::env::var_os(BUSY_GPU_VARIABLE).is_some();
    let version = env!("CARGO_PKG_VERSION");
    let setup = move || Digest::of(&(&device, python.versions(), version, may_be_busy));
    Some(JitStore::new(folder, task, setup))
}

/// Stopping a worker does not stop the kernels that it has launched. If they do not end soon, what
/// we measure is spoilt, and the job must be repeated alone.
fn drain(device: &Device, shortage: &Shortage) {
    let start = Instant::now();
    while device.is_busy() == Ok(true) {
        if start.elapsed() > MAX_DRAINING_TIME {
            return shortage.note();
        }
    }
}

/// The folders with the libraries that a kernel may load.
fn readable_folders(task: &Task, toolchain: &Toolchain) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for compiler in [Compiler::C, Compiler::Cpp] {
        if let Ok(tool) = toolchain.find(compiler) {
            folders.extend(tool.folders());
        }
    }
    folders.extend_from_slice(&task.include);
    if task.target == Target::Cuda {
        folders.extend(toolchain.cuda_library_folders());
    }
    folders
}

/// Builds the task's own code. On a GPU, the server's own kernels are built meanwhile, and loaded.
fn build_and_load(
    task: &Task,
    builder: &Builder,
    context: Option<cuda::Context>,
) -> Result<(Device, TaskPrograms)> {
    let Some(context) = context else {
        return Ok((Device::cpu(), TaskPrograms::build(task, builder)?));
    };
    let (operations, programs) = std::thread::scope(|scope| {
        let programs = scope.spawn(|| TaskPrograms::build(task, builder));
        let operations = device_operations(builder);
        (
            operations,
            programs.join().expect("building does not panic"),
        )
    });
    let operations = operations?;
    let device = Device::cuda(context, &operations)?;
    let mut programs = programs?;
    programs.operations = Some(operations.into());
    Ok((device, programs))
}

/// The device, and the versions of all that can change a result.
pub fn environment(checker: &Checker, toolchain: &Toolchain) -> Environment {
    let mut device = checker.testbed.device.facts().clone();
    let compilers: &[_] = match device.target {
        Target::Cpu => &[Compiler::C, Compiler::Cpp],
        Target::Cuda => &[Compiler::Nvrtc, Compiler::Nvcc, Compiler::Cpp],
    };
    let mut versions = toolchain.versions(compilers);
    versions.extend(checker.config.python.versions());
    versions.insert("hone".into(), env!("CARGO_PKG_VERSION").into());
    let system = rustix::system::uname();
    versions.insert("linux".into(), system.release().to_string_lossy().into());
    if let Some(driver) = &mut device.driver
        && let Some(release) = cuda::driver_release()
    {
        *driver = format!("{release} ({driver})");
    }
    Environment {
        device,
        versions,
        unprotected: confine::unprotected(),
        in_context: checker.testbed.task.is_timed_in_context(),
    }
}
