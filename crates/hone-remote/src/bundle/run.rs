//! Runs bundles' jobs on the machine that they were carried to, as many tasks at once as fit.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use hone_core::{Blame, Digest, Error, Result, Target, text};
use hone_judge::job::{Outcome, Terms};
use tokio::sync::Notify;

use super::chain::{self, CarriedResult, Chain};
use super::contents::{Bundle, TaskJobs, TaskResults};
use super::file::{self, BundleKind};
use super::report::BundleReport;
use super::results_file::ResultsFile;
use super::room::{self, Room};
use crate::placement::Placement;
use crate::pool::Pool;
use crate::runner::RunnerConfig;

pub struct RunOptions {
    pub placement: Placement,
    pub python: Option<PathBuf>,
    /// The most tasks that run at once on a device, if the user has said.
    pub parallel: Option<usize>,
    /// Whether Nsight Compute's report files go into the results.
    pub keeps_reports: bool,
    pub log: fn(&str),
}

/// One device, or all of them if there is only one task.
struct Lane {
    placement: Placement,
    room: Room,
    /// The size of each task that runs there, by its place in the bundle.
    running: RefCell<BTreeMap<usize, Option<u64>>>,
}

struct Trip<'a> {
    options: &'a RunOptions,
    results: RefCell<ResultsFile<'a>>,
    report: RefCell<BundleReport>,
    /// Wakes the loop when an audit has shown a task's size, which may leave room for another.
    resized: Notify,
}

/// Runs the jobs in the file at `path`, or in each bundle of that folder, and writes all their
/// results to `output`.
pub async fn run(path: &Path, output: &Path, options: &RunOptions) -> Result<BundleReport> {
    let Bundle { id, tasks } = read_jobs(path)?;
    let trip = Trip {
        options,
        results: RefCell::new(ResultsFile::create(output, id)?),
        report: RefCell::default(),
        resized: Notify::new(),
    };
    let lanes = lanes(&tasks, options);
    let mut waiting = Vec::from_iter(tasks.iter().enumerate());
    // The small ones fill whatever room the large ones leave.
    waiting.sort_by_key(|(_, jobs)| Reverse(jobs.bytes));
    let mut running = FuturesUnordered::new();
    loop {
        waiting.retain(|&(place, jobs)| {
            let with_room = lanes.iter().filter(|lane| lane.admits(jobs.bytes));
            let Some(lane) = with_room.min_by_key(|lane| lane.running.borrow().len()) else {
                return true;
            };
            lane.running.borrow_mut().insert(place, jobs.bytes);
            running.push(trip.run_task(place, jobs, lane));
            false
        });
        tokio::select! {
            ended = running.next() => match ended {
                Some(ended) => ended?,
                None => return Ok(trip.report.take()),
            },
            () = trip.resized.notified() => {}
        }
    }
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

fn lanes(tasks: &[TaskJobs], options: &RunOptions) -> Vec<Lane> {
    let is_for_gpu = |jobs: &TaskJobs| jobs.manifest.archive.task.target == Target::Cuda;
    let target = if tasks.iter().any(is_for_gpu) {
        Target::Cuda
    } else {
        Target::Cpu
    };
    let mut placements = vec![options.placement.clone()];
    let mut room = Room::ONE_TASK;
    if tasks.len() > 1 {
        placements = options.placement.lanes(target);
        if options.placement.is_local() {
            room = local_room(target, placements.len());
        }
    }
    room.tasks = options.parallel.unwrap_or(room.tasks);
    let lane = |placement| Lane {
        placement,
        room,
        running: RefCell::default(),
    };
    placements.into_iter().map(lane).collect()
}

fn local_room(target: Target, devices: usize) -> Room {
    let host = hone_device::cpu_facts();
    match target {
        Target::Cpu => Room::of(&host, None, devices),
        // If there is no GPU, each task's audit says so.
        Target::Cuda => hone_device::cuda::probe()
            .map_or(Room::ONE_TASK, |gpu| Room::of(&host, Some(&gpu), devices)),
    }
}

impl Lane {
    fn admits(&self, bytes: Option<u64>) -> bool {
        let running = Vec::from_iter(self.running.borrow().values().copied());
        self.room.admits(&running, bytes)
    }
}

impl Trip<'_> {
    async fn run_task(&self, place: usize, jobs: &TaskJobs, lane: &Lane) -> Result<()> {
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
        lane.running.borrow_mut().remove(&place);
        let seconds = self.results.borrow_mut().end(place)?;
        log(format!("done; its share is {}", text::duration(seconds)));
        Ok(())
    }

    async fn run_jobs(&self, place: usize, jobs: &TaskJobs, lane: &Lane) -> Result<()> {
        let archive = &jobs.manifest.archive;
        let config = RunnerConfig {
            digest: Some(Digest::of(archive)),
            archive: archive.clone(),
            terms: Terms {
                python: self.options.python.clone(),
                ..jobs.manifest.terms.clone()
            },
            placement: lane.placement.clone(),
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
        let described = opened.described.as_ref().unwrap_or(&archive.task);
        let bytes = room::bytes_to_judge(described);
        lane.running.borrow_mut().insert(place, bytes);
        self.resized.notify_one();
        let task = described.digest();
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
