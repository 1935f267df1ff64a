//! Shutting a process in before it runs code that nobody has read.
//!
//! Landlock limits its files, and hides other processes' memory and environment from it. Seccomp
//! takes away the network. Neither needs privileges, and both pass to all that the process starts.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use hone_core::{Context, Error, Result};
use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope, path_beneath_rules,
};
use rustix::process::{Resource, Rlimit, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use super::filters::{self, Seal};
use super::mps;

/// Set to `off` on a machine where compilers or the driver need files that are not foreseen here.
const SWITCH: &str = "HONE_CONFINE";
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

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    gpu: bool,
    /// Its files are left alone, and each of its forks is confined in turn.
    forks: bool,
    /// The command, such as the sanitizer's, that starts it and watches it.
    tool: Vec<String>,
    /// It keeps the right to read performance counters, if we have that.
    counts: bool,
    enforced: bool,
}

impl Policy {
    /// For a process that reads `read` besides the system's files.
    pub fn reading(read: impl IntoIterator<Item = PathBuf>) -> Self {
        let searched = ["LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH"]
            .iter()
            .filter_map(std::env::var_os);
        let libraries =
            searched.flat_map(|paths| std::env::split_paths(&paths).collect::<Vec<_>>());
        let tools = super::triton_paths().map(|(_, path)| path);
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
            counts: false,
            enforced: !switched_off(),
        }
    }

    #[must_use]
    pub fn with_gpu(mut self, gpu: bool) -> Self {
        // A client talks to its MPS server through both.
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
    pub fn under(self, tool: &[String], counts: bool) -> Self {
        Self {
            tool: tool.to_vec(),
            counts,
            ..self
        }
    }

    /// The command that confines the one that follows it. A tool's own files are left alone: the
    /// driver must write under its process's number in /proc, so rules that were laid on the
    /// tool would keep its child from the GPU.
    pub(super) fn command(&self) -> Result<Vec<OsString>> {
        let policy = serde_json::to_string(self).doing("describing a sandbox")?;
        let confining = [
            super::own_program()?.into(),
            crate::INTERNAL.into(),
            "confine".into(),
            policy.into(),
        ];
        let tools = if self.tool.is_empty() {
            Vec::new()
        } else {
            self.clone().under(&[], self.counts).forking().command()?
        };
        Ok(tools
            .into_iter()
            .chain(self.tool.iter().map(OsString::from))
            .chain(confining)
            .collect())
    }

    /// The Landlock rules for the process `pid` to lay on itself, if there are any to be had.
    pub fn rules_for(&self, pid: u32) -> Result<Option<OwnedFd>> {
        Ok(if self.enforced {
            self.rules(&pid.to_string())
                .doing("confining a process")?
                .into()
        } else {
            None
        })
    }

    fn apply(&self) -> Result<()> {
        // A tool may start it from a thread that then ends.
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
            give_up_privileges(self.counts).doing("giving up privileges")?;
            if !self.forks {
                self.rules("self")
                    .and_then(RulesetCreated::restrict_self)
                    .doing("confining a process")?;
            }
            if has_seccomp() {
                filters::forbid_network()?;
                if !self.gpu && !self.forks {
                    Seal::whole()?.apply()?;
                }
            }
        }
        Ok(())
    }

    /// The right to read counters also opens every process's environment, so with it no other's
    /// folder can be read.
    fn part_of_proc(&self, process: &str) -> Vec<PathBuf> {
        if !self.counts {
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
            .chain(self.part_of_proc(process));
        Ruleset::default()
            .handle_access(AccessFs::from_all(TRIED_ABI))?
            .scope(Scope::Signal)?
            .create()?
            .add_rules(path_beneath_rules(readable, AccessFs::from_read(TRIED_ABI)))?
            .add_rules(path_beneath_rules(writable, AccessFs::from_all(TRIED_ABI)))
    }
}

/// Takes a policy as JSON, then a program and its arguments.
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

/// What this machine cannot keep from candidates, as sentences.
pub fn unprotected() -> Vec<String> {
    let strictly = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    let gaps = [
        (
            switched_off(),
            "HONE_CONFINE is off: kernels and compilers can use your files and the network",
        ),
        (
            strictly()
                .handle_access(AccessFs::from_all(ABI::V1))
                .is_err(),
            "this Linux has no Landlock (5.13 and later do): kernels and compilers can read and \
             write your files",
        ),
        (
            !has_seccomp(),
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

pub(super) fn switched_off() -> bool {
    std::env::var(SWITCH).is_ok_and(|value| value.eq_ignore_ascii_case("off"))
}

pub(super) fn has_seccomp() -> bool {
    std::fs::read_to_string("/proc/self/status").is_ok_and(|status| status.contains("\nSeccomp:"))
}

fn lower_limit(resource: Resource, most: u64) {
    let most = Some(
        rustix::process::getrlimit(resource)
            .current
            .map_or(most, |current| current.min(most)),
    );
    // Lowering a limit is always allowed.
    let _ = rustix::process::setrlimit(
        resource,
        Rlimit {
            current: most,
            maximum: most,
        },
    );
}

/// Root's would let it read any process's environment, whatever Landlock says. It keeps only the
/// right to open files whoever owns them, since a toolchain may be another user's.
fn give_up_privileges(counts: bool) -> rustix::io::Result<()> {
    let counting = if counts {
        CapabilitySet::PERFMON
    } else {
        CapabilitySet::empty()
    };
    let kept =
        rustix::thread::capabilities(None)?.permitted & (CapabilitySet::DAC_OVERRIDE | counting);
    // Otherwise root gets them all back with its next program.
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
