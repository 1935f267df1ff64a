//! Finding a task's file, and the format that reads it.

use std::path::Path;

use hone_core::{Error, Language, Result, Target, Task, text};

use crate::built_in::{self, TASK_FILE};
use crate::folder::{SourceFile, SourceFolder};
use crate::formats::{FORMATS, TaskFormat, TaskToml};
use crate::target::TargetChoice;

/// Reads the task `name`: a built-in task, a file in any format, or a folder that holds one.
///
/// If the task allows either target and none is `requested`, it gets CUDA if this machine has a GPU
/// or if the task `is_remote`.
pub fn task(name: &str, requested: Option<Target>, is_remote: bool) -> Result<Task> {
    let file = find_file(name)?;
    let format = format_of(&file, name)?;
    let task = format.read(
        &file,
        TargetChoice {
            requested,
            is_remote,
        },
    )?;
    Ok(task.with_printable_names())
}

/// Returns the name of the file that makes `folder` one task.
pub(super) fn task_file_in(folder: &Path) -> Option<&'static str> {
    FORMATS
        .iter()
        .filter_map(|format| format.file_in_folder())
        .find(|file| folder.join(file).is_file())
}

fn find_file(name: &str) -> Result<SourceFile> {
    let path = Path::new(name);
    if let Some(file) = task_file_in(path) {
        return Ok(SourceFolder::on_disk(path)?.into_file(file));
    }
    if let Some(folder) = SourceFolder::built_in(name) {
        return Ok(folder.into_file(TASK_FILE));
    }
    if path.is_file() {
        return SourceFile::on_disk(path);
    }
    if path.is_dir() {
        let message = format!("there is no {TASK_FILE} in `{name}`");
        return Err(Error::input(message).hint("docs/reference/tasks.md shows how to write one"));
    }
    if name.contains("::") {
        let message = format!("`{name}` is a function, and nothing says what it is called with");
        return Err(Error::input(message).hint(format!("`hone init {name}` makes a task of it")));
    }
    let error = text::unknown("task", name, built_in::names());
    let nearest = error.hint.clone().unwrap_or_default();
    Err(error.hint(format!(
        "{nearest}\nor give the path of a {TASK_FILE}, or of its folder"
    )))
}

fn format_of(file: &SourceFile, name: &str) -> Result<&'static dyn TaskFormat> {
    for format in FORMATS {
        if format.recognizes(file)? {
            return Ok(*format);
        }
    }
    if Language::of(&file.name).is_ok() {
        let hint = format!(
            "a task comes before its kernel; if there is none, `hone init {name}::FUNCTION` makes one"
        );
        return Err(Error::input(format!("`{name}` is a kernel, not a task")).hint(hint));
    }
    // A `task.toml` may have any other name.
    Ok(&TaskToml)
}

#[cfg(test)]
mod tests {
    use hone_fs::files::write_whole;

    use super::*;

    const DEFINITION: &str = r#"{"name": "a", "axes": {"n": {"type": "var"}}, "outputs": {},
        "inputs": {"x": {"shape": ["n"], "dtype": "float32"}}, "reference": "def run(x): pass"}"#;

    fn read_among(files: &[(&str, &str)], name: &str) -> Task {
        let folder = tempfile::tempdir().unwrap();
        for (path, text) in files {
            write_whole(&folder.path().join(path), text).unwrap();
        }
        task(folder.path().join(name).to_str().unwrap(), None, true).unwrap()
    }

    #[test]
    fn where_its_workloads_are_decides_a_definitions_format() {
        let beside = [
            ("definition.json", DEFINITION),
            ("workload.jsonl", r#"{"axes": {"n": 8}}"#),
        ];
        let task = read_among(&beside, "");
        assert_eq!(task.format().as_str(), "sol_execbench");
        assert_eq!(task.workloads[0].name, "n=8");

        let traces = [12, 12, 20].map(|n| format!(r#"{{"workload": {{"axes": {{"n": {n}}}}}}}"#));
        let data_set = [
            ("definitions/norm/a.json", DEFINITION),
            ("workloads/norm/a.jsonl", &traces.join("\n")),
        ];
        let task = read_among(&data_set, "definitions/norm/a.json");
        assert_eq!(task.format().as_str(), "flashinfer");
        assert_eq!(task.workloads[0].weight, 2.0);
        assert_eq!(task.ranges["n"].to_string(), "12 to 20, in multiples of 4");
    }
}
