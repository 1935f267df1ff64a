//! What the formats whose code is Python have in common.

use hone_core::task::{Function, Script, Workload};
use hone_core::{Target, Task};
use serde_json::Value;

use super::torch_rivals;
use crate::entry::with_entry;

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
            backward: None,
        };
        Task {
            description: self.description,
            rivals: torch_rivals::of(&self.reference, target),
            script: Some(script),
            reference: Some(self.reference),
            ..Task::new(self.name, target, self.workloads, baseline)
        }
    }
}
