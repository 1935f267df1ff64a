//! The fork server: the user's own Python interpreter with torch imported, from which Python
//! workers are forked. Importing torch takes seconds, and a fork takes almost no time.
//!
//! The other end is `server.py` in the Python host.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use hone_build::toolchain::{Compiler, Interpreter, Toolchain};
use hone_core::{Context, Digest, Error, Result, Target};
use hone_fs::folders;
use hone_sandbox::channel::Channel;
use hone_sandbox::confine::Policy;
use hone_sandbox::{Child, Folders, Process};
use indexmap::IndexMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::instrumented::Instrumentation;

/// Importing torch from a network file system can take this long.
const TIMEOUT: Duration = Duration::from_secs(300);

/// The interpreter is started when it is first needed, and dies with the thread that started it.
pub struct ForkServer {
    toolchain: Arc<Toolchain>,
    target: Target,
    scratch: PathBuf,
    running: OnceLock<Result<Arc<RunningServer>>>,
}

struct RunningServer {
    connection: Mutex<(Channel, Child)>,
    /// The interpreter, its packages, the Python host, and the compilers that JITs call.
    readable: Vec<PathBuf>,
    versions: Vec<(String, String)>,
    variables: Vec<(&'static str, OsString)>,
}

#[derive(Serialize)]
#[serde(tag = "do", rename_all = "snake_case")]
enum ForkServerRequest {
    /// Fork a worker, whose socket comes with the request. Reply with its process id.
    Fork,
    /// Wait for a worker to exit. Reply with its raw wait status, if it exits in time.
    Reap { pid: u32, seconds: f64 },
}

/// A forked worker's first message. The file for its output comes with it.
#[derive(Serialize)]
struct Surroundings<'a> {
    /// The folder that it may write.
    own: PathBuf,
    variables: &'a [(&'a str, &'a str)],
}

/// A forked worker's second message. If it is to be confined, its Landlock rules come with it.
#[derive(Serialize)]
struct Confinement {
    confined: bool,
}

impl ForkServer {
    pub fn new(toolchain: Arc<Toolchain>, target: Target, scratch: &Path) -> Self {
        Self {
            toolchain,
            target,
            scratch: scratch.to_owned(),
            running: OnceLock::new(),
        }
    }

