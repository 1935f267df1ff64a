//! Keeps the baseline out of the package of a run from scratch.

use hone_core::{Candidate, Error, Files, Result, Task};
use hone_syntax::python::imported_modules;

use super::imports::Imports;
use super::spec::PackageSpec;

/// Removes from the task's own `files` all that reveal the baseline.
pub fn remove_baseline(files: &mut Files, task: &Task) {
    // In another format, the baseline is made from the reference, so every file may reveal it.
    if !task.is_in_our_format() {
        files.clear();
    }
    files.retain(|path, text| !task.baseline.files.contains_key(path) && !is_baseline(task, text));
}

/// The runtime learns from a Python baseline which settings a call may have. A Python kernel takes
/// the same ones, so it can replace the baseline for that purpose.
pub fn baseline_substitute<'a>(spec: &'a PackageSpec) -> Result<Option<&'a Candidate>> {
    let kernel = spec.kernels().find(|kernel| kernel.is_python());
    if kernel.is_none() && spec.task.script.is_some() && spec.signatures.len() > 1 {
        return Err(Error::input(
            "only the baseline tells the task's signatures apart, and the run was from scratch",
        ));
    }
    Ok(kernel.filter(|_| spec.task.baseline.is_python()))
}

/// Drops the baseline's modules and packages from `imports`. Any that a kernel imports become
/// requirements instead.
pub fn remove_baseline_imports(imports: &mut Imports, spec: &PackageSpec) {
    let task = spec.task;
    let copies = imports
        .files
        .iter()
        .filter(|(_, text)| is_baseline(task, text));
    let paths = task
        .baseline
        .files
        .keys()
        .chain(copies.map(|(path, _)| path));
    let hidden: Vec<String> = paths.map(|path| top_level_module(path)).collect();
    imports
        .files
        .retain(|path, _| !hidden.contains(&top_level_module(path)));
    for source in spec.kernels().flat_map(|kernel| kernel.files.values()) {
        let modules = imported_modules(source).into_iter().map(top_level_module);
        imports
            .required
            .extend(modules.filter(|module| hidden.contains(module)));
    }
}

/// Whether `text` is one of the baseline's files, to which the task may have added `hone:` lines.
fn is_baseline(task: &Task, text: &str) -> bool {
    let text = text.trim();
    !text.is_empty()
        && task
            .baseline
            .files
            .values()
            .any(|file| file.trim_start().starts_with(text))
}

/// `a`, from the path `a/b.py` or the module `a.b`.
fn top_level_module(name: &str) -> String {
    name.split(['.', '/']).next().unwrap_or_default().to_owned()
}
