//! Refuses a kernel that a guard cannot call, or that would change the rest of the user's program.

use hone_core::{Error, Result, Task, text};
use hone_syntax::python::{Module, PythonParameter, Statement};

use super::entry::PythonEntry;
use crate::patch::inputs::PatchInputs;

/// Torch's switches for TF32, which hold for a whole program.
const PRECISION_SWITCHES: [&str; 3] = [
    "allow_tf32",
    "fp32_precision",
    "set_float32_matmul_precision",
];
/// Registering an operator a second time would replace the user's.
const REGISTRATIONS: [&str; 3] = ["custom_op", "triton_op", "Library"];
const GLOBAL_SETTINGS: [&str; 2] = ["torch.backends", "torch.set_"];

/// The guard passes on the user's own arguments, and their module's own weights.
pub fn check_call(task: &Task, old: &PythonEntry, new: &PythonEntry) -> Result<()> {
    let name = old.name;
    if !old.is_class() && has_weights(task) {
        return Err(Error::input(format!(
            "`{name}` is an instance of a module, and not its class"
        )));
    }
    if old.is_class() != new.is_class() || old.is_autograd_function() != new.is_autograd_function()
    {
        return Err(Error::input(format!(
            "the kernel is another kind of thing than `{name}`"
        )));
    }
    let (Some(before), Some(after)) = (old.parameters(), new.parameters()) else {
        return Ok(());
    };
    let required = |list: &[PythonParameter]| list.iter().filter(|it| !it.has_default).count();
    let names_before = before.iter().map(|parameter| parameter.name);
    let has_same_names = names_before.eq(after.iter().map(|parameter| parameter.name));
    // With `[args]` in place of a script, the judge passes each function the arguments it names.
    if required(after) > required(before) || (!has_same_names && task.script.is_none()) {
        return Err(Error::input(format!(
            "the kernel takes other arguments than `{name}`"
        )));
    }
    Ok(())
}

fn has_weights(task: &Task) -> bool {
    task.workloads
        .iter()
        .filter_map(|workload| workload.scripted.as_ref()?.plan.as_ref())
        .filter_map(|plan| plan["state"].as_object())
        .any(|state| !state.is_empty())
}

/// The judge undoes what a kernel switches on as it is imported. In the user's program, nothing
/// would.
pub fn check_precision_switches(inputs: &PatchInputs) -> Result<()> {
    let is_users_own = |line: &str| {
        let mut lines = inputs.original.values().flat_map(|source| source.lines());
        lines.any(|known| known == line)
    };
    // Triton's `dot` has a keyword `allow_tf32` too, which switches nothing.
    let sets = |line: &str, switch: &str| {
        line.contains(&format!(".{switch}"))
            || (switch != "allow_tf32" && text::names_in(line).any(|name| name == switch))
    };
    for line in inputs.optimized.values().flat_map(|source| source.lines()) {
        if let Some(switch) = PRECISION_SWITCHES.iter().find(|switch| sets(line, switch))
            && !is_users_own(line)
        {
            return Err(Error::input(format!(
                "the kernel uses `{switch}`, which would hold for your whole program"
            )));
        }
    }
    Ok(())
}

/// `statements` run when the user's program imports the kernel. `original` is the user's file.
pub fn check_global_effects(original: &Module, statements: &[&Statement]) -> Result<()> {
    for statement in statements {
        for word in statement.tokens.iter().flat_map(|token| token.split('.')) {
            if REGISTRATIONS.contains(&word) && original.source.contains(word) {
                return Err(Error::input(format!(
                    "the kernel's `{word}` would take the place of yours in every call"
                )));
            }
        }
        if let Some(first) = statement.tokens.first()
            && GLOBAL_SETTINGS.iter().any(|it| first.starts_with(it))
            && !original.contains(statement)
        {
            return Err(Error::input(format!(
                "the kernel sets `{first}` for your whole program"
            )));
        }
    }
    Ok(())
}
