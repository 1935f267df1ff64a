//! What a task with a backward pass adds to the checks.
//!
//! Its gradients are outputs, so every test case compares them already. Here the kernel is called
//! in the other ways that training calls it, and each pass is measured apart.

use std::rc::Rc;

use hone_core::verdict::{Evidence, Failure, PassCosts, highest_peak};
use hone_core::{Error, JudgeResult, JudgeResultExt, Result, text};

use super::checker::Checker;
use super::plan::CheckPlan;
use crate::pool::KernelRunner;
use crate::problem::Problem;

/// Each method of the Python host's `Variations`, and what a failure of it means.
const VARIATIONS: [(&str, &str); 6] = [
    (
        "padded_upstream",
        "it fails when the upstream gradient has gaps between its rows; follow its strides, or \
         make it contiguous",
    ),
    (
        "transposed_upstream",
        "it fails when the upstream gradient is transposed; follow its strides, or make it \
         contiguous",
    ),
    (
        "another_call_between",
        "it fails when another call comes between its two passes; keep all that the backward pass \
         needs in `ctx`, the weights too",
    ),
    (
        "backward_twice",
        "it fails in a second backward pass through the same graph; leave saved tensors as they are",
    ),
    ("without_gradients", "it fails under `torch.no_grad()`"),
    (
        "unused_results",
        "it fails when the script leaves a result unused; that result's upstream gradient is None \
         or zeros, and the others' still count",
    ),
];

pub fn check(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    seed: u64,
    evidence: &mut Evidence,
) -> JudgeResult<()> {
    if !checker.testbed.task.has_backward() {
        return Ok(());
    }
    let expected = checker.expected_on_representative(seed)?;
    let problem = &expected.inputs.case.problem;
    for (variation, fault) in VARIATIONS {
        checker.testbed.stage_one_call(&expected.inputs)?;
        let call = runner
            .worker
            .run_varied(problem.call(&runner.program), variation)
            .and_then(|()| runner.worker.release_memory())
            .and_then(|()| Ok(checker.compare(0, &expected)?));
        let decision = checker.decide(call, &expected, &mut Evidence::default());
        if let Some(rejection) = decision.rejection()? {
            let reason = format!("{fault}: {}", rejection.reason);
            return Err(rejection.failure.because(reason).into());
        }
    }
    evidence.passed.push("other calls of both passes".into());
    Ok(())
}

/// Records what each pass costs on each workload, and holds the kernel to the task's `max_memory`.
pub fn measure_passes(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    plan: &CheckPlan,
    seed: u64,
    evidence: &mut Evidence,
) -> JudgeResult<()> {
    let testbed = Rc::clone(&checker.testbed);
    if !testbed.task.has_backward() {
        return Ok(());
    }
    let rules = &testbed.task.rules;
    let cap = rules.max_memory.filter(|_| plan.enforces_rules);
    let peak_decides = plan.enforces_rules && rules.needs_peak();
    for problem in &testbed.problems {
        let measured = costs_on(checker, runner, problem, seed);
        // Figures that only inform are not worth a verdict.
        let measured = if peak_decides {
            Some(measured?)
        } else {
            measured.accepted()?
        };
        checker.pool.restart_if_dead(runner)?;
        runner.worker.release_memory()?;
        let Some(costs) = measured else {
            let name = &problem.workload.name;
            let what = format!("for what each pass costs on {name}: the measurement failed");
            evidence.unchecked.push(what);
            continue;
        };
        if let Some(cap) = cap {
            require_within(cap, &costs)?;
        }
        evidence.passes.push(costs);
    }
    Ok(())
}

/// The peak of a kernel that is not on trial, such as the baseline, in a task that needs peaks.
pub fn measure_peak(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    seed: u64,
) -> JudgeResult<u64> {
    let testbed = Rc::clone(&checker.testbed);
    let mut passes = Vec::new();
    for problem in &testbed.problems {
        passes.push(costs_on(checker, runner, problem, seed)?);
        runner.worker.release_memory()?;
    }
    Ok(required_peak(&passes)?)
}

pub fn required_peak(passes: &[PassCosts]) -> Result<u64> {
    highest_peak(passes).ok_or_else(|| Error::machine("no peak of memory was measured"))
}

fn costs_on(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    problem: &Rc<Problem>,
    seed: u64,
) -> JudgeResult<PassCosts> {
    let inputs = checker.inputs(problem, seed)?;
    checker.testbed.stage_one_call(&inputs)?;
    let needs_peak = checker.testbed.task.rules.needs_peak();
    let _exclusive = checker.config.lock.exclude_others();
    let call = problem.call(&runner.program);
    let mut costs = runner.worker.pass_costs(call, needs_peak)?;
    if needs_peak && costs.peak_bytes.is_none() {
        return Err(Failure::Crashed
            .because("its worker gave no peak of memory")
            .into());
    }
    costs.workload.clone_from(&problem.workload.name);
    Ok(costs)
}

fn require_within(cap: u64, costs: &PassCosts) -> JudgeResult<()> {
    let Some(peak) = costs.peak_bytes.filter(|peak| *peak > cap) else {
        return Ok(());
    };
    let workload = &costs.workload;
    let reason = format!(
        "on {workload} it allocates {} at its peak, and the task allows {}; save less, and \
         recompute it in the backward pass",
        text::size(peak),
        text::size(cap)
    );
    Err(Failure::Wrong.because(reason).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peak_over_the_cap_is_wrong() {
        let passes = |peak_bytes| {
            let costs = PassCosts {
                workload: "n=8".into(),
                forward_seconds: 1.0,
                backward_seconds: 2.0,
                peak_bytes,
            };
            require_within(1024, &costs).is_ok()
        };
        assert!(passes(Some(1024)));
        assert!(!passes(Some(1025)));
    }
}
