//! What is fixed before one workload's race begins.

use std::time::Duration;

use hone_build::WorkerKind;
use hone_core::Target;
use hone_core::comparison::Method;

use super::executor::PerArm;
use super::slots::{BlockSize, SlotPlan};
use crate::check::CheckPlan;

/// Set this variable to `measure` on a GPU that is never idle, such as one that draws a desktop.
pub const BUSY_GPU_VARIABLE: &str = "HONE_BUSY_GPU";

/// Set this variable to `1` to make races many times shorter. Every check still runs, but small
/// differences stay unresolved. It is for hone's own tests.
const SHORT_RACES_VARIABLE: &str = "HONE_SHORT_RACES";

pub struct RacePlan {
    /// The workload's name.
    pub name: String,
    pub target: Target,
    pub method: Method,
    pub slots: SlotPlan,
    pub sizes: PerArm<BlockSize>,
    /// In context, the most calls that a block can have. It is `None` back to back.
    pub max_calls_in_context: Option<usize>,
    /// The race takes about this long, unless the fewest rounds that give an interval take longer.
    pub duration: Duration,
    /// Whether the candidate's outputs and times are checked. A probe's are not, since it need not
    /// be correct and cannot win.
    pub verifies: bool,
    /// The candidate is one of the task's rivals. It has no reason to lie about its times, and a
    /// mistaken correction would weaken it.
    pub is_rival: bool,
    /// Whether it confirms an earlier win.
    pub is_confirmation: bool,
    pub when_busy: WhenBusy,
    /// `None` on the CPU and with a warm cache, where memory sets no floor.
    pub bandwidth: Option<BandwidthLimit>,
    pub clock_tolerance: ClockTolerance,
}

fn are_races_short() -> bool {
    std::env::var_os(SHORT_RACES_VARIABLE).is_some_and(|value| value == "1")
}

/// How long each workload's race takes. Up to three workloads share a fixed time, and each further
/// one adds to it.
pub fn race_duration(target: Target, plan: &CheckPlan, workloads: usize) -> Duration {
    let milliseconds = match (target, plan.is_confirmation) {
        _ if are_races_short() => 60,
        (Target::Cuda, true) => 1200,
        (Target::Cuda, false) => 400,
        (Target::Cpu, true) => 2000,
        (Target::Cpu, false) => 1000,
    };
    Duration::from_millis(milliseconds) / workloads.min(3) as u32
}

/// How long the timed calls of one block last. Shorter blocks are noisier than their greater
/// number makes up for.
pub fn block_seconds(target: Target) -> f64 {
    match target {
        Target::Cuda => 0.5e-3,
        Target::Cpu if are_races_short() => 0.25e-3,
        Target::Cpu => 2e-3,
    }
}

/// What a race does about a GPU that is throttled, or that another process is using.
#[derive(Clone, Copy)]
pub enum WhenBusy {
    /// Wait for up to this long, and then fail.
    Wait(Duration),
    Measure,
}

impl WhenBusy {
    pub fn from_environment(call_timeout: Duration) -> Self {
        match std::env::var(BUSY_GPU_VARIABLE).as_deref() {
            Ok("measure") => Self::Measure,
            _ => Self::Wait(call_timeout.saturating_mul(6)),
        }
    }
}

/// What the GPU's memory can do at best.
#[derive(Clone, Copy)]
pub struct BandwidthLimit {
    pub bytes_per_second: f64,
    pub l2_bytes: u64,
    /// The size of all of the workload's arguments. A kernel may not need to touch them all.
    pub traffic_bytes: u64,
    pub in_context: bool,
}

impl BandwidthLimit {
    /// No GPU's L2 is this many times as fast as its memory.
    const MAX_L2_SPEEDUP: f64 = 8.0;

    /// The most that a neighbour can save a call beside a warm cache. Arguments that outgrow L2 are
    /// not warm back to back, while a neighbour fills L2 before the call and drains it afterwards.
    pub fn gain_from_context(&self) -> f64 {
        if 2 * self.traffic_bytes <= self.l2_bytes {
            return 0.0;
        }
        self.traffic_bytes.min(2 * self.l2_bytes) as f64 / self.bytes_per_second
    }

    /// The least time that a call which moves `bytes` can take, in a block of `calls`.
    ///
    /// As much as L2 holds may escape the trip to or from memory. Back to back that happens once,
    /// as the block ends. In context it happens in each call, since the neighbours fill L2 and give
    /// it time to drain.
    pub fn floor(&self, bytes: u64, calls: usize) -> f64 {
        let sharing_calls = if self.in_context { 1 } else { calls };
        let escaped = self.l2_bytes as f64 / sharing_calls as f64;
        let from_memory = (bytes as f64 - escaped) / self.bytes_per_second;
        from_memory.max(bytes as f64 / Self::MAX_L2_SPEEDUP / self.bytes_per_second)
    }
}

/// How far the judge server's clock and an honest worker's may disagree about one block.
#[derive(Clone, Copy)]
pub struct ClockTolerance {
    /// A share of the block's time.
    pub relative: f64,
    pub absolute_seconds: f64,
    /// What launching a block on a GPU may add to its time, when no warm-up hides that.
    pub max_launch_seconds: f64,
}

impl ClockTolerance {
    /// What a request to a Python worker may cost beyond one to a native worker.
    const PYTHON_OVERHEAD_SECONDS: f64 = 300e-6;

    pub fn new(target: Target, best: WorkerKind, candidate: WorkerKind) -> Self {
        let mut tolerance = match target {
            Target::Cuda => Self {
                relative: 0.05,
                absolute_seconds: 40e-6,
                max_launch_seconds: match candidate {
                    WorkerKind::Native => 30e-6,
                    WorkerKind::Python => 150e-6,
                },
            },
            Target::Cpu => Self {
                relative: 0.1,
                absolute_seconds: 100e-6,
                max_launch_seconds: 0.0,
            },
        };
        if best == WorkerKind::Native && candidate == WorkerKind::Python {
            tolerance.absolute_seconds += Self::PYTHON_OVERHEAD_SECONDS;
        }
        tolerance
    }
}
