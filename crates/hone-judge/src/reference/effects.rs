//! What the reference's answer depends on.

use std::rc::Rc;

use hone_build::Reference;
use hone_core::accuracy::{self, Mismatches, Standard};
use hone_core::task::Tensor;
use hone_core::{Dtype, Result};
use hone_device::ops::Against;

use super::{Expected, Output, Perturbation, ReferenceRunner, tolerated};

/// Of an input whose elements are half read, all of so many are found read one time in 65,000.
const PROBED_ELEMENTS: usize = 16;

impl ReferenceRunner {
    /// The first output that a second run on the same inputs changes, by more than an order of
    /// summation can.
    pub fn unrepeatable(&mut self, expected: &Expected) -> Result<Option<String>> {
        let (testbed, workload) = (
            Rc::clone(&self.testbed),
            &expected.inputs.case.problem.workload,
        );
        let is_narrow = matches!(self.programs.reference, Reference::Narrow(_));
        let allowed = if is_narrow {
            workload.precision.unit_roundoff().sqrt()
        } else {
            1e-9
        };
        let answers = self.answers(&expected.inputs, Dtype::Fp64, Perturbation::NONE)?;
        for (place, (again, output)) in answers.iter().zip(&expected.outputs).enumerate() {
            let (truth, arg) = (output.truth.view(), &workload.args[output.index]);
            // What is random looks like jumps.
            let change = Output {
                jumps: None,
                ..output.clone()
            }
            .error(again.view(), &testbed.device)?;
            let differs = accuracy::total_rms(&change, truth.count()) > allowed * output.size
                || Mismatches::among(&change).is_some();
            if differs
                && output.standard != Standard::Codes
                && !testbed.task.leaves_to_checker(arg)
                && self.judge_ties(expected, place, again.view())? != Some(Ok(()))
            {
                return Ok(Some(arg.name.clone()));
            }
        }
        Ok(None)
    }

    /// Whether other values for one argument would make the old answer wrong.
    pub fn depends_on(&mut self, expected: &Expected, index: usize) -> Result<bool> {
        self.changes(expected, Perturbation::Tensor(index), |output, error| {
            output.noise_floors.assess(error, output.limit).is_err()
        })
    }

    /// The bytes that any kernel must move: all the outputs, and the inputs whose every element
    /// seems to count.
    pub fn compulsory_bytes(&mut self, expected: &Expected) -> Result<u64> {
        let mut bytes = 0;
        for (index, arg, tensor) in expected.inputs.case.problem.workload.tensors() {
            let mut counts = tensor.role.is_read()
                && arg.dtype.is_float()
                && !tensor.fixed
                && tensor.elements() > 0;
            for _ in 0..PROBED_ELEMENTS {
                let perturbation = Perturbation::Element {
                    index,
                    at: rand::random_range(0..tensor.elements().max(1)),
                };
                counts = counts
                    && self.changes(expected, perturbation, |_, error| {
                        error.iter().any(|block| block.largest > 0.0)
                    })?;
            }
            let elements = match tensor.role.is_read() {
                true => usize::from(counts) * tensor.elements().min(tensor.span()),
                false => {
                    usize::from(tensor.role.is_compared()) * tensor.valid.iter().product::<usize>()
                }
            };
            bytes += (elements * arg.dtype.bytes()) as u64;
        }
        Ok(bytes)
    }

    /// How many elements of one input an element of the `place`th output depends on, which is how
    /// long its sums can be. It is counted from the other side: by how many outputs one input
    /// element moves.
    pub fn longest_sum(&mut self, expected: &Expected, place: usize) -> Result<f64> {
        const MAX_INPUTS: usize = 8;
        let (workload, device) = (
            &expected.inputs.case.problem.workload,
            Rc::clone(&self.testbed.device),
        );
        let inputs = workload
            .inputs()
            .filter(|(_, arg, tensor)| arg.dtype.is_float() && tensor.elements() > 0);
        let mut longest = 0f64;
        for (index, _, tensor) in inputs.take(MAX_INPUTS) {
            // In the middle, so that a scan or a causal mask counts half.
            let at = tensor
                .shape
                .iter()
                .zip(Tensor::row_major(&tensor.shape))
                .map(|(extent, step)| extent / 2 * step)
                .sum();
            let Ok(answers) = tolerated(self.answer(
                &expected.inputs,
                Dtype::Fp64,
                Perturbation::Element { index, at },
            ))?
            else {
                continue;
            };
            let truth = expected.outputs[place].truth.view();
            if let Some(moved) =
                Mismatches::among(&device.measure(answers[place], Against::Bits(truth))?)
            {
                longest = longest
                    .max(tensor.elements() as f64 * moved.count as f64 / truth.count() as f64);
            }
        }
        Ok(longest)
    }

    /// A reference that fails on the nudged inputs has noticed them too.
    fn changes(
        &mut self,
        expected: &Expected,
        perturbation: Perturbation,
        shows: impl Fn(&Output, &[accuracy::BlockDiff]) -> bool,
    ) -> Result<bool> {
        let device = Rc::clone(&self.testbed.device);
        let Ok(answers) = tolerated(self.answer(&expected.inputs, Dtype::Fp64, perturbation))?
        else {
            return Ok(true);
        };
        for (answer, output) in answers.into_iter().zip(&expected.outputs) {
            if shows(output, &output.error(answer, &device)?) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
