//! Runs the reference in float64, and checks that its outputs can serve as the truth.

use hone_core::accuracy::{self, BLOCK, BlockDiff, Criterion, MismatchedElements, NoiseFloors};
use hone_core::task::{Arg, Tensor};
use hone_core::{Dtype, Error, Result, text};
use hone_device::Device;
use hone_device::ops::Against;

use super::expected::ExpectedOutput;
use super::perturbation::Perturbation;
use super::runner::RunReference;
use crate::inputs::Inputs;
use crate::snapshot::Snapshot;

/// The differences in each block of each output.
pub type OutputDiffs = Vec<Vec<BlockDiff>>;

pub struct Truths {
    /// These have no noise floors yet.
    pub outputs: Vec<ExpectedOutput>,
    /// The bound on the error of rounding each truth to its output's dtype.
    pub half_ulps: OutputDiffs,
}

pub fn compute(reference: &mut impl RunReference, inputs: &Inputs) -> Result<Truths> {
    let workload = inputs.workload();
    let answers = reference.snapshots(inputs, Dtype::Fp64, Perturbation::None)?;
    let mut truths = Truths {
        outputs: Vec::new(),
        half_ulps: Vec::new(),
    };
    for ((index, arg, tensor), truth) in workload.outputs().zip(answers) {
        let half_ulps = half_ulps(&truth, arg.dtype, &inputs.device)?;
        if let Some(not_finite) = MismatchedElements::among(&half_ulps) {
            require_intended_nans(reference.name(), inputs, arg, tensor, not_finite)?;
        }
        let criterion = match Criterion::of(arg.dtype, workload.precision) {
            // A truth that is rounded already cannot say how near a boundary it was.
            Criterion::Fp8 if truth.dtype().is_quantised() => Criterion::Real,
            Criterion::Codes if !inputs.has_floats() => Criterion::Exact,
            criterion => criterion,
        };
        let magnitudes = inputs.device.total(truth.view(), Against::Zero)?;
        truths.outputs.push(ExpectedOutput {
            index,
            rms: (magnitudes.sum_of_squares / truth.count().max(1) as f64).sqrt(),
            has_infinities: magnitudes.mismatched.is_some(),
            criterion,
            noise_floors: NoiseFloors::default(),
            limit: accuracy::limit(workload.precision, arg.dtype),
            one_rounding: accuracy::total_rms(&half_ulps, truth.count()) / 3f64.sqrt(),
            truth,
            jumps: None,
            alternatives: None,
        });
        truths.half_ulps.push(half_ulps);
    }
    Ok(truths)
}

/// An element that is a NaN, or too large for `dtype`, counts as a mismatch.
fn half_ulps(truth: &Snapshot, dtype: Dtype, device: &Device) -> Result<Vec<BlockDiff>> {
    if dtype.is_float() {
        device.measure(truth.view(), Against::Rounding(dtype))
    } else {
        Ok(vec![BlockDiff::default(); truth.count().div_ceil(BLOCK)])
    }
}

/// On the task's own inputs a few NaNs may be intended, as in a row that is wholly masked. Poison
/// is not, nor is an output of nothing but NaNs.
fn require_intended_nans(
    reference: &str,
    inputs: &Inputs,
    arg: &Arg,
    tensor: &Tensor,
    not_finite: MismatchedElements,
) -> Result<()> {
    let Arg { name, dtype, .. } = arg;
    let workload = &inputs.workload().name;
    if !inputs.case.family.is_own() {
        return Err(Error::input(format!(
            "the reference's `{name}` is not finite in {dtype}"
        )));
    }
    if not_finite.unwritten > 0 {
        let count = text::count(not_finite.unwritten, "element");
        let first = text::join(Tensor::coordinates(&tensor.valid, not_finite.first), ", ");
        let message = format!(
            "{reference} leaves {count} of `{name}` unwritten on {workload}, from {name}[{first}]"
        );
        let hint = "give it `role = \"inout\"` if it is added to, or `valid` if only a part of it \
                    is written";
        return Err(Error::input(message).hint(hint));
    }
    if not_finite.count == tensor.valid.iter().product::<usize>() {
        let message = format!("{reference} gives no finite `{name}` on {workload}");
        let hint = "give the inputs `values` within the function's domain";
        return Err(Error::input(message).hint(hint));
    }
    Ok(())
}
