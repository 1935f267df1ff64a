//! Finding out whether indices that differ from the truth are another answer to a tie.
//!
//! Only the reference says so: it is run with its ties broken the kernel's way, and on inputs that
//! are moved by a rounding error, until it has given each of the kernel's indices.

use std::rc::Rc;

use hone_build::{Host, Reference};
use hone_core::accuracy::{Mismatches, Miss, Standard};
use hone_core::task::Tensor;
use hone_core::ties::Doubts;
use hone_core::{Dtype, Precision, Result};
use hone_device::ops::{Against, View};

use super::noise::{Draws, own_real, runs_within_rounding};
use super::{
    Expected, Output, Perturbation, ReferenceAnswer, ReferenceRunner, Snapshot, tolerated,
};
use crate::inputs::Inputs;
use crate::worker::Request;

/// This work is done on the CPU. A larger output is held only to the alternatives that the device
/// keeps.
const MAX_ELEMENTS: usize = 1 << 24;
/// A double holds every index exactly.
const MAX_INDEX: f64 = (1u64 << 53) as f64;
/// Torch's operators that choose among equal keys, and those that do so only if their indices are
/// used.
const SELECTIONS: [&str; 4] = ["topk", "sort", "argmax", "argmin"];
const EXTREMES: [&str; 2] = ["max", "min"];
/// Each pair of runs finds only two of the indices that tie.
const TIE_PAIRS: usize = 24;
/// Draws go on while one of the last so many has explained something.
const PATIENCE: u64 = 48;
const MAX_DRAWS: u64 = 1024;
/// So many elements show whether the reference's own rounding reorders its keys.
const ELEMENTS_TO_SHOW_REORDERING: usize = 1 << 14;

/// Whether it has too many indices to look into their ties, of which extreme inputs have many.
pub(super) fn has_too_many_indices(output: &Output) -> bool {
    output.standard == Standard::Exact
        && output.truth.view().dtype().bytes() > 1
        && !may_be_indices(output)
}

/// Bytes are quantised values, whose rounding the device's alternatives cover.
pub(super) fn may_be_indices(output: &Output) -> bool {
    let view = output.truth.view();
    let is_code = view.dtype().bytes() == 1 && view.dtype() != Dtype::Bool;
    output.standard == Standard::Exact && !is_code && view.count() <= MAX_ELEMENTS
}

impl ReferenceRunner {
    /// Whether the reference is Python that sorts or selects, and so can be told how to break its
    /// ties.
    pub(super) fn selects(&mut self, inputs: &Inputs) -> Result<bool> {
        if let Some(known) = self.selects {
            return Ok(known);
        }
        let (Reference::Python {
            as_written: program,
            ..
        }
        | Reference::Narrow(program)) = self.programs.reference.clone()
        else {
            return Ok(false);
        };
        if program.host() != Host::Python {
            return Ok(false);
        }
        let call = inputs.case.problem.call(&program);
        self.load(inputs, call.layout, Perturbation::NONE)?;
        self.testbed.device.finish()?;
        let said = tolerated(
            self.on_device
                .ask(call, self.whose(), |id| Request::Operators { id }),
        )?;
        let operators: Vec<String> = said
            .ok()
            .and_then(|said| serde_json::from_value(said).ok())
            .unwrap_or_default();
        let calls = |names: &[&str]| operators.iter().any(|name| names.contains(&name.as_str()));
        let gives_integers = call
            .workload
            .outputs()
            .any(|(_, arg, _)| !arg.dtype.is_float());
        Ok(*self
            .selects
            .insert(calls(&SELECTIONS) || (gives_integers && calls(&EXTREMES))))
    }

    /// Its inputs, for runs that are to break ties as its truth did, or as the kernel that it
    /// follows.
    pub(super) fn preferring_truth(&mut self, expected: &Expected) -> Result<Inputs> {
        if expected.inputs.preferred.is_some() || !self.selects(&expected.inputs)? {
            return Ok((*expected.inputs).clone());
        }
        let indices = expected
            .outputs
            .iter()
            .filter(|output| may_be_indices(output));
        Ok(expected.inputs.preferring(
            indices
                .map(|output| (output.index, output.truth.clone()))
                .collect(),
        ))
    }

