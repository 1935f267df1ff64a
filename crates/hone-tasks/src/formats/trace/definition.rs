//! A trace's definition, and the workloads that give its axes their extents.

use std::path::{Path, PathBuf};

use hone_core::task::{Function, SizeRange, Workload};
use hone_core::{Candidate, Error, Expr, Result, Scope, Target, Task, text};
use indexmap::{IndexMap, IndexSet};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::json::parse;
use crate::folder::{SourceFile, SourceFolder};
use crate::formats::python_task::PythonTask;

/// The extent of each variable axis, if a definition comes with no workloads.
const ASSUMED_EXTENT: i64 = 128;

#[derive(Deserialize)]
pub struct Definition {
    pub name: String,
    pub op_type: Option<String>,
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

/// One line of a workloads file.
#[derive(Default, Deserialize)]
struct TraceWorkload {
    axes: Scope,
    #[serde(default)]
    inputs: Map<String, Value>,
    tolerance: Option<Value>,
}

/// FlashInfer wraps each workload in a trace, and SOL-ExecBench does not.
#[derive(Deserialize)]
struct Trace {
    workload: Option<TraceWorkload>,
}

#[derive(Default)]
pub struct TraceWorkloads {
    workloads: Vec<Workload>,
    /// The folders of the workloads' tensor files, which workers must be allowed to read.
    tensor_folders: IndexSet<PathBuf>,
    is_assumed: bool,
}

impl Definition {
    pub fn read(file: &SourceFile) -> Result<Self> {
        parse(&file.text()?, &file.shown(), "a definition")
    }

    /// Returns what the Python adapter needs to make inputs.
    pub fn settings(&self) -> Value {
        json!({
            "inputs": self.inputs,
            "outputs": self.outputs,
            "custom_inputs_entrypoint": self.custom_inputs_entrypoint,
        })
    }

    /// Reads the workloads in the file `listed`. Their tensors' paths start from `root`.
    pub fn workloads(
        &self,
        file: &SourceFile,
        listed: Option<&Path>,
        root: &Path,
    ) -> Result<TraceWorkloads> {
        let mut lines = match listed {
            Some(path) => read_lines(&file.folder, path)?,
            None => Vec::new(),
        };
        let mut read = TraceWorkloads::default();
        if lines.is_empty() {
            read.is_assumed = true;
            let axes = self
                .variable_axes()
                .map(|axis| (axis.clone(), ASSUMED_EXTENT));
            lines.push(TraceWorkload {
                axes: axes.collect(),
                ..TraceWorkload::default()
            });
        }
        for mut line in lines {
            read.tensor_folders.extend(line.locate_tensors(root));
            let workload = self
                .workload(line)
                .map_err(|error| error.at(file.shown()))?;
            match read
                .workloads
                .iter_mut()
                .find(|earlier| earlier.name == workload.name)
            {
                Some(earlier) => earlier.weight += 1.0,
                None => read.workloads.push(workload),
            }
        }
        if read.workloads.len() > Task::MAX_WORKLOADS {
            let message = format!("past the limit of {} workloads", Task::MAX_WORKLOADS);
            return Err(Error::input(message).hint("keep fewer in the workloads' file"));
        }
        Ok(read)
    }

    pub fn into_task(
        self,
        format_id: &'static str,
        settings: Value,
        read: TraceWorkloads,
        target: Target,
    ) -> Task {
        let ranges = self.ranges(&read.workloads);
        let mut description = self.description.unwrap_or_default();
        if read.is_assumed {
            description += &format!(
                "\nNo workloads were found, so each axis that may vary is taken as {ASSUMED_EXTENT}."
            );
        }
        let run_in = |file| Function {
            code: Candidate::single(file, self.reference.as_str()),
            symbol: "run".into(),
        };
        let task = PythonTask {
            name: self.name,
            description: description.trim().to_owned(),
            format_id,
            settings,
            reference: run_in("definition.py"),
            baseline: run_in("main.py"),
            workloads: read.workloads,
        };
        Task {
            include: Vec::from_iter(read.tensor_folders),
            ranges,
            ..task.into_task(target)
        }
    }

