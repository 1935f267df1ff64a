//! The `[args]` table.

use std::collections::BTreeMap;

use hone_core::task::{Draw, DtypeSpec, Param, ParamKind, Role, TensorSpec};
use hone_core::{Expr, Result, Task, text};
use strum::VariantArray;

use crate::read::data::Data;
use crate::read::document::{Fields, Node};
use crate::read::folder::Folder;

const TENSOR_KEYS: [&str; 6] = ["shape", "role", "strides", "valid", "values", "fixed"];

#[derive(Default)]
pub struct Args<'a> {
    /// Each with where it is declared.
    pub params: Vec<(Param, Node<'a>)>,
    pub data: BTreeMap<String, Data>,
}

pub fn read<'a>(folder: &Folder, table: Node<'a>) -> Result<Args<'a>> {
    let entries = table.entries()?;
    if entries.len() > Task::MAX_ARGS {
        return Err(table.mistake(
            format!("past the limit of {} arguments", Task::MAX_ARGS),
            "pack some into one tensor",
        ));
    }
    let mut args = Args {
        params: Vec::new(),
        data: BTreeMap::new(),
    };
    for node in entries {
        if !text::is_identifier(node.key) {
            return Err(node.mistake(
                format!("`{}` cannot name an argument", node.key),
                "use letters, digits and `_`",
            ));
        }
        if !node.is_table() {
            return Err(node.mistake(
                format!("`{}` is not an argument's table", node.key),
                "write `x = { dtype = \"fp32\", shape = [\"n\"] }`; keys of the task itself go \
                 above `[args]`",
            ));
        }
        let fields = node.fields(&[&["dtype", "value"], &TENSOR_KEYS[..]].concat())?;
        let dtype = fields.get("dtype").ok_or_else(|| {
            node.mistake(
                format!("`{}` has no `dtype`", node.key),
                "add `dtype = \"fp32\"`",
            )
        })?;
        let kind = match fields.get("shape") {
            Some(shape) => ParamKind::Tensor(tensor(
                folder,
                node,
                &fields,
                shape.exprs()?,
                &mut args.data,
            )?),
            None => ParamKind::Scalar(scalar(node, &fields)?),
        };
        let dtype = match dtype.text()?.parse() {
            Ok(dtype) => DtypeSpec::Fixed(dtype),
            Err(_) if matches!(kind, ParamKind::Tensor(_)) && is_variable(dtype.text()?) => {
                DtypeSpec::Variable(dtype.text()?.to_owned())
            }
            Err(error) => return Err(dtype.place(error)),
        };
        args.params.push((
            Param {
                name: node.key.to_owned(),
                dtype,
                kind,
            },
            node,
        ));
    }
    if !args
        .params
        .iter()
        .any(|(param, _)| matches!(&param.kind, ParamKind::Tensor(spec) if spec.role.is_compared()))
    {
        return Err(table.mistake(
            "no argument is an output",
            "give one `role = \"out\"`, or `role = \"inout\"` if it is updated in place",
        ));
    }
    Ok(args)
}

/// Capitals with no digits, so that a misspelt `BF61` is not taken for one.
fn is_variable(name: &str) -> bool {
    !name.is_empty()
        && name
            .chars()
            .all(|letter| letter.is_ascii_uppercase() || letter == '_')
}

/// With no `value`, a scalar is the size of the same name.
fn scalar(node: Node, fields: &Fields) -> Result<Expr> {
    if let Some(misplaced) = TENSOR_KEYS.iter().find_map(|key| fields.get(key)) {
        return Err(misplaced.mistake(
            format!("`{}` has `{}` but no `shape`", node.key, misplaced.key),
            "a tensor needs a `shape`; a scalar takes only `dtype` and `value`",
        ));
    }
    fields
        .get("value")
        .map_or_else(|| node.placed(node.key.parse()), Node::expr)
}

fn tensor(
    folder: &Folder,
    node: Node,
    fields: &Fields,
    shape: Vec<Expr>,
    data: &mut BTreeMap<String, Data>,
) -> Result<TensorSpec> {
    if let Some(value) = fields.get("value") {
        return Err(value.mistake(
            format!("`{}` has a `shape`, so it is a tensor", node.key),
            "a tensor takes `values`, not `value`",
        ));
    }
    let role = fields.read("role", role)?.unwrap_or(Role::In);
    let values = fields.read("values", |values| {
        if !values.is_table() {
            return values.as_text().map_or_else(
                || values.expr().map(Draw::Constant),
                |draw| values.placed(draw.parse()),
            );
        }
        let source = values.fields(&["file", "key"])?;
        let file = source.read("file", Node::text)?.ok_or_else(|| {
            values.mistake("`values` names no `file`", "add `file = \"x.safetensors\"`")
        })?;
        let key = source.read("key", Node::text)?;
        let name = format!("{file}:{}", key.unwrap_or(node.key));
        data.insert(
            name.clone(),
            values.placed(Data::read(folder, file, key, node.key))?,
        );
        Ok(Draw::Data(name))
    })?;
    if role == Role::Out && values.is_some() {
        return Err(node.mistake(
            format!("the output `{}` has `values`", node.key),
            "if the kernel reads it or adds to it, use `role = \"inout\"`",
        ));
    }
    if !role.is_compared() && fields.get("valid").is_some() {
        return Err(node.mistake(
            format!("`{}` has `valid`, but is not compared", node.key),
            "only outputs take `valid`",
        ));
    }
    Ok(TensorSpec {
        role,
        shape,
        strides: fields.read("strides", Node::exprs)?,
        valid: fields.read("valid", Node::exprs)?,
        values,
        fixed: fields.read("fixed", Node::boolean)?.unwrap_or(false),
    })
}

fn role(node: Node) -> Result<Role> {
    match node
        .text()?
        .to_lowercase()
        .replace(['-', '_', ' '], "")
        .as_str()
    {
        "in" | "input" => Ok(Role::In),
        "out" | "output" => Ok(Role::Out),
        "inout" | "inplace" => Ok(Role::InOut),
        "workspace" | "scratch" => Ok(Role::Workspace),
        _ => Err(node.place(text::unknown("role", node.text()?, Role::VARIANTS))),
    }
}
