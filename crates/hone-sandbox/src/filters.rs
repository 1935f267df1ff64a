//! Seccomp filters.

use std::collections::BTreeMap;

use hone_core::{Context, Result};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};
use serde::{Deserialize, Serialize};

use crate::support;

const DESCRIBING: &str = "describing a system-call filter";

/// A system call, and the condition under which it is blocked. With none, it always is.
type Blocked = (libc::c_long, Option<SeccompCondition>);

/// A filter under which each of `calls` returns `errno` without being made.
fn filter(errno: i32, calls: impl IntoIterator<Item = Blocked>) -> Result<BpfProgram> {
    let build = || -> Result<BpfProgram, BackendError> {
        let mut rules = BTreeMap::new();
        for (call, condition) in calls {
            let conditions = match condition {
                Some(condition) => vec![SeccompRule::new(vec![condition])?],
                None => Vec::new(),
            };
            rules.insert(call, conditions);
        }
        let blocked = SeccompAction::Errno(errno as u32);
        let architecture = std::env::consts::ARCH.try_into()?;
        SeccompFilter::new(rules, SeccompAction::Allow, blocked, architecture)?.try_into()
    };
    build().doing(DESCRIBING)
}

fn argument(index: u8, comparison: SeccompCmpOp, value: libc::c_int) -> Result<SeccompCondition> {
    SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value as u64)
        .doing(DESCRIBING)
}

/// Allows only Unix sockets, which the driver needs. `io_uring` is blocked because it could make
/// other sockets unseen, and `perf_event_open` because it could watch other processes.
pub(crate) fn forbid_network() -> Result<()> {
    let is_not_local = argument(0, SeccompCmpOp::Ne, libc::AF_UNIX)?;
    let calls = [
        (libc::SYS_socket, Some(is_not_local)),
        (libc::SYS_io_uring_setup, None),
        (libc::SYS_perf_event_open, None),
    ];
    seccompiler::apply_filter(&filter(libc::EACCES, calls)?).doing("closing the network")
}

/// The filters that a worker applies once the driver has opened the device.
///
/// They block Unix sockets too, such as Docker's. They also keep it in its process group, through
/// which it is stopped and killed. They are plain data, so that a Python worker can apply them.
#[derive(Default, Serialize, Deserialize)]
pub struct Seal {
    /// The number of `seccomp` on this architecture.
    system_call: libc::c_long,
    filters: Vec<Vec<Instruction>>,
}

/// The fields of a `sock_filter`, in order.
type Instruction = (u16, u8, u8, u32);

impl Seal {
    /// It is empty if confinement is off, or the kernel lacks seccomp.
    pub fn new() -> Result<Self> {
        if support::is_switched_off() || !support::has_seccomp() {
            return Ok(Self::default());
        }
        Self::whole()
    }

    pub(crate) fn whole() -> Result<Self> {
        // A socket from a datagram pair can send to any address.
        let is_datagram = argument(1, SeccompCmpOp::MaskedEq(0xe), libc::SOCK_DGRAM)?;
        let socket_calls = [
            (libc::SYS_socket, None),
            (libc::SYS_connect, None),
            (libc::SYS_socketpair, Some(is_datagram)),
        ];
        let sockets = filter(libc::EACCES, socket_calls)?;
        // These calls seem to succeed, since build tools such as ninja insist on them.
        let groups = filter(0, [(libc::SYS_setsid, None), (libc::SYS_setpgid, None)])?;
        let instructions = |program: BpfProgram| {
            program
                .into_iter()
                .map(|sock_filter { code, jt, jf, k }| (code, jt, jf, k))
                .collect()
        };
        Ok(Self {
            system_call: libc::SYS_seccomp,
            filters: [sockets, groups].map(instructions).into(),
        })
    }

    pub fn apply(&self) -> Result<()> {
        for filter in &self.filters {
            let program: BpfProgram = filter
                .iter()
                .map(|&(code, jt, jf, k)| sock_filter { code, jt, jf, k })
                .collect();
            seccompiler::apply_filter_all_threads(&program).doing("sealing a process")?;
        }
        Ok(())
    }
}
