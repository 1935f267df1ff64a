//! The Python host: the user's own interpreter, kept warm, from which Python workers are forked.

mod describe;

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use hone_build::toolchain::{Compiler, Interpreter, Toolchain};
use hone_core::{Context, Digest, Error, Result, Target, folders};
use hone_sandbox::channel::Channel;
use hone_sandbox::confine::Policy;
use hone_sandbox::{Child, Folders, Process};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use self::describe::{Inspector, Wait, describe, describe_in};
use crate::worker::Watch;

/// Importing torch from a network file system can take this long.
const PATIENCE: Duration = Duration::from_secs(300);

/// Started when it is first needed. It dies with the thread that needed it.
pub struct Python {
    toolchain: Arc<Toolchain>,
    target: Target,
    scratch: PathBuf,
    server: OnceLock<Result<Arc<Server>>>,
}

struct Server {
    connection: Mutex<(Channel, Child)>,
    /// The interpreter, its packages, the host, and the compilers that JITs call.
    readable: Vec<PathBuf>,
    versions: Vec<(String, String)>,
    variables: Vec<(&'static str, OsString)>,
}

/// Python tells sources apart by time and size, which two images may share, so each torch has a
/// folder of its own.
fn bytecode_folder(interpreter: &Interpreter) -> Option<PathBuf> {
    let torch = interpreter
        .search_path
        .iter()
        .find_map(|path| std::fs::read(path.join("torch/version.py")).ok());
    Some(
        folders::cache()?
            .join("bytecode")
            .join(Digest::of(&torch?).as_str()),
    )
}

impl Python {
    pub fn new(toolchain: Arc<Toolchain>, target: Target, scratch: &Path) -> Self {
        Self {
            toolchain,
            target,
            scratch: scratch.to_owned(),
            server: OnceLock::new(),
        }
    }

    /// Of Python, torch and the kernel languages, if the host has been started.
    pub fn versions(&self) -> Vec<(String, String)> {
        self.server
            .get()
            .and_then(|server| server.as_ref().ok())
            .map(|server| server.versions.clone())
            .unwrap_or_default()
    }

    /// A worker that may read `readable` too, confined before it runs anything of a task's.
    pub fn fork(&self, readable: &[PathBuf]) -> Result<(Child, Channel)> {
        let server = self
            .server
            .get_or_init(|| self.start().map(Arc::new))
            .clone()?;
        let (mut channel, theirs) = Channel::pair()?;
        let folders = Folders::new(&self.scratch)?;
        let policy = Policy::reading(readable.iter().chain(&server.readable).cloned())
            .with_gpu(self.target == Target::Cuda);
        let (policy, output, own) = (
            folders.allowed_by(policy)?,
            folders.unnamed_file()?,
            folders.own(),
        );
        let pid = server.ask(
            &json!({ "do": "fork" }),
            Some(theirs.as_fd()),
            Duration::ZERO,
        )?;
        let mut child = Child::adopt(Fork { pid, server }, output.try_clone()?, folders);
        let rules = policy.rules_for(pid)?;
        channel
            .send(&json!({ "own": own }), Some(output.as_fd()))
            .and_then(|()| {
                channel.send(
                    &json!({ "confined": rules.is_some() }),
                    rules.as_ref().map(AsFd::as_fd),
                )
            })
            .map_err(|_| child.failed_to_start("a Python worker"))?;
        Ok((child, channel))
    }

    /// A worker in an interpreter of its own, started by a tool.
    pub fn start_under(&self, watch: &Watch, readable: &[PathBuf]) -> Result<(Child, Channel)> {
        let server = self
            .server
            .get_or_init(|| self.start().map(Arc::new))
            .clone()?;
        let (channel, stdin) = Channel::pair()?;
        let python = [
            self.toolchain.interpreter()?.executable.clone(),
            "-c".into(),
            "import hone_host.server as s; s.serve_alone()".into(),
        ];

        // Otherwise torch's tensors share a few large allocations, between which no access is
        // stray.
        let variables = [
            &server.variables[..],
            &[("PYTORCH_NO_CUDA_MEMORY_CACHING", "1".into())],
        ]
        .concat();
        let policy = Policy::reading(readable.iter().chain(&server.readable).cloned())
            .with_gpu(self.target == Target::Cuda);
        Ok((
            Child::spawn_with(
                &python,
                &variables,
                policy.under(&watch.command, watch.counts),
                Folders::new(&self.scratch)?,
                stdin.into(),
            )?,
            channel,
        ))
    }

