//! The lock that keeps every other `hone`'s work off a device while one of them measures.
//!
//! A JIT builds inside a call that may also use the device, so such a call cannot go without the
//! lock. Instead its worker is stopped while another server measures.

use std::cell::{Cell, OnceCell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hone_sandbox::Processes;
use rustix::process::Signal;

use super::fair::{FairLock, Hold};

/// A sharer that has had to wait keeps the lock this long, so that it gets on however many others
/// want to measure.
const MIN_TURN: Duration = Duration::from_millis(250);

/// Clones are the same lock. The default never waits.
#[derive(Clone, Default)]
pub struct TimingLock(Rc<State>);

#[derive(Default)]
struct State {
    lock: FairLock,
    hold: Cell<Hold>,
    /// The workers that are running, and must be stopped while we wait.
    running: RefCell<Vec<Processes>>,
    after_taking_over: OnceCell<Box<dyn Fn()>>,
    waited: Cell<Duration>,
    last_wait_ended: Cell<Option<Instant>>,
}

/// Dropping it restores the hold that there was before.
#[must_use]
pub struct Held {
    lock: TimingLock,
    before: Hold,
}

/// Until this is dropped, its worker is stopped whenever we wait for the lock.
#[must_use]
pub struct Running {
    lock: TimingLock,
    worker: Processes,
}

/// Leaves out the time that was spent waiting for the lock.
pub struct Stopwatch {
    lock: TimingLock,
    start: Instant,
    waited_before: Duration,
}

impl TimingLock {
    pub fn at(stem: &Path) -> Self {
        Self(Rc::new(State {
            lock: FairLock::at(stem),
            ..State::default()
        }))
    }

    /// `settle` is called whenever we have had to wait for an exclusive hold, and have got it.
    pub fn after_taking_over(&self, settle: impl Fn() + 'static) {
        self.0.after_taking_over.get_or_init(|| Box::new(settle));
    }

    /// Waits for the kernels of workers that have just been stopped.
    pub fn settle(&self) {
        if let Some(settle) = self.0.after_taking_over.get() {
            settle();
        }
    }

    /// For work on the device that is not timed.
    pub fn share(&self) -> Held {
        self.hold(Hold::Shared)
    }

    pub fn exclude_others(&self) -> Held {
        self.hold(Hold::Exclusive)
    }

    /// For long work that does not use the device.
    pub fn release(&self) -> Held {
        self.hold(Hold::Nothing)
    }

    /// Lets any server that is waiting to measure do so first.
    pub fn give_way(&self) {
        let state = &self.0;
        let last_wait_ended = state.last_wait_ended.get();
        let has_had_its_turn = last_wait_ended.is_none_or(|ended| ended.elapsed() > MIN_TURN);
        if state.hold.get() == Hold::Shared && has_had_its_turn && state.lock.is_wanted() {
            self.wait_for(Hold::Shared);
        }
    }

    pub fn running(&self, worker: Processes) -> Running {
        self.0.running.borrow_mut().push(worker);
        let lock = self.clone();
        Running { lock, worker }
    }

    pub fn stopwatch(&self) -> Stopwatch {
        Stopwatch {
            lock: self.clone(),
            start: Instant::now(),
            waited_before: self.0.waited.get(),
        }
    }

    /// A measurement is never interrupted, so within an exclusive hold this changes nothing.
    fn hold(&self, hold: Hold) -> Held {
        let before = self.0.hold.get();
        if before != Hold::Exclusive {
            self.change_to(hold);
        }
        Held {
            lock: self.clone(),
            before,
        }
    }

    fn change_to(&self, hold: Hold) {
        if self.0.hold.replace(hold) == hold || self.0.lock.try_take(hold) {
            return;
        }
        self.wait_for(hold);
    }

    fn wait_for(&self, hold: Hold) {
        let state = &self.0;
        let start = Instant::now();
        self.signal_workers(Signal::STOP);
        state.lock.take(hold);
        if hold == Hold::Exclusive {
            self.settle();
        }
        self.signal_workers(Signal::CONT);
        state.waited.update(|waited| waited + start.elapsed());
        state.last_wait_ended.set(Some(Instant::now()));
    }

    fn signal_workers(&self, signal: Signal) {
        for worker in self.0.running.borrow().iter() {
            worker.signal(signal);
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.lock.change_to(self.before);
    }
}

impl Running {
    pub fn signal(&self, signal: Signal) {
        self.worker.signal(signal);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let mut running = self.lock.0.running.borrow_mut();
        if let Some(index) = running.iter().position(|worker| *worker == self.worker) {
            running.remove(index);
        }
    }
}

impl Stopwatch {
    pub fn elapsed(&self) -> Duration {
        let waited = self.lock.0.waited.get() - self.waited_before;
        self.start.elapsed().saturating_sub(waited)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use rustix::process::Pid;

    use super::*;

    #[test]
    fn a_measurement_is_not_interrupted_and_then_the_lock_is_shared_again() {
        let folder = tempfile::tempdir().unwrap();
        let stem = folder.path().join("gpu");
        let lock = TimingLock::at(&stem);
        let other = FairLock::at(&stem);
        let other_can = |hold| other.try_take(hold) && other.try_take(Hold::Nothing);

        let _shared = lock.share();
        assert!(other_can(Hold::Shared) && !other_can(Hold::Exclusive));
        let exclusive = lock.exclude_others();
        drop(lock.exclude_others());
        let released = lock.release();
        assert!(!other_can(Hold::Shared));
        drop(released);
        drop(exclusive);
        assert!(other_can(Hold::Shared) && !other_can(Hold::Exclusive));
        let _released = lock.release();
        assert!(other_can(Hold::Exclusive));
    }

    #[test]
    fn the_device_is_left_to_settle_only_if_it_was_taken_from_another() {
        let folder = tempfile::tempdir().unwrap();
        let stem = folder.path().join("gpu");
        let lock = TimingLock::at(&stem);
        let has_settled = Rc::new(Cell::new(false));
        let flag = Rc::clone(&has_settled);
        lock.after_taking_over(move || flag.set(true));
        drop(lock.exclude_others());
        assert!(!has_settled.get());

        let other = FairLock::at(&stem);
        other.take(Hold::Shared);
        std::thread::spawn(move || {
            while !other.is_wanted() {
                std::thread::yield_now();
            }
            // By then its first try, which does not wait, is long over.
            std::thread::sleep(Duration::from_millis(200));
        });
        drop(lock.exclude_others());
        assert!(has_settled.get());
    }

    #[test]
    fn a_running_worker_and_its_clock_are_stopped_while_another_server_measures() {
        const MEASUREMENT: Duration = Duration::from_millis(200);
        let folder = tempfile::tempdir().unwrap();
        let stem = folder.path().join("gpu");
        let mut sleep = Command::new("sleep");
        let mut worker = sleep.arg("60").process_group(0).spawn().unwrap();
        let stat = format!("/proc/{}/stat", worker.id());
        let is_stopped = || std::fs::read_to_string(&stat).unwrap().contains(") T ");

        let lock = TimingLock::at(&stem);
        let _shared = lock.share();
        let _running = lock.running(Processes::group_of(Some(Pid::from_child(&worker))));
        let start = Instant::now();
        let stopwatch = lock.stopwatch();
        let was_stopped = std::thread::scope(|scope| {
            let other = scope.spawn(|| {
                let _exclusive = TimingLock::at(&stem).exclude_others();
                std::thread::sleep(MEASUREMENT);
                is_stopped()
            });
            while !other.is_finished() {
                lock.give_way();
            }
            other.join().unwrap()
        });
        let is_still_stopped = is_stopped();
        worker.kill().unwrap();
        worker.wait().unwrap();
        assert!(was_stopped && !is_still_stopped);
        assert!(stopwatch.elapsed() + MEASUREMENT <= start.elapsed());
    }
}
