//! Stopping work in progress: on the user's interrupt, at the time limit, or after a fault.

use std::rc::Rc;
use std::time::Duration;

use hone_ledger::Ending;
use tokio::sync::watch;

use super::time::{ClosingWork, TimeBudget};
use crate::active_run::ActiveRun;

/// The reasons to stop that are not in the ledger, at one moment.
#[derive(Clone, Copy, Debug, Default)]
pub struct StopState {
    pub is_interrupted: bool,
    /// The time in which new work may still begin, if there is a limit.
    pub time_left: Option<Duration>,
    pub has_failed: bool,
}

impl StopState {
    /// Why nothing new should begin, if that is so.
    pub fn ending(self) -> Option<Ending> {
        if self.is_interrupted {
            Some(Ending::Interrupted)
        } else if self.time_left == Some(Duration::ZERO) {
            Some(Ending::Time)
        } else if self.has_failed {
            Some(Ending::Failed)
        } else {
            None
        }
    }
}

/// Tells every open round when to stop.
pub struct StopSignal {
    run: Rc<ActiveRun>,
    pub time: TimeBudget,
    failed: watch::Sender<bool>,
}

impl StopSignal {
    pub fn new(run: Rc<ActiveRun>, time: TimeBudget) -> Self {
        Self {
            run,
            time,
            failed: watch::Sender::new(false),
        }
    }

    pub fn state(&self) -> StopState {
        let closing = ClosingWork {
            open_rounds: self.run.parallel(),
            devices: self.run.judge.devices() as u32,
            has_dispatcher: self.run.task.workloads.len() > 1,
        };
        StopState {
            is_interrupted: *self.run.watcher.interrupt.borrow(),
            time_left: self.time.left_for_new_work(closing),
            has_failed: *self.failed.borrow(),
        }
    }

    pub fn ending(&self) -> Option<Ending> {
        self.state().ending()
    }

    /// Stops all rounds, because of a fault in one of them.
    pub fn fail(&self) {
        self.failed.send_replace(true);
    }

    /// Waits for `work`, unless the run must stop first. It is not for the judge's jobs, which are
    /// finished once they have a device.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Ending> {
        tokio::select! {
            biased;
            done = work => Ok(done),
            () = until_set(self.run.watcher.interrupt.clone()) => Err(Ending::Interrupted),
            () = until_set(self.failed.subscribe()) => Err(Ending::Failed),
            () = sleep_for(self.state().time_left) => Err(Ending::Time),
        }
    }
}

/// Waits for the user's interrupt or for the deadline itself, whichever comes first.
pub async fn interrupt_or_deadline(interrupt: &watch::Receiver<bool>, time: &TimeBudget) {
    tokio::select! {
        () = until_set(interrupt.clone()) => {}
        () = sleep_for(time.left()) => {}
    }
}

async fn until_set(mut flag: watch::Receiver<bool>) {
    // With its sender gone, the flag can never be set.
    if flag.wait_for(|is_set| *is_set).await.is_err() {
        std::future::pending().await
    }
}

/// With no duration, it sleeps for ever.
async fn sleep_for(duration: Option<Duration>) {
    match duration {
        Some(duration) => tokio::time::sleep(duration).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interrupt_is_named_before_the_time_and_the_time_before_a_fault() {
        let mut state = StopState {
            is_interrupted: true,
            time_left: Some(Duration::ZERO),
            has_failed: true,
        };
        assert_eq!(state.ending(), Some(Ending::Interrupted));
        state.is_interrupted = false;
        assert_eq!(state.ending(), Some(Ending::Time));
        state.time_left = Some(Duration::from_millis(1));
        assert_eq!(state.ending(), Some(Ending::Failed));
        state.has_failed = false;
        assert_eq!(state.ending(), None);
    }
}
