//! Measures each output's noise floors, by running the reference at the task's precision and on
//! perturbed inputs.

use hone_core::accuracy::{
    self, BLOCK, BlockDiff, Criterion, MismatchedElements, NoiseEstimates, NoiseFloors, PEAK_TO_RMS,
};
use hone_core::{Dtype, Error, Precision, Result};
use hone_device::Device;
use hone_device::ops::{Against, View};

use super::expected::ExpectedOutput;
use super::failure::unless_task_fails;
use super::perturbation::Perturbation;
use super::runner::RunReference;
use super::truth::OutputDiffs;
use crate::inputs::{Inputs, TestCase};
use crate::snapshot::Snapshot;

/// An output with fewer elements gives too few samples of the error in one run: a lone sum comes
/// out nearly exact one time in twenty.
const MIN_ELEMENTS_FOR_ONE_DRAW: usize = 4 * BLOCK;
const EXTRA_DRAWS: u64 = 3;
/// Each pair of runs misses a value that is on a rounding boundary about one time in a hundred.
const BOUNDARY_PAIRS: usize = 4;

/// How many times the noise is sampled.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NoiseDraws {
    One,
    Several,
}

impl NoiseDraws {
    pub fn default_for(case: &TestCase) -> Self {
        let has_small_output = case.problem.workload.outputs().any(|(_, _, tensor)| {
            tensor.valid.iter().product::<usize>() < MIN_ELEMENTS_FOR_ONE_DRAW
        });
        if has_small_output && !case.family.is_extreme() {
            Self::Several
        } else {
            Self::One
        }
    }
}

/// The two measured parts of [`NoiseEstimates`], for every output.
struct Noise {
    at_task_precision: OutputDiffs,
    from_perturbation: OutputDiffs,
}

/// Gives `outputs` their noise floors. On an input family other than the task's own, it fails if
/// the reference overflows at the task's precision.
pub fn set_floors(
    reference: &mut impl RunReference,
    inputs: &Inputs,
    outputs: &mut [ExpectedOutput],
    half_ulps: &OutputDiffs,
    draws: NoiseDraws,
) -> Result<()> {
    let mut noise = sample(reference, inputs, outputs, 0)?;
    let overflows = outputs
        .iter()
        .zip(&noise.at_task_precision)
        .any(|(output, error)| {
            output.criterion != Criterion::Exact && MismatchedElements::among(error).is_some()
        });
    if overflows && !inputs.case.family.is_own() {
        return Err(Error::input(
            "the reference does not agree with itself at the task's precision",
        ));
    }
    if draws == NoiseDraws::Several {
        for draw in 1..=EXTRA_DRAWS {
            // These draws move the inputs far, perhaps out of the reference's domain.
            let Some(more) = unless_task_fails(sample(reference, inputs, outputs, draw))? else {
                break;
            };
            keep_larger(&mut noise.at_task_precision, &more.at_task_precision);
            keep_larger(&mut noise.from_perturbation, &more.from_perturbation);
        }
    }
    let workload = inputs.workload();
    for (nth, output) in outputs.iter_mut().enumerate() {
        let dtype = workload.args[output.index].dtype;
        let estimates = NoiseEstimates {
            at_task_precision: &noise.at_task_precision[nth],
            from_perturbation: &noise.from_perturbation[nth],
            half_ulps: &half_ulps[nth],
            half_ulps_per_rounding: output
                .criterion
                .half_ulps_per_rounding(dtype, workload.precision),
        };
        output.noise_floors = NoiseFloors::new(output.truth.count(), estimates);
    }
    Ok(())
}

fn sample(
    reference: &mut impl RunReference,
    inputs: &Inputs,
    outputs: &[ExpectedOutput],
    draw: u64,
) -> Result<Noise> {
    let precision = inputs.workload().precision;
    let truths = Vec::from_iter(outputs.iter().map(|output| output.truth.clone()));
    let errors = |answers: Vec<View>, truths: &[Snapshot]| {
        let mut errors = OutputDiffs::new();
        for ((output, answer), truth) in outputs.iter().zip(answers).zip(truths) {
            errors.push(output.error_from(truth.view(), answer, &inputs.device)?);
        }
        Ok::<_, Error>(errors)
    };

    let real = compute_dtype(precision);
    let at_task_precision = if !reference.has_float64() {
        estimate_own_error(reference, inputs, outputs, draw)?
    } else if draw == 0 {
        errors(reference.run(inputs, real, Perturbation::None)?, &truths)?
    } else {
        let reround = Perturbation::Reround { draw };
        let moved_truths = reference.snapshots(inputs, Dtype::Fp64, reround)?;
        errors(reference.run(inputs, real, reround)?, &moved_truths)?
    };

    let mut jitter = precision.unit_roundoff();
    if !reference.has_float64() {
        // Its inputs are rounded again, and a move of half an ulp would round straight back.
        jitter *= 2.0;
    }
    let perturbed = reference.run(inputs, Dtype::Fp64, Perturbation::Jitter { jitter, draw })?;
    Ok(Noise {
        at_task_precision,
        from_perturbation: errors(perturbed, &truths)?,
    })
}

