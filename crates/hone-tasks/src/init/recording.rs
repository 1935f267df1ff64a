//! Deriving a task from a Python kernel, by watching the user's own script call it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use hone_core::task::Script;
use hone_core::{Context, Error, Result, text};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::symbol::Symbol;
use crate::python;

const SITE_CUSTOMIZE: &str = "import hone_tasks.tracing\n\nhone_tasks.tracing.start()\n";

/// What the recorder saw.
#[derive(Debug, Serialize, Deserialize)]
pub struct Recording {
    pub calls: u64,
    pub distinct_shapes: u64,
    pub on_gpu: bool,
    /// The calls that were made while a CUDA graph was captured. They are not among `calls`.
    pub captured_calls: u64,
    pub workloads: Vec<RecordedWorkload>,
    /// The arguments that the kernel changes.
    pub changed: Vec<String>,
    /// Whether gradients flow through the calls.
    pub gradients: bool,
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
    /// Which of its tensors the script had just written, by their places among them.
    #[serde(skip_serializing)]
    pub(super) activations: Vec<usize>,
}

/// Runs `command` as the user would, unconfined, with the recorder loaded into each Python that it
/// starts.
pub fn record(kernel: &Symbol, command: &[OsString]) -> Result<Recording> {
    let [program, args @ ..] = command else {
        return Err(
            Error::input("there is no script to run").hint("add `-- python your_script.py`")
        );
    };
    refuse_triton_kernel(kernel)?;
    let scratch = hone_sandbox::scratch()?;
    let records = scratch.path().join("records");
    fs_err::create_dir(&records)?;
    let settings = json!({ "file": kernel.file, "name": kernel.name, "records": records });
    let status = Command::new(program)
        .args(args)
        .env(
            "PYTHONPATH",
            install_recorder(&scratch.path().join("host"))?,
        )
        .env("HONE_RECORD", settings.to_string())
        // Standard output is for hone's own result.
        .stdout(std::io::stderr())
        .status()
        .map_err(|error| {
            Error::input(format!("cannot run `{}`: {error}", program.display()))
                .hint("write `-- python your_script.py`")
        })?;
    if !status.success() {
        let message = format!("the script {}", hone_sandbox::describe_ending(status));
        return Err(Error::input(message).hint(
            "it must run to its end by itself, with the Python that follows `--`; with no GPU, \
             Triton needs TRITON_INTERPRET=1",
        ));
    }
    busiest_recording(&records, kernel)
}

/// Writes the recorder into `folder`, and returns a PYTHONPATH with which Python starts it.
fn install_recorder(folder: &Path) -> Result<OsString> {
    fs_err::create_dir(folder)?;
    python::unpack(folder)?;
    fs_err::write(folder.join("sitecustomize.py"), SITE_CUSTOMIZE)?;
    let mut search_path = vec![folder.to_owned()];
    if let Some(existing) = std::env::var_os("PYTHONPATH").filter(|paths| !paths.is_empty()) {
        search_path.extend(std::env::split_paths(&existing));
    }
    std::env::join_paths(search_path).doing("making a search path")
}

/// Of several processes, such as a job's ranks, the one with the most calls stands for all.
fn busiest_recording(records: &Path, kernel: &Symbol) -> Result<Recording> {
    let mut recordings = Vec::new();
    for entry in fs_err::read_dir(records)? {
        recordings.push(read_recording(&entry?.path(), kernel)?);
    }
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

/// Each process writes what it saw, or why it could not record that.
fn read_recording(path: &Path, kernel: &Symbol) -> Result<Recording> {
    let record: Result<Recording, String> =
        serde_json::from_slice(&fs_err::read(path)?).doing("reading a recording")?;
    record.map_err(|why| {
        let message = format!("the calls of `{}` cannot be recorded: {why}", kernel.name);
        Error::input(message).hint(
            "name a function inside it that takes only tensors and plain values, or record a \
             smaller run",
        )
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
        if self.gradients {
            toml += "# Gradients flowed through these calls. Only the forward pass is \
                     judged.\ngradients = true\n";
        }
        toml += "# Each weight is a number of recorded calls.\nworkloads = [\n";
        for (call, RecordedWorkload { name, weight, .. }) in self.workloads.iter().enumerate() {
            toml += &format!(
                "    {{ call = {call}, weight = {weight}, name = {} }},\n",
                json!(name)
            );
        }
        Ok(toml + "]\n")
    }
}
