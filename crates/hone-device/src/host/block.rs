//! A block: the sequence of calls that a worker runs and times in one request.
//!
//! The types are generic over how a program is named. The judge server builds a block from its own
//! programs, and maps it to [`BindingId`]s when it sends it to the worker that has loaded them.

use hone_core::comparison::Method;
use serde::{Deserialize, Serialize};

/// Names a program that a worker has loaded for one workload. A worker numbers them from 0, in the
/// order in which they loaded successfully.
pub type BindingId = u32;

/// One call: a program, and the slot that holds its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Step<P> {
    pub program: P,
    pub slot: usize,
}

/// Steps that run in order, several times over.
///
/// Each repeat moves every step on by one slot, and wraps around after `rotation` repeats. So the
/// steps `[a on 4, b on 4]`, with 3 repeats and a rotation of 2, run as `a4 b4 a5 b5 a4 b4`.
///
/// The repeats are not written out because the judge server's own clock includes sending the
/// request. A block of a thousand short calls must cost as little to send as a block of one.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sequence<P> {
    pub steps: Vec<Step<P>>,
    pub repeats: usize,
    pub rotation: usize,
}

impl<P: Copy> Sequence<P> {
    pub const EMPTY: Self = Self {
        steps: Vec::new(),
        repeats: 0,
        rotation: 0,
    };

    /// Each of `steps` once.
    pub fn once(steps: Vec<Step<P>>) -> Self {
        Self {
            steps,
            repeats: 1,
            rotation: 1,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.calls().next().is_none()
    }

    /// Every call, in the order in which it runs.
    pub fn calls(&self) -> impl Iterator<Item = Step<P>> {
        let shifts = (0..self.rotation).cycle().take(self.repeats);
        shifts.flat_map(|shift| {
            self.steps.iter().map(move |step| Step {
                program: step.program,
                slot: step.slot + shift,
            })
        })
    }

    /// Puts a call of `program` before each step, on that step's slot.
    pub fn interleave(&mut self, program: P) {
        let with_it = |step: &Step<P>| [Step { program, ..*step }, *step];
        self.steps = self.steps.iter().flat_map(with_it).collect();
    }

    fn try_map<Q, E>(&self, mut rename: impl FnMut(P) -> Result<Q, E>) -> Result<Sequence<Q>, E> {
        let mut steps = Vec::new();
        for &Step { program, slot } in &self.steps {
            let program = rename(program)?;
            steps.push(Step { program, slot });
        }
        Ok(Sequence {
            steps,
            repeats: self.repeats,
            rotation: self.rotation,
        })
    }
}

/// Untimed calls, followed at once by the timed ones.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Block<P> {
    /// These calls absorb the cost of switching the device over from another process.
    pub warm_up: Sequence<P>,
    pub timed: Sequence<P>,
    pub method: Method,
    /// The block is run for its outputs and not for its time, so any memory that a kernel may
    /// allocate is poisoned first.
    pub checked: bool,
}

impl<P: Copy> Block<P> {
    /// One checked call on the first slot.
    pub fn once(program: P) -> Self {
        Self {
            warm_up: Sequence::EMPTY,
            timed: Sequence::once(vec![Step { program, slot: 0 }]),
            method: Method::Eager,
            checked: true,
        }
    }

    /// The program of each step. One that has several steps comes up several times.
    pub fn programs(&self) -> impl Iterator<Item = P> {
        let steps = self.warm_up.steps.iter().chain(&self.timed.steps);
        steps.map(|step| step.program)
    }

    /// The same block, with each program named by what `rename` returns for it.
    pub fn try_map<Q, E>(&self, mut rename: impl FnMut(P) -> Result<Q, E>) -> Result<Block<Q>, E> {
        Ok(Block {
            warm_up: self.warm_up.try_map(&mut rename)?,
            timed: self.timed.try_map(&mut rename)?,
            method: self.method,
            checked: self.checked,
        })
    }
}

/// How long a block's timed calls took, by the worker's clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ReportedTime {
    pub seconds: f64,
    /// How long the CPU took to issue the calls.
    pub host_seconds: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_rotate_every_step_through_the_slots() {
        let program = 'b';
        let mut sequence = Sequence {
            steps: vec![Step { program, slot: 4 }],
            repeats: 3,
            rotation: 2,
        };
        sequence.interleave('a');
        let calls: Vec<String> = sequence
            .calls()
            .map(|step| format!("{}{}", step.program, step.slot))
            .collect();
        assert_eq!(calls, ["a4", "b4", "a5", "b5", "a4", "b4"]);
    }
}
