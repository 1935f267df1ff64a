//! Fills in `templates/guard.py`, the module whose decorator sends verified calls to the kernel.

use hone_core::{Result, text};
use hone_syntax::python::{Names, Statement, StatementKind};
use serde_json::json;

use super::calls;
use super::entry::PythonEntry;
use super::user_file::sibling_import;
use crate::names;
use crate::patch::inputs::PatchInputs;

/// It is valid Python, so that it can be linted. `# <name>` and `# </name>` enclose its optional
/// sections, and the section `verified` stands for what was verified.
const TEMPLATE: &str = include_str!("../../../templates/guard.py");

pub fn text(
    inputs: &PatchInputs,
    old: &PythonEntry,
    new: &PythonEntry,
    kernel_module: &str,
) -> Result<String> {
    let verified = verified_section(inputs, old, new, kernel_module)?;
    let is_wanted = |section: &str| match section {
        "class" => old.is_class(),
        "pins" => pins(inputs).is_some(),
        "pickle" => verified.contains("unpickled("),
        _ => false,
    };
    let mut code = String::new();
    let mut is_kept = true;
    for line in TEMPLATE.split_inclusive('\n') {
        let marker = line.trim().strip_prefix("# <");
        match marker.and_then(|marker| marker.strip_suffix('>')) {
            Some("/verified") => {
                code += &verified;
                is_kept = true;
            }
            Some(marker) => is_kept = marker.starts_with('/') || is_wanted(marker),
            None if is_kept => {
                code += &line
                    .replace("`ENTRY`", &format!("`{}`", old.name))
                    .replace("KERNEL_ENTRY", new.name)
                    .replace("KERNEL_MODULE", kernel_module);
            }
            None => {}
        }
    }
    Ok(code)
}

fn verified_section(
    inputs: &PatchInputs,
    old: &PythonEntry,
    new: &PythonEntry,
    kernel_module: &str,
) -> Result<String> {
    let mut calls = Vec::new();
    for workload in &inputs.task.workloads {
        let call = calls::call(workload, old.parameters())?;
        if !calls.contains(&call) {
            calls.push(call);
        }
    }
    let constants = old.needed.iter().filter_map(|it| it.constant);
    let constants = constants.map(|(name, value)| format!("\"{name}\": {value}"));
    let globals = old.needed.iter().filter(|it| !it.is_definition());
    let globals: Names = globals.flat_map(|it| it.binds.iter().copied()).collect();
    let import = sibling_import(
        inputs.main(),
        old.module,
        &format!("from . import {kernel_module}"),
        &format!("import {kernel_module}"),
    );
    Ok(format!(
        include_str!("../../../templates/guard_verified.py.in"),
        device = inputs.task.target,
        capability = capability(inputs),
        constants = text::join(constants, ", "),
        shared = json!(shared_names(old, new)),
        used = json!(globals),
        pins = pins(inputs).map_or(String::new(), |pins| format!("PINS = {pins}\n")),
        import = text::join(import.lines(), "\n    "),
        kernel_module = kernel_module,
        calls = calls.concat(),
    ) + "\n\n")
}

/// The autotuners' choices with which the kernel was judged.
fn pins<'a>(inputs: &PatchInputs<'a>) -> Option<&'a serde_json::Value> {
    let pins = inputs.winner.evidence.pins.as_ref()?;
    (!pins.as_object()?.is_empty()).then_some(pins)
}

fn capability(inputs: &PatchInputs) -> String {
    names::capability(inputs.winner.device).map_or("None".into(), |pair| format!("{pair:?}"))
}

/// The classes and globals that the kernel defines as the user does, down to all that they use. The
/// kernel is given the user's own, since a copy of an enum, or of a table that their program fills,
/// would not be the same object.
fn shared_names<'a>(old: &PythonEntry, new: &PythonEntry<'a>) -> Vec<&'a str> {
    let is_shared = |statement: &Statement| {
        let is_object = matches!(statement.kind, StatementKind::Class | StatementKind::Simple);
        if !is_object || statement.constant.is_some() {
            return false;
        }
        let needed = new.module.needed_by(|it| std::ptr::eq(it, statement));
        let mut needed = needed.into_iter();
        needed.all(|other| old.module.contains(other) && !other.binds.contains(new.name))
    };
    let shared = new.needed.iter().filter(|statement| is_shared(statement));
    shared.flat_map(|it| it.binds.iter().copied()).collect()
}
