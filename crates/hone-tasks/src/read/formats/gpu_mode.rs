//! GPU MODE: a `task.yml` that lists files and cases, around a `reference.py`.

use hone_core::task::{Format, Function, Workload};
use hone_core::{Candidate, Error, Files, Result, Target, Task, text};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::Parts;
use crate::read::folder::Folder;

const SUBMISSION: &str =
    "from reference import ref_kernel\n\n\ndef custom_kernel(data):\n    return ref_kernel(data)\n";

#[derive(Deserialize)]
struct TaskFile {
    files: Vec<File>,
    #[serde(default)]
    description: String,
    benchmarks: Vec<Map<String, Value>>,
    ranking_by: Option<String>,
    #[serde(default)]
    multi_gpu: bool,
}

#[derive(Deserialize)]
struct File {
    name: String,
    source: String,
}

pub fn read(folder: &Folder, file: &str, target: Target) -> Result<Task> {
    let refuse = |why: &str, hint: &str| Error::input(why).hint(hint).at(folder.shown(file));
    let described: TaskFile = serde_saphyr::from_str(&folder.text(file)?).map_err(|error| {
        refuse(
            text::first_line(&error.to_string()),
            "a GPU MODE task has `files` and `benchmarks`",
        )
    })?;
    if described.multi_gpu {
        return Err(refuse(
            "this task needs several GPUs at once",
            "hone judges kernels on one",
        ));
    }
    let mut code = Candidate {
        main: "reference.py".into(),
        files: Files::new(),
    };
    for File { name, source } in described
        .files
        .iter()
        .filter(|file| file.source != "@SUBMISSION@" && file.name != "eval.py")
    {
        code.write(name, folder.text(source)?)?;
    }
    if !["generate_input", "ref_kernel"]
        .iter()
        .all(|name| code.source().contains(name))
    {
        return Err(refuse(
            "it has no reference.py with `generate_input` and `ref_kernel`",
            "a task with an evaluator of its own needs a task.toml",
        ));
    }

    let mut cases = described.benchmarks;
    if described
        .ranking_by
        .as_deref()
        .is_none_or(|ranking| ranking == "last")
    {
        cases.drain(..cases.len().saturating_sub(1));
    }
    if !(1..=Task::MAX_WORKLOADS).contains(&cases.len()) {
        return Err(refuse(
            &format!("there must be 1 to {} benchmarks", Task::MAX_WORKLOADS),
            "check `benchmarks`",
        ));
    }
    let workload = |case: Map<String, Value>| {
        let name = text::join(
            case.iter().map(|(key, value)| format!("{key}={value}")),
            " ",
        );
        let sizes = case
            .iter()
            .filter(|(key, _)| *key != "seed")
            .filter_map(|(key, value)| Some((key.clone(), value.as_i64()?)));
        Workload::scripted(name, 1.0, sizes.collect(), case.into())
    };
    let parts = Parts {
        name: folder.name(),
        description: described.description.trim().to_owned(),
        format: Format::GpuMode,
        settings: json!({}),
        reference: Function {
            code,
            symbol: "ref_kernel".into(),
        },
        baseline: Function {
            code: Candidate::single("submission.py", SUBMISSION),
            symbol: "custom_kernel".into(),
        },
        workloads: cases.into_iter().map(workload).collect(),
    };
    Ok(parts.into_task(target))
}
