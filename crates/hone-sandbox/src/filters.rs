//! Seccomp filters.

use std::collections::BTreeMap;

use hone_core::{Context, Result};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition,
    SeccompFilter, SeccompRule, sock_filter,
};
use serde::{Deserialize, Serialize};

use super::confine;

type Calls = Vec<(libc::c_long, Option<SeccompCondition>)>;

/// Each of `calls` returns `error` without being made, if its condition holds.
fn filter(error: i32, calls: impl FnOnce() -> Result<Calls, BackendError>) -> Result<BpfProgram> {
    let build = || {
        let rule = |(call, condition): (_, Option<_>)| {
            Ok((
                call,
                Vec::from_iter(condition.map(|it| SeccompRule::new(vec![it])).transpose()?),
            ))
        };
        let rules = calls()?
            .into_iter()
            .map(rule)
            .collect::<Result<BTreeMap<_, _>, BackendError>>()?;
        let architecture = std::env::consts::ARCH.try_into()?;
        BpfProgram::try_from(SeccompFilter::new(
            rules,
            SeccompAction::Allow,
            SeccompAction::Errno(error as u32),
            architecture,
        )?)
    };
    build().doing("describing a system-call filter")
}

/// Only local sockets can be made; the driver needs those. `io_uring` could make others unseen, and
/// `perf_event_open` could watch other processes.
pub fn forbid_network() -> Result<()> {
    let network = filter(libc::EACCES, || {
        let not_local = SeccompCondition::new(
            0,
            SeccompCmpArgLen::Dword,
            SeccompCmpOp::Ne,
            libc::AF_UNIX as u64,
        )?;
        Ok(vec![
            (libc::SYS_socket, Some(not_local)),
            (libc::SYS_io_uring_setup, None),
            (libc::SYS_perf_event_open, None),
        ])
    })?;
    seccompiler::apply_filter(&network).doing("closing the network")
}

/// What is taken from a process once the driver has opened the device: local sockets too, such as
/// Docker's, and leaving its process group, by which it is stopped and killed. It is data, so that
/// Python can put it on.
#[derive(Default, Serialize, Deserialize)]
pub struct Seal {
    system_call: libc::c_long,
    filters: Vec<Vec<(u16, u8, u8, u32)>>,
}

impl Seal {
    /// It is empty where confinement is off, or cannot be had.
    pub fn new() -> Result<Self> {
        if confine::switched_off() || !confine::has_seccomp() {
            Ok(Self::default())
        } else {
            Self::whole()
        }
    }

    pub(super) fn whole() -> Result<Self> {
        let sockets = filter(libc::EACCES, || {
            // One of a pair of datagram sockets can send to any address.
            let is_datagram = SeccompCondition::new(
                1,
                SeccompCmpArgLen::Dword,
                SeccompCmpOp::MaskedEq(0xe),
                libc::SOCK_DGRAM as u64,
            )?;
            Ok(vec![
                (libc::SYS_socket, None),
                (libc::SYS_connect, None),
                (libc::SYS_socketpair, Some(is_datagram)),
            ])
        })?;
        // These seem to succeed, since build tools such as ninja insist on them.
        let groups = filter(0, || {
            Ok(vec![(libc::SYS_setsid, None), (libc::SYS_setpgid, None)])
        })?;
        let plain = |program: BpfProgram| {
            program
                .into_iter()
                .map(|sock_filter { code, jt, jf, k }| (code, jt, jf, k))
                .collect()
        };
        Ok(Self {
            system_call: libc::SYS_seccomp,
            filters: [sockets, groups].map(plain).into(),
        })
    }

    pub fn apply(&self) -> Result<()> {
        self.filters.iter().try_for_each(|filter| {
            let program = Vec::from_iter(filter.iter().map(|&(code, jt, jf, k)| sock_filter {
                code,
                jt,
                jf,
                k,
            }));
            seccompiler::apply_filter_all_threads(&program).doing("sealing a process")
        })
    }
}
