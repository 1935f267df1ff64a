//! Confined child processes: compilers and workers.

pub mod channel;
pub mod confine;
pub mod filters;
pub mod mps;
mod scratch;
mod tree;

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use hone_core::secrets::may_be_secret;
use hone_core::{Context, Error, Result};
use rustix::process::{Pid, Signal};
use tempfile::TempDir;
use wait_timeout::ChildExt;

use self::confine::Policy;
pub use self::scratch::{Scratch, no_scratch, scratch};
pub use self::tree::Tree;

/// All that a child gets of the environment. No key can be among what is not passed.
const PASSED_ON: [&str; 9] = [
    "PATH",
    "LD_LIBRARY_PATH",
    "LIBRARY_PATH",
    "CPATH",
    "CUDA_VISIBLE_DEVICES",
    "CUDA_DEVICE_ORDER",
    "NVCC_CCBIN",
    "OMP_NUM_THREADS",
    "OMP_PROC_BIND",
];

/// A process that is inside the GPU's driver can take a while to die.
const KILL_PATIENCE: Duration = Duration::from_secs(120);

/// The variables, such as `TRITON_PTXAS_PATH`, that name a tool or a library for Triton to use in
/// place of its own.
fn triton_paths() -> impl Iterator<Item = (OsString, PathBuf)> {
    let names_path = |name: &OsStr| {
        name.to_str()
            .is_some_and(|it| it.starts_with("TRITON_") && it.ends_with("_PATH"))
    };
    let variables =
        std::env::vars_os().filter(move |(name, _)| names_path(name) && !may_be_secret(name));
    variables.filter_map(|(name, path)| {
        Some((
            name,
            which::which(&path)
                .or_else(|_| std::path::absolute(path))
                .ok()?,
        ))
    })
}

pub fn without_secrets(command: &mut Command) -> &mut Command {
    std::env::vars_os()
        .filter(|(name, _)| may_be_secret(name))
        .fold(command, |command, (name, _)| command.env_remove(name))
}

pub fn own_program() -> Result<PathBuf> {
    std::env::current_exe().doing("finding hone's own program")
}

/// The command for `program`, such that it does not outlive this thread, however that ends.
pub fn tethered(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = Command::new(own_program()?);
    command.args([crate::INTERNAL, "tether"]).arg(program);
    Ok(command)
}

pub fn tether(command: &[OsString]) -> Result<()> {
    let [program, args @ ..] = command else {
        return Err(Error::input("nothing to run"));
    };
    rustix::process::set_parent_process_death_signal(Some(Signal::TERM))
        .doing("tying a process to its parent")?;
    Err(Command::new(program).args(args).exec()).doing(&format!("running {}", program.display()))
}

/// A child's two folders: one that it is given to read, and one that it may write.
pub struct Folders {
    both: TempDir,
    works_in_own: bool,
}

impl Folders {
    pub fn new(scratch: &Path) -> Result<Self> {
        let folders = Self {
            both: TempDir::new_in(scratch)?,
            works_in_own: false,
        };
        fs_err::create_dir(folders.given())?;
        fs_err::create_dir(folders.own())?;
        Ok(folders)
    }

    /// For a child that writes in its working directory, which is otherwise the one that it is
    /// given.
    #[must_use]
    pub fn working_in_own(self) -> Self {
        Self {
            works_in_own: true,
            ..self
        }
    }

    /// `policy`, with these folders.
    pub fn allowed_by(&self, mut policy: Policy) -> Result<Policy> {
        policy.read.extend([self.given(), own_program()?]);
        policy.write.push(self.own());
        Ok(policy)
    }

    pub fn unnamed_file(&self) -> Result<File> {
        Ok(tempfile::tempfile_in(self.both.path())?)
    }

    pub fn given(&self) -> PathBuf {
        self.both.path().join("given")
    }

    pub fn own(&self) -> PathBuf {
        self.both.path().join("own")
    }
}

/// A confined process, and whatever it starts. Dropping it kills them all.
pub struct Child {
    process: Box<dyn Process>,
    ending: Option<ExitStatus>,
    /// Its stdout and stderr. The file has no name, so the child cannot swap it for another.
    output: File,
    pub folders: Folders,
}

/// Ours, or a fork of the Python host, which alone can wait for it.
pub trait Process: Send {
    fn id(&self) -> u32;
    fn wait(&mut self, patience: Duration) -> Result<Option<ExitStatus>>;
}

impl Process for std::process::Child {
    fn id(&self) -> u32 {
        self.id()
    }

    fn wait(&mut self, patience: Duration) -> Result<Option<ExitStatus>> {
        Ok(self.wait_timeout(patience)?)
    }
}

