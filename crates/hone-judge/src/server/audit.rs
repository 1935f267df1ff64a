//! The audit: a task must be able to tell right from wrong before anything is spent on it.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hone_build::{Judged, Plan, Stop};
use hone_core::task::Values;
use hone_core::verdict::{Depth, Evidence};
use hone_core::{Error, Result, text};
use hone_device::ops::{Randomness, Source};

use super::JudgeServer;
use crate::check::Checker;
use crate::inputs::Inputs;
use crate::job::Audit;
use crate::lock;
use crate::reference::Expected;
use crate::testbed::Problem;

/// For finding out which inputs matter, once one is known to.
const EFFECTS_TIME: Duration = Duration::from_secs(2);

/// The inputs that have shown no effect so far.
struct Idle {
    inputs: Vec<usize>,
    any_matters: bool,
    spent: Duration,
}

impl JudgeServer {
    pub(super) fn audit(&mut self, seed: u64) -> Result<Audit> {
        let testbed = Rc::clone(&self.checker.testbed);
        let _lock = lock::take(testbed.device.facts());
        let mut evidence = Evidence {
            notes: self.checker.programs.notes.clone(),
            ..Evidence::default()
        };
        let usual = self
            .checker
            .reference
            .expected(testbed.representative(), seed)?;
        self.checker.refuse_unrepeatable(&usual)?;
        let (mut idle, mut zeros_fail) = (Idle::of(&usual.inputs, &testbed.task), false);
        let mut worst_excess = 0.0;
        drop(usual);

        let hidden = self
            .checker
            .hidden_shapes(Depth::Verdict, seed, &mut evidence)?;
        for case in self.checker.cases(&hidden, Depth::Verdict, seed) {
            let Some(expected) = self.checker.usable(&case, &mut evidence)? else {
                continue;
            };
            let Some(look) = self.checker.baseline_on(&expected)? else {
                crate::check::note_dropped(&case, "the baseline fails on them", &mut evidence);
                continue;
            };
            if !look.flaws.is_empty() {
                worst_excess = look.check.score.max(worst_excess);
            }
            evidence.checks.push(look.check);
            // A task must be decidable on ordinary values, and not only where it overflows or meets
            // a floor.
            if case.family.is_extreme() {
                continue;
            }
            zeros_fail = zeros_fail || self.checker.zeros_fail(&expected)?;
            if case.problem == *testbed.representative() {
                idle.narrow(&mut self.checker, &expected)?;
            }
        }
        if !zeros_fail {
            return Err(
                Error::input("a kernel that writes only zeros would pass this task").hint(
                    "its outputs are zero, or lost in rounding: check the inputs' `values` and \
                     the reference",
                ),
            );
        }
        if worst_excess > 0.0 {
            let score = format!("{worst_excess:.0} yardsticks");
            evidence.notes.push(format!(
                "the baseline's error is over the limit, at up to {score}; candidates may have \
                 twice its own"
            ));
        }
        evidence
            .notes
            .extend(idle.warning(testbed.representative())?);
        evidence.notes.extend(self.unused_files(seed)?);
        let time = |problem| {
            Ok(self
                .checker
                .with_baseline(|checker, baseline| {
                    crate::race::time_alone(checker, baseline, problem, seed)
                })?
                .seconds)
        };
        let seconds = testbed.problems.iter().map(time);
        let baseline_seconds = seconds
            .collect::<Judged<_>>()
            .map_err(|stop| stop.blaming("the baseline"))?;
        Ok(Audit {
            evidence,
            baseline_seconds,
            ceilings: testbed.device.ceilings()?,
        })
    }

    /// Breaks each of the baseline's side files in turn. If that goes unnoticed, so would an edit.
    fn unused_files(&mut self, seed: u64) -> Result<Vec<String>> {
        const MAX_FILES: usize = 16;
        let (testbed, mut notes) = (Rc::clone(&self.checker.testbed), Vec::new());
        let baseline = &testbed.task.baseline;
        let paths = Vec::from_iter(
            baseline
                .files
                .keys()
                .filter(|path| **path != baseline.main)
                .take(MAX_FILES),
        );
        let broken = |path: &&String| {
            let mut broken = baseline.clone();
            broken.write(path, "#error broken\nbroken on purpose (\n".into())?;
            Plan::candidate(&testbed.task, &broken)
        };
        let built = self.builder.programs(paths.iter().map(broken).collect());
        let mut worker = None;
        for (path, program) in paths.into_iter().zip(built) {
            let Ok(program) = Stop::split(program)? else {
                continue;
            };
            let mut side = worker
                .take()
                .map_or_else(|| self.checker.pool.side(&program), Ok)?;
            side.program = program;
            self.checker.pool.revive(&mut side)?;
            let expected = self
                .checker
                .reference
                .expected(testbed.representative(), seed)?;
            if Stop::split(self.checker.run(&mut side, &expected.inputs))?.is_ok() {
                notes.push(format!(
                    "the baseline runs with `{path}` broken, so an edit to that file would do \
                     nothing"
                ));
            }
            worker = Some(side);
        }
        Ok(notes)
    }
}

