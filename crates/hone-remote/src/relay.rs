//! The far end of a link. It passes its input on to a child, and ends that child when the input
//! stops.
//!
//! Neither ssh nor srun ends a command whose client has gone, and a judge server in the middle of a
//! job reads nothing.

use std::ffi::OsString;
use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Duration;

use hone_core::{Context, Error, Result};
use rustix::process::{DumpableBehavior, Pid, Signal};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::link::HEARTBEAT;

/// After so many beats are missed, the link counts as cut.
const MAX_MISSED_BEATS: u32 = 12;
const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

/// Attends a judge server, and clears its scratch folder away. `args` may name its GPU.
pub fn station(args: &[OsString]) -> Result<()> {
    // Where Landlock is missing, this still hides our environment, and its keys, from kernels.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .doing("hiding the environment")?;
    let (scratch, mut oracle) = (
        hone_sandbox::scratch()?,
        Command::new(hone_sandbox::own_program()?),
    );
    hone_sandbox::without_secrets(&mut oracle)
        .args([hone_sandbox::INTERNAL, "oracle"])
        .arg(scratch.path());
    if let Some(gpu) = args.first().and_then(|gpu| gpu.to_str()?.parse().ok()) {
        oracle.env(
            VISIBLE,
            device_named(std::env::var(VISIBLE).ok().as_deref(), gpu)?,
        );
    }
    let tree = hone_sandbox::Tree::from_now_on();
    // Closing a GPU takes a while, which nobody need wait for.
    attend(
        oracle,
        "the oracle",
        |oracle| tree.kill(oracle),
        Duration::from_millis(50),
    )
}

/// Attends `srun`, which gives up its allocation, or its place in the queue, when it is told to
/// end.
pub fn relay(args: &[OsString]) -> Result<()> {
    let [program, args @ ..] = args else {
        return Err(Error::input("nothing to run"));
    };
    let mut command = hone_sandbox::tethered(program)?;
    hone_sandbox::without_secrets(&mut command).args(args);
    let terminate = |srun| _ = rustix::process::kill_process(srun, Signal::TERM);
    attend(
        command,
        &program.to_string_lossy(),
        terminate,
        Duration::from_secs(30),
    )
}

fn device_named(visible: Option<&str>, gpu: usize) -> Result<String> {
    let Some(visible) = visible else {
        return Ok(gpu.to_string());
    };
    let unseen = || {
        Error::input(format!(
            "there is no GPU {gpu} in {VISIBLE}={visible}; `--gpus` counts those from 0"
        ))
    };
    visible
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .nth(gpu)
        .map(str::to_owned)
        .ok_or_else(unseen)
}

fn attend(command: Command, name: &str, end: impl FnOnce(Pid), parting: Duration) -> Result<()> {
    let (hear, mut heard) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(read @ 1..) = std::io::stdin().read(&mut bytes) {
            let _ = hear.send(bytes[..read].to_vec());
        }
    });
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (mut terminated, mut hung_up) = (signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        let mut child = tokio::process::Command::from(command).stdin(Stdio::piped()).spawn()?;
        let (mut stdin, (queue, mut queued)) = (child.stdin.take().expect("it is piped"), mpsc::unbounded_channel());
        let listening = async {
            while let Ok(Some(bytes)) = timeout(HEARTBEAT * MAX_MISSED_BEATS, heard.recv()).await {
                let _ = queue.send(bytes);
            }
        };
        // Apart from the listening, since a child that does not read would hold that up.
        let passing_on = async {
            while let Some(bytes) = queued.recv().await {
                let _ = stdin.write_all(&bytes).await;
            }
        };
        tokio::select! {
            status = child.wait() => {
                let status = status?;
                let ending = Error::machine(format!("{name} {}", hone_sandbox::describe_ending(status)));
                return if status.success() { Ok(()) } else { Err(ending) };
            }
            () = listening => {}
            () = passing_on => {}
            _ = terminated.recv() => {}
            _ = hung_up.recv() => {}
        }
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
            end(pid);
        }
        let _ = timeout(parting, child.wait()).await;
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use super::device_named;

    #[test]
    fn a_gpu_is_counted_among_the_visible_ones() {
        assert_eq!(device_named(None, 3), Ok("3".into()));
        assert_eq!(device_named(Some("GPU-a1, 6"), 1), Ok("6".into()));
        assert!(device_named(Some("6"), 1).is_err() && device_named(Some(""), 0).is_err());
    }
}
