//! Compares the outputs of two calls bit for bit.

use hone_core::Result;
use hone_device::ops::Against;

use super::explain;
use crate::problem::Problem;
use crate::snapshot::Snapshot;
use crate::testbed::Testbed;

/// A copy of one call's outputs, to compare with those that a later call leaves in the first slot.
pub struct SavedOutputs<'a> {
    testbed: &'a Testbed,
    /// The problem of the later call.
    problem: &'a Problem,
    outputs: Vec<Snapshot>,
}

/// Which of two calls a message treats as the right one.
enum Trusted {
    Saved,
    Latest,
}

impl<'a> SavedOutputs<'a> {
    /// Saves the outputs of the call on `problem` in `slot`.
    pub fn of(testbed: &'a Testbed, problem: &'a Problem, slot: usize) -> Result<Self> {
        Self::corners(testbed, problem, slot, problem)
    }

    /// Saves only the leading corner of each output, as large as that output is in `smaller`.
    pub fn corners(
        testbed: &'a Testbed,
        problem: &Problem,
        slot: usize,
        smaller: &'a Problem,
    ) -> Result<Self> {
        let mut outputs = Vec::new();
        for (index, _, tensor) in smaller.workload.outputs() {
            let corner = problem
                .layout
                .corner(&testbed.slots, slot, index, &tensor.valid);
            outputs.push(Snapshot::of(corner, &testbed.device)?);
        }
        Ok(Self {
            testbed,
            problem: smaller,
            outputs,
        })
    }

    /// Describes how the first slot's outputs differ from these, which are the right ones.
    pub fn change_in_latest_call(&self) -> Result<Option<String>> {
        self.first_difference(Trusted::Saved)
    }

    /// Describes how these differ from the first slot's outputs, which are the right ones.
    pub fn difference_from_latest_call(&self) -> Result<Option<String>> {
        self.first_difference(Trusted::Latest)
    }

    fn first_difference(&self, trusted: Trusted) -> Result<Option<String>> {
        let device = &self.testbed.device;
        for ((index, arg, _), saved) in self.problem.workload.outputs().zip(&self.outputs) {
            let latest = self.testbed.output(self.problem, 0, index);
            let Some(differing) = device.mismatches(latest, Against::Bits(saved.view()))? else {
                continue;
            };
            let (actual, right) = match trusted {
                Trusted::Saved => (latest, saved.view()),
                Trusted::Latest => (saved.view(), latest),
            };
            let element = explain::wrong_element(device, arg, actual, right, differing.first)?;
            return Ok(Some(format!(
                "{element}; {} of the {} elements of `{}` differ",
                differing.count,
                latest.count(),
                arg.name
            )));
        }
        Ok(None)
    }
}
