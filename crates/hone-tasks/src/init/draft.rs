//! Drafting a task's arguments and workloads. A `?` stands wherever the answer cannot be known.

use std::path::{Path, PathBuf};

use hone_core::expr::SM_COUNT;
use hone_core::header::Header;
use hone_core::task::{Draw, Role, SizeRange};
use hone_core::{Dtype, Error, Expr, Precision, Result, text};
use indexmap::{IndexMap, IndexSet};
use serde_json::json;

use super::{ArgHint, LaunchHint, RangeHint, Sizes, Symbol, relative};
use crate::read::Folder;
use crate::read::c_source::flatten;
use crate::read::c_source::signature::{self, CParam, CParamKind, CSignature};

/// All that the user has said of a kernel.
#[derive(Default)]
pub struct Answers {
    pub args: Vec<ArgHint>,
    pub workloads: Vec<Sizes>,
    pub ranges: Vec<RangeHint>,
    pub launch: Vec<LaunchHint>,
    pub generator: Option<Symbol>,
    /// Absolute, as are the folders in `include`.
    pub files: Vec<PathBuf>,
    pub include: Vec<PathBuf>,
    pub precision: Option<Precision>,
    pub rules: Vec<(String, Vec<String>)>,
}

/// The rest of a `task.toml` in `folder`. A Python function's arguments are those that `answers`
/// give, in their order.
pub fn draft(kernel: &Symbol, answers: &Answers, folder: &Path) -> Result<String> {
    let signature = if kernel.is_python() {
        from_hints(&answers.args)?
    } else {
        from_source(kernel, answers)?
    };
    let names = || signature.params.iter().map(|param| &param.name);
    if let Some(stranger) = answers
        .args
        .iter()
        .find(|hint| names().all(|name| *name != hint.name))
    {
        return Err(text::unknown("parameter", &stranger.name, names()));
    }
    let hint_for = |param: &CParam| answers.args.iter().rfind(|hint| hint.name == param.name);
    let described = Vec::from_iter(
        signature
            .params
            .iter()
            .map(|param| (param, hint_for(param))),
    );
    let is_argument = |(param, hint): &&Described| {
        param.kind != CParamKind::Stream && !hint.is_some_and(is_sized_by_device)
    };

    let mut toml = launch(&signature, &described, &answers.launch)?;
    toml += &other_keys(answers, folder)?;
    toml += &workloads(&described, answers)?;
    toml += "\n[args]\n";
    for (param, hint) in described.iter().filter(is_argument) {
        toml += &line(param, *hint)?;
    }
    Ok(toml)
}

type Described<'a> = (&'a CParam, Option<&'a ArgHint>);

/// A task's tensors are the same on every device, so scratch memory that grows with the number of
/// multiprocessors is the launch's own `workspace`.
fn is_sized_by_device(hint: &ArgHint) -> bool {
    hint.role == Some(Role::Workspace) && hint.names().any(|name| name == SM_COUNT)
}

fn launch(signature: &CSignature, described: &[Described], given: &[LaunchHint]) -> Result<String> {
    let mut keys: IndexMap<&str, String> = IndexMap::new();
    if signature.is_kernel {
        keys.extend([("grid", "?".into()), ("block", "?".into())]);
    }
    let mut passed = Vec::new();
    for (param, hint) in described {
        let Some(scratch) = hint.filter(|hint| is_sized_by_device(hint)) else {
            passed.push(if param.kind == CParamKind::Stream {
                "stream"
            } else {
                &param.name
            });
            continue;
        };
        let extents = scratch
            .shape
            .iter()
            .flatten()
            .map(|extent| format!(" * ({extent})"));
        let element_bytes = scratch
            .dtype
            .or(param.dtype)
            .map_or("?".into(), |dtype| dtype.bytes().to_string());
        if keys
            .insert("workspace", element_bytes + &text::join(extents, ""))
            .is_some()
        {
            return Err(
                Error::input(format!("only one workspace's shape may use {SM_COUNT}")).hint(
                    format!("give `{}` the size that the largest GPU needs", param.name),
                ),
            );
        }
        passed.push("workspace");
    }
    if keys.contains_key("workspace")
        || signature
            .params
            .iter()
            .any(|param| param.kind == CParamKind::Stream)
    {
        keys.insert("args", passed.join(", "));
    }
    for LaunchHint { key, value } in given {
        match keys.get_mut("flags").filter(|_| key == "flags") {
            Some(flags) => *flags += &format!(" {value}"),
            None => drop(keys.insert(key, value.clone())),
        }
    }
    let keys = text::join(
        keys.iter()
            .map(|(key, value)| format!("{key} = {}", json!(value))),
        ", ",
    );
    Ok(if keys.is_empty() {
        keys
    } else {
        format!("launch = {{ {keys} }}\n")
    })
}

