//! A session: an open run and its judge. Every proposer, built in or outside, works through this.
//!
//! Several rounds share it, on one thread. They overlap while models think, and on as many devices
//! as the judge has.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hone_core::{Context, Environment, Error, Result, Task};
use hone_judge::job::{Audit, Site, Terms, fresh_seed};
use hone_ledger::{Home, Ledger, Round, Run, Version};
use hone_remote::{Judge, Venue};
use tokio::sync::Mutex;

use crate::lineage::Lineages;
use crate::model::Client;
use crate::purse::Purse;
use crate::redactor::Redactor;
use crate::research::Shelf;
use crate::{Ending, Event, Settings, SoFar, Watcher, foresight, waiting_start};

const DEFAULT_VERDICT: Duration = Duration::from_secs(10);

pub struct Session<'a> {
    pub task: Arc<Task>,
    pub run: Run,
    pub settings: Settings,
    /// On the first device. Any others are of its kind.
    pub audit: Audit,
    pub environment: Environment,
    pub home: Home,
    pub(crate) judge: Judge,
    pub(crate) reviewer: Option<Client>,
    pub(crate) reader: Option<Client>,
    pub(crate) shelf: OnceCell<Shelf>,
    pub(crate) purse: Purse,
    pub(crate) redactor: Redactor,
    /// Verdicts share it, so that the judge server works out each answer once. Promotions get
    /// fresh ones.
    pub(crate) seed: u64,
    /// Each device that has been audited, with its row in the ledger.
    pub(crate) sites: RefCell<Vec<(Arc<Site>, u32)>>,
    /// One has turned up with another driver, or other tools, than the one before it.
    pub(crate) has_moved: Cell<bool>,
    /// Whoever holds it knows that the best will not change.
    pub(crate) promoting: Mutex<()>,
    pub(crate) profiling: Mutex<()>,
    /// What the rounds that can no longer change have come to.
    pub(crate) settled_lineages: RefCell<Lineages>,
    /// The attempts that were pending, and have been settled since.
    pub(crate) arrivals: RefCell<Vec<u32>>,
    pub(crate) longest_verdict: Cell<Duration>,
    pub(crate) longest_promotion: Cell<Duration>,
    watcher: Watcher<'a>,
    deadline: Option<Instant>,
    /// One round has met an ending, and the others are to stop too.
    halt: tokio::sync::watch::Sender<Option<Ending>>,
}

impl<'a> Session<'a> {
    /// Nothing is written for a task that fails its audit.
    pub async fn create(
        home: &Home,
        task: Task,
        settings: Settings,
        watcher: Watcher<'a>,
    ) -> Result<Self> {
        let (seed, from_scratch) = (fresh_seed(), settings.from_scratch);
        let stored = serde_json::to_value(settings.redacted()).doing("storing the settings")?;
        let owner = waiting_start::owner(&task);
        let run = |task: &Task| home.create_run(task, &stored, seed, from_scratch);
        Self::open(home, task, settings, (seed, &owner), watcher, run).await
    }

    pub async fn resume(
        home: &Home,
        ledger: Ledger,
        settings: Settings,
        watcher: Watcher<'a>,
    ) -> Result<Self> {
        ledger.check_task()?;
        let (task, record) = (ledger.task()?, ledger.record()?);
        let run = Run::resume(home, ledger)?;
        // Even if it has to wait for its new place, that is where it is from now on.
        if settings.placement.is_bundle() {
            reviewer_and_reader(&settings)?;
            run.set_settings(&settings.redacted())?;
        }
        let session = Self::open(
            home,
            task,
            settings,
            (record.seed, &record.run),
            watcher,
            |_| Ok(run),
        )
        .await?;
        session.catch_up().await?;
        Ok(session)
    }

    /// `owner` names the outbox, until there is a run to name it.
    async fn open(
        home: &Home,
        task: Task,
        settings: Settings,
        (seed, owner): (u64, &str),
        watcher: Watcher<'a>,
        run: impl FnOnce(&Task) -> Result<Run>,
    ) -> Result<Self> {
        let deadline = settings
            .budget
            .time
            .and_then(|time| Instant::now().checked_add(time));
        let (reviewer, reader) = reviewer_and_reader(&settings)?;
        let redactor = if settings.from_scratch {
            Redactor::over(&task)?
        } else {
            Redactor::default()
        };
        (watcher.tell)(Event::Working(
            "checking the task and timing its baseline".into(),
        ));
        let terms = Terms {
            limits: settings.limits,
            python: settings.python.clone(),
            stack: settings.language,
            seed,
            ..Terms::default()
        };
        let (placement, foreseen) = (
            settings.placement.clone(),
            foresight::at_opening(&task, &settings, seed),
        );
        let (start, is_local) = (Instant::now(), placement.is_local());
        let opening = Judge::open(
            task,
            terms,
            Venue {
                placement,
                outbox: home.outbox(owner),
                foreseen,
                tell: watcher.aside,
            },
        );
        let mut judge = tokio::select! {
            biased;
            judge = opening => judge?,
            () = out_of_patience(&watcher, deadline), if !is_local => return Err(no_machine()),
        };
        let (task, site) = (Arc::clone(judge.task()), Arc::clone(judge.site()));
        if task.is_random() && !settings.go_on {
            return Err(Error::input(
                "the task is random, so only kernels that draw the very numbers that torch does \
                 can be judged",
            )
            .hint(
                "put the model in eval mode, or pass the random numbers in as an input; `--go-on` \
                 runs it as it is",
            ));
        }
        let run = run(&task)?;
        judge.move_outbox(&home.outbox(run.id()))?;
        waiting_start::forget(&home.outbox(run.id()));
        run.set_settings(&settings.redacted())?;
        (watcher.tell)(Event::Opened {
            run: run.id(),
            environment: &site.environment,
        });
        site.audit
            .evidence
            .remarks()
            .into_iter()
            .for_each(|remark| (watcher.tell)(Event::Note(remark)));
        // Time in a queue says nothing of how long a verdict takes.
        let opening = if is_local {
            start.elapsed()
        } else {
            start.elapsed().min(DEFAULT_VERDICT)
        };
        let session = Self {
            longest_verdict: Cell::new(opening),
            longest_promotion: Cell::new(opening),
            settled_lineages: RefCell::new(Lineages::new(settings.tries)),
            home: home.clone(),
            purse: Purse::default(),
            halt: Default::default(),
            sites: RefCell::default(),
            arrivals: RefCell::default(),
            has_moved: Cell::new(false),
            promoting: Mutex::default(),
            profiling: Mutex::default(),
            audit: site.audit.clone(),
            environment: site.environment.clone(),
            shelf: OnceCell::new(),
            deadline,
            judge,
            task,
            run,
            settings,
            reviewer,
            reader,
            redactor,
            seed,
            watcher,
        };
        session.environment_row(&site)?;
        Ok(session)
    }

