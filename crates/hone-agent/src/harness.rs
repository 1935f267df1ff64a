//! Opening a run, and putting together the parts that the loop works with.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hone_core::{Error, Result, Task};
use hone_judge::job::{Terms, fresh_seed};
use hone_ledger::{Home, Ledger, Run};
use hone_llm::ModelClient;
use hone_remote::{Judge, Venue};

use crate::active_run::ActiveRun;
use crate::budget::spending::{Spending, client_within};
use crate::budget::stop::{StopSignal, interrupt_or_deadline};
use crate::budget::time::{SystemClock, TimeBudget};
use crate::evaluation::evaluator::Evaluator;
use crate::evaluation::prefetch;
use crate::event::{Event, Watcher};
use crate::halt::{Deferral, Halt, done_or_deferred};
use crate::planning::planner::Planner;
use crate::redactor::Redactor;
use crate::research::researcher::Researcher;
use crate::settings::{Agent, Settings};
use crate::waiting_start;

/// The first guess at a remote verdict's time is at most this, since opening may include a queue.
const MAX_REMOTE_VERDICT_GUESS: Duration = Duration::from_secs(10);

/// The parts of an open run. Rounds share them on one thread, and overlap while they wait for
/// models and devices.
pub struct Harness {
    pub run: Rc<ActiveRun>,
    pub(crate) stop: Rc<StopSignal>,
    pub(crate) spending: Spending,
    pub(crate) evaluator: Evaluator,
    pub(crate) planner: Planner,
    pub(crate) researcher: Researcher,
    pub(crate) reviewer: Option<ModelClient>,
    pub(crate) reader: Option<ModelClient>,
    /// Attempts that an earlier command left pending, and that this one has settled but not shown.
    pub(crate) settled_late: RefCell<Vec<u32>>,
}

/// What a run is opened with, apart from its task and its ledger.
struct Opening<'a> {
    home: &'a Home,
    settings: Settings,
    seed: u64,
    /// The name of the outbox, until there is a run to name it.
    outbox: String,
    watcher: Watcher,
}

impl Harness {
    /// Nothing is written for a task that fails its audit.
    pub async fn create(
        home: &Home,
        task: Task,
        settings: Settings,
        watcher: Watcher,
    ) -> Result<Self, Halt> {
        let seed = fresh_seed();
        let from_scratch = settings.from_scratch;
        let stored = settings.redacted();
        let opening = Opening {
            home,
            settings,
            seed,
            outbox: waiting_start::outbox_name(&task),
            watcher,
        };
        let create_run = |task: &Task| home.create_run(task, &stored, seed, from_scratch);
        opening.open(task, create_run).await
    }

    pub(crate) async fn reopen(
        home: &Home,
        ledger: Ledger,
        settings: Settings,
        watcher: Watcher,
    ) -> Result<Self, Halt> {
        ledger.check_task()?;
        let task = ledger.task()?;
        let record = ledger.record()?;
        let store = Run::resume(home, ledger)?;
        // The run moves to bundles now, even though its audit there may be deferred.
        if settings.placement.is_bundle() {
            reviewer_and_reader(&settings)?;
            store.set_settings(&settings.redacted())?;
        }
        let opening = Opening {
            home,
            settings,
            seed: record.seed,
            outbox: record.run,
            watcher,
        };
        opening.open(task, |_| Ok(store)).await
    }
}

impl Opening<'_> {
    /// `store_for` is called once the task has passed its audit.
    async fn open(
        self,
        task: Task,
        store_for: impl FnOnce(&Task) -> Result<Run>,
    ) -> Result<Harness, Halt> {
        let time = TimeBudget::start(self.settings.budget.time, SystemClock);
        let (reviewer, reader) = reviewer_and_reader(&self.settings)?;
        let redactor = if self.settings.from_scratch {
            Redactor::over(&task)?
        } else {
            Redactor::default()
        };
        let mut judge = self.open_judge(task, &time).await?;
        let task = Arc::clone(judge.task());
        if task.is_random() && !self.settings.go_on {
            return Err(random_task().into());
        }

        let store = store_for(&task)?;
        let outbox = self.home.outbox(store.id());
        judge.move_outbox(&outbox)?;
        waiting_start::forget(&outbox);
        store.set_settings(&self.settings.redacted())?;
        let run = Rc::new(ActiveRun {
            task,
            settings: self.settings,
            home: self.home.clone(),
            store,
            judge,
            redactor,
            seed: self.seed,
            watcher: self.watcher,
        });
        run.emit(Event::Opened {
            run: run.store.id(),
            environment: &run.judge.site().environment,
        });

        // Until there has been a verdict, the audit's time stands in for it.
        let mut guess = time.elapsed();
        if !run.settings.placement.is_local() {
            guess = guess.min(MAX_REMOTE_VERDICT_GUESS);
        }
        time.record_verdict(guess);
        time.record_promotion(guess);
        let stop = Rc::new(StopSignal::new(Rc::clone(&run), time));
        Ok(Harness {
            spending: Spending::new(Rc::clone(&run), Rc::clone(&stop)),
            evaluator: Evaluator::new(Rc::clone(&run), Rc::clone(&stop))?,
            planner: Planner::new(Rc::clone(&run)),
            researcher: Researcher::new(Rc::clone(&run)),
            settled_late: RefCell::default(),
            reviewer,
            reader,
            stop,
            run,
        })
    }

    /// A remote machine is waited for only until the run must stop.
    async fn open_judge(&self, task: Task, time: &TimeBudget) -> Result<Judge, Halt> {
        let settings = &self.settings;
        let working = "checking the task and timing its baseline";
        (self.watcher.on_event)(Event::Working(working.into()));
        let terms = Terms {
            limits: settings.limits,
            python: settings.python.clone(),
            stack: settings.language,
            seed: self.seed,
            ..Terms::default()
        };
        let venue = Venue {
            placement: settings.placement.clone(),
            outbox: self.home.outbox(&self.outbox),
            prefetch: prefetch::at_opening(&task, settings, self.seed),
            is_kept_warm: matches!(settings.agent, Agent::Manual),
            log: self.watcher.log,
        };
        let given_up = interrupt_or_deadline(&self.watcher.interrupt, time);
        tokio::select! {
            biased;
            judge = Judge::open_or_defer(task, terms, venue) => done_or_deferred(judge?),
            () = given_up, if !settings.placement.is_local() => Err(Deferral::queue().into()),
        }
    }
}

fn random_task() -> Error {
    Error::input(
        "the task is random, so only kernels that draw the very numbers that torch does can be \
         judged",
    )
    .hint(
        "put the model in eval mode, or pass the random numbers in as an input; `--go-on` runs it \
         as it is",
    )
}

/// Settings for which this fails are never stored.
fn reviewer_and_reader(settings: &Settings) -> Result<(Option<ModelClient>, Option<ModelClient>)> {
    let client = |model| client_within(settings.budget, model);
    let reviewer = settings.reviewer.as_ref().map(client).transpose()?;
    let reader = settings.reader.as_ref().map(client).transpose()?;
    Ok((reviewer, reader))
}