fn other_keys(answers: &Answers, folder: &Path) -> Result<String> {
    // The folder itself is made only once the draft is known to be sound.
    let folder = std::path::absolute(folder)?;
    let existing = folder
        .ancestors()
        .find(|path| path.exists())
        .unwrap_or(&folder);
    let here = existing
        .canonicalize()?
        .join(folder.strip_prefix(existing).unwrap_or(Path::new("")));
    let shown = |path: &PathBuf| relative(path, &here).display().to_string();
    let mut toml = String::new();
    if let Some(generator) = &answers.generator {
        toml += &format!(
            "generator = {}\n",
            json!(format!("{}::{}", shown(&generator.file), generator.name))
        );
    }
    for (key, paths) in [("files", &answers.files), ("include", &answers.include)] {
        if !paths.is_empty() {
            toml += &format!(
                "{key} = {}\n",
                json!(Vec::from_iter(paths.iter().map(shown)))
            );
        }
    }
    if let Some(precision) = answers.precision {
        toml += &format!("precision = \"{precision}\"\n");
    }
    for (key, values) in IndexMap::<_, _>::from_iter(answers.rules.iter().cloned()) {
        toml += &format!("rules.{} = {}\n", json!(key), json!(values));
    }
    Ok(toml)
}

fn workloads(described: &[Described], answers: &Answers) -> Result<String> {
    let is_size = |(param, hint): &&Described| {
        param.kind == CParamKind::Scalar
            && param.dtype.is_some_and(|dtype| !dtype.is_float())
            && hint.is_none()
    };
    let in_hints = answers
        .args
        .iter()
        .flat_map(ArgHint::names)
        .filter(|name| *name != SM_COUNT);
    let needed: IndexSet<&String> = described
        .iter()
        .filter(is_size)
        .map(|(param, _)| &param.name)
        .chain(in_hints)
        .collect();
    // A spreadsheet's headings are often in another case than the kernel's parameters.
    let spelt = |name: &String| {
        let alike = needed
            .iter()
            .find(|known| !needed.contains(name) && known.eq_ignore_ascii_case(name));
        alike.map_or(name, |known| known).clone()
    };
    let ranges: IndexMap<String, SizeRange> = answers
        .ranges
        .iter()
        .map(|hint| (spelt(&hint.name), hint.range))
        .collect();
    let mut toml = String::new();
    for (
        name,
        SizeRange {
            min,
            max,
            multiple_of,
        },
    ) in &ranges
    {
        toml += &format!(
            "sizes.{name} = {{ min = {min}, max = {max}, multiple_of = {multiple_of} }}\n"
        );
    }
    let unknown = [Sizes {
        values: Default::default(),
        weight: 1.0,
    }];
    toml += "workloads = [\n";
    for Sizes { values, weight } in if answers.workloads.is_empty() {
        &unknown[..]
    } else {
        &answers.workloads
    } {
        let values: IndexMap<String, u64> = values
            .iter()
            .map(|(name, size)| (spelt(name), *size))
            .collect();
        if let Some(stranger) = ranges
            .keys()
            .find(|name| !values.contains_key(*name) && !needed.contains(name))
        {
            return Err(text::unknown(
                "size",
                stranger,
                IndexSet::<_>::from_iter(values.keys().chain(needed)),
            ));
        }
        let given = values.iter().map(|(name, size)| format!("{name} = {size}"));
        let missing = needed
            .iter()
            .filter(|name| !values.contains_key(**name))
            .map(|name| format!("{name} = \"?\""));
        toml += &format!(
            "    {{ {} }},\n",
            text::join(
                given.chain(missing).chain([format!("weight = {weight:?}")]),
                ", "
            )
        );
    }
    Ok(toml + "]\n")
}

