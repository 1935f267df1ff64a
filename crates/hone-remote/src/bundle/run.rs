//! Runs a bundle's jobs on the machine that it was carried to.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;
use hone_core::{Blame, Digest, Error, Result, text};

use super::chain::{self, CarriedResult, Chain};
use super::contents::{Bundle, TaskJobs, TaskResults};
use super::file::{self, BundleKind};
use super::outbox::OutboxManifest;
use super::report::BundleReport;
use crate::placement::Placement;
use crate::pool::Pool;
use crate::runner::RunnerConfig;

/// Runs the jobs in the file at `path`, and writes their results to `output`.
pub async fn run(
    path: &Path,
    output: &Path,
    placement: &Placement,
    python: Option<PathBuf>,
    log: fn(&str),
) -> Result<BundleReport> {
    let bundle: Bundle<TaskJobs> = file::read(path, BundleKind::Jobs)?;
    let results = ResultsFile::create(output, bundle.id)?;
    let mut report = BundleReport::default();
    for jobs in bundle.tasks {
        let owner = jobs.owner;
        let OutboxManifest { archive, mut terms } = jobs.manifest;
        let count = text::count(chain::job_count(&jobs.chains), "job");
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
            surroundings: None,
            log,
        };
        let (pool, opened) = match Pool::open(config).await {
            Ok(open) => open,
            // A faulty task is a result, which its owner must hear.
            Err(fault) if fault.blame == Blame::Input => {
                results.add_task(TaskResults::audited(&owner, task, Err(fault)))?;
                report.count(&owner, 0);
                continue;
            }
            Err(fault) => {
                report.left_out.push(fault.at(&owner).explained());
                continue;
            }
        };
        let described = opened.described.as_ref();
        let described = described.map_or(task.clone(), |task| task.digest());
        results.add_task(TaskResults::audited(&owner, task, Ok(opened)))?;

        let chains = jobs.chains.iter();
        let ran = try_join_all(chains.map(|chain| run_chain(&pool, &described, chain, &results)));
        let ran = ran.await?;
        report.count(&owner, ran.iter().map(|chain| chain.jobs).sum());
        for fault in ran.into_iter().filter_map(|chain| chain.fault) {
            report.left_out.push(fault.at(&owner).explained());
        }
    }
    Ok(report)
}

#[derive(Default)]
struct ChainRun {
    /// How many jobs got a result.
    jobs: usize,
    /// The machine's fault that cut the chain short. It is no result, so its job stays queued.
    fault: Option<Error>,
}

async fn run_chain(
    pool: &Pool,
    task: &Digest,
    chain: &Chain,
    results: &ResultsFile<'_>,
) -> Result<ChainRun> {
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
        results.add_result(result)?;
        ran.jobs += 1;
    }
    Ok(ran)
}

/// The results so far. Each is saved as it arrives, because time on such a machine often runs out.
struct ResultsFile<'a> {
    path: &'a Path,
    bundle: RefCell<Bundle<TaskResults>>,
}

impl<'a> ResultsFile<'a> {
    /// Saves an empty bundle, so that a path that cannot be written fails before the work.
    fn create(path: &'a Path, id: u64) -> Result<Self> {
        let tasks = Vec::new();
        let bundle = RefCell::new(Bundle { id, tasks });
        let file = Self { path, bundle };
        file.save()?;
        Ok(file)
    }

    fn add_task(&self, task: TaskResults) -> Result<()> {
        self.bundle.borrow_mut().tasks.push(task);
        self.save()
    }

    /// The result belongs to the task that was added last.
    fn add_result(&self, result: CarriedResult) -> Result<()> {
        if let Some(task) = self.bundle.borrow_mut().tasks.last_mut() {
            task.results.push(result);
        }
        self.save()
    }

    fn save(&self) -> Result<()> {
        file::write(self.path, BundleKind::Results, &*self.bundle.borrow())
    }
}
