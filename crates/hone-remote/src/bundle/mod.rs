//! Jobs that are carried to a machine in a file, and their results carried back.
//!
//! A job that has no result yet is put in an outbox, and its answer is
//! [deferred](crate::JobAnswer::Deferred). The loop derives its state from the ledger, so when it
//! is resumed it asks for the same job again, and finds the result.

mod chain;
mod file;
pub(crate) mod outbox;

use std::path::{Path, PathBuf};

use futures_util::future::join_all;
use hone_core::{Blame, Candidate, Digest, Error, Result, text};
use hone_judge::job::{Job, Opened, fresh_seed};
use serde::{Deserialize, Serialize};

use self::chain::{CarriedResult, Chain};
use self::file::BundleKind;
pub use self::outbox::discard;
use self::outbox::{Outbox, OutboxManifest};
use crate::packing::{self, Kernels};
use crate::placement::Placement;
use crate::pool::Pool;
use crate::runner::RunnerConfig;

/// A folder among the outboxes, with an empty file for each bundle whose results have been read.
const READ_MARKS: &str = ".read";

#[derive(Serialize, Deserialize)]
struct Bundle<T> {
    id: u64,
    tasks: Vec<T>,
}

#[derive(Serialize, Deserialize)]
struct TaskJobs {
    /// The name of the outbox that they came from.
    owner: String,
    #[serde(rename = "heading")]
    manifest: OutboxManifest,
    chains: Vec<Chain>,
}

#[derive(Serialize, Deserialize)]
struct TaskResults {
    owner: String,
    task: Digest,
    #[serde(rename = "opened")]
    audit: Result<Opened>,
    #[serde(rename = "answers")]
    results: Vec<CarriedResult>,
}

/// What writing, running or reading a bundle has done.
#[derive(Default, Serialize)]
pub struct BundleReport {
    /// The runs, or the single commands, whose jobs these are.
    pub owners: Vec<String>,
    /// An audit counts as one job.
    pub jobs: usize,
    /// Why each other job was not run, or its result not taken.
    pub left_out: Vec<String>,
}

impl BundleReport {
    /// Counts an owner's audit and `jobs` more.
    fn count(&mut self, owner: &str, jobs: usize) {
        self.owners.push(owner.into());
        self.jobs += 1 + jobs;
    }
}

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

fn job_count(chains: &[Chain]) -> usize {
    chains.iter().map(Vec::len).sum()
}

fn kernels_of(job: &Job) -> Vec<&Candidate> {
    match job {
        Job::Build { candidate } => vec![candidate],
        Job::Judge(evaluation) => vec![&evaluation.candidate, &evaluation.best],
        Job::Profile(request) => vec![&request.candidate],
        Job::Sweep(request) => vec![&request.candidate],
    }
}

/// Runs the jobs in the file at `path`. The results so far are written to `output` after each task.
pub async fn run(
    path: &Path,
    output: &Path,
    placement: &Placement,
    python: Option<PathBuf>,
    log: fn(&str),
) -> Result<BundleReport> {
    let bundle: Bundle<TaskJobs> = file::read(path, BundleKind::Jobs)?;
    let mut report = BundleReport::default();
    let mut done = Bundle {
        id: bundle.id,
        tasks: Vec::new(),
    };
    // If the output cannot be written, the user should learn that before the work.
    file::write(output, BundleKind::Results, &done)?;
    for jobs in bundle.tasks {
        let owner = jobs.owner;
        let OutboxManifest { archive, mut terms } = jobs.manifest;
        let count = text::count(job_count(&jobs.chains), "job");
        log(&format!("{owner}: auditing the task, then up to {count}"));
        // The interpreter runs unconfined, so whoever wrote the bundle does not choose it.
        if let (Some(named), None) = (&terms.python, &python) {
            let named = text::quoted(&named.to_string_lossy());
            log(&format!(
                "{owner}: this machine's own Python is used; for the bundle's, add `--python \
                 {named}`"
            ));
        }
        terms.python.clone_from(&python);

        let task = archive.task.digest();
        let config = RunnerConfig {
            digest: Some(Digest::of(&archive)),
            archive,
            terms,
            placement: placement.clone(),
            log,
        };
        let mut results = Vec::new();
        let audit = match Pool::open(config).await {
            Ok((pool, opened)) => {
                let described = opened.described.as_ref();
                let task = described.map_or(task.clone(), |task| task.digest());
                let chains = jobs.chains.iter();
                for ran in join_all(chains.map(|chain| run_chain(&pool, &task, chain))).await {
                    results.extend(ran.results);
                    if let Some(fault) = ran.fault {
                        report.left_out.push(fault.at(&owner).explained());
                    }
                }
                Ok(opened)
            }
            // A faulty task is a result, which its owner must hear.
            Err(fault) if fault.blame == Blame::Input => Err(fault),
            Err(fault) => {
                report.left_out.push(fault.at(&owner).explained());
                continue;
            }
        };
        report.count(&owner, results.len());
        done.tasks.push(TaskResults {
            owner,
            task,
            audit,
            results,
        });
        file::write(output, BundleKind::Results, &done)?;
    }
    Ok(report)
}

#[derive(Default)]
struct ChainRun {
    results: Vec<CarriedResult>,
    /// The machine's fault that cut the chain short. It is no result, so its job stays queued.
    fault: Option<Error>,
}

async fn run_chain(pool: &Pool, task: &Digest, chain: &Chain) -> ChainRun {
    let mut ran = ChainRun::default();
    let mut left = chain.clone();
    while let Some(job) = left.first() {
        let done = match pool.run(job).await {
            Err(fault) if fault.blame == Blame::Machine => {
                ran.fault = Some(fault);
                break;
            }
            done => done,
        };
        let result = CarriedResult {
            question: job.question(),
            address: job.address(task),
            done,
        };
        left = chain::remainder(&left, &result);
        ran.results.push(result);
    }
    ran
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
