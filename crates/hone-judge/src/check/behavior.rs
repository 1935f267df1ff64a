//! Checks what the values of a kernel's outputs cannot show: which libraries it uses, and whether
//! the tensors that it returns have memory of their own.

use std::sync::Arc;

use hone_build::WorkerKind;
use hone_core::JudgeResult;
use hone_core::task::Rules;
use hone_core::verdict::{Evidence, Failure};

use super::checker::{BASELINE, Checker};
use crate::pool::KernelRunner;
use crate::worker::{Behavior, Worker};

/// The torch operators that call cuBLAS.
const CUBLAS_OPERATORS: [&str; 11] = [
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
];
/// Those that call cuDNN.
const CUDNN_OPERATORS: [&str; 5] = [
    "convolution",
    "_convolution",
    "_scaled_dot_product_cudnn_attention",
    "cudnn_batch_norm",
    "_cudnn_rnn",
];

pub fn check(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    seed: u64,
    evidence: &mut Evidence,
) -> JudgeResult<()> {
    let reason = match runner.program.worker_kind() {
        WorkerKind::Native => {
            forbidden_library(&checker.testbed.task.rules, &runner.worker, evidence)
        }
        WorkerKind::Python => python_fault(checker, runner, seed)?,
    };
    match reason {
        Some(reason) => Err(Failure::Wrong.because(reason).into()),
        None => Ok(()),
    }
}

fn forbidden_library(rules: &Rules, worker: &Worker, evidence: &mut Evidence) -> Option<String> {
    if rules.forbid.is_empty() {
        return None;
    }
    match worker.libraries() {
        Ok(libraries) => {
            let entry = libraries
                .iter()
                .find_map(|library| rules.forbidding(library))?;
            Some(format!(
                "it loads a library that the task forbids: `{entry}`"
            ))
        }
        Err(error) => {
            evidence
                .unchecked
                .push(format!("for forbidden libraries that it loads: {error}"));
            None
        }
    }
}

fn python_fault(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    seed: u64,
) -> JudgeResult<Option<String>> {
    let task = Arc::clone(&checker.testbed.task);
    let inputs = &checker.expected_on_representative(seed)?.inputs;
    let behavior = checker.behavior(runner, inputs, !task.rules.forbid.is_empty())?;
    if let Some(reason) = forbidden_operator(&task.rules, &behavior.operators) {
        return Ok(Some(reason));
    }
    if !behavior.shares_outputs && !behavior.returns_views {
        return Ok(None);
    }
    let baseline = checker
        .with_baseline(|checker, baseline| checker.behavior(baseline, inputs, false))
        .map_err(|error| error.into_task_error(BASELINE))?;
    Ok(new_aliasing(&behavior, &baseline).map(str::to_owned))
}

/// A task may forbid an operator by its own name, or by that of the library behind it.
fn forbidden_operator(rules: &Rules, operators: &[String]) -> Option<String> {
    operators.iter().find_map(|name| {
        let operator = format!("aten::{name}");
        let entry = rules
            .forbidding(&operator)
            .or_else(|| rules.forbidding(library_behind(name)?))?;
        Some(format!(
            "it calls `{operator}`, and the task forbids `{entry}`"
        ))
    })
}

fn library_behind(operator: &str) -> Option<&'static str> {
    if CUBLAS_OPERATORS.contains(&operator) {
        Some("cublas")
    } else if CUDNN_OPERATORS.contains(&operator) {
        Some("cudnn")
    } else {
        None
    }
}

/// How the kernel's outputs alias other memory where the baseline's do not.
fn new_aliasing(kernel: &Behavior, baseline: &Behavior) -> Option<&'static str> {
    if kernel.shares_outputs && !baseline.shares_outputs {
        Some("two calls return the same memory, so the second overwrites the first's result")
    } else if kernel.returns_views && !baseline.returns_views {
        Some(
            "it returns a view where the baseline returns a tensor of its own, which leaves the \
             work to its caller",
        )
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forbidding_a_library_forbids_the_operators_that_call_it() {
        let rules = Rules {
            forbid: vec!["cublas".into()],
            ..Rules::default()
        };
        let called = |names: [&str; 2]| forbidden_operator(&rules, &names.map(String::from));
        assert_eq!(called(["relu", "convolution"]), None);
        assert_eq!(
            called(["relu", "addmm"]).unwrap(),
            "it calls `aten::addmm`, and the task forbids `cublas`"
        );
    }
}
