//! FlashInfer Trace and SOL-ExecBench: a definition in JSON, workloads in JSON lines, and
//! solutions.

use std::path::{Path, PathBuf};

use hone_core::task::{Format, Function, SizeRange, Workload};
use hone_core::{Candidate, Error, Expr, Files, Result, Scope, Target, Task, text};
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Parts, entered_by};
use crate::read::folder::Folder;

/// For each axis that may vary, in a definition that comes with no workloads.
const ASSUMED_EXTENT: i64 = 128;
const MOE_MATCHED_RATIO: f64 = 0.95;

#[derive(Deserialize)]
struct Definition {
    name: String,
    op_type: Option<String>,
    description: Option<String>,
    axes: IndexMap<String, Axis>,
    inputs: Map<String, Value>,
    outputs: Map<String, Value>,
    reference: String,
    custom_inputs_entrypoint: Option<String>,
    #[serde(default)]
    constraints: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Axis {
    Const { value: i64 },
    Var {},
    Expr { expression: Expr },
}

#[derive(Default, Deserialize)]
struct Case {
    axes: Scope,
    #[serde(default)]
    inputs: Map<String, Value>,
    tolerance: Option<Value>,
}

/// FlashInfer wraps each workload in a trace; SOL-ExecBench does not.
#[derive(Deserialize)]
struct Trace {
    workload: Option<Case>,
}

pub fn is_definition(text: &str) -> bool {
    ["\"axes\"", "\"outputs\"", "\"reference\""]
        .iter()
        .all(|key| text.contains(key))
}

fn parse<T: DeserializeOwned>(text: &str, place: &str, what: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        Error::input(error).at(place).hint(format!(
            "it must be {what} of FlashInfer Trace or SOL-ExecBench"
        ))
    })
}

pub fn read(folder: &Folder, file: &str, target: Target) -> Result<Task> {
    let definition: Definition = parse(&folder.text(file)?, &folder.shown(file), "a definition")?;
    let path = folder.locate(file);
    let beside = path.with_file_name("workload.jsonl");
    let (format, root, listed) = match path
        .ancestors()
        .find(|folder| folder.ends_with("definitions"))
    {
        _ if beside.is_file() => (Format::SolExecBench, folder.locate(""), Some(beside)),
        Some(definitions) => {
            let root = definitions.with_file_name("");
            let listed = find_file(
                &root.join("workloads"),
                &format!("{}.jsonl", definition.name),
            );
            (Format::FlashInfer, root, listed)
        }
        None => (Format::FlashInfer, folder.locate(""), None),
    };

    let mut description = definition.description.clone().unwrap_or_default();
    let mut cases = Vec::new();
    if let Some(listed) = listed.map(|listed| listed.display().to_string()) {
        for (index, line) in folder
            .text(&listed)?
            .lines()
            .enumerate()
            .filter(|(_, line)| !line.trim().is_empty())
        {
            let place = format!("{listed}:{}", index + 1);
            let Trace { workload } = parse(line, &place, "a workload")?;
            cases.push(workload.map_or_else(|| parse(line, &place, "a workload"), Ok)?);
        }
    }
    if cases.is_empty() {
        description += &format!(
            "\nNo workloads were found, so each axis that may vary is taken as {ASSUMED_EXTENT}."
        );
        let varying = definition
            .axes
            .iter()
            .filter(|(_, axis)| matches!(axis, Axis::Var {}));
        cases.push(Case {
            axes: varying
                .map(|(name, _)| (name.clone(), ASSUMED_EXTENT))
                .collect(),
            ..Case::default()
        });
    }
    let (mut workloads, mut blobs): (Vec<Workload>, Vec<PathBuf>) = Default::default();
    for case in cases {
        let workload = workload(&definition, case, &root, &mut blobs)
            .map_err(|error| error.at(folder.shown(file)))?;
        match workloads
            .iter_mut()
            .find(|earlier| earlier.name == workload.name)
        {
            Some(earlier) => earlier.weight += 1.0,
            None => workloads.push(workload),
        }
    }
    if workloads.len() > Task::MAX_WORKLOADS {
        return Err(Error::input(format!(
            "past the limit of {} workloads",
            Task::MAX_WORKLOADS
        ))
        .hint("keep fewer in the workloads' file"));
    }

    let ranges = ranges(&definition, &workloads);
    let Definition {
        name,
        op_type,
        inputs,
        outputs,
        reference,
        custom_inputs_entrypoint,
        ..
    } = definition;
    let mut settings = json!({ "inputs": inputs, "outputs": outputs, "custom_inputs_entrypoint": custom_inputs_entrypoint });
    if format == Format::FlashInfer {
        // flashinfer-bench chooses its evaluator, and that one's settings, by these.
        if op_type.as_deref() == Some("sampling") || name.starts_with("dsa_topk_indexer") {
            settings["has_own_evaluator"] = json!(true);
        } else if op_type.as_deref() == Some("moe") || name.contains("moe_fp8_block_scale") {
            settings["required_matched_ratio"] = json!(MOE_MATCHED_RATIO);
        }
    }
    let function = |file| Function {
        code: Candidate::single(file, reference.as_str()),
        symbol: "run".into(),
    };
    let parts = Parts {
        name,
        description: description.trim().to_owned(),
        format,
        settings,
        reference: function("definition.py"),
        baseline: function("main.py"),
        workloads,
    };
    Ok(Task {
        include: blobs,
        ranges,
        ..parts.into_task(target)
    })
}

