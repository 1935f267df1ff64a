//! Finds out what the reference's outputs depend on, by changing its inputs.

use hone_core::accuracy::{self, BlockDiff, Criterion, MismatchedElements};
use hone_core::task::{Arg, Tensor};
use hone_core::{Dtype, Result};
use hone_device::ops::Against;

use super::expected::{Expected, ExpectedOutput};
use super::failure::unless_task_fails;
use super::perturbation::Perturbation;
use super::runner::RunReference;
use super::ties::{self, TieFinding};

/// If only half of an input's elements are read, this many probes all hit one of those one time in
/// 65,000.
const PROBED_ELEMENTS: usize = 16;
const MAX_PROBED_INPUTS: usize = 8;

/// The first output that a second run on the same inputs changes by more than the order of a sum
/// can explain.
pub fn unrepeatable_output<'a>(
    reference: &mut impl RunReference,
    expected: &'a Expected,
) -> Result<Option<&'a Arg>> {
    let inputs = &expected.inputs;
    let allowed = if reference.has_float64() {
        1e-9
    } else {
        inputs.workload().precision.unit_roundoff().sqrt()
    };
    let second_run = reference.snapshots(inputs, Dtype::Fp64, Perturbation::None)?;
    for (nth, (output, again)) in expected.outputs.iter().zip(second_run).enumerate() {
        if output.criterion == Criterion::Codes || !expected.is_compared(output) {
            continue;
        }
        // Randomness looks like jumps, so their slack would hide it.
        let without_jumps = ExpectedOutput {
            jumps: None,
            ..output.clone()
        };
        let change = without_jumps.error(again.view(), &inputs.device)?;
        let differs = accuracy::total_rms(&change, again.count()) > allowed * output.rms
            || MismatchedElements::among(&change).is_some();
        if differs
            && ties::explain(reference, expected, nth, again.view())? != TieFinding::Explained
        {
            return Ok(Some(expected.arg(output)));
        }
    }
    Ok(None)
}

/// Whether other values for the argument at `index` would make the expected outputs wrong.
pub fn depends_on(
    reference: &mut impl RunReference,
    expected: &Expected,
    index: usize,
) -> Result<bool> {
    has_effect(
        reference,
        expected,
        Perturbation::Tensor { index },
        |output, error| output.noise_floors.score(error, output.limit).is_err(),
    )
}

/// The bytes that any kernel must move: all the outputs, and each input whose every element seems
/// to matter.
pub fn compulsory_bytes(reference: &mut impl RunReference, expected: &Expected) -> Result<u64> {
    let mut bytes = 0;
    for (index, arg, tensor) in expected.inputs.workload().tensors() {
        if tensor.role.is_read() {
            let can_probe = arg.dtype.is_float() && !tensor.fixed && tensor.elements() > 0;
            if can_probe && every_element_matters(reference, expected, index, tensor)? {
                bytes += tensor.elements().min(tensor.span()) * arg.dtype.bytes();
            }
        } else if tensor.role.is_compared() {
            bytes += tensor.valid.iter().product::<usize>() * arg.dtype.bytes();
        }
    }
    Ok(bytes as u64)
}

fn every_element_matters(
    reference: &mut impl RunReference,
    expected: &Expected,
    index: usize,
    tensor: &Tensor,
) -> Result<bool> {
    for _ in 0..PROBED_ELEMENTS {
        let at = rand::random_range(0..tensor.elements());
        let matters = has_effect(
            reference,
            expected,
            Perturbation::Element { index, at },
            |_, error| error.iter().any(|block| block.largest > 0.0),
        )?;
        if !matters {
            return Ok(false);
        }
    }
    Ok(true)
}

/// How many terms the sums behind the `nth` output can have.
///
/// That is how many elements of one input an output element depends on. It is counted from the
/// other side, by how many output elements one input element moves.
pub fn longest_sum(
    reference: &mut impl RunReference,
    expected: &Expected,
    nth: usize,
) -> Result<f64> {
    let inputs = &expected.inputs;
    let truth = expected.outputs[nth].truth.view();
    let floats = inputs
        .workload()
        .inputs()
        .filter(|(_, arg, tensor)| arg.dtype.is_float() && tensor.elements() > 0);
    let mut longest = 0f64;
    for (index, _, tensor) in floats.take(MAX_PROBED_INPUTS) {
        // The middle element is probed, so that a scan or a causal mask counts half.
        let axes = tensor.shape.iter().zip(Tensor::row_major(&tensor.shape));
        let at = axes.map(|(extent, step)| extent / 2 * step).sum();
        let answers = reference.run(inputs, Dtype::Fp64, Perturbation::Element { index, at });
        if let Some(answers) = unless_task_fails(answers)?
            && let Some(moved) = inputs
                .device
                .mismatches(answers[nth], Against::Bits(truth))?
        {
            let terms = tensor.elements() as f64 * moved.count as f64 / truth.count() as f64;
            longest = longest.max(terms);
        }
    }
    Ok(longest)
}

/// Whether `perturbation` changes some output in a way that `is_visible`. A reference that fails
/// on the perturbed inputs has noticed them too.
fn has_effect(
    reference: &mut impl RunReference,
    expected: &Expected,
    perturbation: Perturbation,
    is_visible: impl Fn(&ExpectedOutput, &[BlockDiff]) -> bool,
) -> Result<bool> {
    let inputs = &expected.inputs;
    let Some(answers) = unless_task_fails(reference.run(inputs, Dtype::Fp64, perturbation))? else {
        return Ok(true);
    };
    for (output, answer) in expected.outputs.iter().zip(answers) {
        if is_visible(output, &output.error(answer, &inputs.device)?) {
            return Ok(true);
        }
    }
    Ok(false)
}
