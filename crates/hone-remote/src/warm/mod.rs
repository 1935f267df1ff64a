//! Keeping a local device runner between commands, so that the next need not start Python, build
//! and audit again.
//!
//! A command that ends gives the pipes of its link to a *keeper* process. The keeper sends the
//! heartbeats, and gives the pipes to the next command that asks. If none does, it exits, which
//! closes the pipes and so ends the runner as usual.

mod identity;

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use hone_core::{Context, Digest, Error, Result};
use hone_judge::job::Opened;
use hone_sandbox::channel::Channel;
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use serde::{Deserialize, Serialize};

pub(crate) use self::identity::Surroundings;
use crate::link::LinkFiles;

const MAX_KEPT_TIME: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Option<Duration> = Some(Duration::from_secs(10));

/// Which runner a command can use.
pub(crate) struct Identity<'a> {
    /// The run's. A run has one keeper at most, whatever its runner was started with.
    pub seed: u64,
    pub task: &'a Digest,
    pub surroundings: &'a Surroundings,
}

impl Identity<'_> {
    fn secret(&self, purpose: &str) -> Digest {
        self.surroundings.secret(self.task, purpose)
    }
}

/// What a keeper holds, besides the link's files.
#[derive(Serialize, Deserialize)]
struct Kept {
    /// What a command must say to be given the runner.
    password: Digest,
    /// What shows that command that the keeper is the run's own.
    reply: Digest,
    opened: Opened,
    /// The keeper exits if this file is deleted.
    ledger: PathBuf,
}

/// Gives an idle runner to a new keeper. If this fails, the next command starts its own runner.
pub(crate) fn keep(
    identity: &Identity,
    files: LinkFiles,
    opened: Opened,
    ledger: &Path,
) -> Option<()> {
    // Listening before this command ends means that the next one cannot come too early.
    let listener = UnixListener::bind_addr(&address(identity.seed)?).ok()?;
    let kept = Kept {
        password: identity.secret("password"),
        reply: identity.secret("reply"),
        opened,
        ledger: std::path::absolute(ledger).ok()?,
    };
    let (mut channel, stdin) = Channel::pair().ok()?;
    Command::new(hone_sandbox::own_program().ok()?)
        .args([hone_sandbox::INTERNAL, "keeper"])
        .env_clear()
        .current_dir("/")
        .process_group(0)
        .stdin(stdin)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    channel.send(&(), Some(listener.as_fd())).ok()?;
    send(&mut channel, &kept, &files)
}

/// Takes the run's runner from its keeper. One that was started in another way is ended instead.
pub(crate) fn take(identity: &Identity) -> Option<(LinkFiles, Opened)> {
    let socket = UnixStream::connect_addr(&address(identity.seed)?).ok()?;
    let mut channel = channel_to_own_user(socket)?;
    channel.send(&identity.secret("password"), None).ok()?;
    let (kept, files) = receive(&mut channel)?;
    (kept.reply == identity.secret("reply")).then_some((files, kept.opened))
}

/// Ends the runner that is kept for the run with this seed, if there is one.
pub(crate) fn dismiss(seed: u64) {
    if let Some(address) = address(seed) {
        let _ = UnixStream::connect_addr(&address);
    }
}

fn address(seed: u64) -> Option<SocketAddr> {
    let user = rustix::process::getuid().as_raw();
    SocketAddr::from_abstract_name(format!("hone-{}", Digest::of(&(user, seed)))).ok()
}

/// The keeper's process.
pub fn serve() -> Result<()> {
    let mut parent = Channel::to_parent()?;
    let listener = receive_file(&mut parent).map(UnixListener::from);
    let (listener, (kept, files)) = listener
        .zip(receive(&mut parent))
        .ok_or_else(|| Error::machine("no runner came"))?;
    let mut requests = File::from(files.requests.try_clone()?);
    set_socket_timeout(&listener, Timeout::Recv, Some(POLL_INTERVAL)).doing("listening")?;

    let start = Instant::now();
    while start.elapsed() < MAX_KEPT_TIME && kept.ledger.exists() {
        // An empty line is a heartbeat.
        requests.write_all(b"\n")?;
        if let Ok((socket, _)) = listener.accept()
            && let Some(mut command) = channel_to_own_user(socket)
        {
            // The command will want this address when it ends.
            drop(listener);
            if command.receive(TIMEOUT) == Ok(kept.password.clone()) {
                send(&mut command, &kept, &files);
            }
            break;
        }
    }
    Ok(())
}

fn channel_to_own_user(socket: UnixStream) -> Option<Channel> {
    let peer = socket_peercred(&socket).ok()?;
    (peer.uid == rustix::process::getuid()).then(|| Channel::over(socket))
}

fn send(channel: &mut Channel, kept: &Kept, files: &LinkFiles) -> Option<()> {
    for file in [&files.requests, &files.answers, &files.stderr] {
        channel.send(&(), Some(file.as_fd())).ok()?;
    }
    channel.send(kept, None).ok()
}

fn receive(channel: &mut Channel) -> Option<(Kept, LinkFiles)> {
    let files = LinkFiles {
        requests: receive_file(channel)?,
        answers: receive_file(channel)?,
        stderr: receive_file(channel)?,
    };
    Some((channel.receive(TIMEOUT).ok()?, files))
}

fn receive_file(channel: &mut Channel) -> Option<OwnedFd> {
    channel.receive::<()>(TIMEOUT).ok()?;
    channel.take_descriptor()
}
