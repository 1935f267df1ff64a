//! How a run shows its progress, and learns that it should stop.

use std::time::Instant;

use hone_core::Environment;
use hone_ledger::{Attempt, Cost};
use tokio::sync::watch;

use crate::Headroom;

pub enum Event<'a> {
    /// What is being waited for.
    Working(String),
    Opened {
        run: &'a str,
        environment: &'a Environment,
    },
    Headroom(&'a Headroom),
    Round {
        number: u32,
        of: Option<u32>,
        direction: Option<&'a str>,
        so_far: SoFar,
    },
    Screened {
        settings: usize,
        failed: usize,
        seconds: f64,
    },
    Attempt(&'a Attempt),
    Note(String),
}

/// How a run stands as a round begins.
#[derive(Clone, Copy)]
pub struct SoFar {
    /// The product of the ladder's steps, if it has any.
    pub speedup: Option<f64>,
    pub cost: Cost,
    pub deadline: Option<Instant>,
}

#[derive(Clone)]
pub struct Watcher<'a> {
    pub tell: &'a dyn Fn(Event),
    /// For what happens on the way to a machine, which any thread may have to say.
    pub aside: fn(&str),
    /// Becomes true when the user asks the run to stop.
    pub interrupt: watch::Receiver<bool>,
}
