//! The judge server's conversation with its client, on standard input and output.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use hone_core::{Digest, Error, Result};
use hone_sandbox::mps;
use rustix::process::{Signal, set_parent_process_death_signal};

use super::jobs::JudgeServer;
use super::supervisor;
use crate::archive::TaskArchive;
use crate::job::{Job, Opened, Opening, Outcome};
use crate::wire;

/// Slurm cancels a job by killing its processes one by one. If a worker was killed first, waiting
/// this long lets the server be killed too, before it can blame that worker's kernel.
const SLURM_CANCEL_DELAY: Duration = Duration::from_millis(500);
const IDLE_POLL: Duration = Duration::from_millis(100);

/// Reads an [`Opening`] and then jobs, and answers each. `args` names the scratch folder.
pub fn serve(args: &[OsString]) -> Result<()> {
    let _ = set_parent_process_death_signal(Some(Signal::KILL));
    let Some(scratch) = args.first().map(Path::new) else {
        return Err(Error::input("no scratch folder is named"));
    };
    wire::greet()?;
    let Some(opening) = wire::read::<Opening>()? else {
        return Ok(());
    };
    let (archive, unpacked) = match receive_archive(opening.archive.as_ref(), scratch) {
        Ok(received) => received,
        Err(error) => return wire::write(&Err::<(), _>(error)),
    };
    if mps::is_needed(archive.task.target) {
        return supervisor::serve(opening, archive, scratch);
    }
    let (mut server, opened) = match JudgeServer::open(&archive, &unpacked, &opening.terms, scratch)
    {
        Ok(started) => started,
        Err(error) => return wire::write(&Err::<(), _>(error)),
    };
    wire::write(&Ok(opened))?;

    let is_under_slurm = std::env::var_os("SLURM_JOB_ID").is_some();
    let jobs = read_jobs();
    loop {
        server.free_memory_if_due();
        let job = match jobs.recv_timeout(IDLE_POLL) {
            Ok(job) => job?,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
        };
        let outcome = server.run(&job);
        if is_under_slurm && outcome.as_ref().map_or(true, Outcome::could_be_a_kill) {
            std::thread::sleep(SLURM_CANCEL_DELAY);
        }
        wire::write(&outcome)?;
        if !opening.terms.one_job {
            server.prestart_next_worker()?;
        }
    }
}

/// Reads in another thread, so that an idle server can notice that its memory is wanted.
fn read_jobs() -> Receiver<Result<Job>> {
    let (sender, jobs) = mpsc::channel();
    std::thread::spawn(move || {
        std::iter::from_fn(|| wire::read().transpose()).try_for_each(|job| sender.send(job).ok())
    });
    jobs
}

/// Returns the task, and the folder that its files are unpacked in. The client sends the archive
/// only if this machine does not have it yet.
fn receive_archive(digest: Option<&Digest>, scratch: &Path) -> Result<(TaskArchive, PathBuf)> {
    if let Some(cached) = digest.and_then(TaskArchive::cached) {
        return Ok(cached);
    }
    wire::write(&Ok(None::<Opened>))?;
    let archive: TaskArchive = wire::read()?.ok_or_else(|| Error::machine("no task came"))?;
    let unpacked = archive.unpack(digest, scratch)?;
    Ok((archive, unpacked))
}
