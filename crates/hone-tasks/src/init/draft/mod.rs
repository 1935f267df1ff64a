//! Drafting a task from a kernel's signature. A `?` stands wherever the user must fill something
//! in.

mod launch;
mod param;
mod workloads;

use std::path::{Path, PathBuf};

use hone_core::header::Header;
use hone_core::paths::relative_path;
use hone_core::{Dtype, Error, Precision, Result};
use serde_json::json;

use self::param::DraftParam;
use super::hint::{ArgHint, LaunchHint, RangeHint};
use super::sizes::Sizes;
use super::symbol::Symbol;
use crate::c_source::flatten;
use crate::c_source::signature::{self, CParam, CParamKind, CSignature};
use crate::folder::SourceFile;
use crate::sources;

/// What the user has said about a kernel on the command line.
#[derive(Default)]
pub struct DraftHints {
    pub args: Vec<ArgHint>,
    pub workloads: Vec<Sizes>,
    pub ranges: Vec<RangeHint>,
    pub launch: Vec<LaunchHint>,
    pub generator: Option<Symbol>,
    /// These paths are absolute, as are those in `include`.
    pub files: Vec<PathBuf>,
    pub include: Vec<PathBuf>,
    pub precision: Option<Precision>,
    pub rules: Vec<(String, Vec<String>)>,
}

/// Returns what follows the preamble in a `task.toml` in `folder`.
pub fn draft(kernel: &Symbol, hints: &DraftHints, folder: &Path) -> Result<String> {
    let signature = if kernel.is_python() {
        signature_from_hints(&hints.args)?
    } else {
        signature_from_source(kernel, &hints.launch)?
    };
    let params = DraftParam::match_hints(&signature.params, &hints.args)?;
    let mut toml = launch::line(signature.is_kernel, &params, &hints.launch)?;
    toml += &other_keys(hints, &resolved(folder)?);
    let size_names = workloads::size_names(&params, &hints.args);
    toml += &workloads::lines(&size_names, &hints.ranges, &hints.workloads)?;
    toml += "\n[args]\n";
    for param in params.iter().filter(|param| param.is_argument()) {
        toml += &param.line()?;
    }
    Ok(toml)
}

/// Canonicalizes a folder that may not exist yet. It is created only once the draft has succeeded.
fn resolved(folder: &Path) -> Result<PathBuf> {
    let folder = std::path::absolute(folder)?;
    let existing = folder
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(&folder);
    let missing = folder.strip_prefix(existing).unwrap_or(Path::new(""));
    Ok(existing.canonicalize()?.join(missing))
}

fn other_keys(hints: &DraftHints, folder: &Path) -> String {
    let mut toml = String::new();
    if let Some(generator) = &hints.generator {
        toml += &format!("generator = {}\n", json!(generator.relative_to(folder)));
    }
    for (key, paths) in [("files", &hints.files), ("include", &hints.include)] {
        if !paths.is_empty() {
            let paths = paths
                .iter()
                .map(|path| relative_path(path, folder).display().to_string());
            toml += &format!("{key} = {}\n", json!(Vec::from_iter(paths)));
        }
    }
    if let Some(precision) = hints.precision {
        toml += &format!("precision = \"{precision}\"\n");
    }
    toml + &super::timing::rule_lines(&hints.rules)
}

fn signature_from_source(kernel: &Symbol, launch: &[LaunchHint]) -> Result<CSignature> {
    let file = SourceFile::on_disk(&kernel.file)?;
    let code = sources::gather(&file)?;
    let mut flags = Header::parse(&file.name, code.source())?.flags;
    for hint in launch.iter().filter(|hint| hint.key == "flags") {
        flags.extend(hint.value.split_whitespace().map(str::to_owned));
    }
    let source = flatten(&code, &flags, code.language()?);
    let mut signature = signature::read(&file.shown(), &source, &kernel.name)?;
    // A kernel that says how it is launched leaves nothing to ask.
    signature.is_kernel &= !code.header()?.declares_launch();
    Ok(signature)
}

/// A Python function's arguments are those that the hints give, in their order.
fn signature_from_hints(hints: &[ArgHint]) -> Result<CSignature> {
    if hints.is_empty() {
        return Err(
            Error::input("nothing says what a Python function is called with")
                .hint("add `-- python your_script.py`, or an `--arg` for each argument and output"),
        );
    }
    let param = |hint: &ArgHint| CParam {
        name: hint.name.clone(),
        dtype: hint
            .value
            .as_ref()
            .map(|value| scalar_dtype(&value.to_string())),
        kind: match hint.shape {
            Some(_) => CParamKind::ConstPointer,
            None => CParamKind::Scalar,
        },
    };
    Ok(CSignature {
        is_kernel: false,
        is_template: false,
        params: hints.iter().map(param).collect(),
    })
}

fn scalar_dtype(value: &str) -> Dtype {
    let is_real = [".", "/", "e-"].iter().any(|sign| value.contains(sign));
    if is_real { Dtype::Fp64 } else { Dtype::I64 }
}
