//! The audit: a task must be able to tell right from wrong before anything is spent on it.

use std::rc::Rc;
use std::time::Duration;

use hone_build::{BuildPlan, Builder};
use hone_core::task::{Values, Workload};
use hone_core::verdict::{Depth, Evidence};
use hone_core::{Error, JudgeResultExt, Result, Task, text};
use hone_device::ops::Fill;

use crate::check::{self, BASELINE, CheckPlan, Checker, SavedOutputs};
use crate::job::Audit;
use crate::pool::KernelRunner;
use crate::race;
use crate::reference::{Expected, custom_check, sensitivity};

/// Once one input is known to matter, the search for inputs that do not gets this long.
const MAX_SENSITIVITY_TIME: Duration = Duration::from_secs(2);
const MAX_FILES_TO_BREAK: usize = 16;

/// A faulty task is an error. Lesser doubts become notes.
pub fn audit(checker: &mut Checker, builder: &Builder, seed: u64) -> Result<Audit> {
    let testbed = Rc::clone(&checker.testbed);
    let _lock = checker.config.lock.share();
    let mut evidence = Evidence {
        notes: checker.programs.notes.clone(),
        ..Evidence::default()
    };
    require_repeatable_reference(checker, seed)?;
    require_satisfiable_rules(checker, seed)?;
    try_test_cases(checker, seed, &mut evidence)?;
    evidence.notes.extend(unused_files(checker, builder, seed)?);

    let mut baseline_seconds = Vec::new();
    for problem in &testbed.problems {
        let time = checker
            .with_baseline(|checker, baseline| race::time_alone(checker, baseline, problem, seed))
            .map_err(|error| error.into_task_error(BASELINE))?;
        baseline_seconds.push(time.seconds);
    }
    let mut baseline_peak_bytes = None;
    if testbed.task.rules.optimizes_memory() {
        let peak = checker
            .with_baseline(|checker, baseline| check::measure_peak(checker, baseline, seed))
            .map_err(|error| error.into_task_error(BASELINE))?;
        baseline_peak_bytes = Some(peak);
    }
    Ok(Audit {
        evidence,
        baseline_seconds,
        baseline_peak_bytes,
        ceilings: checker.ceilings()?,
    })
}

fn require_repeatable_reference(checker: &mut Checker, seed: u64) -> Result<()> {
    let expected = checker.expected_on_representative(seed)?;
    let Some(output) = sensitivity::unrepeatable_output(&mut checker.truth.reference, &expected)?
    else {
        return Ok(());
    };
    let name = &output.name;
    let message =
        format!("the task is random: two runs on the same inputs give different `{name}`");
    let hint = "pass random numbers in as an input, and look for a race or for state kept between \
                calls";
    Err(Error::input(message).hint(hint))
}

fn require_satisfiable_rules(checker: &mut Checker, seed: u64) -> Result<()> {
    let testbed = Rc::clone(&checker.testbed);
    let task = &testbed.task;
    if let Some(size) = &task.rules.batch_invariant
        && !task.ranges.contains_key(size)
    {
        let message = format!("`batch_invariant` names `{size}`, which may not vary");
        return Err(Error::input(message).hint("give it a range under `[sizes]`"));
    }
    if !task.rules.identical {
        return Ok(());
    }
    let inputs = checker.inputs(testbed.representative(), seed)?;
    let change = checker.with_baseline(|checker, baseline| {
        checker.call(baseline, &inputs)?;
        let first = SavedOutputs::of(&testbed, &inputs.case.problem, 0)?;
        checker.call(baseline, &inputs)?;
        Ok(first.change_in_latest_call()?)
    });
    let Some(change) = change.map_err(|error| error.into_task_error(BASELINE))? else {
        return Ok(());
    };
    let message = format!("the baseline's bits change between calls: {change}");
    Err(Error::input(message).hint("no kernel can be identical to it; use `numerics = \"rule\"`"))
}

/// Runs the baseline on a verdict's test cases. They must be able to reject a kernel that writes
/// only zeros, and one that ignores its inputs.
fn try_test_cases(checker: &mut Checker, seed: u64, evidence: &mut Evidence) -> Result<()> {
    let testbed = Rc::clone(&checker.testbed);
    let representative = testbed.representative();
    let mut unused_inputs = UnusedInputs::new(&testbed.task, &representative.workload);
    let mut zeros_fail = false;
    let mut worst_score_over_limit = 0f64;

    let plan = CheckPlan::of(Depth::Verdict);
    let hidden = checker.hidden_problems(plan.hidden_sizes, seed, evidence)?;
    for case in plan.cases(&testbed.task, &testbed.problems, &hidden, seed) {
        let Some(expected) = checker.expected(&case, evidence)? else {
            continue;
        };
        let Some(baseline) = checker.baseline_comparison(&expected)? else {
            check::note_skipped(&case, "the baseline fails on them", evidence);
            continue;
        };
        if !baseline.mismatches.is_empty() {
            worst_score_over_limit = worst_score_over_limit.max(baseline.check.score);
        }
        evidence.checks.push(baseline.check);
        // A task must tell right from wrong on ordinary values, and not only on extreme ones.
        if !case.family.is_extreme() {
            zeros_fail = zeros_fail || rejects_zeros(checker, &expected)?;
            if case.problem == *representative {
                unused_inputs.narrow(checker, &expected)?;
            }
        }
    }

    if !zeros_fail {
        let hint = "its outputs are zero, or lost in rounding: check the inputs' `values` and the \
                    reference";
        return Err(
            Error::input("a kernel that writes only zeros would pass this task").hint(hint),
        );
    }
    if worst_score_over_limit > 0.0 {
        evidence.notes.push(format!(
            "the baseline's error is over the limit, at up to {worst_score_over_limit:.0} times \
             the noise floor; candidates may have twice its own"
        ));
    }
    evidence
        .notes
        .extend(unused_inputs.note(&representative.workload)?);
    Ok(())
}

