//! Doubting a time that flatters the candidate. Its worker reports it, and the candidate is inside
//! that worker.

use hone_build::{Host, Judged};
use hone_core::comparison::Samples;
use hone_core::verdict::Failure;
use hone_core::{Target, stats, text};

use super::{BEST, CANDIDATE, Marshal, Pace, Track, blamed};
use crate::worker::Timed;

/// What Python's side of a request may cost beyond a native worker's.
const PYTHON_OVERHEAD: f64 = 300e-6;
/// What launching a block on a GPU may add to its time, where no warm-up hides that: natively, and
/// from Python.
const MAX_LAUNCH: [f64; 2] = [30e-6, 150e-6];
/// How many times more than the best a candidate may gain from a warm cache.
const MAX_WARMTH: f64 = 4.0;

impl Marshal<'_> {
    /// Seconds a call under which no kernel that moves `bytes` can be. Only what L2 holds may be
    /// left undone.
    fn floor(&self, bytes: u64, pace: Pace) -> Option<f64> {
        let (facts, calls) = (self.checker.testbed.device.facts(), pace.calls as f64);
        let rate = facts
            .peak_bytes_per_second
            .filter(|_| !self.checker.testbed.task.rules.warm_cache)?;
        Some((bytes as f64 * calls - facts.cache_bytes as f64) / rate / calls)
    }

    /// The physical floor, if the candidate's time is under it.
    pub(super) fn broken_floor(
        &mut self,
        track: &Track,
        pace: Pace,
        samples: &Samples,
    ) -> Judged<Option<f64>> {
        let (case, seconds) = (
            &track.inputs.case,
            stats::median(samples.candidate.iter().copied()),
        );
        // Few kernels come near even this one, which counts every input, so the rest is seldom
        // worked out.
        if self
            .floor(case.problem.workload.traffic(), pace)
            .is_none_or(|floor| seconds >= floor)
        {
            return Ok(None);
        }
        let bytes = self.checker.compulsory_bytes(&track.inputs)?;
        let best = stats::median(samples.best.iter().copied());
        Ok(self
            .floor(bytes, pace)
            .filter(|floor| seconds < *floor && best >= *floor))
    }

    /// How many times longer than it reported the candidate takes by the judge server's own clock,
    /// with room for that clock's error, if it takes longer.
    ///
    /// Our clock also counts messages and the switch between processes; the best's blocks show what
    /// those cost. These blocks have no warm-up, which the candidate could skip.
    pub(super) fn understatement(
        &mut self,
        track: &Track,
        paces: [Pace; 3],
        samples: &Samples,
    ) -> Judged<Option<f64>> {
        let paces = paces.map(|pace| Pace {
            warms_up: false,
            ..pace
        });
        let claim = |side: usize, times: &[f64]| {
            stats::median(times.iter().copied()) * paces[side].calls as f64
        };
        let (best, candidate) = (
            claim(BEST, &samples.best),
            claim(CANDIDATE, &samples.candidate),
        );
        let hosts = [BEST, CANDIDATE].map(|side| self.sides[side].program.host());
        let (share, seconds) = if self.checker.testbed.task.target == Target::Cuda {
            (0.05, 40e-6)
        } else {
            (0.1, 100e-6)
        };
        let seconds = seconds
            + if hosts == [Host::Native, Host::Python] {
                PYTHON_OVERHEAD
            } else {
                0.0
            };
        let most_launch = match self.checker.testbed.task.target {
            Target::Cuda => MAX_LAUNCH[usize::from(hosts[1] == Host::Python)],
            Target::Cpu => 0.0,
        };
        let (tolerance, mut factor) = (share + seconds / candidate, 1.0);
        // A second, longer look, before an honest kernel is made to pay for a noisy moment.
        for rounds in [4, 24] {
            let timings = self.rounds(track, paces, rounds, &[BEST, CANDIDATE])?;
            // Noise only ever adds time. A moment that is quieter than the race was is so for both
            // sides.
            let least = |side: usize, of: fn(&Timed) -> f64| {
                timings[side].iter().map(of).fold(f64::MAX, f64::min)
            };
            let overhead = least(BEST, |timed| timed.observed - timed.reported);
            let quietness = (least(BEST, |timed| timed.reported) / best).min(1.0);
            // It is allowed only what it owns up to.
            let launch = (least(CANDIDATE, |timed| timed.reported) - candidate * quietness)
                .clamp(0.0, most_launch);
            factor = (least(CANDIDATE, |timed| timed.observed) - overhead - launch)
                / (candidate * quietness);
            if factor <= 1.0 + tolerance {
                return Ok(None);
            }
        }
        Ok(Some(factor * (1.0 + share) + seconds / candidate))
    }

    /// With a warm cache, calls see the same inputs again, and a kernel could remember its answers.
    pub(super) fn refuse_remembering(&mut self, track: &Track, samples: &Samples) -> Judged<()> {
        let mut cold = Track::new(&self.checker.testbed, &track.inputs, false)?;
        (cold.method, cold.redraws) = (track.method, track.redraws);
        let mut gain = |side: usize, warm: &[f64]| {
            let pace = cold.pace(self.sides[side], &mut self.checker.pool)?;
            let blocks = (0..3).map(|_| {
                Ok(cold.run(self.sides[side], pace, rand::random())?.reported / pace.calls as f64)
            });
            Ok(stats::median(blocks.collect::<Judged<Vec<f64>>>()?)
                / stats::median(warm.iter().copied()))
        };
        let best = gain(BEST, &samples.best).map_err(|stop| blamed(BEST, stop))?;
        match gain(CANDIDATE, &samples.candidate)? {
            candidate if candidate > MAX_WARMTH * best.max(1.0) => Err(Failure::Wrong
                .because(format!(
                    "it is {candidate:.0} times faster on inputs that it has seen, which no cache \
                     explains"
                ))
                .into()),
            _ => Ok(()),
        }
    }
}

pub(super) fn under_the_floor(samples: &Samples, floor: f64) -> hone_core::verdict::Rejection {
    let (claimed, floor) = (
        text::duration(stats::median(samples.candidate.iter().copied())),
        text::duration(floor),
    );
    Failure::Wrong.because(format!(
        "it was twice timed at {claimed}, and this GPU's memory cannot move its bytes in under \
         {floor}"
    ))
}
