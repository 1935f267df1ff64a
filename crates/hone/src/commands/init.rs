use std::ffi::OsString;
use std::path::{Path, PathBuf};

use hone_core::comparison::Method;
use hone_core::task::Workload;
use hone_core::{Error, Result, text};
use hone_tasks::init::{self, Recording, Symbol};
use serde::Serialize;

use super::Status;
use super::recorded::{RecordedTask, task_files};
use crate::options::{DraftFlags, Globals};
use crate::output;

/// Make a task of a kernel: from how your script calls it, or from its signature
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hone init ops.py::add_rmsnorm --reference ops.py::reference -- \
                  python serve.py\n  hone init 'ops.cu::scale<float>' --arg 'x=[n]' --arg 'y=out \
                  [n]' --sizes n=4096"
)]
pub struct Args {
    /// A Python function or class, a CUDA kernel, or a host function
    #[arg(value_name = "FILE::SYMBOL")]
    kernel: Symbol,
    /// What is right: a function that takes the same arguments, or in C those that it needs
    #[arg(long, value_name = "FILE::SYMBOL")]
    reference: Option<Symbol>,
    /// Where to write the task [default: SYMBOL-task]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    #[command(flatten)]
    draft: DraftFlags,
    /// The command that runs your script, for a Python kernel
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

/// What `hone init` prints.
#[derive(Serialize)]
struct InitReport<'a> {
    name: &'a str,
    folder: String,
    workloads: Vec<WeightedWorkload>,
    /// The lines of `task.toml` that hold a `?`.
    to_fill_in: Vec<&'a str>,
    recorded: Option<Recording>,
    /// The task's rules of these names.
    launch: Option<Method>,
    activations: Option<Vec<String>>,
}

#[derive(Serialize)]
struct WeightedWorkload {
    name: String,
    weight: f64,
}

pub async fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    if !args.kernel.is_python() && !args.command.is_empty() {
        return Err(Error::input("only a Python kernel's calls can be recorded")
            .hint("give its shapes with `--arg` and `--sizes`"));
    }
    let name = args.kernel.bare_name();
    let folder = args
        .output
        .clone()
        .unwrap_or_else(|| format!("{name}-task").into());
    if let Some(taken) = task_files(&folder).find(|path| path.exists()) {
        let message = format!("{} is there already", taken.display());
        return Err(Error::input(message).hint("remove it, or name another folder with `-o`"));
    }

    let hints = args.draft.hints(globals)?;
    let reference = args.reference.as_ref();
    let mut recorded = None;
    let toml = if args.command.is_empty() {
        // The preamble creates the folder, so it waits until drafting has succeeded.
        let draft = init::draft(&args.kernel, &hints, &folder)?;
        let toml = init::preamble(&folder, name, &args.kernel, reference)? + &draft;
        fs_err::write(folder.join("task.toml"), &toml)?;
        toml
    } else {
        let task = RecordedTask {
            name,
            folder: &folder,
            kernel: &args.kernel,
            reference,
            rules: &hints.rules,
        };
        let recording = recorded.insert(init::record(&args.kernel, &args.command)?);
        task.write(recording, globals).await?
    };

    let blanks = toml
        .lines()
        .filter(|line| line.contains("?\"") || line.contains("?)"));
    let mut report = InitReport {
        name,
        folder: folder.display().to_string(),
        workloads: Vec::new(),
        to_fill_in: blanks.map(str::trim).collect(),
        recorded,
        launch: None,
        activations: None,
    };
    // With nothing left to fill in, the task must read back.
    if report.to_fill_in.is_empty() {
        let task = globals.task(&report.folder)?;
        report.launch = task.rules.launch;
        report.activations = task.rules.activations;
        for Workload { name, weight, .. } in task.workloads {
            report.workloads.push(WeightedWorkload { name, weight });
        }
    }
    output::result(globals.json, &report, || report.for_people(&folder))?;
    Ok(Status::Done)
}

impl InitReport<'_> {
    fn for_people(&self, folder: &Path) -> String {
        let folder = output::shell_path(folder);
        let mut fields = Vec::new();
        if let Some(recording) = &self.recorded {
            let calls = text::count(recording.calls as usize, "call");
            let shapes = text::count(recording.distinct_shapes as usize, "shape");
            fields.push(("recorded", format!("{calls} of {shapes}")));
        }
        let workloads = self
            .workloads
            .iter()
            .map(|workload| format!("{} (weight {})", workload.name, workload.weight));
        fields.push(("workloads", text::join(workloads, "\n")));
        if let Some(recording) = &self.recorded {
            let ranges = recording.ranges.iter();
            let ranges =
                ranges.map(|size| format!("{} from {} to {}", size.name, size.min, size.max));
            fields.push(("ranges", text::join(ranges, "\n")));
            fields.push(("in place", recording.changed.join(", ")));
            let activations = self.activations.iter().flatten();
            fields.push(("activations", text::join(activations, ", ")));
            fields.push(("timed", timing_line(self.launch, recording.launch())));
            if recording.backward.is_some() {
                let note = "flow through it; both passes are judged and timed";
                fields.push(("gradients", note.into()));
            } else if recording.gradients {
                let note = "flow through it; only the forward pass is judged";
                fields.push(("gradients", note.into()));
            }
        }
        fields.push(("task", format!("{folder}/task.toml")));
        fields.push(("fill in", self.to_fill_in.join("\n")));
        fields.push(("next", format!("hone check {folder}\nhone run {folder}")));
        fields.retain(|(_, value)| !value.is_empty());
        output::fields(fields)
    }
}

/// How the task's calls are launched and why, and how to choose the other way.
fn timing_line(launch: Option<Method>, recorded: Option<Method>) -> String {
    let why = if launch == recorded {
        "as the script calls it"
    } else {
        "as you asked"
    };
    match launch {
        Some(Method::Eager) => format!(
            "eagerly, {why}, so the host's cost counts; for a CUDA graph, add `--rule launch=graph`"
        ),
        Some(Method::Graph) => {
            format!("in a CUDA graph, {why}; to count the host's cost, add `--rule launch=eager`")
        }
        None => String::new(),
    }
}
