//! Looking at what a call left in a slot: its outputs against the truth, and all else against what it was.

use hone_core::accuracy::{self, Mismatches, Miss, Standard};
use hone_core::task::Role;
use hone_core::verdict::Check;
use hone_core::{Result, text};
use hone_device::ops::Against;

use super::inputs::Inputs;
use super::referee::Expected;
use super::{Bench, Shape, explain};

#[derive(Clone)]
pub struct Look {
    pub check: Check,
    /// Of each output's bits.
    pub fingerprints: Vec<u64>,
    /// The sum over outputs of their squared RMS errors, each in its own yardsticks.
    pub error: f64,
    pub flaw: Option<Flaw>,
    /// How long a sum would have to be for its order alone to explain a marginal flaw.
    pub terms_to_explain: f64,
}

#[derive(Clone)]
pub struct Flaw {
    pub reason: String,
    /// Its score is over the limit by so little that a long sum, further draws, or a baseline about as far over could excuse it.
    pub is_marginal: bool,
}

impl Look {
    pub fn is_gravely_flawed(&self) -> bool {
        self.flaw.as_ref().is_some_and(|flaw| !flaw.is_marginal)
    }

    pub fn is_marginally_flawed(&self) -> bool {
        self.flaw.as_ref().is_some_and(|flaw| flaw.is_marginal)
    }

    pub fn share_of_limit(&self) -> f64 {
        self.check.score / self.check.limit
    }
}

pub fn at(bench: &Bench, slot: usize, expected: &Expected) -> Result<Look> {
    let (case, device) = (&expected.inputs.case, &bench.device);
    let Shape { workload, layout, .. } = &*case.shape;
    let (name, family, hidden) = (workload.name.clone(), case.family, case.shape.hidden);
    let check = Check { workload: name, hidden, family, score: 0.0, limit: expected.outputs[0].limit };
    let mut look = Look { check, fingerprints: Vec::new(), error: 0.0, flaw: None, terms_to_explain: 0.0 };
    for output in &expected.outputs {
        let (actual, arg) = (layout.valid(&bench.slots, slot, output.index), &workload.args[output.index]);
        look.fingerprints.push(device.summarise(actual, usize::MAX, 0)?[0].fingerprint);
        if bench.task.leaves_to_checker(arg) {
            continue;
        }
        let error = output.error(actual, device)?;
        let rms = accuracy::total_rms(&error, actual.count());
        look.error += if rms > 0.0 { (rms / output.yardsticks.typical()).powi(2) } else { 0.0 };
        let mut assessed = output.yardsticks.assess(&error, output.limit);
        // Where all values are near the largest, a rounded scale moves most of them one way.
        let may_lean =
            arg.dtype.bytes() == 1 && output.standard != Standard::Exact && family != hone_core::Family::Shifted;
        if may_lean && assessed.is_ok() {
            let steps = device.measure(actual, Against::Steps(output.truth.view()))?;
            assessed = accuracy::bias(&steps, actual.count()).map_or(assessed, Err);
        }
        let score = match assessed {
            Ok(score) | Err(Miss::Inaccurate { score, .. }) => score,
            Err(_) => f64::MAX,
        };
        if score / output.limit > look.share_of_limit() {
            (look.check.score, look.check.limit) = (score, output.limit);
        }
        if let Err(miss) = assessed {
            let terms = accuracy::terms_to_explain(score * output.yardsticks.typical() / output.rounding);
            look.terms_to_explain = look.terms_to_explain.max(terms);
            let reason = explain::miss(bench, slot, expected, output, miss)?;
            look.flaw = Some(Flaw { reason, is_marginal: score <= accuracy::outer_limit(output.limit) });
        }
        if look.is_gravely_flawed() {
            return Ok(look);
        }
    }
    if let Some(what) = trespass(bench, slot, &expected.inputs)? {
        look.flaw = Some(Flaw { reason: format!("{what}, on {}", case.described()), is_marginal: false });
    }
    Ok(look)
}

/// What was written that must not be.
fn trespass(bench: &Bench, slot: usize, inputs: &Inputs) -> Result<Option<String>> {
    let Shape { workload, layout, .. } = &*inputs.case.shape;
    let changed = |now, before| {
        Ok::<_, hone_core::Error>(Mismatches::among(&bench.device.measure(now, before)?).map(|changed| changed.count))
    };
    for (index, arg, tensor) in workload.tensors() {
        let (name, storage) = (&arg.name, layout.storage(&bench.slots, slot, index));
        if tensor.role == Role::In
            && let Some(count) = changed(storage, Against::Bits(inputs.storage(index)))?
        {
            return Ok(Some(format!("the input `{name}` was overwritten in {}", text::count(count, "element"))));
        }
        // In use, the gaps of a strided tensor are its neighbours' elements.
        if tensor.role.is_compared() && tensor.span() > tensor.elements() {
            let (all_before, elements_before) = match tensor.role {
                Role::InOut => (Against::Bits(inputs.storage(index)), Against::Bits(inputs.elements(index))),
                _ => (Against::Poison, Against::Poison),
            };
            if changed(storage, all_before)? != changed(layout.elements(&bench.slots, slot, index), elements_before)? {
                return Ok(Some(format!(
                    "memory between the elements of `{name}`, which its strides skip, was written"
                )));
            }
        }
        for (band, place) in
            layout.guards(&bench.slots, slot, index).into_iter().zip(["before the start", "past the end"])
        {
            let (_, whole) = bench.marks.of(band, tensor, &inputs.case);
            if changed(band, whole)?.is_some() {
                return Ok(Some(format!("memory {place} of `{name}` was written")));
            }
        }
    }
    Ok(None)
}