    fn start(&self) -> Result<Server> {
        let interpreter = self.toolchain.interpreter()?;
        let folders = Folders::new(&self.scratch)?;
        hone_python::unpack(&folders.given())?;
        let compilers = [Compiler::C, Compiler::Cpp, Compiler::Nvcc]
            .into_iter()
            .filter_map(|compiler| self.toolchain.find(compiler).ok());
        let bytecode = bytecode_folder(interpreter);
        let installed = compilers
            .flat_map(|tool| tool.folders())
            .chain(interpreter.folders());
        let readable = installed
            .chain([folders.given()])
            .chain(bytecode.clone())
            .collect();

        let joined =
            |paths: Vec<PathBuf>| std::env::join_paths(paths).doing("making a search path");
        // JITs call programs, such as ninja, that are installed beside the interpreter.
        let users_path = std::env::var_os("PATH").unwrap_or_default();
        let programs = interpreter
            .executable
            .parent()
            .map(Path::to_owned)
            .into_iter()
            .chain(std::env::split_paths(&users_path));
        let mut variables: Vec<(&str, OsString)> = vec![
            ("PATH", joined(programs.collect())?),
            // With another HOME it would not find the packages in the user's own.
            (
                "PYTHONPATH",
                joined([vec![folders.given()], interpreter.search_path.clone()].concat())?,
            ),
            ("PYTHONUTF8", "1".into()),
            ("PYTHONUNBUFFERED", "1".into()),
            // Asking CUDA itself whether there is a GPU would leave no fork able to use one.
            ("PYTORCH_NVML_BASED_CUDA_CHECK", "1".into()),
            // Its pool of processes needs /dev/shm.
            ("TORCHINDUCTOR_COMPILE_THREADS", "1".into()),
        ];
        variables.extend(bytecode.map(|folder| ("HONE_BYTECODE", folder.into())));
        if self.target == Target::Cpu {
            variables.extend([
                ("TRITON_INTERPRET", "1".into()),
                ("CUDA_VISIBLE_DEVICES", "".into()),
            ]);
        }
        variables.extend(
            ["CC", "CXX", "CUDA_HOME", "TORCH_CUDA_ARCH_LIST"]
                .into_iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );

        let (mut channel, stdin) = Channel::pair()?;
        let command = [
            interpreter.executable.as_os_str(),
            "-c".as_ref(),
            "import hone_host.server as s; s.serve()".as_ref(),
        ];
        let policy = Policy::reading([])
            .with_gpu(self.target == Target::Cuda)
            .forking();
        let mut child = Child::spawn_with(&command, &variables, policy, folders, stdin.into())?;
        let versions: Result<indexmap::IndexMap<String, String>> = channel
            .receive(Some(PATIENCE))
            .map_err(|_| child.failed_to_start("Python"))?;
        Ok(Server {
            versions: versions?.into_iter().collect(),
            connection: Mutex::new((channel, child)),
            readable,
            variables,
        })
    }
}

impl Server {
    /// `takes` is how long the request itself may take.
    fn ask<T: DeserializeOwned>(
        &self,
        request: &Value,
        descriptor: Option<BorrowedFd>,
        takes: Duration,
    ) -> Result<T> {
        let (channel, child) = &mut *self
            .connection
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let answer = channel
            .send(request, descriptor)
            .and_then(|()| channel.receive(Some(takes.saturating_add(PATIENCE))));
        answer.map_err(|_| {
            Error::machine(format!(
                "the Python host has died: {}",
                child.last_output(1000)
            ))
        })?
    }
}

struct Fork {
    pid: u32,
    server: Arc<Server>,
}

impl Process for Fork {
    fn id(&self) -> u32 {
        self.pid
    }

    fn wait(&mut self, patience: Duration) -> Result<Option<ExitStatus>> {
        let request = json!({ "do": "reap", "pid": self.pid, "seconds": patience.as_secs_f64() });
        Ok(self
            .server
            .ask::<Option<i32>>(&request, None, patience)?
            .map(ExitStatus::from_raw))
    }
}