impl Checker {
    fn refuse_unrepeatable(&mut self, expected: &Expected) -> Result<()> {
        if let Some(output) = self.reference.unrepeatable(expected)? {
            return Err(Error::input(format!(
                "the task is random: two runs on the same inputs give different `{output}`"
            ))
            .hint(
                "pass random numbers in as an input, and look for a race or for state kept \
                 between calls",
            ));
        }
        let (task, inputs) = (Arc::clone(&self.testbed.task), &*expected.inputs);
        if let Some(size) = task
            .rules
            .batch_invariant
            .as_ref()
            .filter(|size| !task.ranges.contains_key(*size))
        {
            return Err(Error::input(format!(
                "`batch_invariant` names `{size}`, which may not vary"
            ))
            .hint("give it a range under `[sizes]`"));
        }
        if !task.rules.identical {
            return Ok(());
        }
        let change = self.with_baseline(|checker, baseline| {
            checker.run(baseline, inputs)?;
            let first = checker.keep_outputs(0, inputs, inputs)?;
            checker.run(baseline, inputs)?;
            Ok(checker.first_change(&first, inputs, false)?)
        });
        match change.map_err(|stop| stop.blaming("the baseline"))? {
            Some(change) => Err(Error::input(format!(
                "the baseline's bits change between calls: {change}"
            ))
            .hint("no kernel can be identical to it; use `numerics = \"rule\"`")),
            None => Ok(()),
        }
    }

    fn zeros_fail(&mut self, expected: &Expected) -> Result<bool> {
        let Problem {
            workload, layout, ..
        } = &*expected.inputs.case.problem;
        self.testbed.stage(&expected.inputs, 0..1, None)?;
        for (index, ..) in workload.outputs() {
            self.testbed.device.write(
                layout.valid(&self.testbed.slots, 0, index),
                Source::Constant(0.0),
                Randomness::default(),
            )?;
        }
        Ok(self.is_far_out(expected)? || self.checkers_objection(0, expected)?.is_some())
    }
}

impl Idle {
    /// Integers that cannot be drawn again cannot safely be changed, and are taken to matter.
    fn of(inputs: &Inputs, task: &hone_core::Task) -> Self {
        let all = || {
            inputs
                .case
                .problem
                .workload
                .inputs()
                .filter(|(_, _, tensor)| tensor.elements() > 0)
        };
        let is_drawn = |values: &Option<Values>| {
            matches!(values, Some(Values::Integers { .. })) && task.generator.is_none()
        };
        let changeable =
            all().filter(|(_, arg, tensor)| arg.dtype.is_float() || is_drawn(&tensor.values));
        let inputs = Vec::from_iter(changeable.map(|(index, ..)| index));
        Self {
            any_matters: inputs.len() < all().count() || inputs.is_empty(),
            inputs,
            spent: Duration::ZERO,
        }
    }

    fn narrow(&mut self, checker: &mut Checker, expected: &Expected) -> Result<()> {
        for index in std::mem::take(&mut self.inputs) {
            let start = Instant::now();
            if (self.any_matters && self.spent > EFFECTS_TIME)
                || checker.reference.depends_on(expected, index)?
            {
                self.any_matters = true;
            } else {
                self.inputs.push(index);
            }
            self.spent += start.elapsed();
        }
        Ok(())
    }

    fn warning(&self, problem: &Problem) -> Result<Option<String>> {
        let names = text::join(
            self.inputs
                .iter()
                .map(|index| format!("`{}`", problem.workload.args[*index].name)),
            ", ",
        );
        if !self.any_matters {
            return Err(Error::input(format!(
                "the task is constant: its outputs do not depend on {names}"
            ))
            .hint(
                "a kernel that reads nothing would pass; check the reference, and the inputs' \
                 `values`",
            ));
        }
        Ok((!names.is_empty()).then(|| {
            format!("no effect above rounding, so a kernel that ignores it passes: {names}")
        }))
    }
}
