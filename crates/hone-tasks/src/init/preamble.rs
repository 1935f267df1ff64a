//! The first lines of a new `task.toml`: its name, baseline, reference and origin.

use std::path::Path;

use hone_core::{Error, Result};
use serde_json::{Value, json};

use super::origin;
use super::symbol::Symbol;

/// Returns those lines for a task in `folder`, which is created if it is missing.
pub fn preamble(
    folder: &Path,
    name: &str,
    kernel: &Symbol,
    reference: Option<&Symbol>,
) -> Result<String> {
    fs_err::create_dir_all(folder)
        .map_err(|error| Error::input(error).hint("name another folder with `-o`"))?;
    let folder = folder.canonicalize()?;
    // A JSON string, or a list of them, is valid TOML too.
    let mut toml = format!("name = {}\n", json!(name));
    toml += &format!("baseline = {}\n", json!(kernel.relative_to(&folder)));
    toml += &match reference {
        Some(reference) => format!("reference = {}\n", json!(reference.relative_to(&folder))),
        None => {
            "# With no `reference`, candidates are judged against the baseline's outputs.\n".into()
        }
    };
    if let Value::Object(origin) = json!(origin::of(&kernel.file)) {
        for (key, value) in origin {
            if !value.is_null() && value != false {
                toml += &format!("origin.{key} = {value}\n");
            }
        }
    }
    Ok(toml)
}
