//! Confining a process before it runs code that nobody has read.
//!
//! Landlock limits its files, and hides other processes' memory and environment from it. Seccomp
//! takes away the network. Neither needs privileges, and its children inherit both.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use hone_core::{Context, Error, Result};
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
    path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use crate::filters::{self, Seal};
use crate::own_program::{INTERNAL, own_program};
use crate::{environment, mps, support};

/// The newest Landlock whose file rights have been tried with CUDA.
const TRIED_ABI: ABI = ABI::V5;
const MAX_FILE_BYTES: u64 = 1 << 30;
/// Folders of programs, libraries and the system's description of itself.
const SYSTEM: [&str; 15] = [
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/opt",
    "/nix/store",
    "/run/opengl-driver",
    "/sys",
    "/etc/ld.so.cache",
    "/etc/alternatives",
    "/etc/os-release",
    "/etc/passwd",
    "/etc/localtime",
    "/etc/nvidia",
];
const HARMLESS_DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];

/// What a confined process may do.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    gpu: bool,
    /// It gets no Landlock rules, because each process that it starts gets its own.
    forks: bool,
    /// The command of a tool, such as compute-sanitizer, under which it runs.
    tool: Vec<String>,
    /// It keeps the capability to read performance counters, if we have it.
    reads_counters: bool,
    enforced: bool,
}

impl Policy {
    /// A policy that allows reading `read` and the system's files, and nothing else.
    pub fn reading(read: impl IntoIterator<Item = PathBuf>) -> Self {
        let searched = ["LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH"]
            .iter()
            .filter_map(std::env::var_os);
        let libraries =
            searched.flat_map(|paths| std::env::split_paths(&paths).collect::<Vec<_>>());
        let tools = environment::triton_paths().map(|(_, path)| path);
        let read = read
            .into_iter()
            .chain(libraries.filter(|path| path.is_absolute()))
            .chain(tools)
            .collect();
        Self {
            read,
            write: Vec::new(),
            gpu: false,
            forks: false,
            tool: Vec::new(),
            reads_counters: false,
            enforced: !support::is_switched_off(),
        }
    }

    #[must_use]
    pub fn with_gpu(mut self, gpu: bool) -> Self {
        // An MPS client talks to its server through pipes and shared memory.
        if gpu && let Some(pipes) = mps::pipes() {
            self.write.extend([pipes, "/dev/shm".into()]);
        }
        Self { gpu, ..self }
    }

    #[must_use]
    pub fn forking(self) -> Self {
        Self {
            forks: true,
            ..self
        }
    }

    #[must_use]
    pub fn under(self, tool: &[String], reads_counters: bool) -> Self {
        Self {
            tool: tool.to_vec(),
            reads_counters,
            ..self
        }
    }

    /// The command line that confines the command that is appended to it.
    ///
    /// A tool gets no Landlock rules. The driver must write under `/proc/PID`, and rules made for
    /// the tool's PID would keep the tool's child from the GPU.
    pub(crate) fn command(&self) -> Result<Vec<OsString>> {
        let mut command = Vec::new();
        if !self.tool.is_empty() {
            let for_tool = self.clone().under(&[], self.reads_counters).forking();
            command.extend(for_tool.command()?);
            command.extend(self.tool.iter().map(OsString::from));
        }
        let policy = serde_json::to_string(self).doing("describing a sandbox")?;
        command.push(own_program()?.into());
        command.extend([INTERNAL, "confine", &policy].map(OsString::from));
        Ok(command)
    }

    /// The Landlock ruleset for the process `pid` to apply to itself. There is none if confinement
    /// is off, or the kernel lacks Landlock.
    pub fn rules_for(&self, pid: u32) -> Result<Option<OwnedFd>> {
        if !self.enforced {
            return Ok(None);
        }
        let rules = self.rules(&pid.to_string()).doing("confining a process")?;
        Ok(rules.into())
    }

