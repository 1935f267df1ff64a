//! Runs bundles' jobs on the machine that they were carried to, several tasks at once.
//!
//! Each task's judge server waits for its own share of the device's memory, so only the host's cores
//! and memory are counted here.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use futures_util::future::try_join_all;
use hone_core::{Blame, DeviceFacts, Digest, Error, Result, Target, text};
use hone_judge::job::{Outcome, Terms};

use super::chain::{self, CarriedResult, Chain};
use super::contents::{Bundle, TaskJobs, TaskResults};
use super::file::{self, BundleKind};
use super::report::BundleReport;
use super::results_file::ResultsFile;
use crate::placement::Placement;
use crate::pool::Pool;
use crate::runner::RunnerConfig;

/// What one task's server, workers and compilers take of the host.
const CORES_PER_TASK: u32 = 2;
const HOST_BYTES_PER_TASK: u64 = 8 << 30;

pub struct RunOptions {
    pub placement: Placement,
    pub python: Option<PathBuf>,
    /// The most tasks that run at once on a device, if the user has said.
    pub parallel: Option<usize>,
    /// Whether Nsight Compute's report files go into the results.
    pub keeps_reports: bool,
    pub log: fn(&str),
}

struct Trip<'a> {
    options: &'a RunOptions,
    results: RefCell<ResultsFile<'a>>,
    report: RefCell<BundleReport>,
}

/// Runs the jobs in the file at `path`, or in each bundle of that folder, and writes all their
/// results to `output`.
pub async fn run(path: &Path, output: &Path, options: &RunOptions) -> Result<BundleReport> {
    let Bundle { id, tasks } = read_jobs(path)?;
    let trip = Trip {
        options,
        results: RefCell::new(ResultsFile::create(output, id)?),
        report: RefCell::default(),
    };
    let waiting = RefCell::new(tasks.iter().enumerate());
    let next = || waiting.borrow_mut().next();
    let work = async |lane| {
        while let Some((place, jobs)) = next() {
            trip.run_task(place, jobs, &lane).await?;
        }
        Ok::<_, Error>(())
    };
    try_join_all(lanes(&tasks, options).into_iter().map(work)).await?;
    Ok(trip.report.take())
}

fn read_jobs(path: &Path) -> Result<Bundle<TaskJobs>> {
    if !path.is_dir() {
        return file::read(path, BundleKind::Jobs);
    }
    let entries = fs_err::read_dir(path).map_err(Error::input)?;
    let mut files = Vec::from_iter(entries.flatten().map(|entry| entry.path()));
    files.retain(|file| file::holds(file, BundleKind::Jobs));
    files.sort();
    let mut ids = Vec::new();
    let mut tasks = Vec::new();
    for file in files {
        let bundle: Bundle<TaskJobs> = file::read(&file, BundleKind::Jobs)?;
        // A copy of a file asks for nothing new.
        if !ids.contains(&bundle.id) {
            ids.push(bundle.id);
            tasks.extend(bundle.tasks);
        }
    }
    let Some(id) = ids.into_iter().reduce(|a, b| a ^ b) else {
        let error = Error::input("it holds no bundle of jobs").at(path.display());
        return Err(error.hint("`hone bundle write` makes one"));
    };
    Ok(Bundle { id, tasks })
}

/// Tasks run one after another in a lane. Each has one device, unless a single task has them all.
fn lanes(tasks: &[TaskJobs], options: &RunOptions) -> Vec<Placement> {
    let placement = &options.placement;
    if tasks.len() < 2 {
        return vec![placement.clone()];
    }
    let is_for_gpu = |jobs: &TaskJobs| jobs.manifest.archive.task.target == Target::Cuda;
    let devices = if tasks.iter().any(is_for_gpu) {
        placement.lanes(Target::Cuda)
    } else {
        placement.lanes(Target::Cpu)
    };
    let count = match options.parallel {
        Some(parallel) => parallel * devices.len(),
        None if placement.is_local() => room_of(&hone_device::cpu_facts()).max(devices.len()),
        None => devices.len(),
    };
    devices.into_iter().cycle().take(count).collect()
}

/// How many tasks a host has the cores and the memory for.
fn room_of(host: &DeviceFacts) -> usize {
    let by_cores = u64::from(host.sm_count / CORES_PER_TASK);
    by_cores.min(host.memory_bytes / HOST_BYTES_PER_TASK) as usize
}