    /// What is expected if ties are broken as the call in `slot` broke them, where that differs
    /// from the truth. Outputs that follow from the indices are then held to the same choice.
    pub fn following(&mut self, expected: &Expected, slot: usize) -> Result<Option<Rc<Expected>>> {
        let testbed = Rc::clone(&self.testbed);
        let problem = &expected.inputs.case.problem;
        let is_judged = |output: &&Output| {
            !testbed
                .task
                .leaves_to_checker(&problem.workload.args[output.index])
        };
        let mut chosen = Vec::new();
        let mut differs = false;
        for output in expected
            .outputs
            .iter()
            .filter(|output| may_be_indices(output))
            .filter(is_judged)
        {
            let actual = problem.layout.valid(&testbed.slots, slot, output.index);
            differs |= self.differ(actual, output.truth.view())?;
            chosen.push((output.index, Snapshot::copy_of(actual, &testbed.device)?));
        }
        if !differs || !self.selects(&expected.inputs)? {
            return Ok(None);
        }
        let inputs = Rc::new(expected.inputs.preferring(chosen));
        match tolerated(self.work_out(inputs, Draws::usual(&expected.inputs.case)))? {
            Ok(ReferenceAnswer::Expected(followed)) => Ok(Some(followed)),
            _ => Ok(None),
        }
    }

    /// Whether `actual` is one of the right answers for the `place`th output. `None` if it is the
    /// truth, or no indices.
    pub fn judge_ties(
        &mut self,
        expected: &Expected,
        place: usize,
        actual: View,
    ) -> Result<Option<Result<(), Miss>>> {
        let output = &expected.outputs[place];
        let workload = &expected.inputs.case.problem.workload;
        if !may_be_indices(output) || !self.differ(actual, output.truth.view())? {
            return Ok(None);
        }
        if !workload.inputs().any(|(_, arg, _)| arg.dtype.is_float())
            && !self.selects(&expected.inputs)?
        {
            return Ok(None);
        }
        let device = Rc::clone(&self.testbed.device);
        let truth = device.values(output.truth.view())?;
        let given = device.values(actual)?;
        if truth.iter().any(|value| value.abs() >= MAX_INDEX) {
            return Ok(None);
        }
        let extents = &workload.args[output.index]
            .tensor()
            .expect("an output is a tensor")
            .valid;
        let mut doubts = Doubts::new(extents, truth, given);
        // The reference may fail on nudged inputs, and then has explained nothing more.
        let _ = tolerated(self.favour_choices(expected, place, &mut doubts))?;
        let _ = tolerated(self.draw_ties(expected, place, &mut doubts))?;
        let _ = tolerated(self.draw_near_ties(expected, place, &mut doubts))?;
        Ok(Some(match (doubts.unseen(), doubts.breach()) {
            ([first, ..], _) => {
                let poisoned = Mismatches::among(&device.measure(actual, Against::Poison)?);
                let unwritten = actual.count() - poisoned.map_or(0, |written| written.count);
                Err(Miss::Mismatched(Mismatches {
                    count: doubts.unseen().len(),
                    unwritten,
                    first: *first,
                }))
            }
            ([], Some(breach)) => Err(Miss::Inconsistent(breach)),
            ([], None) => Ok(()),
        }))
    }

    fn differ(&self, a: View, b: View) -> Result<bool> {
        Ok(Mismatches::among(&self.testbed.device.measure(a, Against::Bits(b))?).is_some())
    }

    /// For a reference that cannot be told how to break ties. In each input that the indices could
    /// point into, the elements that they name are moved by far less than a rounding error, so
    /// that they win their ties.
    fn favour_choices(
        &mut self,
        expected: &Expected,
        place: usize,
        doubts: &mut Doubts,
    ) -> Result<()> {
        const STEP: f64 = 1.0 / (1u64 << 44) as f64;
        // For a reference that picks the largest, the smallest, or the largest in magnitude.
        const DIRECTIONS: [fn(f64) -> f64; 3] = [|_| 1.0, |_| -1.0, f64::signum];
        if matches!(self.programs.reference, Reference::Narrow(_))
            || self.selects(&expected.inputs)?
        {
            return Ok(());
        }
        let device = Rc::clone(&self.testbed.device);
        let inputs = &*expected.inputs;
        let keys = inputs
            .case
            .problem
            .workload
            .inputs()
            .filter(|(_, arg, tensor)| {
                arg.dtype.precision().is_some() && (1..=MAX_ELEMENTS).contains(&tensor.elements())
            });
        for (index, _, tensor) in keys {
            for axis in (0..tensor.shape.len()).rev() {
                let Some(named) = named_elements(tensor, axis, doubts.actual()) else {
                    continue;
                };
                for direction in DIRECTIONS {
                    if doubts.count() == 0 {
                        return Ok(());
                    }
                    let mut values = device.values(inputs.elements(index))?;
                    for &(at, steps) in &named {
                        let size = if values[at] == 0.0 {
                            1.0
                        } else {
                            values[at].abs()
                        };
                        values[at] += direction(values[at]) * steps as f64 * STEP * size;
                    }
                    let answers = self.answer(
                        inputs,
                        Dtype::Fp64,
                        Perturbation::Values {
                            index,
                            values: &values,
                        },
                    )?;
                    doubts.observe(&device.values(answers[place])?);
                }
            }
        }
        Ok(())
    }

