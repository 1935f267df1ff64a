//! KernelBench: one Python file with `Model`, `get_init_inputs` and `get_inputs`.

use hone_core::task::{Function, Script, Workload};
use hone_core::{Candidate, Result, Scope, Task};
use regex_lite::Regex;
use serde_json::json;

use super::format::TaskFormat;
use super::python_task::PythonTask;
use crate::folder::SourceFile;
use crate::target::TargetChoice;

const DEFINITIONS: [&str; 3] = ["class Model(", "def get_inputs", "def get_init_inputs"];

pub struct KernelBench;

impl TaskFormat for KernelBench {
    fn id(&self) -> &'static str {
        "kernelbench"
    }

    fn title(&self) -> &'static str {
        "KernelBench"
    }

    fn recognizes(&self, file: &SourceFile) -> Result<bool> {
        if file.extension() != "py" {
            return Ok(false);
        }
        let source = file.text()?;
        Ok(DEFINITIONS
            .iter()
            .all(|definition| source.contains(definition)))
    }

    fn read(&self, file: &SourceFile, target: TargetChoice) -> Result<Task> {
        let source = file.text()?;
        let class_name = Regex::new(r"\bModel\b").expect("it is valid");
        let solution = class_name.replace_all(&source, "ModelNew");
        let task = PythonTask {
            name: file.name.trim_end_matches(".py").to_owned(),
            description: String::new(),
            format_id: self.id(),
            settings: json!({}),
            baseline: Function {
                code: Candidate::single("model_new.py", solution),
                symbol: "ModelNew".into(),
            },
            reference: Function {
                code: Candidate::single("problem.py", source),
                symbol: "Model".into(),
            },
            workloads: vec![Workload::scripted(
                "default".into(),
                1.0,
                Scope::new(),
                json!({}),
            )],
        };
        Ok(task.into_task(target.resolve()))
    }

    fn is_task_file(&self, file: &SourceFile) -> bool {
        self.recognizes(file).unwrap_or(false)
    }

    fn declares_workloads(&self) -> bool {
        false
    }

    fn input_function<'a>(&self, script: &'a Script) -> Option<(&'a str, &'a str)> {
        Some((&script.provider.code.main, "get_inputs"))
    }
}
