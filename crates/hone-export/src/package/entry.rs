//! Generates the Python package's `__init__.py`.

use hone_core::{Result, text};

use super::spec::PackageSpec;
use crate::python_guards::IMPORTS;

pub fn source(spec: &PackageSpec) -> Result<String> {
    let names = common_names(spec);
    let rules: String = spec
        .guards()
        .map(|guards| guards.source(&spec.parts))
        .collect::<Result<_>>()?;
    Ok(format!(
        include_str!("../../templates/package/entry.py.in"),
        imports = IMPORTS,
        gradients = if spec.task.has_backward() {
            "Its backward pass was verified too."
        } else {
            "The fast kernel is for inference only: it has no backward."
        },
        function = spec.function,
        parameters = String::from_iter(names.iter().map(|name| format!("{name}, "))),
        named = String::from_iter(names.iter().map(|name| format!("\"{name}\": {name}, "))),
        rules = rules,
        all_rules = text::join(spec.guards().map(|guards| guards.variable()), ", "),
    ))
}

/// A call of the function with its parameters' names, such as `softmax(x)`.
pub fn example_call(spec: &PackageSpec) -> String {
    format!("{}({})", spec.function, common_names(spec).join(", "))
}

/// The arguments that every signature has. Any others are passed by keyword.
fn common_names(spec: &PackageSpec) -> Vec<String> {
    let all: Vec<_> = spec
        .guards()
        .map(|guards| guards.argument_names())
        .collect();
    all[0]
        .iter()
        .filter(|name| all.iter().all(|names| names.contains(name)))
        .cloned()
        .collect()
}