fn rejects_zeros(checker: &mut Checker, expected: &Expected) -> Result<bool> {
    let testbed = &checker.testbed;
    let inputs = &expected.inputs;
    testbed.stage(inputs, 0..1, None)?;
    for (index, ..) in inputs.workload().outputs() {
        let output = testbed.output(&inputs.case.problem, 0, index);
        testbed.device.write(output, Fill::Constant(0.0))?;
    }
    Ok(check::is_grossly_wrong(testbed, expected)?
        || custom_check::complaint(&mut checker.truth.reference, inputs, 0)?.is_some())
}

/// Breaks each of the baseline's other files in turn. If that goes unnoticed, so would an edit.
fn unused_files(checker: &mut Checker, builder: &Builder, seed: u64) -> Result<Vec<String>> {
    let testbed = Rc::clone(&checker.testbed);
    let baseline = &testbed.task.baseline;
    let other_files = baseline.files.keys().filter(|path| **path != baseline.main);
    let paths = Vec::from_iter(other_files.take(MAX_FILES_TO_BREAK));
    let plans = paths.iter().map(|path| {
        let mut broken = baseline.clone();
        broken.write(path, "#error broken\nbroken on purpose (\n".into())?;
        BuildPlan::candidate(&testbed.task, &broken)
    });
    let released = checker.config.lock.release();
    let built = builder.build_all(plans.collect());
    drop(released);

    let mut notes = Vec::new();
    // This is all the task's own code, so one worker can run every variant.
    let mut shared: Option<KernelRunner> = None;
    for (path, program) in paths.into_iter().zip(built) {
        let Some(program) = program.accepted()? else {
            continue;
        };
        let runner = match &mut shared {
            Some(runner) => runner,
            none => none.insert(checker.pool.runner(&program)?),
        };
        runner.program = program;
        checker.pool.restart_if_dead(runner)?;
        let inputs = checker.inputs(testbed.representative(), seed)?;
        if checker.call(runner, &inputs).accepted()?.is_some() {
            notes.push(format!(
                "the baseline runs with `{path}` broken, so an edit to that file would do nothing"
            ));
        }
    }
    Ok(notes)
}

/// The inputs that have had no effect on the outputs in any test case so far.
struct UnusedInputs {
    /// Their indices among the arguments.
    indices: Vec<usize>,
    some_input_matters: bool,
    time_spent: Duration,
}

impl UnusedInputs {
    /// Integers that cannot be drawn again cannot safely be changed, so they are taken to matter.
    fn new(task: &Task, workload: &Workload) -> Self {
        let mut indices = Vec::new();
        let mut has_unchangeable = false;
        for (index, arg, tensor) in workload.inputs() {
            if tensor.elements() == 0 {
                continue;
            }
            let is_drawn =
                matches!(tensor.values, Some(Values::Integers { .. })) && task.generator.is_none();
            if arg.dtype.is_float() || is_drawn {
                indices.push(index);
            } else {
                has_unchangeable = true;
            }
        }
        Self {
            some_input_matters: has_unchangeable || indices.is_empty(),
            indices,
            time_spent: Duration::ZERO,
        }
    }

    /// Drops the inputs that have an effect in this test case.
    fn narrow(&mut self, checker: &mut Checker, expected: &Expected) -> Result<()> {
        for index in std::mem::take(&mut self.indices) {
            let start = checker.config.lock.stopwatch();
            let reference = &mut checker.truth.reference;
            let is_out_of_time = self.some_input_matters && self.time_spent > MAX_SENSITIVITY_TIME;
            if is_out_of_time || sensitivity::depends_on(reference, expected, index)? {
                self.some_input_matters = true;
            } else {
                self.indices.push(index);
            }
            self.time_spent += start.elapsed();
        }
        Ok(())
    }

    /// A note that names them, if there are any. It is an error if no input has an effect.
    fn note(&self, workload: &Workload) -> Result<Option<String>> {
        if self.indices.is_empty() {
            return Ok(None);
        }
        let names = self
            .indices
            .iter()
            .map(|&index| format!("`{}`", workload.args[index].name));
        let names = text::join(names, ", ");
        if !self.some_input_matters {
            let message = format!("the task is constant: its outputs do not depend on {names}");
            let hint = "a kernel that reads nothing would pass; check the reference, and the \
                        inputs' `values`";
            return Err(Error::input(message).hint(hint));
        }
        Ok(Some(format!(
            "no effect above rounding, so a kernel that ignores it passes: {names}"
        )))
    }
}
