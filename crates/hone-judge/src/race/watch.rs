//! Watching the outputs of timed calls, so that a kernel cannot skip some of them.
//!
//! Working out the truth for each would take far longer than the race. But an opponent has usually
//! just run on the same inputs, so each slot is summarised for both, and one that stands out is
//! checked in full.

use hone_core::Result;
use hone_device::host::Calls;
use hone_device::ops::Summary;

use super::Track;
use crate::testbed::Testbed;

const SAMPLES: usize = 1024;
/// A slot is checked if it is so many times further from the opponent's than any that has passed.
const STANDING_OUT: f64 = 8.0;

/// For each output, each slot's summary.
pub struct Summaries(Vec<Vec<Summary>>);

pub struct Watch {
    seed: u64,
    furthest_passed: f64,
}

impl Watch {
    pub fn new() -> Self {
        Self {
            seed: rand::random(),
            furthest_passed: 0.0,
        }
    }

    pub fn summarise(&self, testbed: &Testbed, track: &Track, calls: Calls) -> Result<Summaries> {
        let problem = &track.inputs.case.problem;
        let of_output = |index: usize| {
            let view = problem
                .layout
                .valid(&testbed.slots, calls.first_slot, index)
                .in_slots(calls.slots, problem.layout.bytes());
            testbed.device.summarise(view, SAMPLES, self.seed)
        };
        problem
            .workload
            .outputs()
            .map(|(index, ..)| of_output(index))
            .collect::<Result<_>>()
            .map(Summaries)
    }

    /// The candidate's slot to check, if one stands out. The opponent's first had the inputs of its
    /// `offset`th.
    pub fn suspect(
        &mut self,
        candidate: &Summaries,
        opponent: &Summaries,
        offset: usize,
    ) -> Option<usize> {
        let distance = |(ours, theirs): (&Summary, &Summary)| match (ours.projection
            - theirs.projection)
            .abs()
        {
            _ if ours.not_finite != theirs.not_finite => f64::MAX,
            0.0 => 0.0,
            apart => (apart / theirs.sum_of_squares.sqrt()).min(f64::MAX),
        };
        let outputs = candidate.0.iter().zip(&opponent.0);
        let distances = outputs
            .flat_map(|(ours, theirs)| ours[offset..].iter().zip(theirs).map(distance).enumerate());
        let (nth, furthest) = distances.max_by(|a, b| a.1.total_cmp(&b.1))?;
        (furthest / STANDING_OUT > self.furthest_passed).then(|| {
            self.furthest_passed = furthest;
            offset + nth
        })
    }
}
