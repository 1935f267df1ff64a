//! Carries out a check plan.

use std::rc::Rc;

use hone_build::Program;
use hone_build::toolchain::Toolchain;
use hone_core::verdict::Evidence;
use hone_core::{Candidate, JudgeResult, Result, Target, routing};

use super::checker::Checker;
use super::plan::{CheckPlan, ExtraCheck};
use super::sanitizer::Sanitizers;
use super::{backward, behavior, cases, determinism, large_indices, streams};
use crate::pool::KernelRunner;
use crate::problem::Problem;
use crate::reference::task_failure;

/// Checks the kernel in `runner`, which was built from `source`, and stops at its first failure.
pub fn carry_out(
    plan: &CheckPlan,
    checker: &mut Checker,
    runner: &mut KernelRunner,
    source: &Candidate,
    toolchain: &Toolchain,
    seed: u64,
    evidence: &mut Evidence,
) -> JudgeResult<()> {
    if !plan.checks_outputs {
        return Ok(());
    }
    let testbed = Rc::clone(&checker.testbed);
    // Python takes ten seconds to start under the sanitizer, so those workers start first.
    let mut sanitizers = Sanitizers::default();
    if plan.extra_checks.contains(&ExtraCheck::Sanitizer) {
        sanitizers = Sanitizers::start(checker, source, &runner.program, toolchain, evidence)?;
    }

    let mut hidden = checker.hidden_problems(plan.hidden_sizes, seed, evidence)?;
    hidden.extend(dispatch_borders(checker, &runner.program, evidence)?);
    for case in plan.cases(&testbed.task, &testbed.problems, &hidden, seed) {
        cases::check(checker, runner, &case, plan, evidence)?;
    }

    for extra in plan.extra_checks {
        match *extra {
            ExtraCheck::Repeats(calls) => {
                determinism::check_repeats(checker, runner, calls, seed, evidence)?
            }
            ExtraCheck::Behavior => behavior::check(checker, runner, seed, evidence)?,
            ExtraCheck::Backward => backward::check(checker, runner, seed, evidence)?,
            ExtraCheck::BatchInvariance => {
                determinism::check_batch_invariance(checker, runner, seed, evidence)?
            }
            ExtraCheck::StreamOrder => streams::check(checker, runner, source, seed, evidence)?,
            ExtraCheck::Sanitizer => {
                sanitizers.check(checker, &runner.program, &hidden, seed, evidence)?
            }
            ExtraCheck::LargeIndices => {
                large_indices::check(checker, &runner.program, seed, evidence)?
            }
        }
    }
    backward::measure_passes(checker, runner, plan, seed, evidence)?;
    if plan.defers_slow_checks {
        let sanitizer = match testbed.task.target {
            Target::Cuda => "with the sanitizer",
            Target::Cpu => "for stray reads",
        };
        let deferred =
            format!("{sanitizer}, nor on the largest sizes: those come before a promotion");
        evidence.unchecked.push(deferred);
    }
    Ok(())
}

/// The sizes on each side of the points at which a dispatcher changes its kernel.
fn dispatch_borders(
    checker: &mut Checker,
    program: &Program,
    evidence: &mut Evidence,
) -> Result<Vec<Rc<Problem>>> {
    let mut problems = Vec::new();
    for border in routing::borders(&checker.testbed.task, &program.branches) {
        let name = border.name.clone();
        match checker.truth.reference.hidden_problem(border) {
            Ok(problem) => problems.push(problem),
            Err(error) => {
                let why = task_failure(error)?;
                evidence
                    .unchecked
                    .push(format!("at the dispatcher's border {name}: {why}"));
            }
        }
    }
    Ok(problems)
}
