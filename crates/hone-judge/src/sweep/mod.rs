//! A sweep: many knob settings of one kernel, lightly checked and timed in one worker.

mod halving;
mod rung;

pub use self::rung::{Sweep, SweepWorker};
