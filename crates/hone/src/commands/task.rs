use std::path::PathBuf;

use hone_core::task::Function;
use hone_core::{Blame, Candidate, Result, Task, directives, text};
use hone_judge::{Inspector, Wait};
use serde::Serialize;
use serde_json::{Value, json};

use super::Status;
use crate::options::Globals;
use crate::output;

/// Show a task as it was understood; needs no GPU and no compiler
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hone task softmax --target cuda")]
pub struct Args {
    /// A built-in task (matmul, softmax, or one of `hone task suite`), or a task's file or folder
    task: String,
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let inspector = Inspector::new(globals.python.clone())?;
    match hone_tasks::read::collection(&args.task) {
        Some(paths) => list(&paths, &inspector, globals)?,
        None => show(
            &InspectedTask::open(&args.task, &inspector, globals)?,
            globals,
        )?,
    }
    Ok(Status::Done)
}

/// A task whose script has been run as far as it can be without a device.
struct InspectedTask {
    task: Task,
    /// Why its shapes are not known yet.
    shapes_wait_because: Option<String>,
    missing_package: Option<String>,
}

impl InspectedTask {
    fn open(name: &str, inspector: &Inspector, globals: &Globals) -> Result<Self> {
        let mut inspected = Self {
            task: globals.task(name)?,
            shapes_wait_because: None,
            missing_package: None,
        };
        match inspector.inspect(&mut inspected.task)? {
            Some(Wait::ForTheRun(why)) => inspected.shapes_wait_because = Some(why),
            Some(Wait::ForPackage(package)) => inspected.missing_package = Some(package),
            None => {}
        }
        Ok(inspected)
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(why) = &self.shapes_wait_because {
            notes.push(format!(
                "its shapes will be known when it runs; without a device, {why}"
            ));
        }
        if let Some(package) = &self.missing_package {
            notes.push(format!("it cannot run until `{package}` is installed"));
        }
        notes
    }
}

fn show(inspected: &InspectedTask, globals: &Globals) -> Result<()> {
    let task = &inspected.task;
    let document = json!({
        "name": task.name,
        "description": task.description,
        "target": task.target,
        "precision": task.precision(),
        "hash": task.digest(),
        "format": task.format(),
        "rivals": Vec::from_iter(task.rivals.iter().map(|rival| &rival.name)),
        "shapes_wait_because": inspected.shapes_wait_because,
        "missing_package": inspected.missing_package,
        "origin": task.origin,
        "rules": task.rules,
        "backward": task.has_backward(),
        "baseline": kernel_json(&task.baseline),
        "start": task.start.as_ref().map(kernel_json),
        "reference": task.reference.as_ref().map(function_name),
        "generator": task.generator.as_ref().map(function_name),
        "args": Value::from_iter(task.params.iter().map(ToString::to_string)),
        "sizes": task.ranges,
        "workloads": task.workloads,
    });
    output::result(globals.json, &document, || {
        let notes = output::notes(&inspected.notes());
        format!("{}\n{}{notes}", fields(task), workload_table(task))
    })
}

fn header_lines(kernel: &Candidate) -> Vec<&str> {
    directives::lines(kernel.source())
        .map(|(_, line)| line)
        .collect()
}

fn kernel_json(kernel: &Candidate) -> Value {
    json!({
        "file": kernel.main,
        "files": Vec::from_iter(kernel.files.keys()),
        "header": header_lines(kernel),
    })
}

fn kernel_text(kernel: &Candidate) -> String {
    let others = kernel.files.keys().filter(|path| **path != kernel.main);
    let mut shown = text::join([&kernel.main].into_iter().chain(others), ", ");
    for line in header_lines(kernel) {
        shown += &format!("\n  {line}");
    }
    shown
}

fn function_name(function: &Function) -> String {
    format!("{}::{}", function.code.main, function.symbol)
}

