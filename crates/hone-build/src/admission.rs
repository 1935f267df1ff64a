//! Checking a candidate's files against the task's rules, given what this machine has installed.

use std::collections::BTreeSet;

use hone_core::dependency::Lookup;
use hone_core::{Candidate, Error, JudgeError, JudgeResult, Result, Task};

use crate::toolchain::Toolchain;

pub fn admit(
    toolchain: &Toolchain,
    gpu_architecture: &str,
    task: &Task,
    candidate: &Candidate,
) -> JudgeResult<()> {
    if let Some(reason) = candidate.unsuited_to(gpu_architecture) {
        let error = Error::input(reason).hint("write it for this GPU, and change its `arch`");
        return Err(JudgeError::build_failed(error));
    }
    task.require_differentiable(candidate)
        .map_err(JudgeError::build_failed)?;
    let mut lookup = Lookup::default();
    if let Some(command) = &task.build {
        lookup.skips_own_folder = command.iter().all(|word| word != "-I.");
    }
    if task.rules.libraries.is_some() && candidate.is_python() {
        let parts = candidate.parts().map_err(JudgeError::build_failed)?;
        let mut modules = task.baseline.modules();
        modules.extend(parts.iter().flat_map(|part| part.kernel.modules()));
        lookup.installed = installed_modules(toolchain, task, &modules)?;
    }
    task.rules
        .admit_with(candidate, &task.baseline, &lookup)
        .map_err(JudgeError::build_failed)
}

/// Returns those of `modules` that Python can import without the candidate's files.
fn installed_modules(
    toolchain: &Toolchain,
    task: &Task,
    modules: &BTreeSet<&str>,
) -> Result<BTreeSet<String>> {
    let mut installed = toolchain
        .interpreter()?
        .importable(modules, &task.include)?;
    // An included folder may itself be a package, over which the candidate's files are laid.
    let packages = task
        .include
        .iter()
        .filter(|folder| folder.join("__init__.py").is_file());
    installed.extend(packages.filter_map(|folder| Some(folder.file_name()?.to_str()?.to_owned())));
    Ok(installed)
}
