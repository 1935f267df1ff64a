//! A private daemon of NVIDIA's Multi-Process Service, for a GPU in exclusive-process mode.
//!
//! Such a GPU admits one process. That is the MPS server, and the judge server and its workers are
//! its clients, each with its own address space. A daemon that is already running is never used: a
//! kernel that crashes takes all of a server's clients along.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use hone_core::{Context, Error, Result, Target, text};
use rustix::process::{Pid, WaitOptions};
use tempfile::TempDir;

use crate::own_program::tethered;
use crate::process_tree::ProcessTree;

/// Set to `on` to use MPS whatever the GPU's mode.
const SWITCH: &str = "HONE_MPS";
/// The value of [`SWITCH`] in a judge server that runs under our daemon.
const CLIENT: &str = "client";
pub const PIPES: &str = "CUDA_MPS_PIPE_DIRECTORY";
const LOGS: &str = "CUDA_MPS_LOG_DIRECTORY";
const CONTROL: &str = "nvidia-cuda-mps-control";
const START_TIMEOUT: Duration = Duration::from_secs(30);
/// A socket's path holds 108 bytes, and the daemon adds its sockets' names to the folder's.
const MAX_SCRATCH_PATH_BYTES: usize = 60;

/// Where the daemon listens, if this process is one of its clients.
pub fn pipes() -> Option<PathBuf> {
    std::env::var_os(PIPES)
        .filter(|_| std::env::var(SWITCH).is_ok_and(|value| value == CLIENT))
        .map(PathBuf::from)
}

/// Whether a daemon must be started before a task for `target` is judged.
pub fn is_needed(target: Target) -> bool {
    match std::env::var(SWITCH).as_deref() {
        Ok(CLIENT) => false,
        Ok("on") => true,
        _ => target == Target::Cuda && hone_device::cuda::is_exclusive(),
    }
}

/// The daemon's program, if this machine's GPU needs one.
pub fn needed_program() -> Option<Result<PathBuf>> {
    is_needed(Target::Cuda).then(control_program)
}

/// The daemon's program.
pub fn control_program() -> Result<PathBuf> {
    // Container runtimes mount the driver's programs there.
    which::which(CONTROL)
        .or_else(|_| which::which(Path::new("/usr/local/nvidia/bin").join(CONTROL)))
        .map_err(|_| {
            Error::machine(format!(
                "in exclusive-process mode or with {SWITCH}=on, MPS is needed, and `{CONTROL}` \
                 was not found"
            ))
            .hint(
                "put it and `nvidia-cuda-mps-server` on PATH: they come with the driver, on \
                 Ubuntu in `nvidia-compute-utils`; or use a GPU in the default compute mode",
            )
        })
}

/// Dropping it kills every process that we have started since it began, and waits for them.
pub struct Daemon {
    program: PathBuf,
    process: Child,
    tree: Option<ProcessTree>,
    variables: Vec<(&'static str, PathBuf)>,
    folder: TempDir,
}

impl Daemon {
    /// Starts a daemon for the first visible GPU.
    pub fn start(scratch: &Path) -> Result<Self> {
        let program = control_program()?;
        let is_short = scratch.as_os_str().len() <= MAX_SCRATCH_PATH_BYTES;
        let folder = tempfile::Builder::new()
            .prefix("mps")
            .tempdir_in(if is_short { scratch } else { "/tmp".as_ref() })?;
        let mut variables = vec![
            (PIPES, folder.path().join("pipes")),
            (LOGS, folder.path().join("logs")),
        ];
        for (_, path) in &variables {
            fs_err::create_dir(path)?;
        }
        // Clients number the GPUs among the daemon's, so only a UUID means the same to both.
        if let Ok(gpu) = hone_device::cuda::probe() {
            variables.push(("CUDA_VISIBLE_DEVICES", uuid_of(&gpu.id).into()));
        }

        let output = File::create(folder.path().join("logs/output.log"))?;
        let tree = ProcessTree::from_now_on();
        ProcessTree::adopt_orphans();
        let mut command = tethered(&program)?;
        command.arg("-f").envs(variables.clone()).process_group(0);
        // The judge server limits its own hardware queues. The daemon serves timed workers too.
        command.env_remove("CUDA_DEVICE_MAX_CONNECTIONS");
        let process = command
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output)
            .spawn()?;
        let mut daemon = Self {
            program,
            process,
            tree: Some(tree),
            variables,
            folder,
        };
        let start = Instant::now();
        while !daemon.folder.path().join("pipes/control").exists() {
            if daemon.process.try_wait()?.is_some() || start.elapsed() > START_TIMEOUT {
                return Err(daemon.explaining(Error::machine("the MPS daemon did not start")));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(daemon)
    }

    /// Makes `command` a client.
    pub fn serve<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.envs(self.variables.clone()).env(SWITCH, CLIENT)
    }

    /// Fails unless the daemon has started a server. A client that cannot reach the daemon would
    /// silently open the GPU for itself.
    pub fn require_server(&self) -> Result<()> {
        let mut command = Command::new(&self.program);
        let mut asking = self
            .serve(&mut command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        writeln!(asking.stdin.take().expect("it is piped"), "get_server_list")
            .doing("asking the MPS daemon")?;
        let server_ids = asking.wait_with_output()?.stdout;
        if server_ids.iter().any(u8::is_ascii_digit) {
            return Ok(());
        }
        Err(self.explaining(Error::machine("the MPS daemon started no server")))
    }

    /// Adds to `error` the last lines that the daemon and its server have logged.
    pub fn explaining(&self, error: Error) -> Error {
        let last_line = |name: &&str| {
            let log = std::fs::read(self.folder.path().join("logs").join(name)).ok()?;
            String::from_utf8_lossy(&log)
                .lines()
                .last()
                .map(|line| format!("; MPS logged: {}", text::gist(line, 200)))
        };
        let logged = String::from_iter(
            ["output.log", "control.log", "server.log"]
                .iter()
                .filter_map(last_line),
        );
        let default_hint =
            "the MPS server must have the GPU to itself: `nvidia-smi` shows who else has it";
        Error {
            message: error.message + &logged,
            hint: error.hint.or(Some(default_hint.into())),
            ..error
        }
    }
}

impl Drop for Daemon {
    /// The daemon is killed, because asking it to quit would wait for its clients, whose kernel
    /// may never end.
    fn drop(&mut self) {
        if let Some(tree) = self.tree.take() {
            tree.kill(Pid::from_child(&self.process));
        }
        // The next server can open the GPU only when this one is gone.
        while rustix::process::wait(WaitOptions::empty()).is_ok() {}
    }
}

/// A GPU's `id`, as CUDA_VISIBLE_DEVICES spells it.
fn uuid_of(id: &str) -> String {
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &id[group]);
    format!("GPU-{}", groups.join("-"))
}
