//! Asks the task's custom checker, or the checker of its format, about a call's outputs.

use hone_build::{COMPLAINT_BYTES, Program, WorkerKind};
use hone_core::task::{Arg, ArgKind, Role, Tensor};
use hone_core::verdict::FormatCheck;
use hone_core::{Blame, Dtype, Result};
use hone_device::layout::Layout;

use super::perturbation::Perturbation;
use super::runner::ReferenceRunner;
use crate::inputs::Inputs;

const CODE_NAME: &str = "the checker";

/// What the checker of the task's format says of the outputs in the first slot, if there is one.
pub fn ask_format(runner: &mut ReferenceRunner, inputs: &Inputs) -> Result<Option<FormatCheck>> {
    match runner.programs.provider.clone() {
        Some(provider) if !inputs.task.is_in_our_format() => {
            ask_python(runner, &provider, inputs, 0)
        }
        _ => Ok(None),
    }
}

/// The complaint of the task's custom checker about the outputs in `slot`, if it has one.
pub fn complaint(
    runner: &mut ReferenceRunner,
    inputs: &Inputs,
    slot: usize,
) -> Result<Option<String>> {
    let Some(checker) = runner.programs.checker.clone() else {
        return Ok(None);
    };
    let complaint = match checker.worker_kind() {
        WorkerKind::Python => python_complaint(runner, &checker, inputs, slot),
        WorkerKind::Native => native_complaint(runner, &checker, inputs, slot),
    };
    match complaint {
        // An output can crash a checker, as an index out of range does. That is not acceptance.
        Err(error) if error.blame == Blame::Input => Ok(Some(error.message)),
        complaint => complaint,
    }
}

fn python_complaint(
    runner: &mut ReferenceRunner,
    checker: &Program,
    inputs: &Inputs,
    slot: usize,
) -> Result<Option<String>> {
    let check = ask_python(runner, checker, inputs, slot)?;
    Ok(check
        .filter(|check| !check.passed)
        .map(|check| check.detail))
}

/// Python gets the arguments twice: as they were before the call in its first slot, and as they
/// are after it in its second.
fn ask_python(
    runner: &mut ReferenceRunner,
    checker: &Program,
    inputs: &Inputs,
    slot: usize,
) -> Result<Option<FormatCheck>> {
    let call = inputs.case.problem.call(checker);
    Perturbation::None.stage(inputs, call.layout, runner.memory())?;
    for (index, ..) in call.workload.outputs() {
        let actual = call.layout.storage(&runner.testbed.slots, slot, index);
        inputs
            .device
            .copy(call.layout.storage(runner.memory(), 1, index), actual)?;
    }
    runner.with_python(CODE_NAME, |worker| worker.assess(call))
}

/// A checker in C gets the call's arguments in float64, and one more for its complaint.
fn native_complaint(
    runner: &mut ReferenceRunner,
    checker: &Program,
    inputs: &Inputs,
    slot: usize,
) -> Result<Option<String>> {
    let problem = &inputs.case.problem;
    let mut workload = problem.workload.clone();
    let complaint_index = workload.args.len();
    workload.args.push(complaint_arg());
    let layout = Layout::widened(&workload, Dtype::Fp64);
    Perturbation::None.stage(inputs, &layout, runner.memory())?;
    for (index, ..) in problem.workload.outputs() {
        let actual = problem.layout.storage(&runner.testbed.slots, slot, index);
        inputs
            .device
            .copy(layout.storage(runner.memory(), 0, index), actual)?;
    }
    runner.call(checker, &workload, &layout, CODE_NAME)?;

    let values = inputs
        .device
        .values(layout.storage(runner.memory(), 0, complaint_index))?;
    let bytes = values.into_iter().map(|byte| byte as u8);
    let complaint = Vec::from_iter(bytes.take_while(|byte| *byte != 0));
    Ok((!complaint.is_empty()).then(|| String::from_utf8_lossy(&complaint).into_owned()))
}

fn complaint_arg() -> Arg {
    let tensor = Tensor {
        role: Role::Workspace,
        shape: vec![COMPLAINT_BYTES],
        strides: vec![1],
        valid: vec![COMPLAINT_BYTES],
        values: None,
        fixed: true,
    };
    Arg {
        name: "hone_complaint".into(),
        dtype: Dtype::U8,
        kind: ArgKind::Tensor(tensor),
    }
}
