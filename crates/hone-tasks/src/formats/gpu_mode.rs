//! GPU MODE: a `task.yml` that lists files and cases, around a `reference.py`.

use hone_core::task::{Function, Script, Workload};
use hone_core::{Candidate, Files, Result, Task, text};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::format::TaskFormat;
use super::python_task::PythonTask;
use crate::folder::SourceFile;
use crate::target::TargetChoice;

const SUBMISSION: &str =
    "from reference import ref_kernel\n\n\ndef custom_kernel(data):\n    return ref_kernel(data)\n";

/// The keyword arguments of one call of `generate_input`.
type Benchmark = Map<String, Value>;

#[derive(Deserialize)]
struct TaskYaml {
    files: Vec<ListedFile>,
    #[serde(default)]
    description: String,
    benchmarks: Vec<Benchmark>,
    ranking_by: Option<String>,
    #[serde(default)]
    multi_gpu: bool,
}

#[derive(Deserialize)]
struct ListedFile {
    name: String,
    source: String,
}

pub struct GpuMode;

impl TaskFormat for GpuMode {
    fn id(&self) -> &'static str {
        "gpu_mode"
    }

    fn title(&self) -> &'static str {
        "GPU MODE"
    }

    fn recognizes(&self, file: &SourceFile) -> Result<bool> {
        Ok(matches!(file.extension(), "yml" | "yaml"))
    }

    fn read(&self, file: &SourceFile, target: TargetChoice) -> Result<Task> {
        let yaml: TaskYaml = serde_saphyr::from_str(&file.text()?).map_err(|error| {
            let hint = "a GPU MODE task has `files` and `benchmarks`";
            file.mistake(text::first_line(&error.to_string()), hint)
        })?;
        if yaml.multi_gpu {
            return Err(file.mistake(
                "this task needs several GPUs at once",
                "hone judges kernels on one",
            ));
        }
        let reference = yaml.reference(file)?;
        let benchmarks = yaml.ranked_benchmarks();
        if !(1..=Task::MAX_WORKLOADS).contains(&benchmarks.len()) {
            let message = format!("there must be 1 to {} benchmarks", Task::MAX_WORKLOADS);
            return Err(file.mistake(message, "check `benchmarks`"));
        }
        let task = PythonTask {
            name: file.folder.name(),
            description: yaml.description.trim().to_owned(),
            format_id: self.id(),
            settings: json!({}),
            reference,
            baseline: Function {
                code: Candidate::single("submission.py", SUBMISSION),
                symbol: "custom_kernel".into(),
            },
            workloads: benchmarks.iter().map(workload).collect(),
        };
        Ok(task.into_task(target.resolve()))
    }

    fn file_in_folder(&self) -> Option<&'static str> {
        Some("task.yml")
    }

    fn input_function<'a>(&self, script: &'a Script) -> Option<(&'a str, &'a str)> {
        Some((&script.provider.code.main, "generate_input"))
    }

    fn passes_inputs_as_one(&self) -> bool {
        true
    }
}

impl TaskYaml {
    fn reference(&self, file: &SourceFile) -> Result<Function> {
        let mut code = Candidate {
            main: "reference.py".into(),
            files: Files::new(),
        };
        for ListedFile { name, source } in &self.files {
            if source != "@SUBMISSION@" && name != "eval.py" {
                code.write(name, file.folder.text(source)?)?;
            }
        }
        if !code.source().contains("generate_input") || !code.source().contains("ref_kernel") {
            return Err(file.mistake(
                "it has no reference.py with `generate_input` and `ref_kernel`",
                "a task with an evaluator of its own needs a task.toml",
            ));
        }
        Ok(Function {
            code,
            symbol: "ref_kernel".into(),
        })
    }

    /// Returns the benchmarks that the leaderboard ranks by.
    fn ranked_benchmarks(&self) -> &[Benchmark] {
        match self.ranking_by.as_deref() {
            None | Some("last") => &self.benchmarks[self.benchmarks.len().saturating_sub(1)..],
            Some(_) => &self.benchmarks,
        }
    }
}

fn workload(benchmark: &Benchmark) -> Workload {
    let settings = benchmark
        .iter()
        .map(|(key, value)| format!("{key}={value}"));
    let sizes = benchmark
        .iter()
        .filter(|(key, _)| *key != "seed")
        .filter_map(|(key, value)| Some((key.clone(), value.as_i64()?)));
    Workload::scripted(
        text::join(settings, " "),
        1.0,
        sizes.collect(),
        benchmark.clone().into(),
    )
}
