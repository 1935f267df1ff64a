//! The stations of one judge. They are started as jobs wait for them, and again when they are lost.
//!
//! A job waits for any station, and not for the one that was started on its account, which may
//! stand in a queue for hours.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use hone_core::{Blame, Error, Result, text};
use hone_judge::job::{Job, Opened, Outcome, Site};
use tokio::sync::watch;
use tokio::task::JoinSet;

pub use super::station::Order;
use super::station::Station;
use super::{Place, Seat};

/// A job that so many new stations in a row do not survive is taken to be the cause.
const MAX_LOSSES: u32 = 5;
const LONGEST_REST: Duration = Duration::from_secs(60);

pub struct Pool {
    shared: Arc<Shared>,
    /// Jobs are served in the order in which they came.
    turn: tokio::sync::Mutex<()>,
    tasks: Mutex<JoinSet<()>>,
}

struct Shared {
    order: Order,
    /// Every station must have this kind, so that any may take any job.
    device: String,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    vacant: VecDeque<Seat>,
    idle: Vec<Station>,
    /// Those that have not been given up for good.
    seats: usize,
    opening: usize,
    /// Idle or at work.
    open: usize,
    waiting_jobs: usize,
    /// Since when no station has been open, and none could be started.
    paused: Option<Instant>,
    given_up: Option<Error>,
}

/// Undoes a count when a job is dropped, whatever it was waiting for.
struct OnDrop<'a, F: FnMut(&mut State)>(&'a Shared, F);

impl<F: FnMut(&mut State)> Drop for OnDrop<'_, F> {
    fn drop(&mut self) {
        self.0.state.send_modify(&mut self.1);
    }
}

impl Pool {
    /// Starts the first station. If that fails, something is more likely set up wrongly than
    /// broken, so nothing is waited for.
    pub async fn open(order: Order) -> Result<(Self, Opened)> {
        let mut state = State {
            vacant: order.placement.seats(order.archive.task.target).into(),
            ..State::default()
        };
        let seat = state
            .vacant
            .pop_front()
            .ok_or_else(|| Error::input("no place is named").hint("give `--on`"))?;
        let opened = Station::open(&order, &seat).await;
        let (station, opened) = opened.map_err(|error| {
            if seat.place == Place::Local {
                error
            } else {
                error.at(&seat)
            }
        })?;
        state.seats = state.vacant.len() + 1;
        state.admit(station, &opened);
        let (device, state) = (
            opened.site.environment.device.name.clone(),
            watch::Sender::new(state),
        );
        let (shared, mut tasks) = (
            Arc::new(Shared {
                order,
                device,
                state,
            }),
            JoinSet::new(),
        );
        tasks.spawn(Arc::clone(&shared).release_idle());
        Ok((
            Self {
                shared,
                turn: Default::default(),
                tasks: Mutex::new(tasks),
            },
            opened,
        ))
    }

    pub fn seats(&self) -> usize {
        self.shared.state.borrow().seats
    }

    pub async fn until_unpaused(&self) {
        let _ = self
            .shared
            .state
            .subscribe()
            .wait_for(|state| state.paused.is_none() || state.given_up.is_some())
            .await;
    }

    pub async fn until_none_is_open(&self) {
        let _ = self
            .shared
            .state
            .subscribe()
            .wait_for(|state| state.open == 0)
            .await;
    }

    /// A job changes nothing, so one that is cut off is simply done again. If the future is
    /// dropped, its station ends.
    pub async fn run(&self, job: &Job) -> Result<(Outcome, Arc<Site>)> {
        let (mut losses, mut has_failed) = (0, false);
        loop {
            let mut station = self.take().await?;
            let seat = station.seat.clone();
            let vacate = OnDrop(&self.shared, |state: &mut State| state.vacate(seat.clone()));
            let fault = match station.link.ask(job).await {
                // A driver that has once failed a process seldom serves it again.
                Ok(Err(fault))
                    if fault.blame == Blame::Machine
                        && !std::mem::replace(&mut has_failed, true) =>
                {
                    fault
                }
                Ok(answer) => {
                    std::mem::forget(vacate);
                    let site = Arc::clone(&station.site);
                    station.worked = Some(Instant::now());
                    self.shared
                        .state
                        .send_modify(|state| state.idle.push(station));
                    return answer.map(|outcome| (outcome, site));
                }
                Err(lost) => {
                    losses += u32::from(station.worked.is_none());
                    if losses == MAX_LOSSES {
                        return Err(lost
                            .at(format!("{seat} was lost {losses} times in one job"))
                            .hint(
                                "check its memory, and that its time limit is longer than a \
                                 verdict",
                            ));
                    }
                    lost
                }
            };
            (self.shared.order.tell)(&format!(
                "{seat}: {}; the job will be done again",
                text::gist(&fault.message, 300)
            ));
        }
    }

