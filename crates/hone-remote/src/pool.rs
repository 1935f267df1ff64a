//! The device runners of one judge. They are started as jobs wait for them, and again when they are
//! lost.
//!
//! A job takes whichever runner is free first. It does not wait for the one that was started on its
//! account, which may stand in Slurm's queue for hours.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hone_core::{Blame, Digest, Error, Result, text};
use hone_judge::job::{Job, Opened, Outcome, Site};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::link::RequestError;
use crate::placement::{DeviceSlot, Place};
use crate::runner::{DeviceRunner, RunnerConfig};
use crate::warm;

/// If this many fresh runners are lost during one job, the job is taken to be the cause.
const MAX_LOSSES: u32 = 5;
const MAX_BACKOFF: Duration = Duration::from_secs(60);

pub struct Pool {
    shared: Arc<Shared>,
    /// This lock is fair, so jobs get runners in the order in which they came.
    turn: tokio::sync::Mutex<()>,
    tasks: Mutex<JoinSet<()>>,
}

/// What the pool shares with its background tasks.
struct Shared {
    config: RunnerConfig,
    /// Every runner must have this kind of device, so that any runner can take any job.
    device: String,
    /// The first slot's GPU, if one was named, and how many GPUs its runner could see.
    first_gpu: Option<u32>,
    gpus: u32,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    /// The slots on which a runner may be started now.
    vacant: VecDeque<DeviceSlot>,
    idle: Vec<DeviceRunner>,
    /// How many slots have not been given up for good.
    slots: usize,
    starting: usize,
    /// How many runners are idle or at work.
    running: usize,
    waiting_jobs: usize,
    /// Since when no runner has been running, and none could be started.
    paused: Option<Instant>,
    given_up: Option<Error>,
}

/// Changes the state when it is dropped, so that the counts stay right if a job is cancelled.
struct OnDrop<'a, F: FnMut(&mut State)>(&'a Shared, F);

impl<F: FnMut(&mut State)> Drop for OnDrop<'_, F> {
    fn drop(&mut self) {
        self.0.state.send_modify(&mut self.1);
    }
}

