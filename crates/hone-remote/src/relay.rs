//! The far end of a link. It passes its input on to a child, and ends that child when the input
//! stops.
//!
//! Nothing else would: neither ssh nor srun ends a command whose client has gone, and a judge
//! server reads no input in the middle of a job.

use std::ffi::OsString;
use std::io::Read;
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use hone_core::{Context, Error, Result};
use rustix::process::{DumpableBehavior, Pid, Signal};
use tokio::io::AsyncWriteExt;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::link::HEARTBEAT;

/// After this many heartbeats are missed, the link counts as cut.
const MAX_MISSED_BEATS: u32 = 12;
const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

/// The device runner's process. It runs a judge server, and removes the server's scratch folder
/// afterwards. `args` may hold the index of a GPU.
pub fn serve_device_runner(args: &[OsString]) -> Result<()> {
    // Where Landlock is missing, this still hides our environment, and its keys, from kernels.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .doing("hiding the environment")?;
    let scratch = hone_sandbox::scratch()?;
    let mut server = Command::new(hone_sandbox::own_program()?);
    hone_sandbox::without_secrets(&mut server)
        .args([hone_sandbox::INTERNAL, "judge-server"])
        .arg(scratch.path())
        .envs([hone_judge::ONE_GPU_QUEUE]);
    if let Some(gpu) = args.first().and_then(|gpu| gpu.to_str()?.parse().ok()) {
        let visible = std::env::var(VISIBLE).ok();
        server.env(VISIBLE, device_named(visible.as_deref(), gpu)?);
    }
    let tree = hone_sandbox::ProcessTree::from_now_on();
    // Closing a GPU takes a while, which nobody need wait for.
    let exit_timeout = Duration::from_millis(50);
    let kill = |server| tree.kill(server);
    block_on(supervise(server, "the judge server", kill, exit_timeout))
}

/// Runs `srun`, which gives up its allocation, or its place in the queue, when it gets SIGTERM.
pub fn relay(args: &[OsString]) -> Result<()> {
    let [program, args @ ..] = args else {
        return Err(Error::input("nothing to run"));
    };
    let mut command = hone_sandbox::tethered(program)?;
    hone_sandbox::without_secrets(&mut command).args(args);
    let terminate = |srun| _ = rustix::process::kill_process(srun, Signal::TERM);
    let exit_timeout = Duration::from_secs(30);
    let name = program.to_string_lossy();
    block_on(supervise(command, &name, terminate, exit_timeout))
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(work)
}

/// The value of `CUDA_VISIBLE_DEVICES` that selects the GPU with this index among the `visible`.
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

/// Runs `command` on our input. When the input stops, or a signal comes, this calls `end` and waits
/// for up to `exit_timeout`.
async fn supervise(
    command: Command,
    name: &str,
    end: impl FnOnce(Pid),
    exit_timeout: Duration,
) -> Result<()> {
    let mut input = read_input_in_background();
    let mut terminated = signal(SignalKind::terminate())?;
    let mut hung_up = signal(SignalKind::hangup())?;
    let mut child = tokio::process::Command::from(command)
        .stdin(Stdio::piped())
        .spawn()?;
    let mut stdin = child.stdin.take().expect("it is piped");

    // Reading and writing are separate, so that a child that does not read cannot hide a cut link.
    let (queue, mut queued) = mpsc::unbounded_channel();
    let reading = async {
        while let Ok(Some(bytes)) = timeout(HEARTBEAT * MAX_MISSED_BEATS, input.recv()).await {
            let _ = queue.send(bytes);
        }
    };
    let writing = async {
        while let Some(bytes) = queued.recv().await {
            let _ = stdin.write_all(&bytes).await;
        }
    };
    tokio::select! {
        status = child.wait() => return check_exit(name, status?),
        () = reading => {}
        () = writing => {}
        _ = terminated.recv() => {}
        _ = hung_up.recv() => {}
    }
    if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id as i32)) {
        end(pid);
    }
    let _ = timeout(exit_timeout, child.wait()).await;
    Ok(())
}

/// A read of tokio's own stdin cannot be cancelled, and would keep the runtime from shutting down.
fn read_input_in_background() -> mpsc::UnboundedReceiver<Vec<u8>> {
    let (sender, receiver) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(read @ 1..) = std::io::stdin().read(&mut bytes) {
            let _ = sender.send(bytes[..read].to_vec());
        }
    });
    receiver
}

fn check_exit(name: &str, status: ExitStatus) -> Result<()> {
    if status.success() {
        return Ok(());
    }
    let ending = hone_sandbox::describe_ending(status);
    Err(Error::machine(format!("{name} {ending}")))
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