impl Child {
    /// It dies when the calling thread does.
    pub fn spawn(
        command: &[impl AsRef<OsStr>],
        policy: Policy,
        folders: Folders,
        stdin: Stdio,
    ) -> Result<Self> {
        Self::spawn_with(command, &[], policy, folders, stdin)
    }

    pub fn spawn_with(
        command: &[impl AsRef<OsStr>],
        variables: &[(&str, OsString)],
        policy: Policy,
        folders: Folders,
        stdin: Stdio,
    ) -> Result<Self> {
        let confining = folders.allowed_by(policy)?.command()?;
        let output = folders.unnamed_file()?;
        let process = Command::new(&confining[0])
            .args(&confining[1..])
            .args(command)
            .env_clear()
            .envs(
                PASSED_ON
                    .iter()
                    .filter_map(|name| Some((name, std::env::var_os(name)?))),
            )
            .envs(triton_paths())
            .envs(mps::pipes().map(|pipes| (mps::PIPES, pipes)))
            .envs([("HOME", folders.own()), ("TMPDIR", folders.own())])
            .env("LC_ALL", "C")
            .envs(variables.iter().cloned())
            .current_dir(if folders.works_in_own {
                folders.own()
            } else {
                folders.given()
            })
            .process_group(0)
            .stdin(stdin)
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .spawn()
            .doing("starting a process")?;
        Ok(Self::adopt(process, output, folders))
    }

    /// `process` must lead a group of its own.
    pub fn adopt(process: impl Process + 'static, output: File, folders: Folders) -> Self {
        Self {
            process: Box::new(process),
            ending: None,
            output,
            folders,
        }
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, signal: Signal) {
        // It fails only if they are all gone already.
        let _ = self
            .pid()
            .map(|pid| rustix::process::kill_process_group(pid, signal));
    }

    /// Once it has been waited for, its number may be another process's.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.process.id() as i32).filter(|_| self.ending.is_none())
    }

    /// How it ended, if it did within `patience`. Either way, nothing of it is left running.
    pub fn finish(&mut self, patience: Duration) -> Result<Option<ExitStatus>> {
        if self.ending.is_some() {
            return Ok(self.ending);
        }
        let by_itself = self.process.wait(patience)?;
        self.signal(Signal::KILL);
        self.ending = by_itself;
        if let Some(pid) = self.pid() {
            // It may have left its group.
            let _ = rustix::process::kill_process(pid, Signal::KILL);
            self.ending = self.process.wait(KILL_PATIENCE)?;
        }
        Ok(by_itself)
    }

    /// The start of what it printed.
    pub fn first_output(&self, bytes: u64) -> String {
        self.output_between(0, bytes)
    }

    /// The end of what it printed.
    pub fn last_output(&self, bytes: u64) -> String {
        let length = self.output.metadata().map_or(0, |metadata| metadata.len());
        self.output_between(length.saturating_sub(bytes), bytes)
    }

    fn output_between(&self, offset: u64, bytes: u64) -> String {
        let length = self.output.metadata().map_or(0, |metadata| metadata.len());
        let mut text = vec![0; bytes.min(length) as usize];
        let read = self.output.read_at(&mut text, offset).unwrap_or(0);
        String::from_utf8_lossy(&text[..read]).trim().to_owned()
    }

    /// The error for a child that died before it was given anything of a candidate's.
    pub fn failed_to_start(&mut self, what: &str) -> Error {
        let ending = self
            .finish(Duration::from_secs(1))
            .ok()
            .flatten()
            .map_or("did not answer".into(), describe_ending);
        Error::machine(format!(
            "{what} {ending} while starting: {}",
            self.last_output(2000)
        ))
        .hint("run `hone doctor`")
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.finish(Duration::ZERO);
    }
}

/// Completes "the process …".
pub fn describe_ending(status: ExitStatus) -> String {
    let Some(signal) = status.signal() else {
        return format!("exited with status {}", status.code().unwrap_or(0));
    };
    let cause = match signal {
        libc::SIGSEGV => "a segmentation fault",
        libc::SIGBUS => "a bus error",
        libc::SIGILL => "an illegal instruction",
        libc::SIGFPE => "an arithmetic fault, such as an integer divided by zero",
        libc::SIGABRT => "an abort",
        libc::SIGKILL => "a kill, as when memory runs out",
        libc::SIGXFSZ => "writing too large a file",
        _ => "a signal",
    };
    format!("died of {cause} (signal {signal})")
}

/// The first argument with which `hone` starts copies of itself.
pub const INTERNAL: &str = "__internal";