impl Pool {
    /// Starts the first runner. That is not retried, since a failure here is more likely a wrong
    /// setting than a broken machine.
    pub async fn open(config: RunnerConfig) -> Result<(Self, Opened)> {
        let slots = config.placement.slots(config.archive.task.target);
        let mut state = State {
            slots: slots.len(),
            vacant: slots.into(),
            ..State::default()
        };
        let Some(slot) = state.vacant.pop_front() else {
            return Err(Error::input("no place is named").hint("give `--on`"));
        };
        let started = match DeviceRunner::kept(&config, &slot) {
            Some(kept) => {
                // A command begins to handle signals when it first waits, which must be before it
                // writes to a ledger.
                tokio::task::yield_now().await;
                Ok(kept)
            }
            None => DeviceRunner::start(&config, &slot).await,
        };
        let (runner, opened) = match started {
            Ok(started) => started,
            Err(error) if slot.place == Place::Local => return Err(error),
            Err(error) => return Err(error.at(&slot)),
        };
        state.admit(runner, opened.gpus);
        let shared = Arc::new(Shared {
            config,
            device: opened.site.environment.device.name.clone(),
            first_gpu: slot.gpu,
            gpus: opened.gpus,
            state: watch::Sender::new(state),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(Arc::clone(&shared).release_idle_allocations());
        let pool = Self {
            shared,
            turn: Default::default(),
            tasks: Mutex::new(tasks),
        };
        Ok((pool, opened))
    }

    pub fn slots(&self) -> usize {
        self.shared.state.borrow().slots
    }

    /// Leaves the first slot's runner, if it is idle, for the next command on `task`.
    pub fn keep_warm(&self, task: &Digest, ledger: &Path) -> Option<()> {
        let shared = &self.shared;
        let identity = shared.config.identity(task)?;
        let is_first = |runner: &mut DeviceRunner| {
            runner.slot.gpu.unwrap_or(0) == shared.first_gpu.unwrap_or(0)
        };
        let mut first = None;
        shared
            .state
            .send_modify(|state| first = state.idle.extract_if(.., is_first).next());
        let DeviceRunner { link, site, .. } = first?;
        let opened = Opened {
            site,
            described: None,
            gpus: shared.gpus,
        };
        warm::keep(&identity, link.into_files()?, opened, ledger)
    }

    pub async fn until_unpaused(&self) {
        self.until(|state| state.paused.is_none() || state.given_up.is_some())
            .await;
    }

    pub async fn until_none_is_open(&self) {
        self.until(|state| state.running == 0).await;
    }

    async fn until(&self, condition: fn(&State) -> bool) {
        let _ = self.shared.state.subscribe().wait_for(condition).await;
    }

    /// Runs a job. A job has no side effects, so one that is cut off is simply run again. If this
    /// future is dropped, the job's runner ends.
    pub async fn run(&self, job: &Job) -> Result<(Outcome, Arc<Site>)> {
        let mut losses = 0;
        let mut has_met_machine_fault = false;
        loop {
            let mut runner = self.take().await?;
            let slot = runner.slot.clone();
            let vacate = OnDrop(&self.shared, |state: &mut State| state.vacate(slot.clone()));
            let answer = match runner.link.request(job).await {
                Ok(outcome) => Ok((outcome, Arc::clone(&runner.site))),
                // A driver that has once failed a process seldom serves it again, so the job gets
                // one try in a new process.
                Err(RequestError::Reported(fault))
                    if fault.blame == Blame::Machine && !has_met_machine_fault =>
                {
                    has_met_machine_fault = true;
                    self.log_retry(&slot, &fault);
                    continue;
                }
                Err(RequestError::Reported(error)) => Err(error),
                Err(RequestError::Lost(fault)) => {
                    if !runner.has_finished_a_job {
                        losses += 1;
                    }
                    if losses == MAX_LOSSES {
                        return Err(lost_too_often(&slot, fault));
                    }
                    self.log_retry(&slot, &fault);
                    continue;
                }
            };
            // The runner has answered, so it keeps its slot.
            std::mem::forget(vacate);
            runner.has_finished_a_job = true;
            runner.idle_since = Instant::now();
            let state = &self.shared.state;
            state.send_modify(|state| state.idle.push(runner));
            return answer;
        }
    }

    fn log_retry(&self, slot: &DeviceSlot, fault: &Error) {
        let why = text::gist(&fault.message, 300);
        (self.shared.config.log)(&format!("{slot}: {why}; the job will be done again"));
    }

    /// Waits for an idle runner.
    async fn take(&self) -> Result<DeviceRunner> {
        let state = &self.shared.state;
        state.send_modify(|state| state.waiting_jobs += 1);
        let _waiting = OnDrop(&self.shared, |state: &mut State| state.waiting_jobs -= 1);
        let _turn = self.turn.lock().await;
        let mut changes = state.subscribe();
        loop {
            let mut taken = None;
            // Only the job whose turn it is acts on these changes, so nobody need be woken.
            state.send_if_modified(|state| {
                self.start_runners_for_waiting_jobs(state);
                // The runner that worked last has the right kernels loaded.
                taken = match state.idle.pop() {
                    Some(runner) => Some(Ok(runner)),
                    None => state.given_up.clone().map(Err),
                };
                false
            });
            if let Some(taken) = taken {
                return taken;
            }
            let _ = changes.changed().await;
        }
    }

    fn start_runners_for_waiting_jobs(&self, state: &mut State) {
        let mut tasks = self.tasks.lock().expect("nothing panics with it");
        while tasks.try_join_next().is_some() {}
        while state.idle.len() + state.starting < state.waiting_jobs
            && state.given_up.is_none()
            && let Some(slot) = state.vacant.pop_front()
        {
            state.starting += 1;
            tasks.spawn(Arc::clone(&self.shared).fill(slot));
        }
    }
}

fn lost_too_often(slot: &DeviceSlot, fault: Error) -> Error {
    fault
        .at(format!("{slot} was lost {MAX_LOSSES} times in one job"))
        .hint("check its memory, and that its time limit is longer than a verdict")
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.state.send_modify(|state| {
            // Dropping a runner waits for it to end, so all are told to end first.
            for runner in &mut state.idle {
                runner.link.hang_up();
            }
            state.idle.clear();
        });
    }
}

impl State {
    /// Adds a runner that has started. If it is the first on a machine that turns out to have
    /// several `gpus`, each of the others becomes a slot.
    fn admit(&mut self, mut runner: DeviceRunner, gpus: u32) {
        let slot = &mut runner.slot;
        if gpus > 1 && slot.gpu.is_none() && matches!(slot.place, Place::Local | Place::Ssh(_)) {
            self.vacant.extend((1..gpus).map(|gpu| DeviceSlot {
                gpu: Some(gpu),
                ..slot.clone()
            }));
            self.slots += gpus as usize - 1;
            slot.gpu = Some(0);
        }
        self.idle.push(runner);
        self.running += 1;
        self.paused = None;
    }

