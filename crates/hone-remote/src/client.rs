//! The caller's end of the judge.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use hone_core::verdict::{Rejection, Verdict};
use hone_core::{Candidate, Context, Digest, Error, Result, Task};
use hone_judge::archive::TaskArchive;
use hone_judge::job::{
    Evaluation, Job, Opened, Outcome, ProfileRequest, Profiled, Site, SweepRequest, Terms, Trial,
};
use rustix::process::DumpableBehavior;

use crate::bundle::outbox::{self, Outbox};
use crate::needed::Kernels;
use crate::pool::{Order, Pool};
use crate::{Place, Placement, bundle};

/// Where a judge's jobs run.
pub struct Venue {
    pub placement: Placement,
    /// Where they wait, if they are carried in bundles.
    pub outbox: PathBuf,
    /// Jobs that will be asked for, each list [by its label](Judge::foresee). They travel with the
    /// first bundle.
    pub foreseen: Vec<(String, Vec<Job>)>,
    /// Is told of queues and lost connections.
    pub tell: fn(&str),
}

impl Default for Venue {
    fn default() -> Self {
        Self {
            placement: Placement::default(),
            outbox: PathBuf::new(),
            foreseen: Vec::new(),
            tell: |_| {},
        }
    }
}

/// Judges candidates for one task, as many at once as it has devices. Dropping it ends its judge
/// servers and all their workers.
pub struct Judge {
    hands: Hands,
    task: Arc<Task>,
    task_hash: Digest,
    site: Arc<Site>,
}

enum Hands {
    Pool(Pool),
    Outbox(Outbox),
}

/// What came of a job. All of a job is done on one device.
pub struct Done<T> {
    pub outcome: T,
    pub site: Arc<Site>,
    pub address: Digest,
}

impl Judge {
    /// Audits the task. A faulty one is an error.
    pub async fn open(
        task: Task,
        terms: Terms,
        Venue {
            placement,
            outbox,
            foreseen,
            tell,
        }: Venue,
    ) -> Result<Self> {
        // Where Landlock is missing, this still hides our environment, and its keys, from kernels.
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
            .doing("hiding the environment")?;
        let task = Arc::new(task);
        let (
            hands,
            Opened {
                site, described, ..
            },
        ) = if placement.is_bundle() {
            let outbox = Outbox::open(outbox, &task, &terms)?;
            let Some(opened) = outbox.opened()? else {
                foreseen
                    .iter()
                    .try_for_each(|(label, jobs)| outbox.want(label, jobs))?;
                return Err(outbox::waiting());
            };
            let opened = opened.inspect_err(|_| bundle::forget(&outbox.0))?;
            (Hands::Outbox(outbox), opened)
        } else {
            let is_far = placement
                .on
                .iter()
                .any(|place| matches!(place, Place::Ssh(_) | Place::Slurm(_)));
            let archive = if is_far {
                crate::needed::pack(Arc::clone(&task), Kernels::Any)?
            } else {
                TaskArchive::bare(Arc::clone(&task))
            };
            let digest = is_far.then(|| Digest::of(&archive));
            let (pool, opened) = Pool::open(Order {
                archive,
                digest,
                terms,
                placement,
                tell,
            })
            .await?;
            (Hands::Pool(pool), opened)
        };
        let task = described.unwrap_or(task);
        Ok(Self {
            hands,
            task_hash: task.digest(),
            task,
            site,
        })
    }

    /// The task, with the arguments that running its script has shown.
    pub fn task(&self) -> &Arc<Task> {
        &self.task
    }

    /// The first at which the task was audited.
    pub fn site(&self) -> &Arc<Site> {
        &self.site
    }

    /// How many jobs can be done at once, as far as is known yet.
    pub fn devices(&self) -> usize {
        if let Hands::Pool(pool) = &self.hands {
            pool.seats()
        } else {
            1
        }
    }

    /// Waits while no device can be had.
    pub async fn until_unpaused(&self) {
        if let Hands::Pool(pool) = &self.hands {
            pool.until_unpaused().await;
        }
    }

    /// Waits until a job could only stand in a queue.
    pub async fn until_none_is_open(&self) {
        match &self.hands {
            Hands::Pool(pool) => pool.until_none_is_open().await,
            Hands::Outbox(_) => std::future::pending().await,
        }
    }

    /// Says that the first of `jobs` will be asked for, and each of the others if the verdicts
    /// before it are wins, so that one bundle can carry them all. They take the place of any
    /// that were foreseen under this label.
    pub fn foresee(&self, label: &str, jobs: &[Job]) -> Result<()> {
        if let Hands::Outbox(outbox) = &self.hands {
            outbox.want(label, jobs)
        } else {
            Ok(())
        }
    }

    /// Keeps what waits for bundles, and what they have brought, in `folder` from now on.
    pub fn move_outbox(&mut self, folder: &Path) -> Result<()> {
        match &mut self.hands {
            Hands::Outbox(outbox) if outbox.0 != folder => {
                fs_err::rename(&outbox.0, folder)?;
                outbox.0 = folder.into();
            }
            Hands::Outbox(_) => {}
            Hands::Pool(_) => bundle::forget(folder),
        }
        Ok(())
    }

    pub async fn judge(&self, evaluation: Evaluation) -> Result<Done<Verdict>> {
        self.ask(Job::Judge(evaluation), |outcome| {
            if let Outcome::Verdict(it) = outcome {
                Some(*it)
            } else {
                None
            }
        })
        .await
    }

    pub async fn build(&self, candidate: &Candidate) -> Result<Done<Result<(), Rejection>>> {
        let job = Job::Build {
            candidate: candidate.clone(),
        };
        self.ask(job, |outcome| {
            if let Outcome::Built(it) = outcome {
                Some(it)
            } else {
                None
            }
        })
        .await
    }

    pub async fn profile(
        &self,
        profile_request: ProfileRequest,
    ) -> Result<Done<Result<Profiled, Rejection>>> {
        self.ask(Job::Profile(profile_request), |outcome| {
            if let Outcome::Profiled(it) = outcome {
                Some(*it)
            } else {
                None
            }
        })
        .await
    }

    /// The trials of every rung, in order.
    pub async fn screen(&self, sweep_request: SweepRequest) -> Result<Done<Vec<Trial>>> {
        self.ask(Job::Screen(sweep_request), |outcome| {
            if let Outcome::Trials(it) = outcome {
                Some(it)
            } else {
                None
            }
        })
        .await
    }

    async fn ask<T>(&self, job: Job, expected: fn(Outcome) -> Option<T>) -> Result<Done<T>> {
        let ((outcome, site), address) = match &self.hands {
            Hands::Pool(pool) => (pool.run(&job).await?, job.address(&self.task_hash)),
            Hands::Outbox(outbox) => outbox.ask(&job)?,
        };
        let outcome = expected(outcome)
            .ok_or_else(|| Error::machine("the oracle answered another job than it was given"))?;
        Ok(Done {
            outcome,
            site,
            address,
        })
    }
}
