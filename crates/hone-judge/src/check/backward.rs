//! What a task with a backward pass adds to the checks.
//!
//! Its gradients are outputs, so every test case compares them already. Here the kernel is called
//! in the other ways that training calls it, and each pass is measured apart.

use std::rc::Rc;

use hone_core::verdict::{Evidence, Failure, PassCosts};
use hone_core::{JudgeResult, JudgeResultExt, text};

use super::checker::Checker;
use super::plan::CheckPlan;
use crate::pool::KernelRunner;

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
    let cap = testbed
        .task
        .rules
        .max_memory
        .filter(|_| plan.enforces_rules);
    for problem in &testbed.problems {
        let name = &problem.workload.name;
        let inputs = checker.inputs(problem, seed)?;
        testbed.stage_one_call(&inputs)?;
        let exclusive = checker.config.lock.exclude_others();
        let measured = runner.worker.pass_costs(problem.call(&runner.program));
        drop(exclusive);
        // Without a cap these figures only inform, so they are not worth a verdict.
        let measured = match cap {
            Some(_) => Some(measured?),
            None => measured.accepted()?,
        };
        checker.pool.restart_if_dead(runner)?;
        runner.worker.release_memory()?;
        let Some(mut costs) = measured else {
            let what = format!("for what each pass costs on {name}: the measurement failed");
            evidence.unchecked.push(what);
            continue;
        };
        costs.workload.clone_from(name);
        if let Some(cap) = cap {
            require_within(cap, &costs, evidence)?;
        }
        evidence.passes.push(costs);
    }
    Ok(())
}

fn require_within(cap: u64, costs: &PassCosts, evidence: &mut Evidence) -> JudgeResult<()> {
    let workload = &costs.workload;
    let Some(peak) = costs.peak_bytes else {
        let what = format!("for `max_memory` on {workload}: it is measured only on a GPU");
        evidence.unchecked.push(what);
        return Ok(());
    };
    if peak <= cap {
        return Ok(());
    }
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
    fn a_peak_over_the_cap_is_wrong_and_an_unknown_one_is_unchecked() {
        let mut evidence = Evidence::default();
        let mut passes = |peak_bytes| {
            let costs = PassCosts {
                workload: "n=8".into(),
                forward_seconds: 1.0,
                backward_seconds: 2.0,
                peak_bytes,
            };
            require_within(1024, &costs, &mut evidence).is_ok()
        };
        assert!(passes(Some(1024)));
        assert!(!passes(Some(1025)));
        assert!(passes(None));
        assert_eq!(evidence.unchecked.len(), 1);
    }
}