    fn vacate(&mut self, slot: DeviceSlot) {
        self.running -= 1;
        self.vacant.push_back(slot);
    }
}

impl Shared {
    /// Starts a runner on `slot`. If the machine fails, the slot is vacant again after a backoff. If
    /// the settings are at fault, the slot is given up.
    async fn fill(self: Arc<Self>, mut slot: DeviceSlot) {
        let fault = match self.start_runner(&slot).await {
            Ok((runner, opened)) => {
                self.state.send_modify(|state| {
                    state.starting -= 1;
                    state.admit(runner, opened.gpus);
                });
                return;
            }
            Err(fault) => fault.at(&slot),
        };
        let is_permanent = fault.blame == Blame::Input;
        self.state
            .send_modify(|state| self.record_failure(state, &slot, fault, is_permanent));
        if !is_permanent {
            let backoff = Duration::from_millis(500 << slot.failures.min(10));
            tokio::time::sleep(backoff.min(MAX_BACKOFF)).await;
            slot.failures += 1;
            self.state.send_modify(|state| state.vacant.push_back(slot));
        }
    }

    async fn start_runner(&self, slot: &DeviceSlot) -> Result<(DeviceRunner, Opened)> {
        let (runner, opened) = DeviceRunner::start(&self.config, slot).await?;
        let device = &opened.site.environment.device.name;
        if *device != self.device {
            let why = format!("it has {device}, and the work began on {}", self.device);
            return Err(Error::input(why).hint(
                "name one kind with `--gpus` or `--slurm-gres`; `hone resume` may move a run to \
                 another",
            ));
        }
        Ok((runner, opened))
    }

    fn record_failure(
        &self,
        state: &mut State,
        slot: &DeviceSlot,
        fault: Error,
        is_permanent: bool,
    ) {
        let log = self.config.log;
        let patience = self.config.placement.patience;
        state.starting -= 1;
        if is_permanent {
            state.slots -= 1;
        }
        if state.running == 0 && state.paused.is_none() && !is_permanent {
            let patience = humantime::format_duration(patience);
            log(&format!(
                "{fault}; paused, spending nothing, and trying again for {patience}"
            ));
            state.paused = Some(Instant::now());
        } else if slot.failures == 0 {
            let how_long = if is_permanent { "" } else { " for now" };
            log(&format!("{fault}; it is left out{how_long}"));
        }
        let is_overdue = |since: Instant| since.elapsed() >= patience;
        if state.slots == 0 || state.paused.is_some_and(is_overdue) {
            state.given_up = Some(fault);
        }
    }

    /// A Slurm allocation is billed whether it is used or not.
    async fn release_idle_allocations(self: Arc<Self>) {
        let max_idle = self.config.placement.slurm.idle;
        let is_spare = |runner: &mut DeviceRunner| {
            matches!(runner.slot.place, Place::Slurm(_)) && runner.idle_since.elapsed() > max_idle
        };
        loop {
            tokio::time::sleep(max_idle / 4).await;
            self.state.send_if_modified(|state| {
                let spare = state.idle.extract_if(.., is_spare);
                let slots = Vec::from_iter(spare.map(|runner| runner.slot));
                let has_changed = !slots.is_empty();
                for slot in slots {
                    state.vacate(slot);
                }
                has_changed
            });
        }
    }
}
