//! What a package needs of a task that has a backward pass. `_training.py` is its runtime.

use hone_core::task::{Role, Workload};
use hone_core::{Result, Task, text};
use indexmap::IndexSet;

use crate::errors::unexportable;

/// The op's registered backward runs the forward pass again, so that must be repeatable.
pub fn require_registrable(task: &Task) -> Result<()> {
    if !task.has_backward() {
        return Ok(());
    }
    if task.is_random() {
        return Err(unexportable(
            "this task draws random numbers, and an op's backward pass would draw others",
        ));
    }
    if task.workloads.iter().any(writes_an_argument) {
        return Err(unexportable(
            "this task writes to an argument or a buffer, and such an op cannot have a backward",
        ));
    }
    Ok(())
}

fn writes_an_argument(workload: &Workload) -> bool {
    let results = crate::runtime::plan_of(workload).and_then(|plan| plan["results"].as_array());
    workload.tensors().any(|(index, _, tensor)| {
        tensor.role != Role::In && !results.is_some_and(|it| it.contains(&index.into()))
    })
}

/// The tensors whose gradients were verified, for people to read. It is empty if none were.
pub fn trained_names(task: &Task) -> String {
    let mut names = IndexSet::new();
    for workload in &task.workloads {
        let inputs = workload.inputs();
        let trained = inputs.filter(|(index, ..)| workload.is_differentiated(*index));
        names.extend(trained.map(|(_, arg, _)| format!("`{}`", arg.name)));
    }
    text::join(names, ", ")
}
