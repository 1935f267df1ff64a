//! A task's workloads as Python: the calls that a guard lets through.

use hone_core::task::{ArgKind, Number, Role, Workload};
use hone_core::{Dtype, Error, Result, text};
use hone_syntax::python::PythonParameter;
use serde_json::{Value, json};

/// A `Call` of `templates/guard.py`. `parameters` are those of the user's function.
pub fn call(workload: &Workload, parameters: Option<&[PythonParameter]>) -> Result<String> {
    let recorded = workload.scripted.as_ref().and_then(|it| it.plan.clone());
    let plan = match recorded {
        Some(plan) => plan,
        None => {
            let parameters =
                parameters.ok_or_else(|| Error::input("your entry is no plain function"))?;
            let passed = passed_args(workload, parameters).into_iter();
            let args: Value = passed.map(|index| json!({ "leaf": index })).collect();
            json!({ "args": args, "kwargs": {} })
        }
    };
    let writer = Writer {
        workload,
        plan: &plan,
    };
    let mut weights = Vec::new();
    for (name, index) in plan["state"].as_object().into_iter().flatten() {
        let tensor = writer.value(&json!({ "leaf": index }))?;
        weights.push(format!("{}: {tensor}", json!(name)));
    }
    let mut fields = vec![
        format!("args={}", writer.value(&json!({ "list": plan["args"] }))?),
        format!(
            "kwargs={}",
            writer.value(&json!({ "dict": plan["kwargs"] }))?
        ),
        format!("weights={{{}}}", weights.join(", ")),
    ];
    if let Some(init) = plan.get("init") {
        let init = writer.value(init)?;
        if init != "((), {})" && init != "([], {})" {
            fields.push(format!("init={init}"));
        }
    }
    if plan.get("backward").is_some() {
        fields.push("backward=True".into());
    }
    let fields = fields.join(",\n            ");
    Ok(format!(
        "        Call(\n            {fields},\n        ),\n"
    ))
}

/// The indexes of the task's `[args]` that the Python host passes to a function. It matches them by
/// name if it can, and otherwise in order.
fn passed_args(workload: &Workload, parameters: &[PythonParameter]) -> Vec<usize> {
    let args = &workload.args;
    let positional: Vec<&PythonParameter> = parameters
        .iter()
        .take_while(|parameter| parameter.name != "*")
        .filter(|parameter| !["self", "ctx", "/"].contains(&parameter.name))
        .collect();
    let required = positional.iter().filter(|it| !it.has_default).count();
    let indexes = positional
        .iter()
        .map(|parameter| args.iter().position(|arg| arg.name == parameter.name));
    let named: Vec<usize> = indexes.clone().map_while(|index| index).collect();
    if required > 0 && named.len() >= required && named.len() == indexes.flatten().count() {
        return named;
    }
    let mut passed: Vec<usize> = (0..args.len()).collect();
    if required != args.len() {
        // The function allocates its outputs itself.
        passed.retain(|index| {
            let tensor = args[*index].tensor();
            tensor.is_none_or(|tensor| !matches!(tensor.role, Role::Out | Role::Workspace))
        });
    }
    passed
}

/// Writes the values of a call plan as Python.
struct Writer<'a> {
    workload: &'a Workload,
    plan: &'a Value,
}

impl Writer<'_> {
    /// `node` is a part of a plan, as `trees.py` of the Python host makes them.
    fn value(&self, node: &Value) -> Result<String> {
        if node.get("leaf").is_some() {
            return self.leaf(node).ok_or_else(unknown_plan);
        }
        if let Some(class) = node.get("named") {
            let items = self.items(&node["tuple"])?.join(", ");
            return Ok(format!("{}({items})", self.value(class)?));
        }
        if let Some(items) = node.get("tuple") {
            return Ok(tuple(&self.items(items)?));
        }
        if let Some(items) = node.get("list") {
            return Ok(format!("[{}]", self.items(items)?.join(", ")));
        }
        if let Some(dict) = node.get("dict") {
            let mut fields = Vec::new();
            for (key, item) in dict.as_object().ok_or_else(unknown_plan)? {
                fields.push(format!("{}: {}", json!(key), self.value(item)?));
            }
            return Ok(format!("{{{}}}", fields.join(", ")));
        }
        if let Some(source) = node.get("source") {
            return Ok(source.as_str().ok_or_else(unknown_plan)?.to_owned());
        }
        if let Some(pickle) = node.get("pickle") {
            return Ok(format!("unpickled({pickle})"));
        }
        Ok(match node.get("json").ok_or_else(unknown_plan)? {
            Value::Null => "None".into(),
            Value::Bool(value) => boolean(*value),
            other => other.to_string(),
        })
    }

    fn items(&self, list: &Value) -> Result<Vec<String>> {
        let items = list.as_array().ok_or_else(unknown_plan)?;
        items.iter().map(|item| self.value(item)).collect()
    }

    /// One of the workload's tensors or scalars.
    fn leaf(&self, node: &Value) -> Option<String> {
        let index = node["leaf"].as_u64()? as usize;
        let arg = self.workload.args.get(index)?;
        let tensor = match &arg.kind {
            ArgKind::Scalar(Number::Integer(value)) if arg.dtype == Dtype::Bool => {
                return Some(boolean(*value != 0));
            }
            // The user writes 1e-06, and the judge passed the nearest fp32.
            ArgKind::Scalar(Number::Real(value)) if arg.dtype == Dtype::Fp32 => {
                return Some(format!("{:?}", *value as f32));
            }
            ArgKind::Scalar(value) => return Some(value.to_string()),
            ArgKind::Tensor(tensor) => tensor,
        };
        let view = node
            .get("view")
            .cloned()
            .unwrap_or_else(|| json!([tensor.shape, tensor.strides, 0]));
        let offset = view[2].as_u64()? as usize * arg.dtype.bytes();
        let is_shared = count_uses(&self.plan["args"], &node["leaf"])
            + count_uses(&self.plan["kwargs"], &node["leaf"])
            > 1;
        let shared = if is_shared {
            format!(", view=({}, {offset})", json!(arg.name))
        } else {
            String::new()
        };
        let gradient = if self.workload.is_differentiated(index) {
            ", gradient=True"
        } else {
            ""
        };
        let shape = tuple(view[0].as_array()?);
        let strides = tuple(view[1].as_array()?);
        Some(format!(
            "Tensor(torch.{}, {shape}, {strides}{shared}{gradient})",
            arg.dtype.torch_name()
        ))
    }
}

fn unknown_plan() -> Error {
    Error::input("the task's calls are described in a way that a guard cannot follow")
}

fn count_uses(node: &Value, leaf: &Value) -> usize {
    match node {
        Value::Object(fields) if fields.get("leaf") == Some(leaf) => 1,
        Value::Object(fields) => fields.values().map(|field| count_uses(field, leaf)).sum(),
        Value::Array(items) => items.iter().map(|item| count_uses(item, leaf)).sum(),
        _ => 0,
    }
}

fn boolean(value: bool) -> String {
    if value { "True" } else { "False" }.into()
}

fn tuple(items: &[impl std::fmt::Display]) -> String {
    match items {
        [only] => format!("({only},)"),
        _ => format!("({})", text::join(items, ", ")),
    }
}
