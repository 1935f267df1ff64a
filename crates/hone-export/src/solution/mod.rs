//! A kernel as a solution file for the benchmark that its task came from.

pub mod gpu_mode;
mod guard;
pub mod kernelbench;
mod python_text;
mod source;
pub mod trace;

use hone_core::task::Script;
use hone_core::{Candidate, DeviceFacts, Result, Task};
use serde_json::Value;

use crate::errors::unexportable;

pub struct SolutionRequest<'a> {
    /// A run's task, whose workloads have been described.
    pub task: &'a Task,
    pub kernel: &'a Candidate,
    /// What `triton.autotune` chose when the kernel was judged.
    pub pins: Option<&'a Value>,
    /// The device that the kernel was judged on.
    pub device: &'a DeviceFacts,
    pub author: &'a str,
    /// Whether calls that were not verified go to the reference.
    pub is_guarded: bool,
}

pub struct Solution {
    /// The benchmark's usual name for such a file.
    pub file_name: &'static str,
    pub text: String,
    /// The reasons for which the benchmark's own service would refuse the file.
    pub objections: Vec<String>,
}

impl<'a> SolutionRequest<'a> {
    pub(crate) fn script(&self) -> Result<&'a Script> {
        let script = self.task.script.as_ref();
        script.ok_or_else(|| unexportable("this run's task is no benchmark's problem"))
    }
}