    async fn take(&self) -> Result<Station> {
        let state = &self.shared.state;
        state.send_modify(|state| state.waiting_jobs += 1);
        let _waiting = OnDrop(&self.shared, |state: &mut State| state.waiting_jobs -= 1);
        let (_turn, mut changes) = (self.turn.lock().await, state.subscribe());
        loop {
            let mut taken = None;
            // Only the job whose turn it is acts on these, so nobody need be woken.
            state.send_if_modified(|state| {
                let mut tasks = self.tasks.lock().expect("nothing panics with it");
                while tasks.try_join_next().is_some() {}
                while state.idle.len() + state.opening < state.waiting_jobs
                    && state.given_up.is_none()
                    && let Some(seat) = state.vacant.pop_front()
                {
                    state.opening += 1;
                    tasks.spawn(Arc::clone(&self.shared).man(seat));
                }
                // The last to have worked has the right kernels loaded.
                taken = state.idle.pop().map(Ok).or(state.given_up.clone().map(Err));
                false
            });
            match taken {
                Some(taken) => return taken,
                None => _ = changes.changed().await,
            }
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.state.send_modify(|state| {
            // All part at once, and only then is each waited for.
            state
                .idle
                .iter_mut()
                .for_each(|station| station.link.hang_up());
            state.idle.clear();
        });
    }
}

impl State {
    fn admit(&mut self, mut station: Station, opened: &Opened) {
        if opened.gpus > 1
            && station.seat.gpu.is_none()
            && matches!(station.seat.place, Place::Local | Place::Ssh(_))
        {
            self.vacant.extend((1..opened.gpus).map(|gpu| Seat {
                gpu: Some(gpu),
                ..station.seat.clone()
            }));
            (self.seats, station.seat.gpu) = (self.seats + opened.gpus as usize - 1, Some(0));
        }
        self.idle.push(station);
        (self.open, self.paused) = (self.open + 1, None);
    }

    fn vacate(&mut self, seat: Seat) {
        self.open -= 1;
        self.vacant.push_back(seat);
    }
}

impl Shared {
    async fn man(self: Arc<Self>, seat: Seat) {
        let Order {
            placement, tell, ..
        } = &self.order;
        let opened = Station::open(&self.order, &seat)
            .await
            .and_then(
                |(station, opened)| match &opened.site.environment.device.name {
                    name if *name == self.device => Ok((station, opened)),
                    name => Err(Error::input(format!(
                        "it has {name}, and the work began on {}",
                        self.device
                    ))
                    .hint(
                        "name one kind with `--gpus` or `--slurm-gres`; `hone resume` may move a \
                         run to another",
                    )),
                },
            );
        let fault = match opened {
            Ok((station, opened)) => {
                return self.state.send_modify(|state| {
                    state.opening -= 1;
                    state.admit(station, &opened);
                });
            }
            Err(fault) => fault.at(&seat),
        };
        let is_for_good = fault.blame == Blame::Input;
        self.state.send_modify(|state| {
            (state.opening, state.seats) =
                (state.opening - 1, state.seats - usize::from(is_for_good));
            let patience = humantime::format_duration(placement.patience);
            if state.open == 0 && state.paused.is_none() && !is_for_good {
                tell(&format!(
                    "{fault}; paused, spending nothing, and trying again for {patience}"
                ));
                state.paused = Some(Instant::now());
            } else if seat.failures == 0 {
                tell(&format!(
                    "{fault}; it is left out{}",
                    if is_for_good { "" } else { " for now" }
                ));
            }
            if state.seats == 0
                || state
                    .paused
                    .is_some_and(|since| since.elapsed() >= placement.patience)
            {
                state.given_up = Some(fault);
            }
        });
        if !is_for_good {
            tokio::time::sleep(
                Duration::from_millis(500 << seat.failures.min(10)).min(LONGEST_REST),
            )
            .await;
            self.state.send_modify(|state| {
                state.vacant.push_back(Seat {
                    failures: seat.failures + 1,
                    ..seat
                })
            });
        }
    }

    /// An allocation costs whether it is used or not.
    async fn release_idle(self: Arc<Self>) {
        let longest = self.order.placement.slurm.idle;
        let is_spare = |station: &mut Station| {
            matches!(station.seat.place, Place::Slurm(_))
                && station.worked.unwrap_or(station.opened).elapsed() > longest
        };
        loop {
            tokio::time::sleep(longest / 4).await;
            self.state.send_if_modified(|state| {
                let spare = Vec::from_iter(
                    state
                        .idle
                        .extract_if(.., is_spare)
                        .map(|station| station.seat),
                );
                spare.iter().for_each(|seat| state.vacate(seat.clone()));
                !spare.is_empty()
            });
        }
    }
}
