//! A draft's `launch` table.

use hone_core::expr::SM_COUNT;
use hone_core::{Error, Result, text};
use indexmap::IndexMap;
use serde_json::json;

use super::param::DraftParam;
use crate::init::hint::LaunchHint;

/// Returns the `launch` line, or nothing if the entry needs none.
pub fn line(needs_grid: bool, params: &[DraftParam], hints: &[LaunchHint]) -> Result<String> {
    let mut keys: IndexMap<&str, String> = IndexMap::new();
    if needs_grid {
        keys.insert("grid", "?".into());
        keys.insert("block", "?".into());
    }
    if let Some(bytes) = workspace_bytes(params)? {
        keys.insert("workspace", bytes);
    }
    if !params.iter().all(DraftParam::is_argument) {
        keys.insert("args", text::join(params.iter().map(passed_as), ", "));
    }
    for LaunchHint { key, value } in hints {
        if key == "flags"
            && let Some(flags) = keys.get_mut("flags")
        {
            *flags += &format!(" {value}");
        } else {
            keys.insert(key, value.clone());
        }
    }
    if keys.is_empty() {
        return Ok(String::new());
    }
    let keys = keys
        .iter()
        .map(|(key, value)| format!("{key} = {}", json!(value)));
    Ok(format!("launch = {{ {} }}\n", text::join(keys, ", ")))
}

fn passed_as<'a>(param: &'a DraftParam) -> &'a str {
    if param.workspace_shape().is_some() {
        "workspace"
    } else if param.is_stream() {
        "stream"
    } else {
        &param.declared.name
    }
}

/// Returns an expression for the size of the launch's workspace, if a parameter is one.
fn workspace_bytes(params: &[DraftParam]) -> Result<Option<String>> {
    let mut bytes = None;
    for param in params {
        let Some(shape) = param.workspace_shape() else {
            continue;
        };
        if bytes.is_some() {
            let message = format!("only one workspace's shape may use {SM_COUNT}");
            let name = &param.declared.name;
            return Err(Error::input(message)
                .hint(format!("give `{name}` the size that the largest GPU needs")));
        }
        let element_bytes = param
            .dtype()
            .map_or("?".into(), |dtype| dtype.bytes().to_string());
        let extents = shape.iter().map(|extent| format!(" * ({extent})"));
        bytes = Some(element_bytes + &text::join(extents, ""));
    }
    Ok(bytes)
}