/// Folders that hold its tensors are added to `blobs`.
fn workload(
    definition: &Definition,
    mut case: Case,
    root: &Path,
    blobs: &mut Vec<PathBuf>,
) -> Result<Workload> {
    let name = text::join(
        case.axes
            .iter()
            .map(|(axis, extent)| format!("{axis}={extent}")),
        " ",
    );
    for (axis, kind) in &definition.axes {
        let extent = match (kind, case.axes.get(axis)) {
            (Axis::Const { value }, _) | (Axis::Var {}, Some(value)) => *value,
            (Axis::Expr { expression }, _) => expression.integer(&case.axes)?,
            (Axis::Var {}, None) => {
                return Err(Error::input(format!("a workload gives no `{axis}`"))
                    .hint("each gives every `var` axis"));
            }
        };
        case.axes.insert(axis.clone(), extent);
    }
    for source in case.inputs.values_mut() {
        if let Some(path) = source
            .get("path")
            .and_then(Value::as_str)
            .map(|path| root.join(path))
        {
            blobs.extend(
                path.parent()
                    .filter(|folder| folder.is_dir() && !blobs.iter().any(|known| known == folder))
                    .map(Path::to_owned),
            );
            source["path"] = json!(path.display().to_string());
        }
    }
    let script_case =
        json!({ "axes": case.axes, "inputs": case.inputs, "tolerance": case.tolerance });
    let derived = definition
        .axes
        .iter()
        .filter_map(|(axis, kind)| match kind {
            Axis::Expr { expression } => Some((axis.clone(), expression.clone())),
            _ => None,
        });
    let name = if name.is_empty() {
        "default".into()
    } else {
        name
    };
    Ok(Workload {
        derived: derived.collect(),
        ..Workload::scripted(name, 1.0, case.axes, script_case)
    })
}

/// An axis is taken to vary as far as the workloads show that it does, where nothing ties it to the
/// inputs' values.
fn ranges(definition: &Definition, workloads: &[Workload]) -> IndexMap<String, SizeRange> {
    let is_drawn = |input: &Value| {
        input["shape"].is_null()
            || input["dtype"]
                .as_str()
                .is_some_and(|dtype| dtype.contains("float"))
    };
    let is_free = definition.constraints.is_empty()
        && definition.custom_inputs_entrypoint.is_none()
        && definition.inputs.values().all(is_drawn);
    let common_factor = |mut a: i64, mut b: i64| {
        while b != 0 {
            (a, b) = (b, a % b);
        }
        a
    };
    let range = |(axis, _): (&String, _)| {
        let extents = || workloads.iter().map(|workload| workload.sizes[axis]);
        let range = SizeRange {
            min: extents().min()?,
            max: extents().max()?,
            multiple_of: extents().reduce(common_factor)?,
        };
        (0 < range.min && range.min < range.max).then(|| (axis.clone(), range))
    };
    definition
        .axes
        .iter()
        .filter(|(_, kind)| is_free && matches!(kind, Axis::Var {}))
        .filter_map(range)
        .collect()
}

fn find_file(folder: &Path, name: &str) -> Option<PathBuf> {
    let mut entries = std::fs::read_dir(folder).ok()?.flatten();
    entries.find_map(|entry| match entry.file_type().ok()?.is_dir() {
        true => find_file(&entry.path(), name),
        false => (entry.file_name() == name).then(|| entry.path()),
    })
}

#[derive(Deserialize)]
struct Solution {
    spec: Spec,
    sources: Vec<SourceFile>,
}

#[derive(Deserialize)]
struct Spec {
    entry_point: String,
    /// SOL-ExecBench lists its languages, and knows only torch's binding.
    languages: Option<Value>,
    binding: Option<String>,
    #[serde(default)]
    compile_options: Value,
}

#[derive(Deserialize)]
struct SourceFile {
    path: String,
    content: String,
}

pub fn solution(folder: &Folder, file: &str) -> Result<Candidate> {
    let Solution { spec, sources } = parse(&folder.text(file)?, &folder.shown(file), "a solution")?;
    let refuse = |why: &str, hint: &str| Error::input(why).hint(hint).at(folder.shown(file));
    let entry = spec.entry_point.split_once("::").filter(|(main, symbol)| {
        text::is_identifier(symbol) && sources.iter().any(|source| source.path == *main)
    });
    let (main, symbol) = entry.ok_or_else(|| {
        refuse(
            "its entry point names no function in its sources",
            "write `file::function`",
        )
    })?;
    let mut code = Candidate {
        main: main.to_owned(),
        files: Files::new(),
    };
    for SourceFile { path, content } in sources {
        code.write(&path, content)?;
    }
    if !code.is_python() {
        if spec.languages.is_none() && spec.binding.as_deref() != Some("torch") {
            return Err(refuse(
                "its binding is tvm-ffi, which hone cannot load",
                "use the torch binding, or hand in the .cu file with a `hone:` header",
            ));
        }
        let compiled = Value::from_iter(
            code.files
                .keys()
                .filter(|path| path.ends_with(".cu") || path.ends_with(".cpp"))
                .cloned(),
        );
        let flags = spec
            .compile_options
            .get("cuda_cflags")
            .filter(|flags| flags.is_array())
            .cloned()
            .unwrap_or_else(|| json!(["-O3"]));
        // JSON's lists of strings are Python's too.
        let loader = format!(
            "from pathlib import Path\n\nfrom torch.utils.cpp_extension import load\n\nsources = \
             [str(Path(__file__).parent / path) for path in {compiled}]\n{symbol} = \
             load(\"solution\", sources, extra_cuda_cflags={flags}).{symbol}\n"
        );
        code.main = "load_extension.py".into();
        code.write("load_extension.py", loader)?;
    }
    Ok(entered_by(code, symbol))
}
