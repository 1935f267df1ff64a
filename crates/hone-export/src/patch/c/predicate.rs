//! The C function with which a guard tests whether a call is like those that were judged.

use hone_core::task::{ArgKind, Number, ParamKind, Workload};
use hone_core::{Dtype, Expr, Result, Target, Task, text};

use super::entry::CEntry;
use crate::patch::inputs::PatchInputs;

/// What `malloc` gives, and the most that one access of a CUDA thread needs.
const DEFAULT_ALIGNMENT: usize = 16;
/// What an aligned AVX-512 access needs.
const AVX512_ALIGNMENT: usize = 64;

pub struct Predicate {
    pub definition: String,
    /// Its call, with the parameters of the user's function.
    pub call: String,
}

/// A scalar parameter of the user's function.
struct ScalarParameter<'a> {
    name: &'a str,
    /// What the judge passed for it.
    argument: &'a str,
    /// The same, as an expression of the task's sizes.
    expression: String,
}

impl Predicate {
    pub fn new(inputs: &PatchInputs, old: &CEntry, new: &CEntry, name: &str) -> Result<Self> {
        let task = inputs.task;
        let mut declarations = Vec::new();
        let mut tested = Vec::new();
        let mut tensors = Vec::new();
        let mut scalars = Vec::new();
        for (argument, parameter) in old.arguments.iter().zip(&old.function.parameters) {
            let mut args = task.workloads[0].args.iter();
            let kind = args.find(|arg| arg.name == *argument).map(|arg| &arg.kind);
            let c_type = match kind {
                Some(ArgKind::Tensor(_)) => "const void *",
                // A general kernel is right at any sizes and scalars.
                _ if inputs.winner.is_general() => continue,
                _ if argument == "stream" || argument == "workspace" => continue,
                Some(ArgKind::Scalar(Number::Real(_))) => "double ",
                _ => "int64_t ",
            };
            declarations.push(format!("{c_type}{}", parameter.name));
            tested.push(parameter.name);
            match kind {
                Some(ArgKind::Tensor(_)) => tensors.push(parameter.name),
                _ => scalars.push(ScalarParameter::new(task, parameter.name, argument)),
            }
        }
        let alignment = match task.target {
            Target::Cpu if !new.wide_accesses().is_empty() => AVX512_ALIGNMENT,
            _ => DEFAULT_ALIGNMENT,
        };
        let definition = format!(
            include_str!("../../../templates/predicate.c.in"),
            name = name,
            parameters = declarations.join(", "),
            tensors = tensors.join(", "),
            count = tensors.len(),
            alignment = alignment,
            condition = matches_any_workload(task, &scalars)?,
        );
        Ok(Self {
            definition,
            call: format!("{name}({})", tested.join(", ")),
        })
    }
}

impl<'a> ScalarParameter<'a> {
    fn new(task: &Task, name: &'a str, argument: &'a str) -> Self {
        let param = task.params.iter().find(|param| param.name == argument);
        let expression = match param.map(|param| &param.kind) {
            Some(ParamKind::Scalar(value)) => value.to_string(),
            _ => argument.to_owned(),
        };
        Self {
            name,
            argument,
            expression,
        }
    }

    /// Its value in `workload`, as a C literal.
    fn literal(&self, workload: &Workload) -> Result<String> {
        let arg = workload.args.iter().find(|arg| arg.name == self.argument);
        Ok(match arg.map(|arg| (&arg.kind, arg.dtype)) {
            Some((ArgKind::Scalar(Number::Real(value)), Dtype::Fp32)) => {
                format!("{:?}f", *value as f32)
            }
            Some((ArgKind::Scalar(value), _)) => value.to_string(),
            _ => {
                let expression: Expr = self.argument.parse()?;
                expression.integer(&workload.scope())?.to_string()
            }
        })
    }
}

fn matches_any_workload(task: &Task, scalars: &[ScalarParameter]) -> Result<String> {
    let mut conditions = Vec::new();
    for workload in &task.workloads {
        let condition = matches_workload(task, workload, scalars)?;
        if !conditions.contains(&condition) {
            conditions.push(condition);
        }
    }
    Ok(match &conditions[..] {
        [only] => only.clone(),
        _ => format!("({})", conditions.join(") ||\n           (")),
    })
}

fn matches_workload(
    task: &Task,
    workload: &Workload,
    scalars: &[ScalarParameter],
) -> Result<String> {
    // A size's range holds only if the size is passed once, and no other scalar depends on it.
    let is_independent = |size: &str| {
        let depends_on_it = |scalar: &&ScalarParameter| {
            let mut names = text::names_in(&scalar.expression);
            names.any(|name| name == size || workload.derived.contains_key(name))
        };
        scalars.iter().filter(depends_on_it).count() == 1
    };
    let mut tests = Vec::new();
    for scalar in scalars {
        let name = scalar.name;
        match task.ranges.get(&scalar.expression) {
            Some(range) if is_independent(&scalar.expression) => {
                tests.push(format!("{name} >= {}", range.min.max(1)));
                tests.push(format!("{name} <= {}", range.max));
                if range.multiple_of > 1 {
                    tests.push(format!("{name} % {} == 0", range.multiple_of));
                }
            }
            _ => tests.push(format!("{name} == {}", scalar.literal(workload)?)),
        }
    }
    if tests.is_empty() {
        return Ok("1".into());
    }
    Ok(tests.join(" && "))
}
