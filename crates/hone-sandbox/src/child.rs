//! Starting a confined process, and ending it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use hone_core::{Context, Error, Result};
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use wait_timeout::ChildExt;

use crate::confine::Policy;
use crate::folders::Folders;
use crate::{environment, mps};

/// A process that is inside the GPU's driver can take a while to die.
const KILL_TIMEOUT: Duration = Duration::from_secs(120);

/// A confined process, and whatever it starts. Dropping it kills them all.
pub struct Child {
    process: Box<dyn Process>,
    ending: Option<ExitStatus>,
    /// Its stdout and stderr. The file has no name, so the child cannot swap it for another.
    output: File,
    pub folders: Folders,
}

/// Some of a child's processes, to which signals can be sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Processes {
    leader: Option<Pid>,
    is_whole_group: bool,
}

impl Processes {
    pub fn group_of(leader: Option<Pid>) -> Self {
        Self {
            leader,
            is_whole_group: true,
        }
    }

    #[must_use]
    pub fn first_only(self) -> Self {
        Self {
            is_whole_group: false,
            ..self
        }
    }

    pub fn signal(self, signal: Signal) {
        // This fails only if they are gone already.
        let _ = match self.leader {
            Some(leader) if self.is_whole_group => kill_process_group(leader, signal),
            Some(leader) => kill_process(leader, signal),
            None => Ok(()),
        };
    }
}

/// A process that can be waited for. A Python worker is the fork server's child and not ours, so
/// waiting for it goes through that server.
pub trait Process: Send {
    fn id(&self) -> u32;
    fn wait(&mut self, timeout: Duration) -> Result<Option<ExitStatus>>;
}

impl Process for std::process::Child {
    fn id(&self) -> u32 {
        self.id()
    }

    fn wait(&mut self, timeout: Duration) -> Result<Option<ExitStatus>> {
        Ok(self.wait_timeout(timeout)?)
    }
}

impl Child {
    /// The child is killed when the calling thread ends.
    pub fn spawn(
        command: &[impl AsRef<OsStr>],
        policy: Policy,
        folders: Folders,
        stdin: Stdio,
    ) -> Result<Self> {
        Self::spawn_with(command, &[], policy, folders, stdin)
    }

    /// As [`Self::spawn`], with more environment variables.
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
            .envs(environment::passed_on())
            .envs(environment::triton_paths())
            .envs(mps::pipes().map(|pipes| (mps::PIPES, pipes)))
            .envs([("HOME", folders.own()), ("TMPDIR", folders.own())])
            .env("LC_ALL", "C")
            // torch.compile asks for the user's name, which a container may not have on file.
            .env("LOGNAME", "hone")
            .envs(variables.iter().cloned())
            .current_dir(folders.working_directory())
            .process_group(0)
            .stdin(stdin)
            .stdout(output.try_clone()?)
            .stderr(output.try_clone()?)
            .spawn()
            .doing("starting a process")?;
        Ok(Self::adopt(process, output, folders))
    }

    /// Takes charge of a process that is running already. It must lead a process group of its own.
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
        self.processes().signal(signal);
    }

    /// They must not be kept once the child has been waited for.
    pub fn processes(&self) -> Processes {
        Processes::group_of(self.pid())
    }

    /// `None` once it has been waited for, since its id may then be another process's.
    fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.process.id() as i32).filter(|_| self.ending.is_none())
    }

    /// Waits for `timeout`, and then kills its whole group. Returns its status if it ended by itself.
    pub fn finish(&mut self, timeout: Duration) -> Result<Option<ExitStatus>> {
        if self.ending.is_some() {
            return Ok(self.ending);
        }
        let by_itself = self.process.wait(timeout)?;
        self.signal(Signal::KILL);
        self.ending = by_itself;
        if let Some(pid) = self.pid() {
            // It may have left its group.
            let _ = kill_process(pid, Signal::KILL);
            self.ending = self.process.wait(KILL_TIMEOUT)?;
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

    /// The error for a child that died before it was given any of a candidate's code.
    pub fn failed_to_start(&mut self, what: &str) -> Error {
        let ending = match self.finish(Duration::from_secs(1)) {
            Ok(Some(status)) => describe_ending(status),
            _ => "did not answer".into(),
        };
        let output = self.last_output(2000);
        Error::machine(format!("{what} {ending} while starting: {output}"))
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