fn line(param: &CParam, hint: Option<&ArgHint>) -> Result<String> {
    let name = &param.name;
    if hint.is_some_and(|hint| hint.shape.is_some() == (param.kind == CParamKind::Scalar)) {
        let (kind, example) = if param.kind == CParamKind::Scalar {
            ("scalar", "256")
        } else {
            ("pointer", "out [n]")
        };
        return Err(Error::input(format!("`{name}` is a {kind}"))
            .hint(format!("write, say, `--arg '{name}={example}'`")));
    }
    let hint = hint.cloned().unwrap_or_default();
    let dtype = hint.dtype.or(param.dtype);
    let is_integer = dtype.is_some_and(|dtype| !dtype.is_float());
    let mut keys = vec![format!(
        "dtype = \"{}\"",
        dtype.map_or("?".into(), |dtype| dtype.to_string())
    )];
    if param.kind == CParamKind::Scalar {
        match hint.value {
            Some(value) => keys.push(format!("value = {}", json!(value.to_string()))),
            None if !is_integer => keys.push("value = \"?\"".into()),
            None => {}
        }
        return Ok(format!("{name} = {{ {} }}\n", keys.join(", ")));
    }
    keys.push(format!(
        "shape = {}",
        hint.shape.map_or(json!(["?"]), |shape| json!(shape))
    ));
    // What is given values is read, though it may not be const.
    let is_written = param.kind == CParamKind::Pointer && hint.values.is_none();
    let role = hint
        .role
        .unwrap_or(if is_written { Role::Out } else { Role::In });
    if role != Role::In {
        keys.push(format!("role = \"{role}\""));
    }
    match hint.values.as_ref().map(Draw::to_string) {
        Some(values) => keys.push(format!("values = {}", json!(values))),
        None if role.is_read() && is_integer => keys.push("values = \"integers(0, ?)\"".into()),
        None => {}
    }
    if hint.fixed {
        keys.push("fixed = true".into());
    }
    let is_guess = hint.role.is_none() && is_written;
    let remark = if is_guess {
        "  # not const, so taken for an output; or \"inout\", or \"in\""
    } else {
        ""
    };
    Ok(format!("{name} = {{ {} }}{remark}\n", keys.join(", ")))
}

fn from_source(kernel: &Symbol, answers: &Answers) -> Result<CSignature> {
    let (folder, file) = Folder::holding(&kernel.file)?;
    let code = folder.code(&file, &[], &mut Vec::new())?;
    let mut flags = Header::parse(&file, code.source())?.flags;
    let given = answers.launch.iter().filter(|hint| hint.key == "flags");
    flags.extend(
        given
            .flat_map(|hint| hint.value.split_whitespace())
            .map(str::to_owned),
    );
    let mut signature = signature::read(
        &kernel.file.to_string_lossy(),
        &flatten(&code, &flags, code.language()?),
        &kernel.name,
    )?;
    // A kernel that says how it is launched leaves nothing to ask.
    signature.is_kernel &= !code.header()?.declares_launch();
    Ok(signature)
}

fn from_hints(hints: &[ArgHint]) -> Result<CSignature> {
    if hints.is_empty() {
        return Err(
            Error::input("nothing says what a Python function is called with")
                .hint("add `-- python your_script.py`, or an `--arg` for each argument and output"),
        );
    }
    let param = |hint: &ArgHint| {
        let is_real = |value: &Expr| {
            [".", "/", "e-"]
                .iter()
                .any(|sign| value.to_string().contains(sign))
        };
        let dtype = hint.value.as_ref().map(|value| {
            if is_real(value) {
                Dtype::Fp64
            } else {
                Dtype::I64
            }
        });
        CParam {
            name: hint.name.clone(),
            dtype,
            kind: if hint.shape.is_some() {
                CParamKind::ConstPointer
            } else {
                CParamKind::Scalar
            },
        }
    };
    Ok(CSignature {
        is_kernel: false,
        is_template: false,
        params: hints.iter().map(param).collect(),
    })
}
