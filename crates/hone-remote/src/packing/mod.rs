//! Packing a task for another machine, with only what it needs of its `include` folders. Such a
//! folder may be a whole checkout, with much that is private.

mod files;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hone_core::task::Blob;
use hone_core::{Candidate, Result, Task};
use hone_judge::archive::{Folder, MAX_FILES, MAX_FOLDER_BYTES, TaskArchive};

use self::search::IncludeSearch;

/// The kernels that the remote machine will be given.
#[derive(Clone, Copy)]
pub enum Kernels<'k> {
    /// The task's own, and these.
    Known(&'k [&'k Candidate]),
    /// They have yet to be written, and may use any source file.
    Any,
}

/// Packs the task with what these kernels need of its `include` folders.
pub fn pack(task: Arc<Task>, kernels: Kernels) -> Result<TaskArchive> {
    let folders = collect(search_for(&task, kernels), &task.include)?;
    Ok(TaskArchive::with_folders(task, folders))
}

/// A search that starts from everything that the task and the kernels name.
fn search_for<'t>(task: &'t Task, kernels: Kernels) -> IncludeSearch<'t> {
    let mut search = IncludeSearch::new(&task.include);
    let others = match kernels {
        Kernels::Known(others) => others,
        Kernels::Any => {
            search.want_all(files::is_source);
            &[]
        }
    };
    for code in own_code(task).chain(others.iter().copied()) {
        for (path, source) in &code.files {
            search.follow(Path::new(path), source);
            // The baseline's Python files replace their originals inside a package, which must
            // therefore be there.
            if path.ends_with(".py") {
                search.want_module(path);
            }
        }
    }
    for header in hone_build::stacks::MARKERS {
        search.want(header);
    }
    for word in task.build.iter().flatten() {
        for path in search::paths_in(word) {
            search.want(path);
        }
    }
    search
}

fn own_code(task: &Task) -> impl Iterator<Item = &Candidate> {
    let functions = (task.reference.iter().chain(&task.generator))
        .chain(task.checker.iter().map(|checker| &checker.function))
        .chain(task.script.iter().map(|script| &script.provider));
    let kernels = [&task.baseline]
        .into_iter()
        .chain(&task.start)
        .chain(task.rivals.iter().map(|rival| &rival.kernel));
    kernels.chain(functions.map(|function| &function.code))
}

/// Reads every file that the search leads to. The result is keyed by the index in `include`, and
/// leaves out a folder that is not on this machine, or of which too much is needed.
fn collect(mut search: IncludeSearch, include: &[PathBuf]) -> Result<BTreeMap<usize, Folder>> {
    let mut folders: BTreeMap<usize, Folder> = (0..include.len())
        .filter(|&index| include[index].is_dir())
        .map(|index| (index, Folder::new()))
        .collect();
    let mut bytes = vec![0; include.len()];
    let mut seen = BTreeSet::new();
    while let Some(path) = search.next_path() {
        // Folders may be nested, so a file can be in several.
        let holders: Vec<_> = folders
            .keys()
            .filter_map(|&index| Some((index, path.strip_prefix(&include[index]).ok()?)))
            .filter(|(_, relative)| files::is_header(&path) || !files::is_hidden(relative))
            .collect();
        if holders.is_empty() || !seen.insert(path.clone()) {
            continue;
        }
        let Some(size) = files::size(&path)? else {
            continue;
        };
        // A larger file is not read, since its folders are dropped below.
        let content = if size <= MAX_FOLDER_BYTES {
            files::read(&path)?
        } else {
            Vec::new()
        };
        if !files::has_extension(&path, &["so"]) {
            search.follow(&path, &String::from_utf8_lossy(&content));
        }
        let content = Blob(content.into());
        for (index, relative) in holders {
            let folder = folders.entry(index).or_default();
            folder.insert(relative.to_string_lossy().into_owned(), content.clone());
            bytes[index] += size;
            if bytes[index] > MAX_FOLDER_BYTES || folder.len() > MAX_FILES {
                folders.remove(&index);
            }
        }
    }
    Ok(folders)
}
