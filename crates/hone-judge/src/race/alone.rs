//! Timing one kernel with no opponent: roughly, and for no verdict.

use std::rc::Rc;

use hone_build::Judged;
use hone_core::comparison::Method;
use hone_core::{Target, stats};

use super::{Pace, Track};
use crate::check::Checker;
use crate::pool::Side;
use crate::testbed::Problem;

const BLOCKS: usize = 3;

/// Of a call.
pub struct RoughTime {
    pub seconds: f64,
    pub method: Method,
    /// What issuing it cost the CPU, if it was issued eagerly to a GPU.
    pub host_seconds: f64,
}

pub fn time_alone(
    checker: &mut Checker,
    side: &mut Side,
    problem: &Rc<Problem>,
    seed: u64,
) -> Judged<RoughTime> {
    let inputs = checker.inputs(problem, seed)?;
    let mut track = Track::new(
        &checker.testbed,
        &inputs,
        checker.testbed.task.rules.warm_cache,
    )?;
    track.redraws = false;
    let pace @ Pace { calls, .. } = track.pace(side, &mut checker.pool)?;
    let blocks = (0..BLOCKS)
        .map(|_| track.estimate(side, pace))
        .collect::<Judged<Vec<f64>>>()?;
    let host_seconds = match (checker.testbed.task.target, track.method) {
        (Target::Cuda, Method::Eager) => track.run(side, pace, seed)?.host / calls as f64,
        _ => 0.0,
    };
    side.worker.rest()?;
    Ok(RoughTime {
        seconds: stats::median(blocks),
        method: track.method,
        host_seconds,
    })
}
