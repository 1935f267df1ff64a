use hone_core::task::{Format, Function};
use hone_core::{Candidate, Result, Task, text};
use hone_judge::{Inspector, Wait};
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
    if let Some(paths) = hone_tasks::read::collection(&args.task) {
        return list(&paths, &inspector, globals);
    }
    let mut task = globals.task(&args.task)?;
    let (shapes_wait, missing_package) = told_apart(inspector.inspect(&mut task)?);
    let kernel = |kernel: &Candidate| {
        let header =
            Vec::from_iter(hone_core::directives::lines(kernel.source()).map(|(_, line)| line));
        json!({ "file": kernel.main, "files": Vec::from_iter(kernel.files.keys()), "header": header })
    };
    let shown = json!({
        "name": task.name,
        "description": task.description,
        "target": task.target,
        "precision": task.precision(),
        "hash": task.digest(),
        "format": task.script.as_ref().map_or(Format::Own, |script| script.format),
        "rivals": Vec::from_iter(task.rivals.iter().map(|rival| &rival.name)),
        "shapes_wait_because": shapes_wait,
        "missing_package": missing_package,
        "origin": task.origin,
        "rules": task.rules,
        "baseline": kernel(&task.baseline),
        "start": task.start.as_ref().map(kernel),
        "reference": task.reference.as_ref().map(function),
        "generator": task.generator.as_ref().map(function),
        "args": Value::from_iter(task.params.iter().map(ToString::to_string)),
        "sizes": task.ranges,
        "workloads": task.workloads,
    });
    output::result(globals, &shown, || {
        let waiting = shapes_wait
            .iter()
            .map(|why| format!("its shapes will be known when it runs; without a device, {why}"));
        let missing = missing_package
            .iter()
            .map(|package| format!("it cannot run until `{package}` is installed"));
        for_people(&task) + &output::notes(&Vec::from_iter(waiting.chain(missing)))
    })?;
    Ok(Status::Done)
}

fn told_apart(wait: Option<Wait>) -> (Option<String>, Option<String>) {
    match wait {
        Some(Wait::ForTheRun(why)) => (Some(why), None),
        Some(Wait::ForPackage(package)) => (None, Some(package)),
        None => (None, None),
    }
}

/// Each task of a folder, and whether it opens.
fn list(paths: &[std::path::PathBuf], inspector: &Inspector, globals: &Globals) -> Result<Status> {
    let mut tasks = Vec::new();
    for path in paths.iter().map(|path| path.display().to_string()) {
        let opened = globals
            .task(&path)
            .and_then(|mut task| inspector.inspect(&mut task).map(|wait| (task, wait)));
        tasks.push(match opened {
            Ok((task, wait)) => json!({
                "path": path,
                "name": task.name,
                "workloads": task.workloads.len(),
                "described": task.is_described(),
                "missing_package": told_apart(wait).1,
            }),
            Err(error) if error.blame == hone_core::Blame::Machine => return Err(error),
            Err(error) => json!({ "path": path, "error": error.message, "hint": error.hint }),
        });
    }
    output::result(globals, &tasks, || {
        let state = |task: &Value| match (task["error"].as_str(), task["described"] == true) {
            (Some(error), _) => format!("refused: {}", text::first_line(error)),
            (None, true) => "opens".to_owned(),
            (None, false) => match task["missing_package"].as_str() {
                Some(package) => format!("opens, but cannot run until `{package}` is installed"),
                None => "opens; shapes wait until the run".to_owned(),
            },
        };
        let rows = tasks.iter().map(|task| {
            [
                task["path"].as_str().unwrap_or_default().to_owned(),
                state(task),
            ]
        });
        let opening = tasks
            .iter()
            .filter(|task| task.get("error").is_none())
            .count();
        format!(
            "{}\n{opening} of {} open",
            output::table(&[], rows),
            text::count(tasks.len(), "task")
        )
    })?;
    Ok(Status::Done)
}

fn function(function: &Function) -> String {
    format!("{}::{}", function.code.main, function.symbol)
}

fn for_people(task: &Task) -> String {
    let kernel = |kernel: &Candidate| {
        let others = kernel.files.keys().filter(|path| **path != kernel.main);
        let header =
            hone_core::directives::lines(kernel.source()).map(|(_, line)| format!("\n  {line}"));
        text::join([&kernel.main].into_iter().chain(others), ", ") + &header.collect::<String>()
    };
    let ranges = task
        .ranges
        .iter()
        .map(|(name, range)| format!("{name}: {range}"));
    let fields = [
        (
            "task",
            format!("{} ({}, {})", task.name, task.target, task.precision()),
        ),
        ("", task.description.clone()),
        ("arguments", text::join(&task.params, "\n")),
        ("may vary", text::join(ranges, "\n")),
        ("baseline", kernel(&task.baseline)),
        (
            "origin",
            task.origin
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default(),
        ),
        ("start", task.start.as_ref().map(kernel).unwrap_or_default()),
        (
            "reference",
            task.reference.as_ref().map_or(
                "none: verdicts are relative to the baseline".into(),
                function,
            ),
        ),
        (
            "generator",
            task.generator.as_ref().map(function).unwrap_or_default(),
        ),
        (
            "checker",
            task.checker
                .as_ref()
                .map(|checker| function(&checker.function))
                .unwrap_or_default(),
        ),
        ("rules", task.rules.sentences().join("\n")),
        (
            "rivals",
            text::join(task.rivals.iter().map(|rival| &rival.name), ", "),
        ),
        (
            "include",
            text::join(task.include.iter().map(|folder| folder.display()), "\n"),
        ),
    ];
    let workloads = task.workloads.iter().map(|workload| {
        let tensors = text::join(workload.tensors().map(|(_, arg, _)| arg), "\n");
        [
            workload.name.clone(),
            workload.weight.to_string(),
            text::size(workload.bytes()),
            tensors,
        ]
    });
    let fields = output::fields(fields.into_iter().filter(|(_, value)| !value.is_empty()));
    format!(
        "{fields}\n{}",
        output::table(&["workload", "weight", "memory", "tensors"], workloads)
    )
}
