//! The tasks of the repository's `tasks/` folder, embedded in the binary.

use std::path::Path;

use include_dir::{Dir, include_dir};

pub const TASK_FILE: &str = "task.toml";

static TASKS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../tasks");

/// Returns the built-in tasks' names in order, such as `softmax` and `suite/rope`.
pub fn names() -> Vec<String> {
    let mut names: Vec<String> = TASKS
        .dirs()
        .flat_map(|folder| folder.dirs().chain([folder]))
        .map(Dir::path)
        .filter(|folder| TASKS.contains(folder.join(TASK_FILE)))
        .map(|folder| folder.display().to_string())
        .collect();
    names.sort();
    names
}

pub fn file(path: &Path) -> Option<&'static [u8]> {
    Some(TASKS.get_file(path)?.contents())
}
