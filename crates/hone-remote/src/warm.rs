//! Keeping a local device runner between commands, so that the next need not start Python, build
//! and audit again.
//!
//! A command that ends gives the pipes of its link to a *keeper* process. The keeper sends the
//! heartbeats, and gives the pipes to the next command that asks. If none does, it exits, which
//! closes the pipes and so ends the runner as usual.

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
use hone_judge::job::{Opened, Terms};
use hone_sandbox::channel::Channel;
use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use serde::{Deserialize, Serialize};

use crate::link::LinkFiles;
use crate::placement::Placement;

const MAX_KEPT_TIME: Duration = Duration::from_secs(600);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const TIMEOUT: Option<Duration> = Some(Duration::from_secs(10));
/// A shell changes these from one command to the next.
const PASSING_VARIABLES: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];

/// Which runner a command can use.
pub struct Identity {
    /// A run has one keeper at most, whatever its runner was started with.
    socket: String,
    /// Of all that a runner is started with. Only a command of the run can work it out.
    digest: Digest,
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

impl Identity {
    /// `None` if the user wants no runner kept. The seed in `terms` is what names the run.
    pub fn of(task: &Digest, terms: &Terms, placement: &Placement) -> Option<Self> {
        let is_off = std::env::var_os("HONE_KEEP_WARM").is_some_and(|value| value == "off");
        if is_off || !placement.is_local() {
            return None;
        }
        let mut variables = Vec::from_iter(std::env::vars_os());
        variables.retain(|(name, _)| !PASSING_VARIABLES.iter().any(|passing| name == passing));
        variables.sort();
        let program = hone_sandbox::own_program().ok()?;
        let installed = program.metadata().ok()?.modified().ok()?;
        let user = rustix::process::getuid().as_raw();
        Some(Self {
            socket: format!("hone-{}", Digest::of(&(user, terms.seed))),
            digest: Digest::of(&(task, terms, placement, variables, installed)),
        })
    }

    fn address(&self) -> std::io::Result<SocketAddr> {
        SocketAddr::from_abstract_name(&self.socket)
    }

    fn secret(&self, purpose: &str) -> Digest {
        Digest::of(&(&self.digest, purpose))
    }
}

/// Gives an idle runner to a new keeper. If this fails, the next command starts its own runner.
pub fn keep(identity: &Identity, files: LinkFiles, opened: Opened, ledger: &Path) -> Option<()> {
    // Listening before this command ends means that the next one cannot come too early.
    let listener = UnixListener::bind_addr(&identity.address().ok()?).ok()?;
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
pub fn take(identity: &Identity) -> Option<(LinkFiles, Opened)> {
    let socket = UnixStream::connect_addr(&identity.address().ok()?).ok()?;
    let mut channel = channel_to_own_user(socket)?;
    channel.send(&identity.secret("password"), None).ok()?;
    let (kept, files) = receive(&mut channel)?;
    (kept.reply == identity.secret("reply")).then_some((files, kept.opened))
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
