//! Checks a kernel on one test case, and records the result.

use std::sync::Arc;
use std::time::Duration;

use hone_core::verdict::{Evidence, Failure, Numerics};
use hone_core::{JudgeError, JudgeResult, JudgeResultExt, Result, hidden_sizes, text};

use super::checker::Checker;
use super::comparison::OutputComparison;
use super::plan::CheckPlan;
use crate::inputs::TestCase;
use crate::pool::KernelRunner;
use crate::reference::{Expected, RunReference, custom_check, unless_task_fails};

const MAX_SHRINKING_TIME: Duration = Duration::from_secs(1);
/// To count as nearer to float64, a kernel's squared error must be under this share of the
/// baseline's. Otherwise the luck of the inputs would decide between equally good kernels.
const NEARER_SHARE: f64 = 0.98;

pub fn check(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    case: &TestCase,
    plan: &CheckPlan,
    evidence: &mut Evidence,
) -> JudgeResult<()> {
    let Some(expected) = checker.expected(case, evidence)? else {
        return Ok(());
    };
    checker.pool.restart_if_dead(runner)?;
    let call = checker.call_and_compare(runner, &expected);
    let is_representative = case.is_declared() && case.problem == *checker.testbed.representative();
    if let Ok(comparison) = &call {
        if is_representative {
            record_format_check(checker, &expected, evidence);
        }
        checker.enforce_identical_bits(plan, comparison, 0, &expected)?;
    }
    match checker.decide(call, &expected, evidence) {
        Ok(Some(comparison)) => {
            // One workload may have the baseline's bits by luck or by another path, so any change
            // counts. Of those that changed, the representative says which kernel is more accurate.
            let has_changed = evidence.numerics.is_some_and(|known| known.bits_changed);
            if (is_representative || case.is_declared() && !has_changed)
                && let Some(numerics) = numerics(checker, &comparison, &expected)?
                && (numerics.bits_changed || !has_changed)
            {
                evidence.numerics = Some(numerics);
            }
            evidence.checks.push(comparison.check);
            Ok(())
        }
        Ok(None) => Ok(checker.pool.restart_if_dead(runner)?),
        Err(JudgeError::Rejected(mut rejection))
            if rejection.failure == Failure::Wrong && plan.shrinks_failures =>
        {
            // The smaller cases may need its memory.
            drop(expected);
            if let Some(smallest) = smallest_failure(checker, runner, case)? {
                let smallest = text::first_line(&smallest);
                rejection.reason += &format!("\nthe smallest failure found: {smallest}");
            }
            Err(rejection.into())
        }
        Err(error) => Err(error),
    }
}

/// Asks the checker of the task's own format about the first slot. Its answer decides nothing.
fn record_format_check(checker: &mut Checker, expected: &Expected, evidence: &mut Evidence) {
    match custom_check::ask_format(&mut checker.truth.reference, &expected.inputs) {
        Ok(answer) => evidence.format_check = answer,
        Err(error) => {
            let why = text::first_line(&error.message);
            evidence
                .unchecked
                .push(format!("by the format's own checker: {why}"));
        }
    }
}

fn numerics(
    checker: &mut Checker,
    comparison: &OutputComparison,
    expected: &Expected,
) -> Result<Option<Numerics>> {
    let Some(baseline) = checker.baseline_comparison(expected)? else {
        return Ok(None);
    };
    let bits_changed = comparison.fingerprints != baseline.fingerprints;
    let is_nearer = comparison.squared_error < NEARER_SHARE * baseline.squared_error;
    let has_float64 = checker.truth.reference.has_float64();
    Ok(Some(Numerics {
        bits_changed,
        nearer_to_float64: (bits_changed && has_float64).then_some(is_nearer),
    }))
}

/// Shrinks the sizes of a `failed` case for as long as the kernel still fails, and returns the
/// reason of the last failure.
fn smallest_failure(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    failed: &TestCase,
) -> Result<Option<String>> {
    let start = checker.config.lock.stopwatch();
    let task = Arc::clone(&checker.testbed.task);
    // With a seed of their own, these cases can be freed without the job's.
    let seed = !failed.seed;
    let mut reason = None;
    let mut untried = hidden_sizes::smaller(&task, &failed.problem.workload).into_iter();
    while start.elapsed() < MAX_SHRINKING_TIME
        && !runner.worker.is_dead()
        && let Some(workload) = untried.next()
    {
        let Some(problem) = unless_task_fails(checker.truth.reference.hidden_problem(workload))?
        else {
            continue;
        };
        let case = TestCase::new(&problem, failed.family, seed);
        if let Some(rejection) = checker.check_unrecorded(runner, &case).rejection()? {
            reason = Some(rejection.reason);
            untried = hidden_sizes::smaller(&task, &problem.workload).into_iter();
        }
    }
    checker.forget(seed);
    Ok(reason)
}
