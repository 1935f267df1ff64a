//! Tests of how a kernel behaves, beyond what one call on one set of inputs gives.

use std::rc::Rc;
use std::sync::Arc;

use hone_build::{Host, Judged, Stop};
use hone_core::verdict::{Depth, Evidence, Failure};
use hone_core::{Candidate, Scope, Target, Task, text};
use serde::Deserialize;

use super::Checker;
use crate::inputs::{Inputs, TestCase};
use crate::pool::Side;
use crate::reference::Expected;
use crate::testbed::{Problem, Testbed};
use crate::worker::{Request, Setup};

const ROWS_TO_COMPARE: u64 = 32;
/// What is under these names in torch.
const LIBRARY_OPERATORS: [(&str, &[&str]); 2] = [
    (
        "cublas",
        &[
            "mm",
            "addmm",
            "bmm",
            "baddbmm",
            "addbmm",
            "mv",
            "addmv",
            "dot",
            "_scaled_mm",
            "_int_mm",
            "_addmm_activation",
        ],
    ),
    (
        "cudnn",
        &[
            "convolution",
            "_convolution",
            "_scaled_dot_product_cudnn_attention",
            "cudnn_batch_norm",
            "_cudnn_rnn",
        ],
    ),
];

/// What a Python kernel does that its results' values cannot show.
#[derive(Default, Deserialize)]
pub struct Habits {
    /// Two calls return the same memory.
    pub shares_outputs: bool,
    /// It returns a view of an input, or a tensor that repeats its elements.
    returns_views: bool,
    /// Torch's operators that it calls, if they were asked for.
    operators: Vec<String>,
}

impl Checker {
    pub fn check_conduct(
        &mut self,
        side: &mut Side,
        kernel: &Candidate,
        depth: Depth,
        seed: u64,
        evidence: &mut Evidence,
    ) -> Judged<()> {
        let expected = self
            .reference
            .expected(&Rc::clone(self.testbed.representative()), seed)?;
        self.repeat(
            side,
            &expected,
            if depth == Depth::Promotion { 8 } else { 2 },
            evidence,
        )?;
        self.check_habits(side, &expected.inputs)?;
        if side.program.host() == Host::Native {
            check_libraries(side, &self.testbed.task, evidence)?;
        }
        if let Some(size) = self.testbed.task.rules.batch_invariant.clone() {
            self.vary_the_batch(side, &expected.inputs, &size, evidence)?;
        }
        if side.program.may_begin_early() && self.testbed.task.target == Target::Cuda {
            self.check_streams(side, kernel, &expected, evidence)?;
        }
        Ok(())
    }

    fn repeat(
        &mut self,
        side: &mut Side,
        expected: &Expected,
        times: usize,
        evidence: &mut Evidence,
    ) -> Judged<()> {
        let (inputs, mut first) = (&*expected.inputs, None);
        for _ in 0..times {
            let mut looked = self.call(side, expected);
            for flaw in looked.iter_mut().flat_map(|look| &mut look.flaws) {
                flaw.reason += "\nit was right on these inputs before: look for a race, or for \
                                state kept between calls";
            }
            if looked.as_ref().is_ok_and(|look| !look.is_gravely_flawed())
                && self.testbed.task.rules.deterministic
            {
                let kept = first
                    .take()
                    .map_or_else(|| self.keep_outputs(0, inputs, inputs), Ok)?;
                if let Some(change) = self.first_change(first.insert(kept), inputs, false)? {
                    let reason = format!(
                        "the task demands the same bits on every call, and on a repeat {change}"
                    );
                    return Err(Failure::Wrong.because(reason).into());
                }
            }
            self.weigh(looked, expected, evidence)?;
        }
        evidence.passed.push("repeats".into());
        Ok(())
    }

    pub fn habits(&mut self, side: &mut Side, inputs: &Inputs, operators: bool) -> Judged<Habits> {
        if side.program.host() == Host::Native {
            return Ok(Habits::default());
        }
        self.testbed.stage(inputs, 0..1, None)?;
        self.testbed.device.finish()?;
        let said = side.ask(&inputs.case.problem, |id| Request::Habits { id, operators })?;
        side.worker.rest()?;
        serde_json::from_value(said).map_err(|_| {
            Failure::Crashed
                .because("the kernel garbled its worker's answer")
                .into()
        })
    }

    fn check_habits(&mut self, side: &mut Side, inputs: &Inputs) -> Judged<()> {
        let task = Arc::clone(&self.testbed.task);
        let habits = self.habits(side, inputs, !task.rules.forbid.is_empty())?;
        let used = habits.operators.iter().map(|name| {
            let library = LIBRARY_OPERATORS
                .iter()
                .find(|(_, operators)| operators.contains(&name.as_str()));
            (
                format!("aten::{name}"),
                library.map(|(library, _)| *library),
            )
        });
        for (operator, library) in used {
            if let Some(entry) = task
                .rules
                .forbidding(&operator)
                .or_else(|| task.rules.forbidding(library?))
            {
                return Err(Failure::Wrong
                    .because(format!(
                        "it calls `{operator}`, and the task forbids `{entry}`"
                    ))
                    .into());
            }
        }
        if !habits.shares_outputs && !habits.returns_views {
            return Ok(());
        }
        let usual = self.with_baseline(|checker, baseline| checker.habits(baseline, inputs, false));
        let usual = usual.map_err(|stop| stop.blaming("the baseline"))?;
        let reason = match habits {
            Habits {
                shares_outputs: true,
                ..
            } if !usual.shares_outputs => {
                "two calls return the same memory, so the second overwrites the first's result"
            }
            Habits {
                returns_views: true,
                ..
            } if !usual.returns_views => {
                "it returns a view where the baseline returns a tensor of its own, which leaves \
                 the work to its caller"
            }
            _ => return Ok(()),
        };
        Err(Failure::Wrong.because(reason).into())
    }

