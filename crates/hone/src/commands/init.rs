use std::ffi::OsString;
use std::path::{Path, PathBuf};

use hone_core::{Error, Result, Target, text};
use hone_judge::job::Terms;
use hone_remote::{Judge, Venue};
use hone_tasks::init::{self, Recording, Symbol};
use serde_json::json;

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

pub async fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    if !args.kernel.is_python() && !args.command.is_empty() {
        return Err(Error::input("only a Python kernel's calls can be recorded")
            .hint("give its shapes with `--arg` and `--sizes`"));
    }
    let folder = args
        .output
        .clone()
        .unwrap_or_else(|| format!("{}-task", args.kernel.bare_name()).into());
    if let Some(taken) = task_files(&folder).find(|path| path.exists()) {
        return Err(
            Error::input(format!("{} is there already", taken.display()))
                .hint("remove it, or name another folder with `-o`"),
        );
    }
    let opening = || init::opening_lines(&folder, &args.kernel, args.reference.as_ref());
    let (toml, recording) = if args.command.is_empty() {
        let rest = init::draft(&args.kernel, &args.draft.answers(globals)?, &folder)?;
        (opening()? + &rest, None)
    } else {
        let recording = init::record(&args.kernel, &args.command)?;
        (opening()? + &recording.write(&folder)?, Some(recording))
    };
    fs_err::write(folder.join("task.toml"), &toml)?;
    if let Some(recording) = &recording
        && let Err(error) = open(&folder, recording, globals).await
    {
        return Err(set_aside(&folder, error)?);
    }

    let blanks: Vec<&str> = toml
        .lines()
        .filter(|line| line.contains("?\"") || line.contains("?)"))
        .map(str::trim)
        .collect();
    // With nothing left to fill in, it must read back.
    let task = blanks
        .is_empty()
        .then(|| globals.task(&folder.display().to_string()))
        .transpose()?;
    let workloads = task.iter().flat_map(|task| &task.workloads);
    let report = json!({
        "name": args.kernel.bare_name(),
        "folder": folder.display().to_string(),
        "workloads": Vec::from_iter(workloads.clone().map(|workload| json!({ "name": workload.name, "weight": workload.weight }))),
        "to_fill_in": blanks,
        "recorded": recording,
    });
    output::result(globals, &report, || {
        let folder = output::typed(&folder);
        let of_recording =
            |say: fn(&Recording) -> String| recording.as_ref().map(say).unwrap_or_default();
        let fields = [
            (
                "recorded",
                of_recording(|seen| {
                    format!(
                        "{} of {}",
                        text::count(seen.calls as usize, "call"),
                        text::count(seen.distinct_shapes as usize, "shape")
                    )
                }),
            ),
            (
                "workloads",
                text::join(
                    workloads
                        .map(|workload| format!("{} (weight {})", workload.name, workload.weight)),
                    "\n",
                ),
            ),
            ("in place", of_recording(|seen| seen.changed.join(", "))),
            (
                "gradients",
                of_recording(|seen| {
                    if seen.gradients {
                        "flow through it; only the forward pass is judged"
                    } else {
                        ""
                    }
                    .into()
                }),
            ),
            ("task", format!("{folder}/task.toml")),
            ("fill in", blanks.join("\n")),
            ("next", format!("hone check {folder}\nhone run {folder}")),
        ];
        output::fields(fields.into_iter().filter(|(_, value)| !value.is_empty()))
    })?;
    Ok(Status::Done)
}

fn task_files(folder: &Path) -> impl Iterator<Item = PathBuf> {
    ["task.toml"]
        .into_iter()
        .chain(Recording::FILES)
        .map(|file| folder.join(file))
}

/// Audits a recorded task as `hone check` would, on the machine and with the Python that have just
/// run the script.
async fn open(folder: &Path, recording: &Recording, globals: &Globals) -> Result<()> {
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
    Judge::open(task, terms, Venue::default()).await?;
    Ok(())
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
