//! Reading a candidate: a file or a folder, perhaps with `::symbol`, and the files beside it.

use std::path::Path;

use hone_core::dispatch::Branch;
use hone_core::{Candidate, Result, Task};

use super::main_file;
use super::siblings::{add_siblings, folder_of};
use crate::folder::{SourceFile, SourceFolder};
use crate::formats::FORMATS;
use crate::{entry, sources};

pub struct LoadedCandidate {
    pub kernel: Candidate,
    /// The files that it uses but that were not beside it, and so are the baseline's.
    pub borrowed: Vec<String>,
}

impl From<Candidate> for LoadedCandidate {
    fn from(kernel: Candidate) -> Self {
        Self {
            kernel,
            borrowed: Vec::new(),
        }
    }
}

/// Reads the kernel that `path` names: `FILE`, `FOLDER`, `FILE::SYMBOL` or `FOLDER::SYMBOL`.
pub fn load_candidate(path: &Path, task: &Task) -> Result<LoadedCandidate> {
    let (path, symbol) = path_and_symbol(path);
    let path = if path.is_dir() {
        main_file::find(path, task)?
    } else {
        path.to_owned()
    };
    let mut loaded = load_file(&SourceFile::on_disk(&path)?, task)?;
    if let Some(symbol) = symbol {
        loaded.kernel = entry::select(&loaded.kernel, symbol, &task.workloads[0])
            .map_err(|error| error.at(path.display()))?;
    }
    Ok(loaded)
}

/// Like [`load_candidate`], for callers that need only the kernel.
pub fn candidate(path: &Path, task: &Task) -> Result<Candidate> {
    Ok(load_candidate(path, task)?.kernel)
}

/// Reads a candidate to begin a run from. It takes the baseline's name in the run's repository.
pub fn start(path: &Path, task: &Task) -> Result<Candidate> {
    Ok(candidate(path, task)?.renamed_like(&task.baseline))
}

/// Splits off `::SYMBOL`, unless a file has that in its name.
fn path_and_symbol(named: &Path) -> (&Path, Option<&str>) {
    match named.to_str().and_then(|named| named.split_once("::")) {
        Some((path, symbol)) if !named.exists() => (Path::new(path), Some(symbol.trim())),
        _ => (named, None),
    }
}

fn load_file(file: &SourceFile, task: &Task) -> Result<LoadedCandidate> {
    for format in FORMATS {
        if let Some(kernel) = format.read_solution(file)? {
            return Ok(kernel.into());
        }
    }
    let main_only = Candidate::single(&file.name, file.text()?);
    main_only.language()?;
    // A faulty header is left for the verdict to explain.
    if let Ok(header) = main_only.header()
        && !header.dispatch.is_empty()
    {
        return Ok(with_branches(main_only, &header.dispatch, &file.folder, task)?.into());
    }
    // A copy of a package may lack the `__init__.py` that would show where its imports start.
    let baseline = &task.baseline;
    let is_in_package = main_only.is_python()
        && baseline.main.contains('/')
        && file.folder.root().ends_with(folder_of(&baseline.main));
    let kernel = if is_in_package {
        main_only
    } else {
        sources::gather(file)?
    };
    let mut kernel = placed_like(kernel, baseline)?;
    add_siblings(&mut kernel, &file.folder, task)?;
    borrowing_from(kernel, baseline)
}

/// Gives `kernel` the baseline's other files and launch, where it has none of its own.
fn borrowing_from(mut kernel: Candidate, baseline: &Candidate) -> Result<LoadedCandidate> {
    let mut borrowed = Vec::new();
    for (path, source) in &baseline.files {
        if *path != baseline.main && !kernel.files.contains_key(path) {
            kernel.write(path, source.clone())?;
            borrowed.push(path.clone());
        }
    }
    let used = kernel.used_files();
    borrowed.retain(|path| used.contains(&path));
    Ok(LoadedCandidate {
        kernel: kernel.inheriting_launch(baseline),
        borrowed,
    })
}

/// Adds each branch's files, which are in the first folder of the branch's path.
fn with_branches(
    mut dispatcher: Candidate,
    branches: &[Branch<String>],
    folder: &SourceFolder,
    task: &Task,
) -> Result<Candidate> {
    for Branch {
        kernel: branch_path,
        ..
    } in branches
    {
        let source = folder.text(branch_path)?;
        dispatcher.write(branch_path, source.clone())?;
        let Some((branch_folder, main)) = branch_path.split_once('/') else {
            continue;
        };
        let mut kernel = Candidate::single(main, source);
        let file = SourceFile::on_disk(&folder.locate(branch_path))?;
        add_siblings(&mut kernel, &file.folder, task)?;
        for (path, source) in kernel.files {
            dispatcher.write(&format!("{branch_folder}/{path}"), source)?;
        }
    }
    Ok(dispatcher)
}

/// Moves the kernel down until its main file is in the same folder as the baseline's. Python's
/// other modules stay where they are, since it imports them from the top.
fn placed_like(kernel: Candidate, baseline: &Candidate) -> Result<Candidate> {
    let current = folder_of(&kernel.main);
    let wanted = folder_of(&baseline.main);
    let prefix = wanted.ancestors().nth(current.components().count());
    let Some(prefix) = prefix.filter(|_| wanted.ends_with(current)) else {
        return Ok(kernel);
    };
    let moved = |path: &String| {
        if kernel.is_python() && *path != kernel.main {
            return path.clone();
        }
        prefix.join(path).display().to_string()
    };
    let files = kernel
        .files
        .iter()
        .map(|(path, source)| (moved(path), source.clone()));
    let placed = Candidate {
        main: moved(&kernel.main),
        files: files.collect(),
    };
    placed.checked()
}
