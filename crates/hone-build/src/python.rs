//! Python "builds": the files and the entry that the Python host is sent.

use hone_core::task::{Format, Workload};
use hone_core::{Candidate, Files, Task};
use serde::Serialize;
use serde_json::{Value, json};

/// How the Python host runs a function.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum PythonRole {
    /// As it is written.
    Kernel,
    /// With its floating tensors widened to float64.
    Float64,
    /// As the task's custom checker.
    Checker,
}

/// What the Python host is told of a program, whatever the workload.
#[derive(Clone, Serialize)]
pub struct PythonEntry {
    symbol: String,
    #[serde(rename = "purpose")]
    role: PythonRole,
    script: Option<AdapterSettings>,
}

#[derive(Clone, Serialize)]
struct AdapterSettings {
    format: Format,
    settings: Value,
}

impl PythonEntry {
    pub fn new(task: &Task, symbol: &str, role: PythonRole) -> Self {
        let script = task.script.as_ref().map(|script| AdapterSettings {
            format: task.format(),
            settings: script.settings.clone(),
        });
        Self {
            symbol: symbol.to_owned(),
            role,
            script,
        }
    }

    /// Returns the message that binds this entry to `workload`.
    pub fn for_workload(&self, workload: &Workload) -> Value {
        let scripted = workload.scripted.as_ref();
        let mut message = json!(self);
        message["plan"] = json!(scripted.map(|scripted| &scripted.plan));
        message["case"] = json!(scripted.map(|scripted| &scripted.case));
        message["precision"] = json!(workload.precision);
        message
    }
}

/// Packs `code` into one text, laid over the files of the task's script so that it can import them.
pub fn bundle(task: &Task, code: &Candidate) -> String {
    let mut files = match &task.script {
        Some(script) => script.importable_files(),
        None => Files::new(),
    };
    files.extend(code.files.clone());
    json!({ "main": code.main, "files": files, "include": task.include }).to_string()
}