    /// How many rounds may be open at once.
    pub(crate) fn parallel(&self) -> u32 {
        let usual = || {
            if let crate::Agent::Model(_) = self.settings.agent {
                3.max(self.judge.devices() as u32)
            } else {
                1
            }
        };
        self.settings.parallel.unwrap_or_else(usual)
    }

    pub fn tell(&self, event: Event) {
        (self.watcher.tell)(event);
    }

    pub(crate) fn announce(&self, round: &Round, of: Option<u32>) -> Result<()> {
        let ledger = self.run.ledger();
        let speedup = ledger
            .optimizations()?
            .iter()
            .map(|rung| rung.ratio.speedup)
            .reduce(|a, b| a * b);
        let so_far = SoFar {
            speedup,
            cost: ledger.settled_cost()?,
            deadline: self.deadline,
        };
        self.tell(Event::Round {
            number: round.number,
            of,
            direction: round.direction.as_deref(),
            so_far,
        });
        Ok(())
    }

    pub(crate) fn note(&self, note: impl Into<String>) {
        self.tell(Event::Note(note.into()));
    }

    /// When new work must end, to leave time for the attempts in hand, one promotion, a dispatcher,
    /// and the last races.
    fn last_orders(&self) -> Option<Instant> {
        let (verdict, promotion) = (self.longest_verdict.get(), self.longest_promotion.get());
        let dispatcher = (verdict + promotion) * u32::from(self.task.workloads.len() > 1);
        let reserve = verdict * (self.parallel().div_ceil(self.judge.devices().max(1) as u32) + 1)
            + promotion * 2
            + dispatcher;
        self.deadline?
            .checked_sub(reserve.min(self.settings.budget.time? / 2))
    }

    /// Why nothing new should be begun, if that is so.
    pub fn must_stop(&self) -> Option<Ending> {
        let interrupted = self
            .watcher
            .interrupt
            .borrow()
            .then_some(Ending::Interrupted);
        let late = self
            .last_orders()
            .filter(|moment| Instant::now() >= *moment)
            .map(|_| Ending::Time);
        interrupted.or(late).or(*self.halt.borrow())
    }

    pub(crate) fn halt(&self, ending: Ending) {
        self.halt.send_replace(Some(ending));
    }

    /// Waits for `work`, unless the run must stop first. A job of the judge's is
    /// [attended](Self::attend) instead.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Ending> {
        let (mut interrupt, mut halt, last) = (
            self.watcher.interrupt.clone(),
            self.halt.subscribe(),
            self.last_orders(),
        );
        tokio::select! {
            biased;
            done = work => Ok(done),
            Ok(_) = interrupt.wait_for(|interrupted| *interrupted) => Err(Ending::Interrupted),
            Ok(ending) = halt.wait_for(Option::is_some) => Err(ending.unwrap_or(Ending::Failed)),
            () = tokio::time::sleep_until(last.unwrap_or_else(Instant::now).into()), if last.is_some() => Err(Ending::Time),
        }
    }

    /// Whether a proposer may see it.
    pub fn shows(&self, version: &Version) -> bool {
        version.attempt.is_some() || !self.settings.from_scratch
    }

    /// Waits for a job of the judge's. One that has a device is always finished, and one that could
    /// only stand in a queue is given up when the run must stop.
    pub(crate) async fn attend<T>(&self, job: impl Future<Output = Result<T>>) -> Result<T> {
        let given_up = async {
            out_of_patience(&self.watcher, self.deadline).await;
            self.judge.until_none_is_open().await;
        };
        tokio::select! { biased; done = job => done, () = given_up => Err(no_machine()) }
    }
}

async fn out_of_patience(watcher: &Watcher<'_>, deadline: Option<Instant>) {
    let mut interrupt = watcher.interrupt.clone();
    tokio::select! {
        Ok(_) = interrupt.wait_for(|interrupted| *interrupted) => {}
        () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now).into()), if deadline.is_some() => {}
        () = std::future::pending() => {}
    }
}

fn no_machine() -> Error {
    Error::waiting("no machine had come by then")
        .hint("ask again, with more `--time` if that ran out")
}

/// Settings for which this fails are never stored.
fn reviewer_and_reader(settings: &Settings) -> Result<(Option<Client>, Option<Client>)> {
    let client = |model: &Option<_>| {
        model
            .as_ref()
            .map(|model| Client::new(model, settings.budget))
            .transpose()
    };
    Ok((client(&settings.reviewer)?, client(&settings.reader)?))
}
