//! Deriving a task from a Python kernel, by watching the user's own script call it.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use hone_core::task::Script;
use hone_core::{Context, Error, Result, text};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Symbol;

/// What the recorder saw.
#[derive(Debug, Serialize, Deserialize)]
pub struct Recording {
    pub calls: u64,
    pub distinct_shapes: u64,
    pub workloads: Vec<Group>,
    /// The arguments that the kernel changes.
    pub changed: Vec<String>,
    /// Gradients flow through it.
    pub gradients: bool,
    /// Arguments whose values seem to have a domain.
    fixed: Vec<String>,
    /// The text of `inputs.py`.
    #[serde(skip_serializing)]
    inputs: String,
    /// The text of the file of values that it reads.
    #[serde(skip_serializing)]
    values: String,
    /// The interpreter that ran the script.
    #[serde(skip_serializing)]
    pub python: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    /// The calls that it stands for.
    pub weight: u64,
}

/// Runs `command` as the user would, unconfined, with the recorder loaded into each Python that it
/// starts.
pub fn record(kernel: &Symbol, command: &[OsString]) -> Result<Recording> {
    let [program, args @ ..] = command else {
        return Err(
            Error::input("there is no script to run").hint("add `-- python your_script.py`")
        );
    };
    refuse_a_jit_kernel(kernel)?;
    let scratch = hone_sandbox::scratch()?;
    let (host, records) = (scratch.path().join("host"), scratch.path().join("records"));
    fs_err::create_dir(&records)?;
    fs_err::create_dir(&host)?;
    hone_python::unpack(&host)?;
    fs_err::write(
        host.join("sitecustomize.py"),
        "import hone_host.tracing\n\nhone_host.tracing.start()\n",
    )?;
    let users = std::env::var_os("PYTHONPATH").unwrap_or_default();
    let search_path = [host]
        .into_iter()
        .chain(std::env::split_paths(&users).filter(|_| !users.is_empty()));
    let order = json!({ "file": kernel.file, "name": kernel.name, "records": records });
    let ending = Command::new(program)
        .args(args)
        .env(
            "PYTHONPATH",
            std::env::join_paths(search_path).doing("making a search path")?,
        )
        .env("HONE_RECORD", order.to_string())
        // Standard output is for the result.
        .stdout(std::io::stderr().as_fd().try_clone_to_owned()?)
        .status()
        .map_err(|error| {
            Error::input(format!("cannot run `{}`: {error}", program.display()))
                .hint("write `-- python your_script.py`")
        })?;
    if !ending.success() {
        return Err(Error::input(format!(
            "the script {}",
            hone_sandbox::describe_ending(ending)
        ))
        .hint(
            "it must run to its end by itself, with the Python that follows `--`; with no GPU, \
             Triton needs TRITON_INTERPRET=1",
        ));
    }
    // Of several processes, such as a job's ranks, the busiest stands for all.
    let files = fs_err::read_dir(&records)?.map(|entry| read_record(&entry?.path(), kernel));
    let busiest = files
        .collect::<Result<Vec<Recording>>>()?
        .into_iter()
        .max_by_key(|recording| recording.calls);
    busiest.ok_or_else(|| {
        Error::input(format!(
            "the script never called `{}` of {}",
            kernel.name,
            kernel.file.display()
        ))
        .hint("check the name, and that the script imports this file, not an installed copy")
    })
}

/// What one process saw, or why it could not be recorded.
fn read_record(path: &Path, kernel: &Symbol) -> Result<Recording> {
    let record: Result<Recording, String> =
        serde_json::from_slice(&fs_err::read(path)?).doing("reading a recording")?;
    record.map_err(|why| {
        Error::input(format!(
            "the calls of `{}` cannot be recorded: {why}",
            kernel.name
        ))
        .hint(
            "name a function inside it that takes only tensors and plain values, or record a \
             smaller run",
        )
    })
}

/// Triton's interpreter does call one, but with values of its own.
fn refuse_a_jit_kernel(kernel: &Symbol) -> Result<()> {
    let source = text::decode(&fs_err::read(&kernel.file)?).unwrap_or_default();
    let decorated = format!(
        r"(?m)^@(triton\.)?jit\b.*\s+def {}\s*\(",
        regex_lite::escape(&kernel.name)
    );
    match Regex::new(&decorated).is_ok_and(|decorated| decorated.is_match(&source)) {
        true => Err(Error::input(format!(
            "`{}` is a @triton.jit kernel, which says nothing of its grid",
            kernel.name
        ))
        .hint("name the plain function or module that launches it")),
        false => Ok(()),
    }
}

impl Recording {
    /// Those that it writes beside `task.toml`.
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
        for (call, Group { name, weight }) in self.workloads.iter().enumerate() {
            toml += &format!(
                "    {{ call = {call}, weight = {weight}, name = {} }},\n",
                json!(name)
            );
        }
        Ok(toml + "]\n")
    }
}