    /// The versions of Python, torch and the kernel languages, if the interpreter has been started.
    pub fn versions(&self) -> Vec<(String, String)> {
        match self.running.get() {
            Some(Ok(server)) => server.versions.clone(),
            _ => Vec::new(),
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.get().is_some()
    }

    /// Waits for torch to be imported.
    pub(super) fn ensure_running(&self) -> Result<()> {
        self.running().map(drop)
    }

    /// Forks a worker that may also read `readable`. It is confined before it runs any of a task's
    /// code.
    pub(super) fn fork(
        &self,
        readable: &[PathBuf],
        variables: &[(&str, &str)],
    ) -> Result<(Child, Channel)> {
        let server = self.running()?;
        let (mut channel, socket) = Channel::pair()?;
        let folders = Folders::new(&self.scratch)?;
        let policy = folders.allowed_by(self.worker_policy(&server, readable))?;
        let output = folders.unnamed_file()?;
        let surroundings = Surroundings {
            own: folders.own(),
            variables,
        };

        let pid = server.request(&ForkServerRequest::Fork, Some(socket.as_fd()), TIMEOUT)?;
        let mut child = Child::adopt(ForkedWorker { pid, server }, output.try_clone()?, folders);
        let rules = policy.rules_for(pid)?;
        let confinement = Confinement {
            confined: rules.is_some(),
        };
        channel
            .send(&surroundings, Some(output.as_fd()))
            .and_then(|()| channel.send(&confinement, rules.as_ref().map(AsFd::as_fd)))
            .map_err(|_| child.failed_to_start("a Python worker"))?;
        Ok((child, channel))
    }

    /// Starts a worker in an interpreter of its own, because a tool cannot attach to a fork.
    pub(super) fn spawn_under(
        &self,
        tool: &Instrumentation,
        readable: &[PathBuf],
    ) -> Result<(Child, Channel)> {
        let server = self.running()?;
        let (channel, stdin) = Channel::pair()?;
        let command = host_command(self.toolchain.interpreter()?, "serve_alone");
        let mut variables = server.variables.clone();
        // Otherwise torch's tensors share a few large allocations, and an access that strays from
        // one tensor into the next is not seen.
        variables.push(("PYTORCH_NO_CUDA_MEMORY_CACHING", "1".into()));
        let policy = self
            .worker_policy(&server, readable)
            .under(&tool.command, tool.reads_counters);
        let folders = Folders::new(&self.scratch)?;
        let child = Child::spawn_with(&command, &variables, policy, folders, stdin.into())?;
        Ok((child, channel))
    }

    fn worker_policy(&self, server: &RunningServer, readable: &[PathBuf]) -> Policy {
        let readable = readable.iter().chain(&server.readable).cloned();
        Policy::reading(readable).with_gpu(self.target == Target::Cuda)
    }

    fn running(&self) -> Result<Arc<RunningServer>> {
        let start = || self.start().map(Arc::new);
        self.running.get_or_init(start).clone()
    }

    fn start(&self) -> Result<RunningServer> {
        let interpreter = self.toolchain.interpreter()?;
        let folders = Folders::new(&self.scratch)?;
        hone_tasks::python::unpack(&folders.given())?;

        let mut readable = Vec::new();
        for compiler in [Compiler::C, Compiler::Cpp, Compiler::Nvcc] {
            if let Ok(tool) = self.toolchain.find(compiler) {
                readable.extend(tool.folders());
            }
        }
        readable.extend(interpreter.folders());
        readable.push(folders.given());
        let mut variables = variables(interpreter, folders.given(), self.target)?;
        if let Some(bytecode) = bytecode_folder(interpreter) {
            readable.push(bytecode.clone());
            variables.push(("HONE_BYTECODE", bytecode.into()));
        }

        let (mut channel, stdin) = Channel::pair()?;
        let command = host_command(interpreter, "serve");
        let policy = Policy::reading([])
            .with_gpu(self.target == Target::Cuda)
            .forking();
        let mut child = Child::spawn_with(&command, &variables, policy, folders, stdin.into())?;
        let versions: Result<IndexMap<String, String>> = channel
            .receive(Some(TIMEOUT))
            .map_err(|_| child.failed_to_start("Python"))?;
        Ok(RunningServer {
            versions: versions?.into_iter().collect(),
            connection: Mutex::new((channel, child)),
            readable,
            variables,
        })
    }
}

/// The command that calls `function` in the Python host's `server.py`.
fn host_command(interpreter: &Interpreter, function: &str) -> [OsString; 3] {
    [
        interpreter.executable.clone().into(),
        "-c".into(),
        format!("import hone_host.server as s; s.{function}()").into(),
    ]
}

/// The interpreter's environment. The Python host is unpacked in `host_folder`.
fn variables(
    interpreter: &Interpreter,
    host_folder: PathBuf,
    target: Target,
) -> Result<Vec<(&'static str, OsString)>> {
    // JITs call programs, such as ninja, that are installed beside the interpreter.
    let mut programs = Vec::from_iter(interpreter.executable.parent().map(Path::to_owned));
    let users_path = std::env::var_os("PATH").unwrap_or_default();
    programs.extend(std::env::split_paths(&users_path));
    // The worker has another HOME, so it would not find packages that are installed in the user's.
    let packages = std::iter::once(&host_folder).chain(&interpreter.search_path);

    let action = "making a search path";
    let mut variables = vec![
        ("PATH", std::env::join_paths(programs).doing(action)?),
        ("PYTHONPATH", std::env::join_paths(packages).doing(action)?),
        ("PYTHONUTF8", "1".into()),
        ("PYTHONUNBUFFERED", "1".into()),
        // Asking CUDA itself whether there is a GPU would leave no fork able to use one.
        ("PYTORCH_NVML_BASED_CUDA_CHECK", "1".into()),
        // Inductor's pool of processes needs /dev/shm, which the sandbox hides.
        ("TORCHINDUCTOR_COMPILE_THREADS", "1".into()),
        // A bundled kernel holds paths into its builder's home, which no other worker may open.
        (
            "TORCHINDUCTOR_BUNDLE_TRITON_INTO_FX_GRAPH_CACHE",
            "0".into(),
        ),
    ];
    if target == Target::Cpu {
        variables.push(("TRITON_INTERPRET", "1".into()));
        variables.push(("CUDA_VISIBLE_DEVICES", "".into()));
    }
    for name in ["CC", "CXX", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST"] {
        if let Some(value) = std::env::var_os(name) {
            variables.push((name, value));
        }
    }
    Ok(variables)
}

/// Where compiled bytecode is cached. Python tells sources apart by their time and size, which two
/// container images may share, so each release of torch has a folder of its own.
fn bytecode_folder(interpreter: &Interpreter) -> Option<PathBuf> {
    let torch_version = interpreter
        .search_path
        .iter()
        .find_map(|path| std::fs::read(path.join("torch/version.py")).ok())?;
    let name = Digest::of(&torch_version);
    Some(folders::cache()?.join("bytecode").join(name.as_str()))
}

impl RunningServer {
    fn request<T: DeserializeOwned>(
        &self,
        request: &ForkServerRequest,
        descriptor: Option<BorrowedFd>,
        timeout: Duration,
    ) -> Result<T> {
        let connection = self.connection.lock();
        let (channel, child) = &mut *connection.unwrap_or_else(PoisonError::into_inner);
        let sent = channel.send(request, descriptor);
        sent.and_then(|()| channel.receive(Some(timeout)))
            .unwrap_or_else(|_| {
                let output = child.last_output(1000);
                Err(Error::machine(format!(
                    "the Python host has died: {output}"
                )))
            })
    }
}

/// A worker whose parent is the fork server, so only the fork server can wait for it.
struct ForkedWorker {
    pid: u32,
    server: Arc<RunningServer>,
}

impl Process for ForkedWorker {
    fn id(&self) -> u32 {
        self.pid
    }

    fn wait(&mut self, timeout: Duration) -> Result<Option<ExitStatus>> {
        let reap = ForkServerRequest::Reap {
            pid: self.pid,
            seconds: timeout.as_secs_f64(),
        };
        let timeout = timeout.saturating_add(TIMEOUT);
        let status: Option<i32> = self.server.request(&reap, None, timeout)?;
        Ok(status.map(ExitStatus::from_raw))
    }
}
