//! Jobs that are carried to a machine in a file, and their results carried back.
//!
//! A job that has no result yet is put in an outbox, and its answer is
//! [deferred](crate::JobAnswer::Deferred). The loop derives its state from the ledger, so when it
//! is resumed it asks for the same job again, and finds the result.

pub(crate) mod build_here;
mod chain;
mod contents;
mod file;
pub(crate) mod outbox;
mod report;
mod results_file;
mod run;

use std::path::{Path, PathBuf};

use hone_core::{Candidate, Digest, Error, Result, text};
use hone_judge::job::{Job, fresh_seed};

use self::chain::job_count;
use self::contents::{Bundle, TaskJobs, TaskResults};
use self::file::BundleKind;
use self::outbox::Outbox;
pub use self::outbox::discard;
pub use self::report::BundleReport;
pub use self::run::{RunOptions, run};
use crate::packing::{self, Kernels};

/// A folder among the outboxes, with an empty file for each bundle whose results have been read.
const READ_MARKS: &str = ".read";

/// Writes every job that waits to the file at `path`. `homes` are the folders of outboxes of one or
/// more homes.
pub fn write(homes: &[PathBuf], path: &Path) -> Result<BundleReport> {
    let mut report = BundleReport::default();
    let mut tasks = Vec::new();
    for outboxes in homes {
        for owner in owners(outboxes) {
            tasks.extend(waiting_jobs(outboxes, owner)?);
        }
    }
    if tasks.is_empty() {
        return Err(Error::input("no job is waiting")
            .hint("a command that is given `--on bundle` leaves some"));
    }
    for task in &tasks {
        report.count(&task.owner, job_count(&task.chains));
    }
    let id = fresh_seed();
    file::write(path, BundleKind::Jobs, &Bundle { id, tasks })?;
    Ok(report)
}

fn waiting_jobs(outboxes: &Path, owner: String) -> Result<Option<TaskJobs>> {
    let outbox = Outbox::at(outboxes.join(&owner));
    let Some(mut manifest) = outbox.manifest()? else {
        return Ok(None);
    };
    let chains = Vec::from_iter(outbox.queue()?.into_values());
    let audit = outbox.audit()?;
    if chains.is_empty() && audit.is_some() {
        return Ok(None);
    }
    let kernels = Vec::from_iter(chains.iter().flatten().flat_map(kernels_of));
    manifest.archive = packing::pack(manifest.archive.task, Kernels::Known(&kernels))?;
    manifest.terms.audited = audit.and_then(Result::ok).map(|opened| opened.site);
    Ok(Some(TaskJobs {
        owner,
        home: Some(home_id(outboxes)),
        manifest,
        chains,
    }))
}

fn home_id(outboxes: &Path) -> Digest {
    let path = outboxes.canonicalize().unwrap_or_else(|_| outboxes.into());
    Digest::of(&path.to_string_lossy())
}

/// The names of the outboxes, in order.
fn owners(outboxes: &Path) -> Vec<String> {
    let Ok(entries) = std::fs::read_dir(outboxes) else {
        return Vec::new();
    };
    let mut owners: Vec<String> = entries
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .collect();
    owners.sort();
    owners
}

fn kernels_of(job: &Job) -> Vec<&Candidate> {
    match job {
        Job::Build { candidate } => vec![candidate],
        Job::Judge(evaluation) => vec![&evaluation.candidate, &evaluation.best],
        Job::Profile(request) => vec![&request.candidate],
        Job::Sweep(request) => vec![&request.candidate],
    }
}

/// Takes the results in the file at `path` into their outboxes, in any of `homes`.
pub fn read(homes: &[PathBuf], path: &Path) -> Result<BundleReport> {
    let Bundle::<TaskResults> { id, mut tasks } = file::read(path, BundleKind::Results)?;
    // Where a file and a command are for one home, that home may have been moved meanwhile.
    let is_shared = homes.len() > 1 || tasks.iter().any(|task| task.home != tasks[0].home);
    let is_empty = tasks.is_empty();
    let mut report = BundleReport::default();
    let mut was_read = false;
    for outboxes in homes {
        let home = Some(home_id(outboxes));
        let own = Vec::from_iter(tasks.extract_if(.., |task| !is_shared || task.home == home));
        let marks = outboxes.join(READ_MARKS);
        let mark = marks.join(id.to_string());
        if mark.exists() {
            was_read = true;
            continue;
        }
        let owners_before = report.owners.len();
        for results in own {
            deliver(outboxes, results, &mut report)?;
        }
        if report.owners.len() > owners_before {
            fs_err::create_dir_all(marks)?;
            fs_err::write(mark, "")?;
        }
    }
    if was_read {
        let why = "the results of this bundle have been read before";
        report.left_out.push(why.into());
    } else if report.owners.is_empty() {
        let why = match report.left_out.first() {
            Some(why) => why,
            None if is_empty => "it holds none",
            None => "they are all from another home",
        };
        return Err(Error::input(format!("no result was taken: {why}"))
            .hint("check `--home`, or write a new bundle"));
    }
    Ok(report)
}

/// Takes one task's results into its outbox, or reports why they do not belong there.
fn deliver(outboxes: &Path, carried: TaskResults, report: &mut BundleReport) -> Result<()> {
    let owner = carried.owner;
    let outbox = Outbox::named(outboxes, &owner);
    let Some(manifest) = outbox.manifest()? else {
        report.left_out.push(format!(
            "{owner}: nothing here waits for it: it is from another home, or has gone on elsewhere"
        ));
        return Ok(());
    };
    if manifest.archive.task.digest() != carried.task {
        report.left_out.push(format!(
            "{owner}: it is for another task, or another version of this one"
        ));
        return Ok(());
    }
    let count = carried.results.len();
    let taken = outbox.receive(&carried.audit, carried.results)?;
    if let Some(seconds) = carried.seconds {
        outbox.add_trip(seconds)?;
    }
    if taken < count {
        let stale = text::count(count - taken, "result");
        report.left_out.push(format!(
            "{owner}: {stale} stale, since other jobs are wanted by now"
        ));
    }
    report.count(&owner, taken);
    Ok(())
}