    fn variable_axes(&self) -> impl Iterator<Item = &String> {
        self.axes
            .iter()
            .filter(|(_, axis)| matches!(axis, Axis::Var {}))
            .map(|(name, _)| name)
    }

    fn workload(&self, line: TraceWorkload) -> Result<Workload> {
        let mut sizes = line.axes;
        let mut name = text::join(
            sizes
                .iter()
                .map(|(axis, extent)| format!("{axis}={extent}")),
            " ",
        );
        if name.is_empty() {
            name = "default".into();
        }
        let mut derived = IndexMap::new();
        for (axis, kind) in &self.axes {
            let extent = match kind {
                Axis::Const { value } => *value,
                Axis::Var {} => *sizes.get(axis).ok_or_else(|| {
                    Error::input(format!("a workload gives no `{axis}`"))
                        .hint("each gives every `var` axis")
                })?,
                Axis::Expr { expression } => {
                    derived.insert(axis.clone(), expression.clone());
                    expression.integer(&sizes)?
                }
            };
            sizes.insert(axis.clone(), extent);
        }
        let case = json!({ "axes": sizes, "inputs": line.inputs, "tolerance": line.tolerance });
        Ok(Workload {
            derived,
            ..Workload::scripted(name, 1.0, sizes, case)
        })
    }

    /// Lets each axis vary as far as the workloads show that it does, unless the inputs' values may
    /// depend on the axes.
    fn ranges(&self, workloads: &[Workload]) -> IndexMap<String, SizeRange> {
        let takes_any_value = |input: &Value| {
            input["shape"].is_null()
                || input["dtype"]
                    .as_str()
                    .is_some_and(|dtype| dtype.contains("float"))
        };
        let axes_are_free = self.constraints.is_empty()
            && self.custom_inputs_entrypoint.is_none()
            && self.inputs.values().all(takes_any_value);
        if !axes_are_free {
            return IndexMap::new();
        }
        self.variable_axes()
            .filter_map(|axis| Some((axis.clone(), observed_range(axis, workloads)?)))
            .collect()
    }
}

impl TraceWorkload {
    /// Makes the paths of its tensor files absolute, and returns those of their folders that exist.
    fn locate_tensors(&mut self, root: &Path) -> Vec<PathBuf> {
        let mut folders = Vec::new();
        for input in self.inputs.values_mut() {
            let Some(path) = input.get("path").and_then(Value::as_str) else {
                continue;
            };
            let path = root.join(path);
            folders.extend(
                path.parent()
                    .filter(|folder| folder.is_dir())
                    .map(Path::to_owned),
            );
            input["path"] = json!(path.display().to_string());
        }
        folders
    }
}

fn read_lines(folder: &SourceFolder, path: &Path) -> Result<Vec<TraceWorkload>> {
    let path = path.display().to_string();
    let mut workloads = Vec::new();
    for (index, line) in folder.text(&path)?.lines().enumerate() {
        if line.trim().is_empty() {
            continue;
        }
        let location = format!("{path}:{}", index + 1);
        let trace: Trace = parse(line, &location, "a workload")?;
        workloads.push(match trace.workload {
            Some(workload) => workload,
            None => parse(line, &location, "a workload")?,
        });
    }
    Ok(workloads)
}

fn observed_range(axis: &str, workloads: &[Workload]) -> Option<SizeRange> {
    let extents = || workloads.iter().map(|workload| workload.sizes[axis]);
    let min = extents().min()?;
    let max = extents().max()?;
    if min <= 0 || min == max {
        return None;
    }
    Some(SizeRange {
        min,
        max,
        multiple_of: extents().reduce(gcd)?,
    })
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}
