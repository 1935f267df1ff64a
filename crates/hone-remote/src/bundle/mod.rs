//! Jobs that are carried to a machine in a file, and their results carried back.
//!
//! A job that has no result yet is put in an outbox, and its answer is
//! [deferred](crate::JobAnswer::Deferred). The loop derives its state from the ledger, so when it
//! is resumed it asks for the same job again, and finds the result.

mod chain;
mod contents;
mod file;
pub(crate) mod outbox;
mod report;
mod run;

use std::path::Path;

use hone_core::{Candidate, Error, Result, text};
use hone_judge::job::{Job, fresh_seed};

use self::chain::job_count;
use self::contents::{Bundle, TaskJobs, TaskResults};
use self::file::BundleKind;
use self::outbox::Outbox;
pub use self::outbox::discard;
pub use self::report::BundleReport;
pub use self::run::run;
use crate::packing::{self, Kernels};

/// A folder among the outboxes, with an empty file for each bundle whose results have been read.
const READ_MARKS: &str = ".read";

/// Writes every job that waits under `outboxes` to the file at `path`.
pub fn write(outboxes: &Path, path: &Path) -> Result<BundleReport> {
    let mut report = BundleReport::default();
    let mut tasks = Vec::new();
    for owner in owners(outboxes) {
        let outbox = Outbox::at(outboxes.join(&owner));
        let Some(mut manifest) = outbox.manifest()? else {
            continue;
        };
        let chains = Vec::from_iter(outbox.queue()?.into_values());
        if chains.is_empty() && outbox.audit()?.is_some() {
            continue;
        }
        let kernels = Vec::from_iter(chains.iter().flatten().flat_map(kernels_of));
        manifest.archive = packing::pack(manifest.archive.task, Kernels::Known(&kernels))?;
        report.count(&owner, job_count(&chains));
        tasks.push(TaskJobs {
            owner,
            manifest,
            chains,
        });
    }
    if tasks.is_empty() {
        return Err(Error::input("no job is waiting")
            .hint("a command that is given `--on bundle` leaves some"));
    }
    let id = fresh_seed();
    file::write(path, BundleKind::Jobs, &Bundle { id, tasks })?;
    Ok(report)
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

/// Takes the results in the file at `path` into their outboxes.
pub fn read(outboxes: &Path, path: &Path) -> Result<BundleReport> {
    let bundle: Bundle<TaskResults> = file::read(path, BundleKind::Results)?;
    let mut report = BundleReport::default();
    let marks = outboxes.join(READ_MARKS);
    let mark = marks.join(bundle.id.to_string());
    if mark.exists() {
        let why = "the results of this bundle have been read before";
        report.left_out.push(why.into());
        return Ok(report);
    }
    for results in bundle.tasks {
        deliver(outboxes, results, &mut report)?;
    }
    if report.owners.is_empty() {
        let why = report.left_out.first();
        let why = why.map_or("it holds none", String::as_str);
        return Err(Error::input(format!("no result was taken: {why}"))
            .hint("check `--home`, or write a new bundle"));
    }
    fs_err::create_dir_all(marks)?;
    fs_err::write(mark, "")?;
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
    if taken < count {
        let stale = text::count(count - taken, "result");
        report.left_out.push(format!(
            "{owner}: {stale} stale, since other jobs are wanted by now"
        ));
    }
    report.count(&owner, taken);
    Ok(())
}
