//! One parameter of the kernel, and its line in a draft's `[args]`.

use hone_core::expr::SM_COUNT;
use hone_core::task::Role;
use hone_core::{Dtype, Error, Expr, Result, text};
use serde_json::json;

use crate::c_source::signature::{CParam, CParamKind};
use crate::init::hint::ArgHint;

pub struct DraftParam<'a> {
    pub declared: &'a CParam,
    hint: Option<&'a ArgHint>,
}

impl<'a> DraftParam<'a> {
    /// Pairs each parameter with the last hint that names it.
    pub fn match_hints(params: &'a [CParam], hints: &'a [ArgHint]) -> Result<Vec<Self>> {
        let names = Vec::from_iter(params.iter().map(|param| &param.name));
        if let Some(unknown) = hints.iter().find(|hint| !names.contains(&&hint.name)) {
            return Err(text::unknown("parameter", &unknown.name, names));
        }
        let with_hint = |declared: &'a CParam| Self {
            declared,
            hint: hints.iter().rfind(|hint| hint.name == declared.name),
        };
        Ok(params.iter().map(with_hint).collect())
    }

    pub fn dtype(&self) -> Option<Dtype> {
        self.hint
            .and_then(|hint| hint.dtype)
            .or(self.declared.dtype)
    }

    /// Returns its shape if it is scratch memory that grows with the number of SMs. A task's
    /// tensors are the same on every GPU, so that must be the launch's `workspace` and no argument.
    pub fn workspace_shape(&self) -> Option<&[Expr]> {
        let hint = self.hint?;
        let grows = hint.role == Some(Role::Workspace) && hint.names().any(|name| name == SM_COUNT);
        hint.shape.as_deref().filter(|_| grows)
    }

    pub fn is_stream(&self) -> bool {
        self.declared.kind == CParamKind::Stream
    }

    pub fn is_argument(&self) -> bool {
        !self.is_stream() && self.workspace_shape().is_none()
    }

    /// An integer without a hint is taken for a size.
    pub fn is_size(&self) -> bool {
        self.is_scalar() && self.is_integer() && self.hint.is_none()
    }

    pub fn line(&self) -> Result<String> {
        self.check_hint()?;
        let hint = self.hint.cloned().unwrap_or_default();
        let dtype = self.dtype().map_or("?".into(), |dtype| dtype.to_string());
        let mut keys = vec![format!("dtype = \"{dtype}\"")];
        let mut remark = "";
        if !self.is_scalar() {
            // A pointer that is given values is read, even if it is not const.
            let looks_written = self.declared.kind == CParamKind::Pointer && hint.values.is_none();
            let mut role = hint.role.unwrap_or(Role::In);
            if hint.role.is_none() && looks_written {
                role = Role::Out;
                remark = "  # not const, so taken for an output; or \"inout\", or \"in\"";
            }
            keys.extend(self.tensor_keys(&hint, role));
        } else if let Some(value) = &hint.value {
            keys.push(format!("value = {}", json!(value.to_string())));
        } else if !self.is_integer() {
            keys.push("value = \"?\"".into());
        }
        Ok(format!(
            "{} = {{ {} }}{remark}\n",
            self.declared.name,
            keys.join(", ")
        ))
    }

    fn tensor_keys(&self, hint: &ArgHint, role: Role) -> Vec<String> {
        let shape = hint
            .shape
            .as_ref()
            .map_or(json!(["?"]), |shape| json!(shape));
        let mut keys = vec![format!("shape = {shape}")];
        if role != Role::In {
            keys.push(format!("role = \"{role}\""));
        }
        if let Some(values) = &hint.values {
            keys.push(format!("values = {}", json!(values.to_string())));
        } else if role.is_read() && self.is_integer() {
            keys.push("values = \"integers(0, ?)\"".into());
        }
        if hint.fixed {
            keys.push("fixed = true".into());
        }
        keys
    }

    fn check_hint(&self) -> Result<()> {
        let name = &self.declared.name;
        let mistake = |kind: &str, example: &str| {
            Error::input(format!("`{name}` is a {kind}"))
                .hint(format!("write, say, `--arg '{name}={example}'`"))
        };
        match self.hint.map(|hint| &hint.shape) {
            Some(Some(_)) if self.is_scalar() => Err(mistake("scalar", "256")),
            Some(None) if !self.is_scalar() => Err(mistake("pointer", "out [n]")),
            _ => Ok(()),
        }
    }

    fn is_scalar(&self) -> bool {
        self.declared.kind == CParamKind::Scalar
    }

    fn is_integer(&self) -> bool {
        self.dtype().is_some_and(|dtype| !dtype.is_float())
    }
}
