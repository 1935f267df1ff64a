//! The `[args]` table.

use std::collections::BTreeMap;

use hone_core::task::{Arg, Blob, Draw, DtypeSpec, Param, ParamKind, Role, TensorSpec, Values};
use hone_core::{Dtype, Error, Expr, Result, Scope, Task, text};
use indexmap::IndexMap;
use strum::VariantArray;

use super::data::TensorFile;
use crate::folder::SourceFolder;
use crate::toml_document::{Fields, Node};

const TENSOR_KEYS: [&str; 6] = ["shape", "role", "strides", "valid", "values", "fixed"];

#[derive(Default)]
pub struct Args<'a> {
    declared: Vec<(Param, Node<'a>)>,
    /// By the key in [`Values::Data`].
    files: BTreeMap<String, TensorFile>,
}

impl<'a> Args<'a> {
    pub fn read(folder: &SourceFolder, table: Node<'a>) -> Result<Self> {
        let entries = table.entries()?;
        if entries.len() > Task::MAX_ARGS {
            let message = format!("past the limit of {} arguments", Task::MAX_ARGS);
            return Err(table.mistake(message, "pack some into one tensor"));
        }
        let mut args = Self::default();
        for node in entries {
            let param = args.read_param(folder, node)?;
            args.declared.push((param, node));
        }
        let is_output = |param: &Param| matches!(&param.kind, ParamKind::Tensor(spec) if spec.role.is_compared());
        if !args.params().any(is_output) {
            return Err(table.mistake(
                "no argument is an output",
                "give one `role = \"out\"`, or `role = \"inout\"` if it is updated in place",
            ));
        }
        Ok(args)
    }

    pub fn params(&self) -> impl Iterator<Item = &Param> {
        self.declared.iter().map(|(param, _)| param)
    }

    pub fn is_empty(&self) -> bool {
        self.declared.is_empty()
    }

    pub fn into_blobs(self) -> BTreeMap<String, Blob> {
        self.files
            .into_iter()
            .map(|(key, file)| (key, file.blob))
            .collect()
    }

    /// Returns the arguments of the workload called `workload`.
    pub fn resolve(
        &self,
        workload: &str,
        sizes: &Scope,
        dtypes: &IndexMap<String, Dtype>,
    ) -> Result<Vec<Arg>> {
        let mut args = Vec::new();
        for (param, node) in &self.declared {
            let explain = |error| {
                let subject = format!("`{}` on the workload {workload}", param.name);
                node.place(with_scalar_hint(error, param, sizes).at(subject))
            };
            let arg = param.resolve(sizes, dtypes).map_err(explain)?;
            if let Some(tensor) = arg.tensor()
                && let Some(Values::Data(key)) = &tensor.values
            {
                self.files[key].check(arg.dtype, tensor).map_err(explain)?;
            }
            args.push(arg);
        }
        Ok(args)
    }

    fn read_param(&mut self, folder: &SourceFolder, node: Node) -> Result<Param> {
        let name = node.key;
        if !text::is_identifier(name) {
            return Err(node.mistake(
                format!("`{name}` cannot name an argument"),
                "use letters, digits and `_`",
            ));
        }
        if !node.is_table() {
            return Err(node.mistake(
                format!("`{name}` is not an argument's table"),
                "write `x = { dtype = \"fp32\", shape = [\"n\"] }`; keys of the task itself go \
                 above `[args]`",
            ));
        }
        let fields = node.fields(&[&["dtype", "value"], &TENSOR_KEYS[..]].concat())?;
        let Some(dtype) = fields.get("dtype") else {
            return Err(node.mistake(format!("`{name}` has no `dtype`"), "add `dtype = \"fp32\"`"));
        };
        let kind = match fields.read("shape", Node::exprs)? {
            Some(shape) => ParamKind::Tensor(self.read_tensor(folder, node, &fields, shape)?),
            None => ParamKind::Scalar(scalar_value(node, &fields)?),
        };
        Ok(Param {
            name: name.to_owned(),
            dtype: dtype_spec(dtype, &kind)?,
            kind,
        })
    }

