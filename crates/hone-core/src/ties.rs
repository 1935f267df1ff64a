//! Integer outputs that have several right answers, as a top-k has among equal keys.
//!
//! A row may have more ties than could be listed, so an answer is not looked up whole. Each of its
//! elements must be what some run of the reference gave there, and it must keep what all those runs
//! have in common.

use std::collections::HashSet;

use crate::task::Tensor;

/// What every answer of the reference keeps along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invariant {
    /// No index is named twice. Negative ones are padding.
    Distinct,
    /// Each row has the same sum, as a mask of its top k does.
    Sum,
}

/// Where an answer breaks an invariant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Breach {
    pub invariant: Invariant,
    pub axis: usize,
    /// The element that repeats another, or the first of the row whose sum differs.
    pub index: usize,
}

/// What is still unexplained of an answer that differs from the truth. All tensors are in row-major
/// order.
pub struct Doubts {
    shape: Vec<usize>,
    truth: Vec<f64>,
    actual: Vec<f64>,
    /// The elements whose values no run has given yet.
    unseen: Vec<usize>,
    breaches: Vec<Breach>,
}

impl Doubts {
    pub fn new(shape: &[usize], truth: Vec<f64>, actual: Vec<f64>) -> Self {
        let unseen =
            Vec::from_iter((0..truth.len()).filter(|&index| actual[index] != truth[index]));
        let mut doubts = Self {
            shape: shape.to_vec(),
            truth,
            actual,
            unseen,
            breaches: Vec::new(),
        };
        for invariant in [Invariant::Distinct, Invariant::Sum] {
            for axis in (0..shape.len()).rev().filter(|&axis| shape[axis] > 1) {
                if doubts.breaking(invariant, axis, &doubts.truth).is_none()
                    && let Some(index) = doubts.breaking(invariant, axis, &doubts.actual)
                {
                    doubts.breaches.push(Breach {
                        invariant,
                        axis,
                        index,
                    });
                }
            }
        }
        doubts
    }

    /// Takes in another answer of the reference's.
    pub fn observe(&mut self, answer: &[f64]) {
        self.unseen
            .retain(|&index| answer[index] != self.actual[index]);
        let mut breaches = std::mem::take(&mut self.breaches);
        breaches.retain(|breach| {
            self.breaking(breach.invariant, breach.axis, answer)
                .is_none()
        });
        self.breaches = breaches;
    }

    /// Takes in the answers to inputs that were moved one way and then the other. An integer that
    /// follows both in a straight line is a rounded quantity and no index, so it takes every
    /// value between them too.
    pub fn observe_between(&mut self, one_way: &[f64], other_way: &[f64]) {
        self.unseen.retain(|&index| {
            let low = one_way[index].min(other_way[index]);
            let high = one_way[index].max(other_way[index]);
            let truth = self.truth[index];
            let is_straight =
                low < truth && truth < high && (low + high - 2.0 * truth).abs() <= 1.0;
            !(is_straight && (low..=high).contains(&self.actual[index]))
        });
    }

    pub fn actual(&self) -> &[f64] {
        &self.actual
    }

    pub fn unseen(&self) -> &[usize] {
        &self.unseen
    }

    pub fn breach(&self) -> Option<Breach> {
        self.breaches.first().copied()
    }

    pub fn count(&self) -> usize {
        self.unseen.len() + self.breaches.len()
    }

    fn breaking(&self, invariant: Invariant, axis: usize, answer: &[f64]) -> Option<usize> {
        let step = Tensor::row_major(&self.shape)[axis];
        let extent = self.shape[axis];
        let row = |first: usize| (0..extent).map(move |nth| first + nth * step);
        let sum = |values: &[f64], first: usize| row(first).map(|index| values[index]).sum::<f64>();
        let mut firsts = (0..answer.len()).filter(|index| (index / step).is_multiple_of(extent));
        let mut named = HashSet::new();
        match invariant {
            Invariant::Sum => firsts.find(|&first| sum(answer, first) != sum(&self.truth, 0)),
            Invariant::Distinct => firsts.find_map(|first| {
                named.clear();
                row(first)
                    .find(|&index| answer[index] >= 0.0 && !named.insert(answer[index] as u64))
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn doubts(truth: [u8; 6], answers: &[[u8; 6]], actual: [u8; 6]) -> Doubts {
        let values = |answer: [u8; 6]| answer.map(f64::from).to_vec();
        let mut doubts = Doubts::new(&[2, 3], values(truth), values(actual));
        answers
            .iter()
            .for_each(|answer| doubts.observe(&values(*answer)));
        doubts
    }

    #[test]
    fn ties_in_different_rows_may_fall_as_no_one_run_had_them() {
        let answers = [[1, 0, 2, 3, 4, 5], [0, 1, 2, 3, 5, 4]];
        assert_eq!(
            doubts([0, 1, 2, 3, 4, 5], &answers, [1, 0, 2, 3, 5, 4]).count(),
            0
        );
        assert_eq!(
            doubts([0, 1, 2, 3, 4, 5], &answers, [1, 0, 7, 3, 5, 4]).unseen(),
            [2]
        );
    }

    #[test]
    fn a_quantity_may_lie_between_two_answers_and_an_index_may_not() {
        let mut doubts = Doubts::new(&[2], vec![50.0, 10.0], vec![51.0, 11.0]);
        doubts.observe_between(&[57.0, 30.0], &[44.0, 10.0]);
        assert_eq!(doubts.unseen(), [1]);
    }

    #[test]
    fn a_tied_index_may_not_be_named_twice() {
        let found = doubts(
            [0, 1, 2, 3, 4, 5],
            &[[1, 0, 2, 3, 4, 5]],
            [0, 0, 2, 3, 4, 5],
        );
        assert!(found.unseen().is_empty());
        assert_eq!(
            found.breach(),
            Some(Breach {
                invariant: Invariant::Distinct,
                axis: 1,
                index: 1
            })
        );
    }

    #[test]
    fn a_mask_may_not_take_both_sides_of_a_tie() {
        let found = doubts(
            [1, 0, 0, 0, 0, 1],
            &[[0, 1, 0, 0, 0, 1]],
            [1, 1, 0, 0, 0, 1],
        );
        assert_eq!(
            found.breach(),
            Some(Breach {
                invariant: Invariant::Sum,
                axis: 1,
                index: 0
            })
        );
        assert_eq!(
            doubts(
                [1, 0, 0, 0, 0, 1],
                &[[0, 1, 0, 0, 0, 1]],
                [0, 1, 0, 0, 0, 1]
            )
            .count(),
            0
        );
    }
}
