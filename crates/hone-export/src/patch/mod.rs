//! What a run's winner changes in the user's own files, for both `change.patch` and `--in-place`.
//!
//! Code that replaces the user's must be right wherever theirs was. So a kernel replaces it only if
//! it has been shown to be as general. Any other kernel goes into a file of its own, behind a guard
//! that lets only verified calls through, or else the patch is refused.

mod c;
mod constants;
mod file_path;
mod inputs;
mod launch_lines;
mod python;

use hone_core::{Error, Language, Result, Task};

use self::inputs::PatchInputs;
pub use self::inputs::{Change, Winner, users_files};
pub use self::launch_lines::with_launch_of;
pub use self::python::{check_stateless, guard_caveat, without_the_scripts_work};

/// The error says why the user's code cannot be changed.
pub fn of(task: &Task, winner: &Winner) -> Result<Change> {
    let kernel = winner.kernel;
    if !task.is_in_our_format() {
        return Err(Error::input(
            "the task is in another format, whose own file `hone solution` writes",
        ));
    }
    if kernel.language() != task.baseline.language() {
        return Err(Error::input("the kernel is in another language"));
    }
    if !kernel.branches()?.is_empty() {
        return Err(Error::input("the kernel dispatches by size"));
    }
    let inputs = PatchInputs::new(task, winner)?;
    match kernel.language()? {
        Language::Python => python::change(&inputs),
        Language::C | Language::Cpp | Language::Cuda => c::change(&inputs),
        Language::Ptx | Language::Other => Err(Error::input(
            "only C, C++, CUDA and Python files are patched",
        )),
    }
}

/// A file's bytes as text that can be written back unchanged.
pub fn editable<'a>(path: &str, bytes: &'a [u8]) -> Result<&'a str> {
    str::from_utf8(bytes)
        .map_err(|_| Error::input(format!("`{path}` is not UTF-8")).hint("save it as UTF-8"))
}

#[cfg(test)]
mod tests;
