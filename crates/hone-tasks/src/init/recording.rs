//! Deriving a task from a Python kernel, by watching the user's own script call it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use hone_core::task::Script;
use hone_core::{Error, Result, text};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::symbol::Symbol;
use crate::watched::{UserScript, records_in};

/// What the recorder saw.
#[derive(Debug, Serialize, Deserialize)]
pub struct Recording {
    pub calls: u64,
    pub distinct_shapes: u64,
    pub on_gpu: bool,
    /// Whether the calls were of one of `torch.nn`'s own classes.
    #[serde(skip_serializing)]
    pub is_torch_layer: bool,
    /// The calls that were made while a CUDA graph was captured. They are not among `calls`.
    pub captured_calls: u64,
    /// Whether the script would have replayed them in a graph, had torch.compile been on.
    #[serde(skip)]
    pub compiled_to_graphs: bool,
    pub workloads: Vec<RecordedWorkload>,
    pub ranges: Vec<RecordedRange>,
    /// The arguments that the kernel changes.
    pub changed: Vec<String>,
    /// Whether gradients flow through the calls.
    pub gradients: bool,
    /// The task's key `backward`, if the script's backward passes went through the calls.
    pub backward: Option<serde_json::Value>,
    /// The arguments whose values seem to have a restricted domain, such as masks.
    fixed: Vec<String>,
    /// The text of `inputs.py`.
    #[serde(skip_serializing)]
    inputs: String,
    /// The text of `recorded.json`, which `inputs.py` reads.
    #[serde(skip_serializing)]
    values: String,
    /// The interpreter that ran the script.
    #[serde(skip_serializing)]
    pub python: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RecordedWorkload {
    pub name: String,
    /// The number of calls that it stands for.
    pub weight: u64,
    /// Its value of each size that has a range. Another configuration's sizes have none.
    #[serde(skip_serializing)]
    sizes: Vec<Option<u64>>,
    /// Which of its tensors the script had just written, by their places among them.
    #[serde(skip_serializing)]
    pub(super) activations: Vec<usize>,
    /// Whether it is a recorded call with another mask. Those come last.
    #[serde(skip_serializing)]
    pub is_remasked: bool,
}

/// A size that varied from call to call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RecordedRange {
    pub name: String,
    pub min: u64,
    pub max: u64,
}

/// Runs `command` with the recorder watching `kernel`.
pub fn record(kernel: &Symbol, command: &[OsString]) -> Result<Recording> {
    refuse_triton_kernel(kernel)?;
    let script = UserScript {
        command,
        uncompiled: false,
    };
    record_each(std::slice::from_ref(kernel), script)?.remove(0)
}

/// Records all of `kernels` in one run of the script, but no call of one that is inside another's.
pub fn record_each(kernels: &[Symbol], script: UserScript) -> Result<Vec<Result<Recording>>> {
    let scratch = hone_sandbox::scratch()?;
    let records = |index: usize| scratch.path().join(index.to_string());
    let mut settings = Vec::new();
    for (index, Symbol { file, name }) in kernels.iter().enumerate() {
        fs_err::create_dir(records(index))?;
        settings.push(json!({ "file": file, "name": name, "records": records(index) }));
    }
    script.run("tracing", &settings.into())?;
    let kernels = kernels.iter().enumerate();
    let recordings = kernels.map(|(index, kernel)| busiest_recording(&records(index), kernel));
    Ok(recordings.collect())
}

/// Of several processes, such as a job's ranks, the one with the most calls stands for all.
fn busiest_recording(records: &Path, kernel: &Symbol) -> Result<Recording> {
    let recordings: Result<Vec<Recording>, String> = records_in(records)?.into_iter().collect();
    let recordings = recordings.map_err(|why| {
        let message = format!("the calls of `{}` cannot be recorded: {why}", kernel.name);
        Error::input(message).hint(
            "name a function inside it that takes only tensors and plain values, or record a \
             smaller run",
        )
    })?;
    let busiest = recordings
        .into_iter()
        .max_by_key(|recording| recording.calls);
    busiest.ok_or_else(|| {
        let message = format!(
            "the script never called `{}` of {}",
            kernel.name,
            kernel.file.display()
        );
        Error::input(message)
            .hint("check the name, and that the script imports this file, not an installed copy")
    })
}

/// Triton's interpreter does call a `@triton.jit` function, but not with the caller's values.
fn refuse_triton_kernel(kernel: &Symbol) -> Result<()> {
    let name = &kernel.name;
    let source = text::decode(&fs_err::read(&kernel.file)?).unwrap_or_default();
    let pattern = format!(
        r"(?m)^@(triton\.)?jit\b.*\s+def {}\s*\(",
        regex_lite::escape(name)
    );
    if Regex::new(&pattern).is_ok_and(|pattern| pattern.is_match(&source)) {
        let message = format!("`{name}` is a @triton.jit kernel, which says nothing of its grid");
        return Err(
            Error::input(message).hint("name the plain function or module that launches it")
        );
    }
    Ok(())
}

impl Recording {
    /// The files that it writes beside `task.toml`.
    pub const FILES: [&str; 2] = ["inputs.py", Script::RECORDED_FILE];

    /// Whether `message` names a workload whose mask is not the recorded one.
    pub fn blames_another_mask(&self, message: &str) -> bool {
        let mut workloads = self.workloads.iter();
        workloads.any(|workload| workload.is_remasked && message.contains(&workload.name))
    }

    /// Writes its files into `folder`, and returns the lines of `task.toml` that go with them.
    pub fn write(&self, folder: &Path) -> Result<String> {
        for (file, text) in Self::FILES.iter().zip([&self.inputs, &self.values]) {
            fs_err::write(folder.join(file), text)?;
        }
        let mut toml = "inputs = \"inputs.py\"\n".to_owned();
        if !self.fixed.is_empty() {
            toml += &format!(
                "# These were masks, in order, or never negative, so input families leave them as \
                 they are.\nfixed = {}\n",
                json!(self.fixed)
            );
        }
        if let Some(backward) = &self.backward {
            toml += &format!(
                "# Backward passes went through these calls. With `backward = false`, only the \
                 forward pass is judged.\ngradients = true\nbackward = {backward}\n"
            );
        } else if self.gradients {
            toml += "# Gradients flowed through these calls. Only the forward pass is \
                     judged.\ngradients = true\n";
        }
        if !self.ranges.is_empty() {
            toml += "# These varied. Kernels are checked, and serve calls, within their ranges.\n";
        }
        for RecordedRange { name, min, max } in &self.ranges {
            toml += &format!("sizes.{name} = {{ min = {min}, max = {max} }}\n");
        }
        toml += "# Each weight is a number of recorded calls.\nworkloads = [\n";
        for (call, workload) in self.workloads.iter().enumerate() {
            toml += &format!("    {{ call = {call}, ");
            for (range, size) in self.ranges.iter().zip(&workload.sizes) {
                if let Some(size) = size {
                    toml += &format!("{} = {size}, ", range.name);
                }
            }
            let RecordedWorkload { name, weight, .. } = workload;
            toml += &format!("weight = {weight}, name = {} }},\n", json!(name));
        }
        Ok(toml + "]\n")
    }
}
