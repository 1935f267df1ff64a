//! Checking a time that favours the candidate. The time comes from the candidate's own worker, and
//! the candidate runs inside that process.

use hone_core::comparison::{Method, Samples};
use hone_core::verdict::{Failure, Rejection};
use hone_core::{JudgeResult, Result, text};

use super::executor::{Arm, Executor, PerArm};
use super::plan::{RacePlan, block_seconds};
use super::sampling::{Rounds, Sampler};
use super::slots::BlockSize;
use crate::worker::BlockTime;

/// The rounds in which the candidate's clock is compared with ours. The second, longer series runs
/// only if the first finds a discrepancy, so that an honest kernel does not pay for a noisy moment.
const CLOCK_CHECK_ROUNDS: [usize; 2] = [4, 24];
/// How long a block of eager calls lasts in that check. All calls on the CPU are eager.
const EAGER_CLOCK_CHECK_SECONDS: f64 = 8e-3;
/// How many times more than the best kernel a candidate may gain from a warm cache.
const MAX_WARM_CACHE_GAIN: f64 = 4.0;
/// A block on warm inputs is this long, and each of its calls may take this much longer than one in
/// context: a share of its time, and a fixed part.
const WARM_BLOCK_SECONDS: f64 = 2e-3;
const WARM_TOLERANCE: f64 = 0.1;
const WARM_TOLERANCE_SECONDS: f64 = 0.5e-6;

/// The least time that memory bandwidth allows, if the candidate's time is under it.
pub fn violated_floor(sampler: &mut Sampler, samples: &Samples) -> Result<Option<f64>> {
    let Some(limit) = sampler.plan.bandwidth else {
        return Ok(None);
    };
    let calls = sampler.plan.sizes.candidate.calls;
    let seconds = samples.candidate_median();
    // Few kernels are under even the floor that counts every argument, so the exact one is seldom
    // worked out.
    if seconds >= limit.floor(limit.traffic_bytes, calls) {
        return Ok(None);
    }
    let floor = limit.floor(sampler.executor.compulsory_bytes()?, calls);
    // If the best kernel is under the floor too, it is the floor that is wrong.
    Ok((seconds < floor && samples.best_median() >= floor).then_some(floor))
}

pub fn impossibly_fast(samples: &Samples, floor: f64) -> Rejection {
    Failure::Wrong.because(format!(
        "it was twice timed at {}, and this GPU's memory cannot move its bytes in under {}",
        text::duration(samples.candidate_median()),
        text::duration(floor)
    ))
}

/// Scales up the candidate's samples if the judge server's clock shows that they are too low.
pub fn correct_understated_times(sampler: &mut Sampler, samples: &mut Samples) -> JudgeResult<()> {
    let Some(factor) = understatement(sampler, samples)? else {
        return Ok(());
    };
    sampler.notes.push(format!(
        "on {} the candidate took longer by the judge server's clock than its process reported, as \
         may happen on a busy host, so it counts as up to {factor:.2} times as long",
        sampler.plan.name
    ));
    for sample in &mut samples.candidate {
        *sample *= factor;
    }
    Ok(())
}

/// How many times longer than it reported the candidate may really take, if that is beyond the
/// tolerance. The result includes the tolerance, so that lying never pays.
fn understatement(sampler: &mut Sampler, samples: &Samples) -> JudgeResult<Option<f64>> {
    let sizes = clock_check_sizes(sampler.plan, samples);
    let claim = ClaimedBlocks {
        best: samples.best_median() * sizes.best.calls as f64,
        candidate: samples.candidate_median() * sizes.candidate.calls as f64,
    };
    let tolerance = sampler.plan.clock_tolerance;
    let absolute_share = tolerance.absolute_seconds / claim.candidate;

    let mut factor = 1.0;
    for count in CLOCK_CHECK_ROUNDS {
        let times = sampler.run(&Rounds {
            count,
            arms: &[Arm::Best, Arm::Candidate],
            sizes,
            spot_checked: None,
        })?;
        factor = claim.observed_factor(&times, tolerance.max_launch_seconds);
        if factor <= 1.0 + tolerance.relative + absolute_share {
            return Ok(None);
        }
    }
    Ok(Some(factor * (1.0 + tolerance.relative) + absolute_share))
}

