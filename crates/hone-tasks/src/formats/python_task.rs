//! What the formats whose code is Python have in common.

use hone_core::task::{Function, Rival, Script, Workload};
use hone_core::{Candidate, Target, Task};
use serde_json::Value;

/// What a format's reader finds in a task's files.
pub struct PythonTask {
    pub name: String,
    pub description: String,
    pub format_id: &'static str,
    /// Passed to the format's Python adapter.
    pub settings: Value,
    pub reference: Function,
    /// The reference, written as the format's solutions are.
    pub baseline: Function,
    pub workloads: Vec<Workload>,
}

impl PythonTask {
    pub fn into_task(self, target: Target) -> Task {
        let baseline = with_entry(&self.baseline.code, &self.baseline.symbol);
        let script = Script {
            format: self.format_id.into(),
            settings: self.settings,
            provider: self.reference.clone(),
            precision: None,
        };
        Task {
            description: self.description,
            rivals: vec![torch_compile_rival(&self.reference)],
            script: Some(script),
            reference: Some(self.reference),
            ..Task::new(self.name, target, self.workloads, baseline)
        }
    }
}

/// Returns `code` with a header that names `symbol` in place of any other entry.
pub fn with_entry(code: &Candidate, symbol: &str) -> Candidate {
    let lines = code
        .source()
        .lines()
        .filter(|line| !line.contains("hone: entry"));
    code.with_source(lines.flat_map(|line| [line, "\n"]).collect())
        .with_header_lines(&format!("// hone: entry = {symbol}\n"))
}

/// Applies torch.compile to a function, or to a module's `forward`, separately for each shape.
pub fn torch_compile_rival(Function { code, symbol }: &Function) -> Rival {
    let source = format!(
        "{original}\n{helper}\nif isinstance({symbol}, type):\n    \
         {symbol}.forward = _compiled({symbol}.forward)\nelse:\n    \
         {symbol} = _compiled({symbol})\n",
        original = code.source(),
        helper = include_str!("../../templates/compiled.py"),
    );
    Rival {
        name: "torch.compile".into(),
        kernel: with_entry(&code.with_source(source), symbol),
    }
}