    fn apply(&self) -> Result<()> {
        // A tool may start it from a thread that then ends, which would send this signal.
        if self.tool.is_empty() {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))
                .doing("tying a process to its parent")?;
        }
        // If memory runs out, this is the process to kill.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        lower_limit(Resource::Core, 0);
        lower_limit(Resource::Fsize, MAX_FILE_BYTES);
        if self.enforced {
            lower_limit(Resource::Data, hone_device::cpu_facts().memory_bytes / 2);
            give_up_privileges(self.reads_counters).doing("giving up privileges")?;
            if !self.forks {
                self.rules("self")
                    .and_then(RulesetCreated::restrict_self)
                    .doing("confining a process")?;
            }
            if support::has_seccomp() {
                filters::forbid_network()?;
                if !self.gpu && !self.forks {
                    Seal::whole()?.apply()?;
                }
            }
        }
        Ok(())
    }

    /// The capability to read counters also opens every process's environment. So a process that
    /// has it may not read other processes' folders in `/proc`.
    fn readable_in_proc(&self, process: &str) -> Vec<PathBuf> {
        if !self.reads_counters {
            return vec!["/proc".into()];
        }
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let shared =
            entries.filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_err());
        shared
            .map(|entry| entry.path())
            .chain([format!("/proc/{process}").into()])
            .collect()
    }

    fn rules(&self, process: &str) -> Result<RulesetCreated, landlock::RulesetError> {
        let mut writable: Vec<PathBuf> = self
            .write
            .iter()
            .cloned()
            .chain(HARMLESS_DEVICES.map(PathBuf::from))
            .collect();
        if self.gpu {
            let devices = std::fs::read_dir("/dev").into_iter().flatten().flatten();
            writable.extend(
                devices
                    .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"nvidia"))
                    .map(|entry| entry.path()),
            );
            // The driver names its threads under /proc; /dev/dxg is the GPU under WSL.
            writable.extend([format!("/proc/{process}/task").into(), "/dev/dxg".into()]);
        }
        let readable = self
            .read
            .iter()
            .cloned()
            .chain(SYSTEM.map(PathBuf::from))
            .chain(self.readable_in_proc(process));
        Ruleset::default()
            .handle_access(AccessFs::from_all(TRIED_ABI))?
            .scope(Scope::Signal)?
            .create()?
            .add_rules(path_beneath_rules(readable, AccessFs::from_read(TRIED_ABI)))?
            .add_rules(path_beneath_rules(writable, AccessFs::from_all(TRIED_ABI)))
    }
}

/// Applies a policy and becomes a program. `args` are the policy as JSON, then the program and its
/// arguments.
pub fn then_exec(args: &[OsString]) -> Result<()> {
    let [policy, program, args @ ..] = args else {
        return Err(Error::input("nothing to confine"));
    };
    serde_json::from_slice::<Policy>(policy.as_encoded_bytes())
        .doing("reading a policy")?
        .apply()?;
    Err(std::process::Command::new(program).args(args).exec())
        .doing(&format!("running {}", program.display()))
}

/// A sentence for each thing that this machine cannot protect from candidates.
pub fn unprotected() -> Vec<String> {
    let gaps = [
        (
            support::is_switched_off(),
            "HONE_CONFINE is off: kernels and compilers can use your files and the network",
        ),
        (
            !support::has_landlock(),
            "this Linux has no Landlock (5.13 and later do): kernels and compilers can read and \
             write your files",
        ),
        (
            !support::has_seccomp(),
            "this Linux has no seccomp: kernels and compilers can use the network",
        ),
        (
            mps::pipes().is_some(),
            "the GPU is reached through MPS: kernels can read and write your files in /dev/shm",
        ),
    ];
    gaps.into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, gap)| gap.to_owned())
        .collect()
}

fn lower_limit(resource: Resource, limit: u64) {
    let current = rustix::process::getrlimit(resource).current;
    let limit = Some(current.map_or(limit, |current| current.min(limit)));
    let lowered = Rlimit {
        current: limit,
        maximum: limit,
    };
    // Lowering a limit is always allowed.
    let _ = rustix::process::setrlimit(resource, lowered);
}

/// Root's capabilities would let a process read any other's environment, whatever Landlock says.
/// It keeps only the one to open files whoever owns them, since a toolchain may be another user's.
fn give_up_privileges(reads_counters: bool) -> rustix::io::Result<()> {
    let counting = if reads_counters {
        CapabilitySet::PERFMON
    } else {
        CapabilitySet::empty()
    };
    let kept =
        rustix::thread::capabilities(None)?.permitted & (CapabilitySet::DAC_OVERRIDE | counting);
    // Otherwise root gets them all back at its next exec.
    rustix::thread::set_no_new_privs(true)?;
    rustix::thread::set_capabilities(
        None,
        CapabilitySets {
            effective: kept,
            permitted: kept,
            inheritable: CapabilitySet::empty(),
        },
    )
}