/// These blocks have no warm-up, because our clock would count it and the candidate could skip it.
///
/// In context, a race's blocks may be mostly neighbours. These are longer, so that the tolerance is
/// as small a share of the kernel's own time as it is back to back.
///
/// Eager ones are longer too. The first calls of a process that was stopped find the host's caches
/// cold, and in a short block that would look like a lie.
fn clock_check_sizes(plan: &RacePlan, samples: &Samples) -> PerArm<BlockSize> {
    let is_eager = plan.method == Method::Eager;
    let size = |in_race: BlockSize, call_seconds: f64| {
        // A block with no warm-up has one call, and may not be able to have more.
        let (seconds, max_calls) = if is_eager && in_race.warms_up {
            (EAGER_CLOCK_CHECK_SECONDS, plan.slots.max_calls())
        } else {
            let max_calls = plan.max_calls_in_context.unwrap_or(0);
            (block_seconds(plan.target), max_calls)
        };
        let filling = (seconds / call_seconds) as usize;
        BlockSize {
            calls: filling.min(max_calls).max(in_race.calls),
            warms_up: false,
        }
    };
    let best = size(plan.sizes.best, samples.best_median());
    PerArm {
        best,
        control: best,
        candidate: size(plan.sizes.candidate, samples.candidate_median()),
    }
}

/// The seconds of a block, by the times that the workers reported during the race.
struct ClaimedBlocks {
    best: f64,
    candidate: f64,
}

impl ClaimedBlocks {
    /// The candidate's time by the judge server's clock, over the time that it claimed.
    fn observed_factor(&self, times: &PerArm<Vec<BlockTime>>, max_launch_seconds: f64) -> f64 {
        // Noise only ever adds time, so the minimum is the best estimate.
        let min = |arm: Arm, seconds: fn(&BlockTime) -> f64| {
            times[arm].iter().map(seconds).fold(f64::MAX, f64::min)
        };
        // Our clock also counts the messages and the switch between processes. The best kernel's
        // blocks show what those cost.
        let overhead = min(Arm::Best, |time| time.observed - time.reported);
        // If the machine is faster now than it was during the race, it is so for both kernels.
        let drift = (min(Arm::Best, |time| time.reported) / self.best).min(1.0);
        let expected = self.candidate * drift;
        // The cost of launching is excused only as far as the candidate now reports it.
        let launch = min(Arm::Candidate, |time| time.reported) - expected;
        let launch = launch.clamp(0.0, max_launch_seconds);
        (min(Arm::Candidate, |time| time.observed) - overhead - launch) / expected
    }
}

/// The neighbours run in the candidate's process too. One that shortened them would be credited
/// with their time, by both clocks. But no neighbour can make a call faster than it is back to back
/// with all of its inputs in L2, so samples that are under that time are scaled up to it.
pub fn correct_for_shortened_neighbours(
    sampler: &mut Sampler,
    samples: &mut Samples,
) -> JudgeResult<()> {
    let plan = sampler.plan;
    let claimed = samples.candidate_median();
    let wanted_calls = (WARM_BLOCK_SECONDS / claimed).ceil() as usize;
    let tolerance = plan.clock_tolerance;
    let excused = tolerance.absolute_seconds + tolerance.max_launch_seconds;
    let gain_from_context = plan.bandwidth.map_or(0.0, |it| it.gain_from_context());

    let mut overhead = f64::MAX;
    let mut observed = f64::MAX;
    let mut least = claimed;
    for count in CLOCK_CHECK_ROUNDS {
        let times = sampler.run(&Rounds {
            count,
            arms: &[Arm::Best],
            sizes: clock_check_sizes(plan, samples),
            spot_checked: None,
        })?;
        for best in times.best {
            let (warm, calls) = sampler.executor.run_warm(wanted_calls)?;
            overhead = overhead.min(best.observed - best.reported);
            observed = observed.min(warm.observed);
            least = (observed - overhead - excused) / calls as f64 - gain_from_context;
        }
        if least <= claimed * (1.0 + WARM_TOLERANCE) + WARM_TOLERANCE_SECONDS {
            return Ok(());
        }
    }
    sampler.notes.push(format!(
        "on {} it was faster between its neighbours than any cache explains, so its time without \
         them was used",
        plan.name
    ));
    let warm_seconds = least + gain_from_context;
    for sample in &mut samples.candidate {
        *sample *= warm_seconds * (1.0 + WARM_TOLERANCE) / claimed;
    }
    Ok(())
}

/// With a warm cache, calls see the same inputs again, so a kernel could return answers that it has
/// stored. It would then be far slower on new inputs than any cache can explain.
pub fn reject_memoization(executor: &mut dyn Executor, warm: &Samples) -> JudgeResult<()> {
    let best_gain = executor.cold_seconds(Arm::Best)? / warm.best_median();
    let gain = executor.cold_seconds(Arm::Candidate)? / warm.candidate_median();
    if gain > MAX_WARM_CACHE_GAIN * best_gain.max(1.0) {
        let reason = format!(
            "it is {gain:.0} times faster on inputs that it has seen, which no cache explains"
        );
        return Err(Failure::Wrong.because(reason).into());
    }
    Ok(())
}
