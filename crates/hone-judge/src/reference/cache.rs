//! Keeps what is expected on each test case, in a limited share of the device's memory.
//!
//! A case that does not fit gives up its inputs and its truth, and keeps its noise floors on the
//! host. It then takes one run of the reference to restore, where it took three or more to make.

use std::collections::HashMap;
use std::rc::Rc;

use hone_core::{Dtype, Result};
use hone_device::layout::Layout;
use hone_device::{Device, Recycling};

use super::expected::{Expected, ExpectedOutput};
use crate::footprint::{self, Company};
use crate::inputs::{Inputs, TestCase};

/// What the reference makes of a test case.
#[derive(Clone)]
pub enum ReferenceAnswer {
    Expected(Rc<Expected>),
    /// The case's family does not apply to this task.
    NotApplicable,
    /// The task's code fails on the case, for this reason.
    Failed(String),
}

pub struct AnswerCache {
    device: Rc<Device>,
    max_bytes: usize,
    /// The most recently used is last.
    answers: Vec<(TestCase, ReferenceAnswer)>,
    evicted: HashMap<TestCase, Evicted>,
}

struct Evicted {
    /// A task's script may not give the same inputs again, as when it draws them with NumPy.
    input_fingerprints: Vec<u64>,
    outputs: Vec<ExpectedOutput<()>>,
}

impl AnswerCache {
    pub fn new(device: &Rc<Device>) -> Self {
        let max_bytes = footprint::cache_bytes(device.facts(), Company::Crowd);
        Self::holding(max_bytes as usize, device)
    }

    pub fn holding(max_bytes: usize, device: &Rc<Device>) -> Self {
        Self {
            device: Rc::clone(device),
            max_bytes,
            answers: Vec::new(),
            evicted: HashMap::new(),
        }
    }

    /// Changes how much it may hold. If that is less than before, it evicts answers now.
    pub fn resize(&mut self, max_bytes: usize) -> Result<()> {
        let shrinks = max_bytes < self.max_bytes;
        self.max_bytes = max_bytes;
        while shrinks
            && self.bytes() > max_bytes
            && let Some(position) = self.least_useful(None)
        {
            self.evict(position)?;
        }
        Ok(())
    }

    pub fn take(&mut self, case: &TestCase) -> Option<ReferenceAnswer> {
        let position = self.answers.iter().position(|(cached, _)| cached == case)?;
        Some(self.answers.remove(position).1)
    }

    pub fn put(&mut self, case: TestCase, answer: ReferenceAnswer) {
        self.answers.push((case, answer));
    }

    /// All but the truth of what was expected on these very inputs, if it was evicted.
    pub fn evicted(&mut self, inputs: &Inputs) -> Result<Option<&[ExpectedOutput<()>]>> {
        if let Some(evicted) = self.evicted.get(&inputs.case)
            && inputs.fingerprints()? != evicted.input_fingerprints
        {
            self.evicted.remove(&inputs.case);
        }
        let evicted = self.evicted.get(&inputs.case);
        Ok(evicted.map(|evicted| &evicted.outputs[..]))
    }

    pub fn forget(&mut self, seed: u64) {
        self.answers.retain(|(case, _)| case.seed != seed);
        self.evicted.retain(|case, _| case.seed != seed);
    }

    /// Roughly how much device memory it holds.
    pub fn bytes(&self) -> usize {
        let bytes = self.answers.iter().map(|(_, answer)| match answer {
            ReferenceAnswer::Expected(expected) => expected.bytes(),
            _ => 0,
        });
        bytes.sum()
    }

    /// Evicts answers until one for `case` fits. While the result is held, that one can take over
    /// the memory of an answer of the same sizes.
    pub fn make_room(&mut self, case: &TestCase) -> Result<Recycling> {
        let needed = Layout::widened(&case.problem.workload, Dtype::Fp64).bytes();
        let budget = self.budget(needed)?;
        let mut spares = Vec::new();
        while needed + self.bytes() > budget
            && let Some(position) = self.least_useful(Some(case.seed))
        {
            if let Some(expected) = self.evict(position)?
                && expected.inputs.case.problem == case.problem
                && let Some(expected) = Rc::into_inner(expected)
            {
                spares = expected.into_buffers();
            }
        }
        Ok(self.device.recycle(spares))
    }

    fn evict(&mut self, position: usize) -> Result<Option<Rc<Expected>>> {
        // A failure may have been for lack of memory, so it is forgotten and tried again.
        let (case, ReferenceAnswer::Expected(expected)) = self.answers.remove(position) else {
            return Ok(None);
        };
        self.keep_floors(&case, &expected)?;
        Ok(Some(expected))
    }

    /// The most that it may hold, with an answer of `needed` bytes to come.
    fn budget(&self, needed: usize) -> Result<usize> {
        let total = self.device.facts().memory_bytes as usize;
        let held = self.bytes();
        // Asking waits for the driver, which another process may keep busy.
        if held + needed > share_of_gpu(0, total)
            && let Some(free) = self.device.free_bytes()?
        {
            return Ok(self.max_bytes.min(share_of_gpu(held + free, total)));
        }
        Ok(self.max_bytes)
    }

    /// Every verdict goes through its cases in the same order, so the one that was used last is
    /// needed latest. The task's own inputs are used several times, so they stay longer, and
    /// evicting an answer that is in use would free nothing.
    fn least_useful(&self, current_seed: Option<u64>) -> Option<usize> {
        let ranks = self.answers.iter().enumerate();
        let ranks = ranks.filter_map(|(position, (case, answer))| {
            let is_idle = match answer {
                ReferenceAnswer::Expected(expected) => Rc::strong_count(expected) == 1,
                ReferenceAnswer::Failed(_) => true,
                ReferenceAnswer::NotApplicable => return None,
            };
            let is_stale = Some(case.seed) != current_seed;
            Some((is_idle, is_stale, !case.is_declared(), position))
        });
        ranks.max().map(|(.., position)| position)
    }

    fn keep_floors(&mut self, case: &TestCase, expected: &Expected) -> Result<()> {
        let needs_the_device =
            |output: &ExpectedOutput| output.jumps.is_some() || output.alternatives.is_some();
        if self.evicted.contains_key(case) || expected.outputs.iter().any(needs_the_device) {
            return Ok(());
        }
        let outputs = expected.outputs.iter();
        let evicted = Evicted {
            input_fingerprints: expected.inputs.fingerprints()?,
            outputs: outputs.map(|output| output.with_truth(())).collect(),
        };
        self.evicted.insert(case.clone(), evicted);
        Ok(())
    }
}

/// How much a cache may hold of a GPU on which `available` bytes are free or its own. It leaves half
/// of the GPU free, for programs that do not reserve their memory.
fn share_of_gpu(available: usize, total: usize) -> usize {
    available.saturating_sub(total / 2).max(total / 64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_leaves_half_of_the_gpu_free_but_always_has_room_for_a_small_task() {
        assert_eq!(share_of_gpu(100, 128), 36);
        assert_eq!(share_of_gpu(10, 128), 2);
    }
}
