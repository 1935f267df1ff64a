//! The judge as its callers see it, wherever its jobs run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hone_core::profile::Resources;
use hone_core::verdict::{Rejection, Verdict};
use hone_core::{Candidate, Context, Digest, Error, Result, Task};
use hone_judge::archive::TaskArchive;
use hone_judge::job::{
    Evaluation, Job, Opened, Outcome, ProfileRequest, Profiled, Site, SweepRequest, Terms, Trial,
};
use rustix::process::DumpableBehavior;

use crate::bundle::build_here::build_here;
use crate::bundle::outbox::{self, Outbox};
use crate::packing::{self, Kernels};
use crate::placement::{Place, Placement};
use crate::pool::Pool;
use crate::runner::RunnerConfig;
use crate::warm::Surroundings;

const FIRST_NONSTANDARD_DESCRIPTOR: i32 = 3;

/// Where a judge's jobs run.
pub struct Venue {
    pub placement: Placement,
    /// The folder in which jobs wait, if they are carried in bundles.
    pub outbox: PathBuf,
    /// Jobs to send with the first bundle, beside the task's audit.
    pub prefetch: Vec<Prefetch>,
    /// The judge may be left running for a later command, or be one that was.
    pub is_kept_warm: bool,
    /// Receives a line about each queue and each lost connection.
    pub log: fn(&str),
}

impl Default for Venue {
    fn default() -> Self {
        Self {
            placement: Placement::default(),
            outbox: PathBuf::new(),
            prefetch: Vec::new(),
            is_kept_warm: false,
            log: |_| {},
        }
    }
}

/// Jobs that the caller expects to ask for, so that one bundle can carry them all.
pub struct Prefetch {
    /// A later prefetch with the same label replaces this one.
    pub label: String,
    /// Each job runs only if every verdict before it was a win. A profile needs only a correct one.
    pub jobs: Vec<Job>,
}

/// What a judge says when it is asked for something.
#[must_use]
pub enum JobAnswer<T> {
    Done(T),
    /// The job is now in the outbox. Ask again once a bundle has brought its result back.
    Deferred,
}

impl<T> JobAnswer<T> {
    /// The result, for a caller that cannot come back for it later.
    pub fn required(self) -> Result<T> {
        match self {
            Self::Done(result) => Ok(result),
            Self::Deferred => Err(Error::input("this command cannot go by bundle")
                .hint("run it on the GPU's machine, or name another place with `--on`")),
        }
    }
}

/// A job's result. A whole job runs on one device.
pub struct Completed<T> {
    pub outcome: T,
    /// The device that it ran on.
    pub site: Arc<Site>,
    /// The hash of the job and its task.
    pub address: Digest,
}

/// Judges candidates for one task, as many at once as it has devices. Dropping it ends its judge
/// servers and all their workers.
pub struct Judge {
    backend: Backend,
    task: Arc<Task>,
    task_hash: Digest,
    site: Arc<Site>,
}

enum Backend {
    Pool(Pool),
    Outbox(Outbox),
}

impl Judge {
    /// Audits the task, unless the audit has to travel in a bundle. A faulty task is an error.
    pub async fn open_or_defer(
        task: Task,
        terms: Terms,
        options: Venue,
    ) -> Result<JobAnswer<Self>> {
        // Where Landlock is missing, this still hides our environment, and its keys, from kernels.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .doing("hiding the environment")?;
        let task = Arc::new(task);
        if !options.placement.is_bundle() {
            let (pool, opened) = open_pool(&task, terms, options).await?;
            let judge = Self::new(Backend::Pool(pool), task, opened);
            return Ok(JobAnswer::Done(judge));
        }
        let outbox = Outbox::open(options.outbox, &task, &terms)?;
        let Some(audit) = outbox.audit()? else {
            for Prefetch { label, jobs } in &options.prefetch {
                outbox.enqueue(label, jobs)?;
            }
            return Ok(JobAnswer::Deferred);
        };
        let opened = audit.inspect_err(|_| outbox::discard(outbox.folder()))?;
        let judge = Self::new(Backend::Outbox(outbox), task, opened);
        Ok(JobAnswer::Done(judge))
    }

    /// As [`Self::open_or_defer`], for a caller that never uses bundles.
    pub async fn open(task: Task, terms: Terms, options: Venue) -> Result<Self> {
        Self::open_or_defer(task, terms, options).await?.required()
    }

    fn new(backend: Backend, task: Arc<Task>, opened: Opened) -> Self {
        let task = opened.described.unwrap_or(task);
        Self {
            backend,
            task_hash: task.digest(),
            task,
            site: opened.site,
        }
    }

    /// The task, with the arguments that running its script has shown.
    pub fn task(&self) -> &Arc<Task> {
        &self.task
    }

    /// The first device on which the task was audited.
    pub fn site(&self) -> &Arc<Site> {
        &self.site
    }

    /// How many jobs can run at once, as far as is known yet.
    pub fn devices(&self) -> usize {
        match &self.backend {
            Backend::Pool(pool) => pool.slots(),
            Backend::Outbox(_) => 1,
        }
    }

    /// Leaves a local judge server running for the run's next command, for a while, and only while
    /// the file `ledger` exists. This judge must be given no more jobs.
    pub fn keep_warm(&self, ledger: &Path) {
        if let Backend::Pool(pool) = &self.backend {
            pool.keep_warm(&self.task_hash, ledger);
        }
    }

    /// Waits while no device is available.
    pub async fn until_unpaused(&self) {
        if let Backend::Pool(pool) = &self.backend {
            pool.until_unpaused().await;
        }
    }

