//! Listing a folder of tasks.

use std::path::{Path, PathBuf};

use super::task::task_file_in;
use crate::built_in;
use crate::folder::{SourceFile, SourceFolder, entries_of};
use crate::formats::FORMATS;

/// Returns every task below `name` in order, or `None` if that is not a folder of tasks.
pub fn collection(name: &str) -> Option<Vec<PathBuf>> {
    let folder = Path::new(name);
    if name.is_empty() || task_file_in(folder).is_some() {
        return None;
    }
    let mut tasks = Vec::new();
    if SourceFolder::built_in(name).is_none() {
        add_tasks_below(folder, &mut tasks);
    }
    if tasks.is_empty() {
        let built_in = built_in::names().into_iter().map(PathBuf::from);
        tasks.extend(built_in.filter(|task| task.parent() == Some(folder)));
    }
    tasks.sort_by_cached_key(|path| {
        (
            path.parent().map(Path::to_owned),
            leading_number(path),
            path.clone(),
        )
    });
    (!tasks.is_empty()).then_some(tasks)
}

fn add_tasks_below(folder: &Path, tasks: &mut Vec<PathBuf>) {
    for entry in entries_of(folder) {
        if entry.file_name().as_encoded_bytes().starts_with(b".") {
            continue;
        }
        let path = entry.path();
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        let is_task = if is_folder {
            task_file_in(&path).is_some()
        } else {
            is_task_file(&path)
        };
        if is_task {
            tasks.push(path);
        } else if is_folder && !is_run_repository(&path) {
            add_tasks_below(&path, tasks);
        }
    }
}

fn is_task_file(path: &Path) -> bool {
    SourceFile::on_disk(path)
        .is_ok_and(|file| FORMATS.iter().any(|format| format.is_task_file(&file)))
}

/// A run's repository holds kernels that look like tasks.
fn is_run_repository(folder: &Path) -> bool {
    folder.join(".git/hone-run").exists()
}

/// Sorting by this puts `2_a` before `10_b`.
fn leading_number(path: &Path) -> Option<u32> {
    path.file_name()?.to_str()?.split('_').next()?.parse().ok()
}
