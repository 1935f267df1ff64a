//! Finds out whether indices that differ from the truth are another way to break a tie.
//!
//! Only the reference can say so. It is run with its ties broken the kernel's way, and on inputs
//! that are moved by a rounding error, until it has given each of the kernel's indices.

use hone_core::accuracy::{MismatchedElements, Violation};
use hone_core::task::Tensor;
use hone_core::ties::Unexplained;
use hone_core::{Dtype, Precision, Result};
use hone_device::ops::{Against, View};

use super::expected::{Expected, ExpectedOutput, MAX_TIE_ELEMENTS};
use super::failure::unless_task_fails;
use super::noise;
use super::perturbation::Perturbation;
use super::runner::RunReference;
use crate::inputs::{Inputs, TieChoice};

/// A double holds every integer below this exactly.
const MAX_INDEX: f64 = (1u64 << 53) as f64;
/// Each pair of runs finds only two of the indices that tie.
const TIE_PAIRS: usize = 24;
/// The search for near ties ends after this many draws in a row have explained nothing.
const MAX_FRUITLESS_DRAWS: u64 = 48;
const MAX_DRAWS: u64 = 1024;
/// This many elements are enough to show whether the reference's own rounding reorders its keys.
const ELEMENTS_TO_SHOW_REORDERING: usize = 1 << 14;

/// What ties make of an output that differs from the truth.
#[derive(Debug, PartialEq)]
pub enum TieFinding {
    /// The output cannot have ties, so the usual rule decides.
    NoTies,
    Explained,
    Unexplained(Violation),
}

/// `inputs`, for runs that must break ties as the truths of `outputs` did. Choices that `inputs`
/// carries already are kept.
pub fn breaking_ties_as_truth(
    reference: &mut impl RunReference,
    inputs: &Inputs,
    outputs: &[ExpectedOutput],
) -> Result<Inputs> {
    if inputs.tie_choices.is_some() || !reference.takes_tie_choices(inputs)? {
        return Ok(inputs.clone());
    }
    let choices = outputs
        .iter()
        .filter(|output| output.may_hold_indices())
        .map(|output| TieChoice {
            output: output.index,
            indices: output.truth.clone(),
        });
    Ok(inputs.with_tie_choices(choices.collect()))
}

/// Tries to explain `actual`, which differs from the truth of the `nth` output, by ties.
pub fn explain(
    reference: &mut impl RunReference,
    expected: &Expected,
    nth: usize,
    actual: View,
) -> Result<TieFinding> {
    let output = &expected.outputs[nth];
    let inputs = &*expected.inputs;
    let may_tie = output.may_hold_indices()
        && (inputs.has_floats() || reference.takes_tie_choices(inputs)?);
    if !may_tie {
        return Ok(TieFinding::NoTies);
    }
    let device = &inputs.device;
    let truth = device.values(output.truth.view())?;
    if truth.iter().any(|value| value.abs() >= MAX_INDEX) {
        return Ok(TieFinding::NoTies);
    }
    let extents = &expected.tensor(output).valid;
    let unexplained = Unexplained::new(extents, truth, device.values(actual)?);
    let mut search = TieSearch {
        reference,
        expected,
        nth,
        unexplained,
    };
    // A reference that fails on perturbed inputs has merely explained nothing more.
    unless_task_fails(search.favour_kernels_choices())?;
    unless_task_fails(search.sample_ties())?;
    unless_task_fails(search.sample_near_ties())?;

    let unexplained = search.unexplained;
    if let Some(&first) = unexplained.elements().first() {
        let written = device.mismatches(actual, Against::Poison)?;
        let mismatched = MismatchedElements {
            count: unexplained.elements().len(),
            unwritten: actual.count() - written.map_or(0, |written| written.count),
            first,
        };
        return Ok(TieFinding::Unexplained(Violation::Mismatched(mismatched)));
    }
    Ok(match unexplained.broken_invariant() {
        Some(broken) => TieFinding::Unexplained(Violation::Inconsistent(broken)),
        None => TieFinding::Explained,
    })
}

/// Runs the reference in several ways, until nothing in the `nth` output is unexplained.
struct TieSearch<'a, R> {
    reference: &'a mut R,
    expected: &'a Expected,
    nth: usize,
    unexplained: Unexplained,
}

