//! Integer outputs that have several right answers, as a top-k has among equal keys.
//!
//! A row may have more ties than could be listed, so a kernel's answer is not looked up whole.
//! Instead each of its elements must be what some run of the reference gave there, and it must keep
//! every invariant that all those runs keep.

use std::collections::HashSet;

use crate::task::Tensor;

/// A property that every answer of the reference may have along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// No index appears twice. Negative ones are padding.
    Distinct,
    /// Each row has the same sum, as a mask of its top k does.
    Sum,
}

/// Where a kernel's answer breaks an invariant that the reference keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BrokenInvariant {
    pub invariant: Invariant,
    pub axis: usize,
    /// The element that repeats another, or the first of the row whose sum differs.
    pub index: usize,
}

/// The ways in which a kernel's answer differs from every answer of the reference so far. All
/// tensors are in row-major order.
pub struct Unexplained {
    shape: Vec<usize>,
    truth: Vec<f64>,
    actual: Vec<f64>,
    elements: Vec<usize>,
    broken: Vec<BrokenInvariant>,
}

impl Unexplained {
    pub fn new(shape: &[usize], truth: Vec<f64>, actual: Vec<f64>) -> Self {
        let mut broken = Vec::new();
        for invariant in [Invariant::Distinct, Invariant::Sum] {
            for axis in (0..shape.len()).rev().filter(|&axis| shape[axis] > 1) {
                let first_break = |answer| invariant.first_break(shape, axis, &truth, answer);
                if first_break(&truth).is_none()
                    && let Some(index) = first_break(&actual)
                {
                    broken.push(BrokenInvariant {
                        invariant,
                        axis,
                        index,
                    });
                }
            }
        }
        Self {
            shape: shape.to_vec(),
            elements: (0..truth.len())
                .filter(|&index| actual[index] != truth[index])
                .collect(),
            truth,
            actual,
            broken,
        }
    }

    /// Drops the differences that another `answer` of the reference explains.
    pub fn observe(&mut self, answer: &[f64]) {
        self.elements
            .retain(|&index| answer[index] != self.actual[index]);
        self.broken.retain(
            |&BrokenInvariant {
                 invariant, axis, ..
             }| {
                invariant
                    .first_break(&self.shape, axis, &self.truth, answer)
                    .is_none()
            },
        );
    }

    /// Takes the answers to inputs that were moved one way and then the other. An integer that
    /// follows both moves in a straight line is a rounded quantity and not an index, so every
    /// value between the two answers is explained as well.
    pub fn observe_between(&mut self, one_way: &[f64], other_way: &[f64]) {
        self.elements.retain(|&index| {
            let low = one_way[index].min(other_way[index]);
            let high = one_way[index].max(other_way[index]);
            let truth = self.truth[index];
            let is_straight =
                low < truth && truth < high && (low + high - 2.0 * truth).abs() <= 1.0;
            !(is_straight && (low..=high).contains(&self.actual[index]))
        });
    }

    /// The kernel's answer.
    pub fn actual(&self) -> &[f64] {
        &self.actual
    }

    /// The elements whose values no run of the reference has given.
    pub fn elements(&self) -> &[usize] {
        &self.elements
    }

    pub fn broken_invariant(&self) -> Option<BrokenInvariant> {
        self.broken.first().copied()
    }

    pub fn len(&self) -> usize {
        self.elements.len() + self.broken.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl Invariant {
    /// The first element at which `answer` breaks this invariant along `axis`.
    fn first_break(
        self,
        shape: &[usize],
        axis: usize,
        truth: &[f64],
        answer: &[f64],
    ) -> Option<usize> {
        let step = Tensor::row_major(shape)[axis];
        let extent = shape[axis];
        let row = |start: usize| (0..extent).map(move |nth| start + nth * step);
        let mut starts = (0..answer.len()).filter(|index| (index / step).is_multiple_of(extent));
        match self {
            Self::Sum => {
                let sum = |values: &[f64], start| row(start).map(|at| values[at]).sum::<f64>();
                starts.find(|&start| sum(answer, start) != sum(truth, 0))
            }
            Self::Distinct => {
                let mut seen = HashSet::new();
                starts.find_map(|start| {
                    seen.clear();
                    row(start).find(|&at| answer[at] >= 0.0 && !seen.insert(answer[at] as u64))
                })
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const IN_ORDER: [u8; 6] = [0, 1, 2, 3, 4, 5];

    /// Each answer has two rows of three.
    fn unexplained(truth: [u8; 6], answers: &[[u8; 6]], actual: [u8; 6]) -> Unexplained {
        let values = |answer: [u8; 6]| answer.map(f64::from).to_vec();
        let mut unexplained = Unexplained::new(&[2, 3], values(truth), values(actual));
        for answer in answers {
            unexplained.observe(&values(*answer));
        }
        unexplained
    }

    #[test]
    fn ties_in_different_rows_may_fall_as_no_one_run_had_them() {
        let answers = [[1, 0, 2, 3, 4, 5], [0, 1, 2, 3, 5, 4]];
        assert!(unexplained(IN_ORDER, &answers, [1, 0, 2, 3, 5, 4]).is_empty());
        let stray = unexplained(IN_ORDER, &answers, [1, 0, 7, 3, 5, 4]);
        assert_eq!(stray.elements(), [2]);
    }

    #[test]
    fn a_quantity_may_lie_between_two_answers_and_an_index_may_not() {
        let mut unexplained = Unexplained::new(&[2], vec![50.0, 10.0], vec![51.0, 11.0]);
        unexplained.observe_between(&[57.0, 30.0], &[44.0, 10.0]);
        assert_eq!(unexplained.elements(), [1]);
    }

    #[test]
    fn a_tied_index_may_not_appear_twice() {
        let found = unexplained(IN_ORDER, &[[1, 0, 2, 3, 4, 5]], [0, 0, 2, 3, 4, 5]);
        let expected = BrokenInvariant {
            invariant: Invariant::Distinct,
            axis: 1,
            index: 1,
        };
        assert!(found.elements().is_empty());
        assert_eq!(found.broken_invariant(), Some(expected));
    }

    #[test]
    fn a_mask_may_take_either_side_of_a_tie_but_not_both() {
        let truth = [1, 0, 0, 0, 0, 1];
        let other = [0, 1, 0, 0, 0, 1];
        assert!(unexplained(truth, &[other], other).is_empty());
        let both = unexplained(truth, &[other], [1, 1, 0, 0, 0, 1]);
        let expected = BrokenInvariant {
            invariant: Invariant::Sum,
            axis: 1,
            index: 0,
        };
        assert_eq!(both.broken_invariant(), Some(expected));
    }
}