    fn draw_ties(&mut self, expected: &Expected, place: usize, doubts: &mut Doubts) -> Result<()> {
        let device = Rc::clone(&self.testbed.device);
        let inputs = self.preferring_truth(expected)?;
        let mut previous = Vec::new();
        for (real, perturbation) in
            runs_within_rounding(inputs.case.problem.workload.precision, TIE_PAIRS)
        {
            if doubts.count() == 0 {
                break;
            }
            let answer = device.values(self.answer(&inputs, real, perturbation)?[place])?;
            doubts.observe(&answer);
            if matches!(perturbation, Perturbation::All { jitter, .. } if jitter < 0.0) {
                doubts.observe_between(&previous, &answer);
            }
            previous = answer;
        }
        Ok(())
    }

    /// Keys that are computed in a narrow type may fall in any order that its rounding allows.
    fn draw_near_ties(
        &mut self,
        expected: &Expected,
        place: usize,
        doubts: &mut Doubts,
    ) -> Result<()> {
        let precision = expected.inputs.case.problem.workload.precision;
        if doubts.count() == 0
            || precision <= Precision::Fp32
            || !self.reorders_keys(expected, place)?
        {
            return Ok(());
        }
        let device = Rc::clone(&self.testbed.device);
        let inputs = self.preferring_truth(expected)?;
        let mut last_progress = 0;
        for draw in 0..MAX_DRAWS {
            let before = doubts.count();
            if before == 0 || draw - last_progress > PATIENCE {
                break;
            }
            let roundings = if draw % 2 == 0 { 4.0 } else { -4.0 };
            let perturbation = Perturbation::All {
                jitter: roundings * precision.unit_roundoff(),
                draw: draw / 2,
            };
            doubts
                .observe(&device.values(self.answer(&inputs, Dtype::Fp64, perturbation)?[place])?);
            if doubts.count() < before {
                last_progress = draw;
            }
        }
        Ok(())
    }

    /// Whether the reference, at the task's precision, ever chooses otherwise than in float64. One
    /// that ranks its inputs as they are never does, and then no kernel may.
    fn reorders_keys(&mut self, expected: &Expected, place: usize) -> Result<bool> {
        let view = expected.outputs[place].truth.view();
        if matches!(self.programs.reference, Reference::Narrow(_)) {
            return Ok(view.dtype() != Dtype::Bool);
        }
        let testbed = Rc::clone(&self.testbed);
        let real = own_real(expected.inputs.case.problem.workload.precision);
        let selects = self.selects(&expected.inputs)?;
        for draw in 0..ELEMENTS_TO_SHOW_REORDERING
            .div_ceil(view.count())
            .min(PATIENCE as usize)
        {
            let inputs = match draw {
                0 => (*expected.inputs).clone(),
                _ => expected.inputs.redraw(&testbed, draw as u64)?,
            };
            let inputs = if selects {
                inputs.preferring(Vec::new())
            } else {
                inputs
            };
            let wide = self.answers(&inputs, Dtype::Fp64, Perturbation::NONE)?;
            let own = self.answers(&inputs, real, Perturbation::NONE)?;
            if self.differ(own[place].view(), wide[place].view())? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// The elements of `keys` that `indices` name, if they can be indices along `axis`. Each comes with
/// how many of its row's it is ahead of.
fn named_elements(keys: &Tensor, axis: usize, indices: &[f64]) -> Option<Vec<(usize, usize)>> {
    let extent = keys.shape[axis];
    let step = Tensor::row_major(&keys.shape)[axis];
    let rows = keys.elements() / extent;
    let count = indices.len() / rows;
    if !indices.len().is_multiple_of(rows) || indices.iter().any(|index| *index >= extent as f64) {
        return None;
    }
    let named = indices
        .iter()
        .enumerate()
        .filter(|(_, index)| **index >= 0.0)
        .map(|(at, index)| {
            let row_start = at / (count * step) * extent * step + at % step;
            (
                row_start + *index as usize * step,
                count - at / step % count,
            )
        });
    Some(named.collect())
}
