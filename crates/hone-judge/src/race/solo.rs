//! Timing one kernel with no opponent. The result is rough, and no verdict rests on it.

use std::rc::Rc;

use hone_core::comparison::Method;
use hone_core::{JudgeResult, Target, stats};

use super::timer::BlockTimer;
use crate::check::Checker;
use crate::pool::KernelRunner;
use crate::problem::Problem;

const BLOCKS: usize = 3;

/// The time of one call.
pub struct RoughTime {
    pub seconds: f64,
    pub method: Method,
    /// What issuing the call cost the CPU. It is 0 unless the call was issued eagerly to a GPU.
    pub host_seconds: f64,
}

pub fn time_alone(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    problem: &Rc<Problem>,
    seed: u64,
) -> JudgeResult<RoughTime> {
    let inputs = checker.inputs(problem, seed)?;
    let mut timer = BlockTimer::new(checker, inputs)?;
    timer.make_first_call(runner)?;
    checker.pool.wait_for_startup()?;
    let _exclusive = checker.config.lock.exclude_others();
    let size = timer.size_block(runner, &mut checker.pool)?;
    let mut estimates = Vec::new();
    for _ in 0..BLOCKS {
        estimates.push(timer.estimate(runner, size)?);
    }
    let host_seconds = match (checker.testbed.task.target, timer.method) {
        (Target::Cuda, Method::Eager) => timer.run(runner, size, seed)?.host / size.calls as f64,
        _ => 0.0,
    };
    runner.worker.release_memory()?;
    Ok(RoughTime {
        seconds: stats::median(estimates),
        method: timer.method,
        host_seconds,
    })
}
