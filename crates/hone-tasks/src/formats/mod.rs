//! The task formats: `task.toml`, and other people's formats, which are read unchanged.
//!
//! To add one, implement [`TaskFormat`] in a new file here and list it in [`FORMATS`]. The Python
//! class that makes its inputs goes in a new file in `python/hone_tasks/formats/`.
//! `kernelbench.rs` and `kernelbench.py` are the shortest example.

mod format;
mod gpu_mode;
mod kernelbench;
mod python_task;
mod task_toml;
mod torch_rivals;
mod trace;

use hone_core::task::Script;
use hone_core::{Result, text};

pub use self::format::TaskFormat;
pub(crate) use self::task_toml::TaskToml;

/// A file is read by the first format that recognizes it. `TaskToml`, `GpuMode` and `FlashInfer`
/// claim every TOML, YAML and JSON file, so a new format in one of those goes before them.
pub(crate) const FORMATS: &[&dyn TaskFormat] = &[
    &TaskToml,
    &kernelbench::KernelBench,
    &gpu_mode::GpuMode,
    &trace::SolExecBench,
    &trace::FlashInfer,
];

/// Returns the format that `script` was read from.
pub fn of(script: &Script) -> Result<&'static dyn TaskFormat> {
    let id = script.format.as_str();
    let found = FORMATS.iter().find(|format| format.id() == id);
    found.copied().ok_or_else(|| {
        text::unknown("task format", id, FORMATS.iter().map(|format| format.id()))
            .hint("a newer hone may have stored this task")
    })
}
