//! What was found in a slot after a call, and the search for writes that must not be there.

use hone_core::accuracy::Mismatches;
use hone_core::task::Role;
use hone_core::verdict::Check;
use hone_core::{Result, text};
use hone_device::ops::Against;

use crate::inputs::{Inputs, TestCase};
use crate::testbed::{Problem, Testbed};

#[derive(Clone)]
pub struct OutputComparison {
    /// With the score that is nearest its limit.
    pub check: Check,
    pub scores: Vec<Score>,
    /// Of each output's bits.
    pub fingerprints: Vec<u64>,
    /// The sum over outputs of their squared RMS errors, each in its own noise floors.
    pub error: f64,
    pub flaws: Vec<Mismatch>,
    /// How a returned tensor's layout differs from the reference's.
    pub layout: Option<String>,
}

/// One output's error, in noise floors.
#[derive(Clone, Copy)]
pub struct Score {
    /// Its place among the arguments.
    pub output: usize,
    pub score: f64,
    pub limit: f64,
}

#[derive(Clone)]
pub struct Mismatch {
    /// The place among the arguments of the output that is wrong, if one is.
    pub output: Option<usize>,
    pub reason: String,
    /// Its score is over the limit by so little that a baseline about as far over could excuse it.
    pub is_marginal: bool,
}

impl Mismatch {
    pub fn of_call(reason: String) -> Self {
        Self {
            output: None,
            reason,
            is_marginal: false,
        }
    }
}

impl OutputComparison {
    pub fn new(case: &TestCase, limit: f64) -> Self {
        let workload = case.problem.workload.name.clone();
        let check = Check {
            workload,
            hidden: case.problem.hidden,
            family: case.family,
            score: 0.0,
            limit,
        };
        Self {
            check,
            scores: Vec::new(),
            fingerprints: Vec::new(),
            error: 0.0,
            flaws: Vec::new(),
            layout: None,
        }
    }

    pub fn add(&mut self, score: Score) {
        if score.score / score.limit > self.check.score / self.check.limit {
            self.check.score = score.score;
            self.check.limit = score.limit;
        }
        self.scores.push(score);
    }

    pub fn grave_flaws(&self) -> impl Iterator<Item = &Mismatch> {
        self.flaws.iter().filter(|flaw| !flaw.is_marginal)
    }

    pub fn is_gravely_flawed(&self) -> bool {
        self.grave_flaws().next().is_some()
    }

    pub fn score_of(&self, output: Option<usize>) -> f64 {
        self.scores
            .iter()
            .find(|score| Some(score.output) == output)
            .map_or(0.0, |score| score.score)
    }
}

/// What was written that must not be.
pub fn trespass(testbed: &Testbed, slot: usize, inputs: &Inputs) -> Result<Option<String>> {
    let Problem {
        workload, layout, ..
    } = &*inputs.case.problem;
    let changed = |now, before| {
        Ok::<_, hone_core::Error>(
            Mismatches::among(&testbed.device.measure(now, before)?).map(|changed| changed.count),
        )
    };
    for (index, arg, tensor) in workload.tensors() {
        let (name, storage) = (&arg.name, layout.storage(&testbed.slots, slot, index));
        if tensor.role == Role::In
            && let Some(count) = changed(storage, Against::Bits(inputs.storage(index)))?
        {
            return Ok(Some(format!(
                "the input `{name}` was overwritten in {}",
                text::count(count, "element")
            )));
        }
        // In use, the gaps of a strided tensor are its neighbours' elements.
        if tensor.role.is_compared() && tensor.span() > tensor.elements() {
            let (all_before, elements_before) = match tensor.role {
                Role::InOut => (
                    Against::Bits(inputs.storage(index)),
                    Against::Bits(inputs.elements(index)),
                ),
                _ => (Against::Poison, Against::Poison),
            };
            if changed(storage, all_before)?
                != changed(
                    layout.elements(&testbed.slots, slot, index),
                    elements_before,
                )?
            {
                return Ok(Some(format!(
                    "memory between the elements of `{name}`, which its strides skip, was written"
                )));
            }
        }
        for (band, place) in layout
            .guards(&testbed.slots, slot, index)
            .into_iter()
            .zip(["before the start", "past the end"])
        {
            let (_, whole) = testbed.marks.of(band, tensor, &inputs.case);
            if changed(band, whole)?.is_some() {
                return Ok(Some(format!("memory {place} of `{name}` was written")));
            }
        }
    }
    Ok(None)
}