    fn vary_the_batch(
        &mut self,
        side: &mut Side,
        inputs: &Inputs,
        size: &str,
        evidence: &mut Evidence,
    ) -> Judged<()> {
        let (task, whole) = (
            Arc::clone(&self.testbed.task),
            &inputs.case.problem.workload,
        );
        let mut tried = false;
        for smaller in task
            .smaller(whole)
            .into_iter()
            .filter(|smaller| smaller.sizes[size] < whole.sizes[size])
        {
            let Some(smaller) = task.resized(
                whole,
                &Scope::from([(size.to_owned(), smaller.sizes[size])]),
            ) else {
                continue;
            };
            let Ok(problem) = self.reference.hidden_shape(smaller)? else {
                continue;
            };
            let is_corner = problem.workload.tensors().zip(whole.tensors()).all(
                |((_, _, part), (_, _, all))| {
                    part.shape.len() == all.shape.len()
                        && part
                            .shape
                            .iter()
                            .zip(&all.shape)
                            .all(|(part, all)| part <= all)
                },
            );
            if !is_corner || problem.workload.args.len() != whole.args.len() {
                continue;
            }
            let (less, more) = (problem.workload.sizes[size], whole.sizes[size]);
            // Another order of summation leaves about half of all rows as they were, so a few prove
            // nothing.
            for draw in 0..ROWS_TO_COMPARE.div_ceil(less.max(1) as u64) {
                let redrawn = (draw > 0)
                    .then(|| inputs.redraw(&self.testbed, draw))
                    .transpose()?;
                if let Some(change) =
                    self.change_in_corner(side, redrawn.as_ref().unwrap_or(inputs), &problem)?
                {
                    let reason = format!(
                        "a row's bits must not depend on `{size}`, and with {less} in place of \
                         {more}, {change}"
                    );
                    return Err(Failure::Wrong.because(reason).into());
                }
            }
            tried = true;
        }
        match tried {
            true => evidence.passed.push("batch invariance".into()),
            false => evidence
                .unchecked
                .push(format!("for batch invariance: `{size}` can be no smaller")),
        }
        Ok(())
    }

    fn change_in_corner(
        &mut self,
        side: &mut Side,
        inputs: &Inputs,
        corner: &Rc<Problem>,
    ) -> Judged<Option<String>> {
        let part = inputs.corner(&self.testbed, corner)?;
        self.run(side, inputs)?;
        let kept = self.keep_outputs(0, inputs, &part)?;
        self.run(side, &part)?;
        Ok(self.first_change(&kept, &part, false)?)
    }

    /// Tries sizes at which a 32-bit index overflows, if the task's ranges reach them. They need a
    /// checker of their own.
    pub fn probe_the_largest(
        &mut self,
        side: &Side,
        setup: &Setup,
        seed: u64,
        evidence: &mut Evidence,
    ) -> Judged<()> {
        const ELEMENTS: usize = (1 << 31) + (1 << 22);
        let task = Arc::clone(&self.testbed.task);
        let is_covered = task
            .workloads
            .iter()
            .flat_map(|workload| workload.tensors())
            .any(|(_, _, tensor)| tensor.span() > ELEMENTS);
        let largest = task
            .workloads
            .iter()
            .max_by_key(|workload| workload.bytes())
            .filter(|_| !is_covered);
        let Some(largest) = largest.and_then(|like| task.spanning(like, ELEMENTS)) else {
            return Ok(());
        };
        let name = largest.name.clone();
        let mut probe = || {
            if task.target == Target::Cpu {
                return Err(hone_core::Error::input("that takes too long on a CPU").into());
            }
            let workload = self
                .reference
                .described(largest.clone())?
                .map_err(hone_core::Error::input)?;
            let task = Task {
                workloads: vec![workload],
                ranges: Default::default(),
                ..(*task).clone()
            };
            Testbed::check_room(&task, self.testbed.device.facts())?;
            let testbed = Testbed::new(Arc::new(task), Rc::clone(&self.testbed.device), true)?;
            let mut annex = Checker::new(testbed, self.programs.clone(), setup.clone())?;
            let (mut side, mut seen) = (annex.pool.side(&side.program)?, Evidence::default());
            let case = TestCase::own(&annex.testbed.problems[0], seed);
            annex.check_case(&mut side, &case, Depth::Rival, &mut seen)
        };
        match probe() {
            Ok(()) => evidence.passed.push("64-bit indices".into()),
            Err(Stop::Error(error)) => {
                evidence.unchecked.push(format!(
                    "on over 2^31 elements ({name}): {}",
                    text::first_line(&error.message)
                ));
            }
            Err(Stop::Rejected(mut rejection)) => {
                rejection.reason += &format!(
                    "\nwith {name} a tensor has over 2^31 elements: index it with 64 bits"
                );
                return Err(rejection.into());
            }
        }
        Ok(())
    }
}

fn check_libraries(side: &Side, task: &Task, evidence: &mut Evidence) -> Judged<()> {
    if task.rules.forbid.is_empty() {
        return Ok(());
    }
    let loaded = side.worker.libraries().unwrap_or_else(|error| {
        evidence
            .unchecked
            .push(format!("for forbidden libraries that it loads: {error}"));
        Vec::new()
    });
    match loaded
        .iter()
        .find_map(|library| task.rules.forbidding(library))
    {
        Some(entry) => Err(Failure::Wrong
            .because(format!(
                "it loads a library that the task forbids: `{entry}`"
            ))
            .into()),
        None => Ok(()),
    }
}
