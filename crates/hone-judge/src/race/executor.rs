//! The seam between a race's decisions and the machine that it runs on.

use std::ops::{Index, IndexMut};
use std::time::{Duration, Instant};

use hone_core::{JudgeResult, Result};

use super::slots::BlockSize;
use crate::worker::BlockTime;

/// All that a race asks of the machine.
pub trait Executor {
    fn run_block(&mut self, request: BlockRequest) -> JudgeResult<BlockTime>;

    /// The seconds of one call on inputs that are not in L2.
    fn cold_seconds(&mut self, arm: Arm) -> JudgeResult<f64>;

    /// Runs up to `calls` of the candidate back to back, on inputs that are in L2, with no warm-up.
    /// Returns the block's time, and how many calls it had.
    fn run_warm(&mut self, calls: usize) -> JudgeResult<(BlockTime, usize)>;

    /// The bytes that any correct kernel must move. This is slow to work out.
    fn compulsory_bytes(&mut self) -> Result<u64>;

    /// Why the device is unfit for timing at this moment, if it is.
    fn disturbance(&mut self) -> Result<Option<String>>;

    fn now(&self) -> Instant;

    fn sleep(&mut self, duration: Duration);
}

#[derive(Clone, Copy, Debug)]
pub struct BlockRequest {
    pub arm: Arm,
    pub size: BlockSize,
    /// The inputs of the `n`th timed slot are drawn from `seed + n`.
    pub seed: u64,
    pub outputs: OutputCheck,
}

/// What is done with a block's outputs once it has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputCheck {
    Skip,
    /// Summarize them, for the candidate's block that comes next.
    Summarize,
    /// Compare the candidate's with the opponent's that were just summarized, if any were, and
    /// check a slot that stands out against the reference.
    Compare {
        /// The opponent's first slot had the inputs of the candidate's slot with this index.
        offset: usize,
        /// The index of a slot to check against the reference if none stands out.
        spot_check: Option<usize>,
    },
}

/// One of the three kernels in a race.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arm {
    /// The kernel to beat.
    Best,
    /// A second copy of the best in a process of its own, which should show no difference.
    Control,
    Candidate,
}

impl Arm {
    pub const ALL: [Self; 3] = [Self::Best, Self::Control, Self::Candidate];
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PerArm<T> {
    pub best: T,
    pub control: T,
    pub candidate: T,
}

impl<T> Index<Arm> for PerArm<T> {
    type Output = T;

    fn index(&self, arm: Arm) -> &T {
        match arm {
            Arm::Best => &self.best,
            Arm::Control => &self.control,
            Arm::Candidate => &self.candidate,
        }
    }
}

impl<T> IndexMut<Arm> for PerArm<T> {
    fn index_mut(&mut self, arm: Arm) -> &mut T {
        match arm {
            Arm::Best => &mut self.best,
            Arm::Control => &mut self.control,
            Arm::Candidate => &mut self.candidate,
        }
    }
}
