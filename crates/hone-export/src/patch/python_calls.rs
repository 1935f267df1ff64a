//! A task's workloads as Python: the calls that a guard lets through.

use hone_core::task::{ArgKind, Number, Role, Workload};
use hone_core::{Dtype, Error, Result, text};
use serde_json::{Value, json};

use super::python_source::Parameter;

/// A `Call` of `templates/guard.py`. `parameters` are those of the user's function.
pub fn call(workload: &Workload, parameters: Option<&[Parameter]>) -> Result<String> {
    let plan = match workload
        .scripted
        .as_ref()
        .and_then(|scripted| scripted.plan.clone())
    {
        Some(plan) => plan,
        None => declared_plan(workload, parameters)?,
    };
    let writer = Writer {
        workload,
        plan: &plan,
    };
    let state = plan["state"].as_object().into_iter().flatten();
    let weights = state.map(|(name, place)| {
        Ok(format!(
            "{}: {}",
            json!(name),
            writer.value(&json!({ "leaf": place }))?
        ))
    });
    let weights = weights.collect::<Result<Vec<_>>>()?;
    let init = match plan
        .get("init")
        .map(|init| writer.value(init))
        .transpose()?
    {
        Some(init) if !["((), {})", "([], {})"].contains(&init.as_str()) => {
            format!("            init={init},\n")
        }
        _ => String::new(),
    };
    Ok(format!(
        "        Call(\n            args={},\n            kwargs={},\n            \
         weights={{{}}},\n{init}        ),\n",
        writer.value(&json!({ "list": plan["args"] }))?,
        writer.value(&json!({ "dict": plan["kwargs"] }))?,
        weights.join(", "),
    ))
}

/// As the Python host calls a function on a task's `[args]`: by name if it knows them so, or else
/// in order.
fn declared_plan(workload: &Workload, parameters: Option<&[Parameter]>) -> Result<Value> {
    let parameters = parameters.ok_or_else(|| Error::input("your entry is no plain function"))?;
    let mut parameters = Vec::from_iter(
        parameters
            .iter()
            .take_while(|parameter| parameter.name != "*"),
    );
    parameters.retain(|parameter| !["self", "ctx", "/"].contains(&parameter.name));
    let required = parameters
        .iter()
        .filter(|parameter| !parameter.has_default)
        .count();
    let places = parameters.iter().map(|parameter| {
        workload
            .args
            .iter()
            .position(|arg| arg.name == parameter.name)
    });
    let named = Vec::from_iter(places.clone().map_while(|place| place));
    let all = 0..workload.args.len();
    let passed =
        if required > 0 && named.len() >= required && named.len() == places.flatten().count() {
            named
        } else if required == all.len() {
            all.collect()
        } else {
            let is_input = |place: &usize| {
                workload.args[*place]
                    .tensor()
                    .is_none_or(|tensor| !matches!(tensor.role, Role::Out | Role::Workspace))
            };
            all.filter(is_input).collect()
        };
    Ok(
        json!({ "args": Value::from_iter(passed.iter().map(|place| json!({ "leaf": place }))), "kwargs": {} }),
    )
}

struct Writer<'a> {
    workload: &'a Workload,
    plan: &'a Value,
}

impl Writer<'_> {
    /// `node` is a part of a plan, as `trees.py` of the Python host makes them.
    fn value(&self, node: &Value) -> Result<String> {
        let unknown =
            || Error::input("the task's calls are described in a way that a guard cannot follow");
        let items = |key: &str| {
            let items = node[key]
                .as_array()
                .ok_or_else(unknown)?
                .iter()
                .map(|item| self.value(item));
            items.collect::<Result<Vec<_>>>()
        };
        let has = |key: &str| node.get(key).is_some();
        Ok(match () {
            _ if has("leaf") => self.leaf(node).ok_or_else(unknown)?,
            _ if has("named") => format!(
                "{}({})",
                self.value(&node["named"])?,
                items("tuple")?.join(", ")
            ),
            _ if has("tuple") => tuple(items("tuple")?),
            _ if has("list") => format!("[{}]", items("list")?.join(", ")),
            _ if has("dict") => {
                let fields = node["dict"].as_object().ok_or_else(unknown)?.iter();
                let fields =
                    fields.map(|(key, item)| Ok(format!("{}: {}", json!(key), self.value(item)?)));
                format!("{{{}}}", fields.collect::<Result<Vec<_>>>()?.join(", "))
            }
            _ if has("source") => node["source"].as_str().ok_or_else(unknown)?.to_owned(),
            _ if has("pickle") => format!("unpickled({})", node["pickle"]),
            _ => match node.get("json").ok_or_else(unknown)? {
                Value::Null => "None".into(),
                Value::Bool(value) => truth(*value),
                text => text.to_string(),
            },
        })
    }

    fn leaf(&self, node: &Value) -> Option<String> {
        let arg = self.workload.args.get(node["leaf"].as_u64()? as usize)?;
        let tensor = match &arg.kind {
            ArgKind::Scalar(Number::Integer(value)) if arg.dtype == Dtype::Bool => {
                return Some(truth(*value != 0));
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
        let shape = tuple(view[0].as_array()?);
        let strides = tuple(view[1].as_array()?);
        Some(format!(
            "Tensor(torch.{}, {shape}, {strides}{shared})",
            arg.dtype.torch_name()
        ))
    }
}

fn count_uses(node: &Value, leaf: &Value) -> usize {
    match node {
        Value::Object(fields) if fields.get("leaf") == Some(leaf) => 1,
        Value::Object(fields) => fields.values().map(|field| count_uses(field, leaf)).sum(),
        Value::Array(items) => items.iter().map(|item| count_uses(item, leaf)).sum(),
        _ => 0,
    }
}

fn truth(value: bool) -> String {
    if value { "True" } else { "False" }.into()
}

pub fn tuple<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    let items = Vec::from_iter(items);
    format!(
        "({}{})",
        text::join(&items, ", "),
        if items.len() == 1 { "," } else { "" }
    )
}
