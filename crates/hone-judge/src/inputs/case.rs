//! A test case: the few values that decide one set of inputs.

use std::rc::Rc;

use super::family::Family;
use crate::problem::Problem;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TestCase {
    pub problem: Rc<Problem>,
    pub family: &'static Family,
    /// The job's seed. Everything that is cached for a case is freed by this seed.
    pub seed: u64,
    pub draw: InputDraw,
}

/// Tells apart the sets of inputs that come from one seed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum InputDraw {
    First,
    /// Independent of the first.
    Second,
    /// Derived from the first with this seed, as a timed call's inputs are.
    Redrawn(u64),
}

impl TestCase {
    /// The task's own values on `problem`.
    pub fn own(problem: &Rc<Problem>, seed: u64) -> Self {
        Self::new(problem, &Family::OWN, seed)
    }

    pub fn new(problem: &Rc<Problem>, family: &'static Family, seed: u64) -> Self {
        Self {
            problem: Rc::clone(problem),
            family,
            seed,
            draw: InputDraw::First,
        }
    }

    #[must_use]
    pub fn redrawn(&self, seed: u64) -> Self {
        Self {
            draw: InputDraw::Redrawn(seed),
            ..self.clone()
        }
    }

    pub fn is_redrawn(&self) -> bool {
        matches!(self.draw, InputDraw::Redrawn(_))
    }

    /// Whether the task itself asks for it. The reference and the baseline may fail on any other.
    pub fn is_declared(&self) -> bool {
        self.family.is_own() && !self.problem.hidden && !self.is_redrawn()
    }

    /// Completes the phrase "on …" in a message.
    pub fn description(&self) -> String {
        let inputs = if self.is_redrawn() {
            "one of its timed calls"
        } else {
            self.family.description
        };
        format!("{inputs} ({})", self.problem.name())
    }

    /// The seed from which the values are drawn.
    pub fn values_seed(&self) -> u64 {
        // The task's own code is not given a seed's lowest bit.
        let draw_offset = if self.draw == InputDraw::Second { 2 } else { 0 };
        self.seed
            .wrapping_add(self.family.seed_offset() + draw_offset)
    }
}
