use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hone_core::comparison::Method;
use hone_core::task::Workload;
use hone_core::{Error, Result, Target, Task, text};
use hone_judge::job::Terms;
use hone_remote::{Judge, Venue};
use hone_tasks::init::{self, Recording, Symbol};
use serde::Serialize;

use super::Status;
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

    // The preamble creates the folder, so it waits until drafting or recording has succeeded.
    let preamble = || init::preamble(&folder, &args.kernel, args.reference.as_ref());
    let hints = args.draft.hints(globals)?;
    let written = |recording: &Recording| -> Result<String> {
        Ok(preamble()? + &recording.write(&folder)? + &recording.rule_lines(&hints.rules))
    };
    let mut recorded = None;
    let mut toml = if args.command.is_empty() {
        let draft = init::draft(&args.kernel, &hints, &folder)?;
        preamble()? + &draft
    } else {
        let recording = recorded.insert(init::record(&args.kernel, &args.command)?);
        if globals.backward {
            recording.backward.get_or_insert(true.into());
        }
        written(recording)?
    };
    fs_err::write(folder.join("task.toml"), &toml)?;
    if let Some(recording) = &mut recorded {
        let mut audited = audit(&folder, recording, globals).await;
        // The forward pass may be sound, and nobody asked for more.
        if let Err(error) = &audited
            && !globals.backward
            && recording.backward.take().is_some()
        {
            let warning = format!("its backward pass cannot be judged: {}", error.message);
            toml = written(recording)?;
            fs_err::write(folder.join("task.toml"), &toml)?;
            audited = audit(&folder, recording, globals).await;
            if audited.is_ok() {
                output::warn(&warning);
            }
        }
        match audited {
            Ok(task) => toml += &recording.activation_lines(&task, &hints.rules),
            Err(error) => return Err(set_aside(&folder, error)?),
        }
        fs_err::write(folder.join("task.toml"), &toml)?;
    }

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

fn task_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    ["task.toml"]
        .into_iter()
        .chain(Recording::FILES)
        .map(|file| folder.join(file))
}

/// Audits a recorded task as `hone check` would, on the machine and with the Python that have just
/// run the script. Returns the task with its arguments described.
async fn audit(folder: &Path, recording: &Recording, globals: &Globals) -> Result<Arc<Task>> {
    let mut task = globals.task(&folder.display().to_string())?;
    if task.target == Target::Cuda {
        task.target = hone_tasks::read::default_target();
    }
    let python = globals.python.as_ref().unwrap_or(&recording.python);
    let terms = Terms {
        python: Some(python.clone()),
        one_job: true,
        no_race: true,
        ..Terms::default()
    };
    let judge = Judge::open(task, terms, Venue::default()).await?;
    Ok(Arc::clone(judge.task()))
}

/// Renames the files of a task that does not open, so that they can be mended and do not block
/// another try.
fn set_aside(folder: &Path, mut error: Error) -> Result<Error> {
    for path in task_files(folder) {
        fs_err::rename(&path, path.with_added_extension("failed"))?;
    }
    error.message = format!("the recorded task does not open: {}", error.message);
    let kept = format!(
        "its files are in {}, with `.failed` after their names",
        folder.display()
    );
    let hint = text::join(error.hint.iter().chain([&kept]), "\n");
    Ok(error.hint(hint))
}