impl Trip<'_> {
    async fn run_task(&self, place: usize, jobs: &TaskJobs, lane: &Placement) -> Result<()> {
        let log = |line: String| (self.options.log)(&format!("{}: {line}", jobs.owner));
        let count = text::count(chain::job_count(&jobs.chains), "job");
        log(format!("opening the task, then up to {count}"));
        // The interpreter runs unconfined, so whoever wrote the bundle does not choose it.
        if let (Some(named), None) = (&jobs.manifest.terms.python, &self.options.python) {
            let named = text::quoted(&named.to_string_lossy());
            log(format!(
                "this machine's own Python is used; for the bundle's, add `--python {named}`"
            ));
        }
        self.results.borrow_mut().begin(place);
        self.run_jobs(place, jobs, lane).await?;
        let seconds = self.results.borrow_mut().end(place)?;
        log(format!("done; its share is {}", text::duration(seconds)));
        Ok(())
    }

    async fn run_jobs(&self, place: usize, jobs: &TaskJobs, lane: &Placement) -> Result<()> {
        let archive = &jobs.manifest.archive;
        let config = RunnerConfig {
            digest: Some(Digest::of(archive)),
            archive: archive.clone(),
            terms: Terms {
                python: self.options.python.clone(),
                ..jobs.manifest.terms.clone()
            },
            placement: lane.clone(),
            surroundings: None,
            log: self.options.log,
        };
        let add_audit = |audit| {
            let audited = TaskResults::audited(jobs, audit);
            self.results.borrow_mut().add_audit(place, audited)
        };
        let (pool, opened) = match Pool::open(config).await {
            Ok(open) => open,
            // A faulty task is a result, which its owner must hear.
            Err(fault) if fault.blame == Blame::Input => {
                self.report.borrow_mut().count(&jobs.owner, 0);
                return add_audit(Err(fault));
            }
            Err(fault) => {
                self.leave_out(jobs, fault);
                return Ok(());
            }
        };
        let task = opened.described.as_ref().unwrap_or(&archive.task).digest();
        add_audit(Ok(opened))?;

        let chains = jobs.chains.iter();
        let ran = chains.map(|chain| self.run_chain(place, &pool, &task, chain));
        let ran = try_join_all(ran).await?;
        let count = ran.iter().map(|chain| chain.jobs).sum();
        self.report.borrow_mut().count(&jobs.owner, count);
        for fault in ran.into_iter().filter_map(|chain| chain.fault) {
            self.leave_out(jobs, fault);
        }
        // Dropping a pool waits for its server to end, and the other tasks must not wait too.
        let _ = tokio::task::spawn_blocking(move || drop(pool)).await;
        Ok(())
    }

    fn leave_out(&self, jobs: &TaskJobs, fault: Error) {
        let why = fault.at(&jobs.owner).explained();
        self.report.borrow_mut().left_out.push(why);
    }

    async fn run_chain(
        &self,
        place: usize,
        pool: &Pool,
        task: &Digest,
        chain: &Chain,
    ) -> Result<ChainRun> {
        let mut ran = ChainRun::default();
        let mut left = chain.clone();
        while let Some(job) = left.first() {
            let mut done = match pool.run(job).await {
                Err(fault) if fault.blame == Blame::Machine => {
                    ran.fault = Some(fault);
                    break;
                }
                done => done,
            };
            if let Ok((Outcome::Profiled(profiled), _)) = &mut done
                && let Ok(profiled) = &mut **profiled
                && !self.options.keeps_reports
            {
                profiled.report = None;
            }
            let result = CarriedResult {
                question: job.question(),
                address: job.address(task),
                done,
            };
            left = chain::remainder(&left, &result);
            self.results.borrow_mut().add_result(place, result)?;
            ran.jobs += 1;
        }
        Ok(ran)
    }
}

#[derive(Default)]
struct ChainRun {
    /// How many jobs got a result.
    jobs: usize,
    /// The machine's fault that cut the chain short. It is no result, so its job stays queued.
    fault: Option<Error>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_host_runs_tasks_side_by_side_until_its_cores_or_its_memory_run_out() {
        let room = |cores, gib: u64| {
            room_of(&DeviceFacts {
                sm_count: cores,
                memory_bytes: gib << 30,
                ..hone_device::cpu_facts()
            })
        };
        assert_eq!([room(16, 128), room(16, 24)], [8, 3]);
    }
}