impl<R: RunReference> TieSearch<'_, R> {
    /// Runs the reference once, and returns its answer.
    fn observe(
        &mut self,
        inputs: &Inputs,
        real: Dtype,
        perturbation: Perturbation,
    ) -> Result<Vec<f64>> {
        let answers = self.reference.run(inputs, real, perturbation)?;
        let answer = inputs.device.values(answers[self.nth])?;
        self.unexplained.observe(&answer);
        Ok(answer)
    }

    /// Steers a reference that cannot be told how to break ties. In each input that the kernel's
    /// indices could point into, the elements that they name are made to win their ties.
    fn favour_kernels_choices(&mut self) -> Result<()> {
        let inputs = &*self.expected.inputs;
        if !self.reference.has_float64() || self.reference.takes_tie_choices(inputs)? {
            return Ok(());
        }
        for (index, arg, keys) in inputs.workload().inputs() {
            if arg.dtype.precision().is_none() || !(1..=MAX_TIE_ELEMENTS).contains(&keys.elements())
            {
                continue;
            }
            for axis in (0..keys.shape.len()).rev() {
                if let Some(chosen) = chosen_keys(keys, axis, self.unexplained.actual()) {
                    self.favour(index, &chosen)?;
                }
            }
        }
        Ok(())
    }

    /// Moves the `chosen` keys of the argument at `index` by far less than a rounding error.
    fn favour(&mut self, index: usize, chosen: &[ChosenKey]) -> Result<()> {
        const STEP: f64 = 1.0 / (1u64 << 44) as f64;
        // The reference may pick the largest, the smallest, or the largest in magnitude.
        const DIRECTIONS: [fn(f64) -> f64; 3] = [|_| 1.0, |_| -1.0, f64::signum];
        let inputs = &*self.expected.inputs;
        for direction in DIRECTIONS {
            if self.unexplained.is_empty() {
                break;
            }
            let mut values = inputs.device.values(inputs.elements(index))?;
            for key in chosen {
                let value = &mut values[key.element];
                let size = if *value == 0.0 { 1.0 } else { value.abs() };
                *value += direction(*value) * key.priority as f64 * STEP * size;
            }
            self.observe(
                inputs,
                Dtype::Fp64,
                Perturbation::Values {
                    index,
                    values: &values,
                },
            )?;
        }
        Ok(())
    }

    /// Looks for keys that are equal to within an accumulator's rounding.
    fn sample_ties(&mut self) -> Result<()> {
        let Expected { inputs, outputs } = self.expected;
        let inputs = breaking_ties_as_truth(self.reference, inputs, outputs)?;
        let runs = noise::runs_within_rounding(inputs.workload().precision, TIE_PAIRS);
        let mut previous = Vec::new();
        for (real, perturbation) in runs {
            if self.unexplained.is_empty() {
                break;
            }
            let answer = self.observe(&inputs, real, perturbation)?;
            let mirrors_previous =
                matches!(perturbation, Perturbation::Jitter { jitter, .. } if jitter < 0.0);
            if mirrors_previous {
                self.unexplained.observe_between(&previous, &answer);
            }
            previous = answer;
        }
        Ok(())
    }

    /// Keys that are computed in a narrow type may fall in any order that its rounding allows.
    fn sample_near_ties(&mut self) -> Result<()> {
        let Expected { inputs, outputs } = self.expected;
        let precision = inputs.workload().precision;
        if self.unexplained.is_empty()
            || precision <= Precision::Fp32
            || !self.rounding_reorders_keys()?
        {
            return Ok(());
        }
        let inputs = breaking_ties_as_truth(self.reference, inputs, outputs)?;
        let mut last_progress = 0;
        for run in 0..MAX_DRAWS {
            if self.unexplained.is_empty() || run - last_progress > MAX_FRUITLESS_DRAWS {
                break;
            }
            let before = self.unexplained.len();
            let roundings = if run % 2 == 0 { 4.0 } else { -4.0 };
            let jitter = roundings * precision.unit_roundoff();
            self.observe(
                &inputs,
                Dtype::Fp64,
                Perturbation::Jitter {
                    jitter,
                    draw: run / 2,
                },
            )?;
            if self.unexplained.len() < before {
                last_progress = run;
            }
        }
        Ok(())
    }

    /// Whether the reference ever chooses differently at the task's precision than in float64. One
    /// that ranks its inputs as they are never does, and then no kernel may.
    fn rounding_reorders_keys(&mut self) -> Result<bool> {
        let original = &*self.expected.inputs;
        let truth = &self.expected.outputs[self.nth].truth;
        if !self.reference.has_float64() {
            return Ok(truth.dtype() != Dtype::Bool);
        }
        let real = noise::compute_dtype(original.workload().precision);
        let takes_tie_choices = self.reference.takes_tie_choices(original)?;
        let draws = ELEMENTS_TO_SHOW_REORDERING.div_ceil(truth.count()) as u64;
        for draw in 0..draws.min(MAX_FRUITLESS_DRAWS) {
            let mut inputs = if draw == 0 {
                original.clone()
            } else {
                original.redraw(draw)?
            };
            if takes_tie_choices {
                // Both runs then break exact ties alike.
                inputs.tie_choices = Some(Vec::new());
            }
            let wide = self
                .reference
                .snapshots(&inputs, Dtype::Fp64, Perturbation::None)?;
            let narrow = self.reference.run(&inputs, real, Perturbation::None)?;
            let same_as_wide = Against::Bits(wide[self.nth].view());
            if inputs
                .device
                .mismatches(narrow[self.nth], same_as_wide)?
                .is_some()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// An element of an input that one of the kernel's indices names.
#[derive(Debug, PartialEq)]
struct ChosenKey {
    /// Its position in row-major order.
    element: usize,
    /// 1 for the last index of a row, 2 for the one before, and so on.
    priority: usize,
}

/// The elements of `keys` that `indices` name, if they can be indices along `axis`.
fn chosen_keys(keys: &Tensor, axis: usize, indices: &[f64]) -> Option<Vec<ChosenKey>> {
    let extent = keys.shape[axis];
    let step = Tensor::row_major(&keys.shape)[axis];
    let rows = keys.elements() / extent;
    if !indices.len().is_multiple_of(rows) || indices.iter().any(|index| *index >= extent as f64) {
        return None;
    }
    let per_row = indices.len() / rows;
    let mut chosen = Vec::new();
    for (at, &index) in indices.iter().enumerate() {
        // A negative index is padding.
        if index >= 0.0 {
            let row_start = at / (per_row * step) * extent * step + at % step;
            chosen.push(ChosenKey {
                element: row_start + index as usize * step,
                priority: per_row - at / step % per_row,
            });
        }
    }
    Some(chosen)
}
