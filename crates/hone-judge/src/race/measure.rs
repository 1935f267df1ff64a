//! One workload's race, from its plan to the samples that its verdict rests on.

use hone_core::comparison::{Samples, Speed};
use hone_core::{JudgeResult, Target};

use super::plausibility;
use super::sampling::Sampler;

/// An inconclusive race may be run again, for this many times as long.
const RERUN_FACTOR: u32 = 4;
/// An interval whose ends are further apart than this factor comes from a burst of other work.
const MAX_CPU_INTERVAL_WIDTH: f64 = 1.5;

pub fn measure(sampler: &mut Sampler) -> JudgeResult<Samples> {
    let plan = sampler.plan;
    let mut samples = sampler.sample(plan.duration)?;
    if deserves_rerun(plan.target, &samples) {
        // The new samples replace the old. Adding to samples that were kept because they looked
        // promising would bias the result.
        samples = sampler.sample(RERUN_FACTOR * plan.duration)?;
    }
    if !plan.verifies {
        return Ok(samples);
    }

    if plausibility::violated_floor(sampler, &samples)?.is_some() {
        samples = sampler.sample(plan.duration)?;
        if let Some(floor) = plausibility::violated_floor(sampler, &samples)? {
            return Err(plausibility::impossibly_fast(&samples, floor).into());
        }
    }
    if samples.ratio().speed == Speed::Faster && !plan.is_rival {
        plausibility::correct_understated_times(sampler, &mut samples)?;
        if plan.is_confirmation && plan.max_calls_in_context.is_some() {
            plausibility::correct_for_shortened_neighbours(sampler, &mut samples)?;
        }
        if plan.slots.repeats_inputs {
            plausibility::reject_memoization(sampler.executor, &samples)?;
        }
    }
    Ok(samples)
}

/// A CPU is seldom quiet enough to resolve a small difference, however long the race.
fn deserves_rerun(target: Target, samples: &Samples) -> bool {
    let [low, high] = samples.ratio().interval;
    samples.is_inconclusive() && (target == Target::Cuda || high / low > MAX_CPU_INTERVAL_WIDTH)
}