    /// Waits until no judge server is running, so that a job could only wait in a queue.
    pub async fn until_none_is_open(&self) {
        match &self.backend {
            Backend::Pool(pool) => pool.until_none_is_open().await,
            Backend::Outbox(_) => std::future::pending().await,
        }
    }

    /// Puts jobs in the next bundle before they are asked for. Without bundles it does nothing.
    pub fn prefetch(&self, prefetch: &Prefetch) -> Result<()> {
        match &self.backend {
            Backend::Pool(_) => Ok(()),
            Backend::Outbox(outbox) => outbox.enqueue(&prefetch.label, &prefetch.jobs),
        }
    }

    /// Whether a bundle has brought this job's result. Asking does not queue the job.
    pub fn has_carried(&self, job: &Job) -> bool {
        matches!(&self.backend, Backend::Outbox(outbox) if outbox.has_result(job))
    }

    /// This task's share of the machine's time, on each trip that its bundles have made.
    pub fn trip_seconds(&self) -> Result<Vec<f64>> {
        match &self.backend {
            Backend::Pool(_) => Ok(Vec::new()),
            Backend::Outbox(outbox) => outbox.trip_seconds(),
        }
    }

    /// Makes `folder` the outbox. A judge that uses no bundles discards whatever waits there.
    pub fn move_outbox(&mut self, folder: &Path) -> Result<()> {
        match &mut self.backend {
            Backend::Pool(_) => outbox::discard(folder),
            Backend::Outbox(outbox) => outbox.move_to(folder)?,
        }
        Ok(())
    }

    pub async fn evaluate(&self, evaluation: Evaluation) -> Result<JobAnswer<Completed<Verdict>>> {
        self.ask(Job::Judge(evaluation), |outcome| match outcome {
            Outcome::Verdict(verdict) => Some(*verdict),
            _ => None,
        })
        .await
    }

    /// As [`Self::evaluate`], for a caller that never uses bundles.
    pub async fn judge(&self, evaluation: Evaluation) -> Result<Completed<Verdict>> {
        self.evaluate(evaluation).await?.required()
    }

    /// The outcome is each kernel's resources, or the rejection if the candidate does not build.
    pub async fn build(
        &self,
        candidate: Candidate,
    ) -> Result<JobAnswer<Completed<Result<Vec<Resources>, Rejection>>>> {
        self.ask(Job::Build { candidate }, |outcome| match outcome {
            Outcome::Built(built) => Some(built.map(Option::unwrap_or_default)),
            _ => None,
        })
        .await
    }

    pub async fn profile(
        &self,
        request: ProfileRequest,
    ) -> Result<JobAnswer<Completed<Result<Profiled, Rejection>>>> {
        self.ask(Job::Profile(request), |outcome| match outcome {
            Outcome::Profiled(profiled) => Some(*profiled),
            _ => None,
        })
        .await
    }

    /// The outcome is the trials of every stage of the halving, in order.
    pub async fn sweep(&self, request: SweepRequest) -> Result<JobAnswer<Completed<Vec<Trial>>>> {
        self.ask(Job::Sweep(request), |outcome| match outcome {
            Outcome::Trials(trials) => Some(trials),
            _ => None,
        })
        .await
    }

    /// The outcome of a job that need not travel.
    fn at_home(&self, outbox: &Outbox, job: &Job) -> Result<Option<Outcome>> {
        let Job::Build { candidate } = job else {
            return Ok(None);
        };
        let terms = outbox.manifest()?.map(|manifest| manifest.terms);
        Ok(terms.and_then(|terms| build_here(&self.task, &self.site, &terms, candidate)))
    }

    /// `unpack` gives `None` for the outcome of another kind of job.
    async fn ask<T>(
        &self,
        job: Job,
        unpack: fn(Outcome) -> Option<T>,
    ) -> Result<JobAnswer<Completed<T>>> {
        let ((outcome, site), address) = match &self.backend {
            Backend::Pool(pool) => (pool.run(&job).await?, job.address(&self.task_hash)),
            Backend::Outbox(outbox) => match self.at_home(outbox, &job)? {
                Some(outcome) => (
                    (outcome, Arc::clone(&self.site)),
                    job.address(&self.task_hash),
                ),
                None => match outbox.result_or_enqueue(&job)? {
                    Some(result) => (result.done?, result.address),
                    None => return Ok(JobAnswer::Deferred),
                },
            },
        };
        let outcome = unpack(outcome).ok_or_else(|| {
            Error::machine("the judge server answered another job than it was given")
        })?;
        Ok(JobAnswer::Done(Completed {
            outcome,
            site,
            address,
        }))
    }
}

async fn open_pool(task: &Arc<Task>, terms: Terms, options: Venue) -> Result<(Pool, Opened)> {
    let is_remote = |place: &Place| matches!(place, Place::Ssh(_) | Place::Slurm(_));
    let (archive, digest) = if options.placement.on.iter().any(is_remote) {
        let archive = packing::pack(Arc::clone(task), Kernels::Any)?;
        let digest = Digest::of(&archive);
        (archive, Some(digest))
    } else {
        (TaskArchive::bare(Arc::clone(task)), None)
    };
    let mut surroundings = None;
    if options.is_kept_warm {
        surroundings = Surroundings::now(task, &terms, &options.placement);
    }
    if surroundings.is_some() {
        // A runner that outlives us must not hold what our caller gave us, such as a locked file.
        close_fds::set_fds_cloexec_threadsafe(FIRST_NONSTANDARD_DESCRIPTOR, &[]);
    }
    Pool::open(RunnerConfig {
        archive,
        digest,
        terms,
        placement: options.placement,
        surroundings,
        log: options.log,
    })
    .await
}