    fn read_tensor(
        &mut self,
        folder: &SourceFolder,
        node: Node,
        fields: &Fields,
        shape: Vec<Expr>,
    ) -> Result<TensorSpec> {
        let name = node.key;
        if let Some(value) = fields.get("value") {
            return Err(value.mistake(
                format!("`{name}` has a `shape`, so it is a tensor"),
                "a tensor takes `values`, not `value`",
            ));
        }
        let role = fields.read("role", role)?.unwrap_or(Role::In);
        let values = fields.read("values", |values| self.read_values(folder, values, name))?;
        if role == Role::Out && values.is_some() {
            return Err(node.mistake(
                format!("the output `{name}` has `values`"),
                "if the kernel reads it or adds to it, use `role = \"inout\"`",
            ));
        }
        if !role.is_compared() && fields.get("valid").is_some() {
            return Err(node.mistake(
                format!("`{name}` has `valid`, but is not compared"),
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

    /// Reads a distribution, a constant, or a table that names a file.
    fn read_values(&mut self, folder: &SourceFolder, node: Node, argument: &str) -> Result<Draw> {
        if node.as_text().is_some() {
            return node.parse();
        }
        if !node.is_table() {
            return node.expr().map(Draw::Constant);
        }
        let fields = node.fields(&["file", "key"])?;
        let Some(path) = fields.read("file", Node::text)? else {
            return Err(node.mistake("`values` names no `file`", "add `file = \"x.safetensors\"`"));
        };
        let key = fields.read("key", Node::text)?;
        let file = node.placed(TensorFile::read(folder, path, key, argument))?;
        let name = format!("{path}:{}", key.unwrap_or(argument));
        self.files.insert(name.clone(), file);
        Ok(Draw::Data(name))
    }
}

/// A tensor's dtype may be a variable such as `T`. A variable has only capitals and no digits, so
/// that a misspelt `BF61` is not taken for one.
fn dtype_spec(node: Node, kind: &ParamKind) -> Result<DtypeSpec> {
    let name = node.text()?;
    let is_variable = matches!(kind, ParamKind::Tensor(_))
        && !name.is_empty()
        && name
            .chars()
            .all(|letter| letter.is_ascii_uppercase() || letter == '_');
    match node.parse() {
        Err(_) if is_variable => Ok(DtypeSpec::Variable(name.to_owned())),
        dtype => dtype.map(DtypeSpec::Fixed),
    }
}

/// A scalar without a `value` is the size of the same name.
fn scalar_value(node: Node, fields: &Fields) -> Result<Expr> {
    if let Some(misplaced) = TENSOR_KEYS.iter().find_map(|key| fields.get(key)) {
        return Err(misplaced.mistake(
            format!("`{}` has `{}` but no `shape`", node.key, misplaced.key),
            "a tensor needs a `shape`; a scalar takes only `dtype` and `value`",
        ));
    }
    match fields.get("value") {
        Some(value) => value.expr(),
        None => node.placed(node.key.parse()),
    }
}

/// A scalar without a `value` is taken for a size, which may not be what the user meant.
fn with_scalar_hint(error: Error, param: &Param, sizes: &Scope) -> Error {
    let lacks_value =
        matches!(&param.kind, ParamKind::Scalar(value) if value.to_string() == param.name);
    if !lacks_value || text::nearest(&param.name, sizes.keys()).is_some() {
        return error;
    }
    error
        .hint("a scalar that is not a size needs a `value`, such as 1e-5; a tensor needs a `shape`")
}

fn role(node: Node) -> Result<Role> {
    let name = node.text()?;
    match name.to_lowercase().replace(['-', '_', ' '], "").as_str() {
        "in" | "input" => Ok(Role::In),
        "out" | "output" => Ok(Role::Out),
        "inout" | "inplace" => Ok(Role::InOut),
        "workspace" | "scratch" => Ok(Role::Workspace),
        _ => Err(node.place(text::unknown("role", name, Role::VARIANTS))),
    }
}
