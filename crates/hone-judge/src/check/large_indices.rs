//! Checks a kernel at sizes where a 32-bit index overflows, if the task's ranges reach them.

use std::sync::Arc;

use hone_build::Program;
use hone_core::task::Workload;
use hone_core::verdict::{Depth, Evidence};
use hone_core::{Error, JudgeError, JudgeResult, Target, Task, hidden_sizes, text};

use super::cases;
use super::checker::Checker;
use super::plan::CheckPlan;
use crate::inputs::TestCase;

/// Far enough past 2^31 for a good many elements to lie beyond it.
const ELEMENTS: usize = (1 << 31) + (1 << 22);

pub fn check(
    checker: &mut Checker,
    program: &Arc<Program>,
    seed: u64,
    evidence: &mut Evidence,
) -> JudgeResult<()> {
    let Some(workload) = overflowing_workload(&checker.testbed.task) else {
        return Ok(());
    };
    let name = workload.name.clone();
    match check_on(workload, checker, program, seed) {
        Ok(()) => evidence.passed.push("64-bit indices".into()),
        // A workload this large may well not fit, which must not stop the job.
        Err(JudgeError::Error(error)) => {
            let why = text::first_line(&error.message);
            evidence
                .unchecked
                .push(format!("on over 2^31 elements ({name}): {why}"));
        }
        Err(JudgeError::Rejected(mut rejection)) => {
            rejection.reason +=
                &format!("\nwith {name} a tensor has over 2^31 elements: index it with 64 bits");
            return Err(rejection.into());
        }
    }
    Ok(())
}

/// `None` if the task's ranges allow none, or if one of its own workloads is that large already.
fn overflowing_workload(task: &Task) -> Option<Workload> {
    let mut tensors = task.workloads.iter().flat_map(Workload::tensors);
    if tensors.any(|(_, _, tensor)| tensor.span() > ELEMENTS) {
        return None;
    }
    let largest = task
        .workloads
        .iter()
        .max_by_key(|workload| workload.bytes())?;
    hidden_sizes::spanning(task, largest, ELEMENTS)
}

fn check_on(
    workload: Workload,
    checker: &mut Checker,
    program: &Arc<Program>,
    seed: u64,
) -> JudgeResult<()> {
    if checker.testbed.task.target == Target::Cpu {
        return Err(Error::input("that takes too long on a CPU").into());
    }
    let workload = checker.truth.reference.describe(workload)?;
    let mut large = checker.for_workloads(vec![workload], checker.config.clone())?;
    let mut runner = large.pool.runner(program)?;
    let case = TestCase::own(&large.testbed.problems[0], seed);
    // Only the outputs matter here, as for a rival.
    let plan = CheckPlan::of(Depth::Rival);
    cases::check(
        &mut large,
        &mut runner,
        &case,
        &plan,
        &mut Evidence::default(),
    )
}
