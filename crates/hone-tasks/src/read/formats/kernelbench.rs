//! KernelBench: one Python file with `Model`, `get_init_inputs` and `get_inputs`.

use hone_core::task::{Format, Function, Workload};
use hone_core::{Candidate, Result, Scope, Target, Task};
use regex_lite::Regex;
use serde_json::json;

use super::Parts;
use crate::read::folder::Folder;

pub fn is_kernelbench(source: &str) -> bool {
    ["class Model(", "def get_inputs", "def get_init_inputs"]
        .iter()
        .all(|definition| source.contains(definition))
}

pub fn read(folder: &Folder, file: &str, target: Target) -> Result<Task> {
    let source = folder.text(file)?;
    let solution = Regex::new(r"\bModel\b")
        .expect("it is valid")
        .replace_all(&source, "ModelNew");
    let parts = Parts {
        name: file.trim_end_matches(".py").to_owned(),
        description: String::new(),
        format: Format::KernelBench,
        settings: json!({}),
        baseline: Function {
            code: Candidate::single("model_new.py", solution),
            symbol: "ModelNew".into(),
        },
        reference: Function {
            code: Candidate::single("problem.py", source.as_str()),
            symbol: "Model".into(),
        },
        workloads: vec![Workload::scripted(
            "default".into(),
            1.0,
            Scope::new(),
            json!({}),
        )],
    };
    Ok(parts.into_task(target))
}
