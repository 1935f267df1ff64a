//! Monitoring the outputs of timed calls, so that a kernel cannot skip some of them.
//!
//! Running the reference for every timed call would take far longer than the race. But an opponent
//! has usually just run on the same inputs. So each slot's outputs are summarized for both, and a
//! slot whose summaries are unusually far apart is checked against the reference.

use std::ops::Range;

use hone_core::Result;
use hone_device::ops::Summary;

use crate::problem::Problem;
use crate::testbed::Testbed;

/// How many elements of an output go into its summary.
const SAMPLED_ELEMENTS: usize = 1024;
/// A slot is checked if it is this many times further from the opponent's than any that has been
/// checked before.
const OUTLIER_FACTOR: f64 = 8.0;

/// For each output, each slot's summary.
pub struct Summaries(Vec<Vec<Summary>>);

pub struct OutputMonitor {
    /// It picks the elements, so that a kernel cannot know which are sampled.
    seed: u64,
    max_checked_distance: f64,
}

impl OutputMonitor {
    pub fn new() -> Self {
        Self {
            seed: rand::random(),
            max_checked_distance: 0.0,
        }
    }

    pub fn summarize(
        &self,
        testbed: &Testbed,
        problem: &Problem,
        slots: Range<usize>,
    ) -> Result<Summaries> {
        let layout = &problem.layout;
        let mut outputs = Vec::new();
        for (index, ..) in problem.workload.outputs() {
            let first = layout.valid(&testbed.slots, slots.start, index);
            let all = first.in_slots(slots.len(), layout.bytes());
            outputs.push(testbed.device.summarise(all, SAMPLED_ELEMENTS, self.seed)?);
        }
        Ok(Summaries(outputs))
    }

    /// The index of the candidate's slot that must be checked, if there is one. The opponent's
    /// first slot had the inputs of the candidate's slot `offset`.
    pub fn outlier(
        &mut self,
        candidate: &Summaries,
        opponent: &Summaries,
        offset: usize,
    ) -> Option<usize> {
        let mut distances = Vec::new();
        for (ours, theirs) in candidate.0.iter().zip(&opponent.0) {
            for (index, (ours, theirs)) in ours[offset..].iter().zip(theirs).enumerate() {
                distances.push((offset + index, distance(ours, theirs)));
            }
        }
        let (index, furthest) = distances.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        if furthest / OUTLIER_FACTOR > self.max_checked_distance {
            self.max_checked_distance = furthest;
            return Some(index);
        }
        None
    }
}

/// How far apart two outputs are, relative to the size of the opponent's.
fn distance(ours: &Summary, theirs: &Summary) -> f64 {
    let apart = (ours.projection - theirs.projection).abs();
    if ours.not_finite != theirs.not_finite {
        f64::MAX
    } else if apart == 0.0 {
        0.0
    } else {
        (apart / theirs.sum_of_squares.sqrt()).min(f64::MAX)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn one_output(projections: &[f64]) -> Summaries {
        let summary = |&projection| Summary {
            projection,
            sum_of_squares: 1.0,
            ..Summary::default()
        };
        Summaries(vec![projections.iter().map(summary).collect()])
    }

    #[test]
    fn a_slot_is_checked_only_if_it_differs_far_more_than_any_checked_before() {
        let mut monitor = OutputMonitor::new();
        let opponent = one_output(&[2.0, 3.0]);
        let mut outlier = |ours: [f64; 3]| monitor.outlier(&one_output(&ours), &opponent, 1);
        assert_eq!(outlier([1.0, 2.0, 3.0]), None);
        assert_eq!(outlier([1.0, 2.001, 3.0]), Some(1));
        assert_eq!(outlier([1.0, 2.0, 3.007]), None, "it rounds as before");
        assert_eq!(outlier([1.0, 2.001, 0.0]), Some(2), "a call was skipped");
    }
}