fn fields(task: &Task) -> String {
    let title = format!("{} ({}, {})", task.name, task.target, task.precision());
    let ranges = task
        .ranges
        .iter()
        .map(|(name, range)| format!("{name}: {range}"));
    let reference = match &task.reference {
        Some(reference) => function_name(reference),
        None => "none: verdicts are relative to the baseline".into(),
    };
    let origin = task.origin.as_ref().map(ToString::to_string);
    let start = task.start.as_ref().map(kernel_text);
    let generator = task.generator.as_ref().map(function_name);
    let checker = task
        .checker
        .as_ref()
        .map(|checker| function_name(&checker.function));
    let backward = task
        .backward()
        .map(|_| "a call is both passes, and the arguments named `grad_` are their gradients");
    let rivals = task.rivals.iter().map(|rival| &rival.name);
    let include = task.include.iter().map(|folder| folder.display());
    let fields = [
        ("task", title),
        ("", task.description.clone()),
        ("arguments", text::join(&task.params, "\n")),
        ("may vary", text::join(ranges, "\n")),
        ("baseline", kernel_text(&task.baseline)),
        ("origin", origin.unwrap_or_default()),
        ("start", start.unwrap_or_default()),
        ("reference", reference),
        ("generator", generator.unwrap_or_default()),
        ("checker", checker.unwrap_or_default()),
        ("backward", backward.unwrap_or_default().to_owned()),
        ("rules", task.rules.sentences().join("\n")),
        ("rivals", text::join(rivals, ", ")),
        ("include", text::join(include, "\n")),
    ];
    output::fields(fields.into_iter().filter(|(_, value)| !value.is_empty()))
}

fn workload_table(task: &Task) -> String {
    let rows = task.workloads.iter().map(|workload| {
        let tensors = text::join(workload.tensors().map(|(_, arg, _)| arg), "\n");
        [
            workload.name.clone(),
            workload.weight.to_string(),
            text::size(workload.bytes()),
            tensors,
        ]
    });
    output::table(&["workload", "weight", "memory", "tensors"], rows)
}

/// One task of a folder of tasks.
#[derive(Serialize)]
struct ListedTask {
    path: String,
    #[serde(flatten)]
    state: ListedState,
}

#[derive(Serialize)]
#[serde(untagged)]
enum ListedState {
    Opens {
        name: String,
        workloads: usize,
        described: bool,
        missing_package: Option<String>,
    },
    Refused {
        error: String,
        hint: Option<String>,
    },
}

impl ListedState {
    fn for_people(&self) -> String {
        match self {
            Self::Refused { error, .. } => format!("refused: {}", text::first_line(error)),
            Self::Opens {
                described: true, ..
            } => "opens".into(),
            Self::Opens {
                missing_package, ..
            } => match missing_package {
                Some(package) => format!("opens, but cannot run until `{package}` is installed"),
                None => "opens; shapes wait until the run".into(),
            },
        }
    }
}

/// Prints each task of a folder, and whether it opens.
fn list(paths: &[PathBuf], inspector: &Inspector, globals: &Globals) -> Result<()> {
    let mut tasks = Vec::new();
    for path in paths {
        let path = path.display().to_string();
        let state = match InspectedTask::open(&path, inspector, globals) {
            Ok(inspected) => ListedState::Opens {
                workloads: inspected.task.workloads.len(),
                described: inspected.task.is_described(),
                name: inspected.task.name,
                missing_package: inspected.missing_package,
            },
            Err(error) if error.blame == Blame::Machine => return Err(error),
            Err(error) => ListedState::Refused {
                error: error.message,
                hint: error.hint,
            },
        };
        tasks.push(ListedTask { path, state });
    }
    output::result(globals.json, &tasks, || {
        let rows = tasks
            .iter()
            .map(|task| [task.path.clone(), task.state.for_people()]);
        let table = output::table(&[], rows);
        let opens = |task: &&ListedTask| matches!(task.state, ListedState::Opens { .. });
        let open = tasks.iter().filter(opens).count();
        format!(
            "{table}\n{open} of {} open",
            text::count(tasks.len(), "task")
        )
    })
}
