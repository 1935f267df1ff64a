//! Keeping the baseline out of the package of a run from scratch.

use hone_core::dependency::imported;
use hone_core::{Candidate, Error, Result, Task};

use super::Subject;
use super::imports::Imports;

/// Whether `text` is one of the baseline's files, to which the task may have added `hone:` lines.
pub fn is_baselines(task: &Task, text: &str) -> bool {
    let text = text.trim();
    !text.is_empty()
        && task
            .baseline
            .files
            .values()
            .any(|file| file.trim_start().starts_with(text))
}

/// A Python baseline shows the runtime which settings a call may have. A Python kernel takes the
/// same ones, so it stands in for that alone.
pub fn stand_in<'s>(subject: &'s Subject) -> Result<Option<&'s Candidate>> {
    let task = subject.order.task;
    let kernel = subject
        .parts
        .iter()
        .map(|part| &part.kernel)
        .find(|kernel| kernel.is_python());
    if kernel.is_none() && task.script.is_some() && subject.signatures.len() > 1 {
        return Err(Error::input(
            "only the baseline tells the task's signatures apart, and the run was from scratch",
        ));
    }
    Ok(kernel.filter(|_| task.baseline.is_python()))
}

/// The baseline's own modules and packages are not copied. Any that a kernel imports must be
/// installed.
pub fn leave_out(imports: &mut Imports, subject: &Subject) {
    let task = subject.order.task;
    let module = |path: &str| path.split(['.', '/']).next().unwrap_or_default().to_owned();
    let copies = imports
        .files
        .iter()
        .filter(|(_, text)| is_baselines(task, text))
        .map(|(path, _)| path);
    let own = Vec::from_iter(
        task.baseline
            .files
            .keys()
            .chain(copies)
            .map(|path| module(path)),
    );
    imports.files.retain(|path, _| !own.contains(&module(path)));
    let sources = subject
        .parts
        .iter()
        .flat_map(|part| part.kernel.files.values());
    imports.required.extend(
        sources
            .flat_map(|source| imported(source))
            .map(module)
            .filter(|name| own.contains(name)),
    );
}
