//! How a run shows its progress, and learns that it should stop.

use std::time::Instant;

use hone_core::Environment;
use hone_ledger::{Attempt, Cost};
use tokio::sync::watch;

use crate::report::headroom::Headroom;

pub enum Event<'a> {
    /// What the run is waiting for now.
    Working(String),
    /// The task has passed its audit, and the run has a ledger.
    Opened {
        run: &'a str,
        environment: &'a Environment,
    },
    Headroom(&'a Headroom),
    /// A round begins.
    Round {
        number: u32,
        max_rounds: Option<u32>,
        direction: Option<&'a str>,
        progress: RunProgress,
    },
    /// The tuner has timed a batch of knob settings.
    Swept {
        settings: usize,
        failed: usize,
        seconds: f64,
    },
    /// An attempt has its verdict.
    Attempt(&'a Attempt),
    Note(String),
}

/// What a run has gained and spent when a round begins.
#[derive(Clone, Copy)]
pub struct RunProgress {
    /// The product of the optimizations' speed-ups, if there are any.
    pub speedup: Option<f64>,
    pub cost: Cost,
    pub deadline: Option<Instant>,
}

/// The front end's side of a run.
pub struct Watcher {
    pub on_event: Box<dyn Fn(Event)>,
    /// Receives lines about queues and connections, from any thread.
    pub log: fn(&str),
    /// Becomes true when the user asks the run to stop.
    pub interrupt: watch::Receiver<bool>,
}