/// Estimates the rounding error of a reference that has no float64 form to be compared with.
fn estimate_own_error(
    reference: &mut impl RunReference,
    inputs: &Inputs,
    outputs: &[ExpectedOutput],
    draw: u64,
) -> Result<OutputDiffs> {
    // This is the largest jitter whose effect is linear to within a rounding error.
    let jitter = accumulator_roundoff(inputs.workload().precision).sqrt();
    let jittered = |jitter| Perturbation::Jitter { jitter, draw };
    let above = reference.snapshots(inputs, Dtype::Fp64, jittered(jitter))?;
    let below = reference.run(inputs, Dtype::Fp64, jittered(-jitter))?;
    let mut errors = OutputDiffs::new();
    for ((output, above), below) in outputs.iter().zip(&above).zip(below) {
        let mut error =
            second_difference(above.view(), output.truth.view(), below, &inputs.device)?;
        // Jumps are measured in the same way, so they include this error already.
        if output.jumps.is_some() {
            error.fill(BlockDiff::default());
        }
        errors.push(error);
    }
    Ok(errors)
}

/// The rounding error in each block of `f`, from `f(x + d)`, `f(x)` and `f(x - d)`.
///
/// In `f(x + d) + f(x - d) - 2 f(x)` the effect of a small `d` cancels, and what is left has six
/// times the variance of the error. The parallelogram law gives its size from three distances.
fn second_difference(
    above: View,
    middle: View,
    below: View,
    device: &Device,
) -> Result<Vec<BlockDiff>> {
    let up = device.measure(above, Against::Values(middle))?;
    let down = device.measure(below, Against::Values(middle))?;
    let across = device.measure(below, Against::Values(above))?;
    let of_block = |block: usize| {
        let sides = up[block].sum_of_squares + down[block].sum_of_squares;
        let sum_of_squares = (2.0 * sides - across[block].sum_of_squares).max(0.0) / 6.0;
        let rms = (sum_of_squares / accuracy::block_len(block, middle.count()) as f64).sqrt();
        BlockDiff {
            sum_of_squares,
            largest: PEAK_TO_RMS * rms,
            ..BlockDiff::default()
        }
    };
    Ok((0..up.len()).map(of_block).collect())
}

fn keep_larger(diffs: &mut OutputDiffs, more: &OutputDiffs) {
    for (block, other) in diffs.iter_mut().flatten().zip(more.iter().flatten()) {
        block.sum_of_squares = block.sum_of_squares.max(other.sum_of_squares);
        block.largest = block.largest.max(other.largest);
    }
}

/// A quantised value may fall either way when it is within rounding of a boundary. This records
/// the ways in which each does fall. Indices are looked into only when a kernel's differ.
pub fn set_alternatives(
    reference: &mut impl RunReference,
    inputs: &Inputs,
    outputs: &mut [ExpectedOutput],
) -> Result<()> {
    let needs_them = |output: &ExpectedOutput| {
        output.criterion == Criterion::Exact && !output.may_hold_indices()
    };
    if !inputs.has_floats() || !outputs.iter().any(needs_them) {
        return Ok(());
    }
    let device = &inputs.device;
    let runs = runs_within_rounding(inputs.workload().precision, BOUNDARY_PAIRS);
    for output in outputs.iter_mut().filter(|output| needs_them(output)) {
        // The first version stays the truth.
        let versions = Snapshot::repeating(output.truth.view(), 1 + runs.len(), device)?;
        output.alternatives = Some(versions);
    }
    for (version, (real, perturbation)) in (1..).zip(runs) {
        let answers = reference.run(inputs, real, perturbation)?;
        for (output, answer) in outputs.iter().zip(answers) {
            if let Some(alternatives) = &output.alternatives {
                device.copy(alternatives.version(version), answer)?;
            }
        }
    }
    Ok(())
}

/// Runs of the reference whose answers are all acceptable: one at the task's precision, and then
/// mirrored `pairs` on inputs that are moved by more than a correct kernel's accumulators can be
/// out by.
pub fn runs_within_rounding(
    precision: Precision,
    pairs: usize,
) -> Vec<(Dtype, Perturbation<'static>)> {
    let size = 256.0 * accumulator_roundoff(precision);
    let mut runs = vec![(compute_dtype(precision), Perturbation::None)];
    for draw in 0..pairs as u64 {
        for jitter in [size, -size] {
            runs.push((Dtype::Fp64, Perturbation::Jitter { jitter, draw }));
        }
    }
    runs
}

/// The dtype in which the reference runs to show the error at `precision`.
pub fn compute_dtype(precision: Precision) -> Dtype {
    if precision == Precision::Fp64 {
        Dtype::Fp64
    } else {
        Dtype::Fp32
    }
}

/// Kernels on narrow types still accumulate in fp32.
fn accumulator_roundoff(precision: Precision) -> f64 {
    precision.min(Precision::Fp32).unit_roundoff()
}
