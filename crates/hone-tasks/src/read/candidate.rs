//! Reading a candidate: a file or a folder, perhaps with `::symbol`, and the files that lie beside
//! it.

use std::path::{Path, PathBuf};

use hone_core::directives;
use hone_core::header::bare_name;
use hone_core::{Candidate, Error, Language, Result, Task};
use hone_syntax::python::imported_modules;

use super::folder::Folder;
use super::siblings::{Beside, folder_of};
use super::{entry, formats};

pub struct Given {
    pub kernel: Candidate,
    /// The files that it uses and that did not lie beside it, and so are the baseline's.
    pub borrowed: Vec<String>,
}

/// The kernel that `path` names: `FILE`, `FOLDER`, `FILE::SYMBOL` or `FOLDER::SYMBOL`.
pub fn given(path: &Path, task: &Task) -> Result<Given> {
    let (path, symbol) = path_and_symbol(path);
    let path = if path.is_dir() {
        main_file_in(path, task)?
    } else {
        path.to_owned()
    };
    let (folder, file) = Folder::holding(&path)?;
    let mut given = match file.ends_with(".json") {
        true => Given {
            kernel: formats::solution(&folder, &file)?,
            borrowed: Vec::new(),
        },
        false => with_siblings(&folder, &file, task)?,
    };
    if let Some(symbol) = symbol {
        given.kernel = entry::entered_by(&given.kernel, symbol, &task.workloads[0])
            .map_err(|error| error.at(path.display()))?;
    }
    Ok(given)
}

/// A file may have `::` in its name.
fn path_and_symbol(named: &Path) -> (&Path, Option<&str>) {
    match named.to_str().and_then(|named| named.split_once("::")) {
        Some((path, symbol)) if !named.exists() => (Path::new(path), Some(symbol.trim())),
        _ => (named, None),
    }
}

/// `folder` may be laid out as the baseline's files are, as its repository is, or as an export.
fn main_file_in(folder: &Path, task: &Task) -> Result<PathBuf> {
    let baseline = Path::new(&task.baseline.main);
    let in_repository = task
        .origin
        .as_ref()
        .and_then(|origin| origin.path.as_deref())
        .map(Path::new);
    let alone = baseline.file_name().map(Path::new);
    for root in [folder.to_owned(), folder.join("kernel")] {
        let mut places = [Some(baseline), in_repository, alone]
            .into_iter()
            .flatten()
            .map(|path| root.join(path));
        let beside_baseline = root.join(baseline.parent().unwrap_or(Path::new("")));
        let kernels = kernels_in(if beside_baseline.is_dir() {
            &beside_baseline
        } else {
            &root
        });
        let is_dispatcher = |source: &str| directives::all(source).any(|it| it.key == "dispatch");
        let found = places.find(|path| path.is_file()).or_else(|| {
            only(&kernels, |path, _| path.file_stem() == baseline.file_stem())
                .or_else(|| only(&kernels_in(&root), |_, source| is_dispatcher(source)))
        });
        if let Some(found) = found {
            return Ok(found);
        }
    }
    let export = folder.join("kernel");
    let kernels = kernels_in(if export.is_dir() { &export } else { folder });
    let is_sibling = |path: &Path| {
        let name = path.file_name().unwrap_or_default();
        let module = path.file_stem().unwrap_or_default().to_string_lossy();
        let mut others = kernels.iter().filter(|(other, _)| other != path);
        task.baseline
            .files
            .keys()
            .any(|known| Path::new(known).file_name() == Some(name))
            || others.any(|(_, source)| {
                imported_modules(source)
                    .iter()
                    .any(|used| used.rsplit('.').next() == Some(&module))
            })
    };
    let entry = task.baseline.header()?.entry.unwrap_or_default();
    let has_launch =
        |source: &str| directives::all(source).any(|it| ["entry", "grid"].contains(&it.key));
    let found = only(&kernels, |path, _| !is_sibling(path))
        .or_else(|| only(&kernels, |_, source| has_launch(source)))
        .or_else(|| {
            only(&kernels, |path, source| {
                !is_sibling(path) && source.contains(bare_name(&entry))
            })
        });
    found.ok_or_else(|| {
        Error::input(format!(
            "cannot tell which file in `{}` is the kernel",
            folder.display()
        ))
        .hint(format!(
            "call it `{}`, or give its own path; the files beside it come with it",
            task.baseline.main
        ))
    })
}

/// The files of `folder` itself that could be a kernel's main one, each with its text.
fn kernels_in(folder: &Path) -> Vec<(PathBuf, String)> {
    let paths = std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let kernel = |path: PathBuf| {
        let (folder, file) = Folder::holding(&path).ok()?;
        Language::of(&file)
            .ok()
            .filter(|_| !file.ends_with(".cuh") && file != "__init__.py")?;
        Some((path, folder.text(&file).ok()?))
    };
    paths
        .filter_map(kernel)
        .take(Candidate::MAX_FILES)
        .collect()
}

fn only(kernels: &[(PathBuf, String)], is_it: impl Fn(&Path, &str) -> bool) -> Option<PathBuf> {
    let mut found = kernels.iter().filter(|(path, source)| is_it(path, source));
    found
        .next()
        .filter(|_| found.next().is_none())
        .map(|(path, _)| path.clone())
}

/// `file`, in the baseline's place among the baseline's files, each of which is replaced by the one
/// beside `file`.
fn with_siblings(folder: &Folder, file: &str, task: &Task) -> Result<Given> {
    let baseline = &task.baseline;
    let alone = Candidate::single(file, folder.text(file)?);
    alone.language()?;
    // A faulty header is for the verdict to explain.
    let branches = alone
        .header()
        .map(|header| header.dispatch)
        .unwrap_or_default();
    if !branches.is_empty() {
        let paths = Vec::from_iter(branches.into_iter().map(|branch| branch.kernel));
        return Ok(Given {
            kernel: with_branches(alone, &paths, folder, task)?,
            borrowed: Vec::new(),
        });
    }
    // A copy of a package may lack the `__init__.py` that would show where its imports start from.
    let package = folder_of(&baseline.main);
    let is_in_package =
        alone.is_python() && baseline.main.contains('/') && folder.locate("").ends_with(package);
    let own = if is_in_package {
        alone
    } else {
        folder.code(file, &[], &mut Vec::new())?
    };

    let mut kernel = placed_like(own, baseline)?;
    Beside::of(&kernel, folder).add_to(&mut kernel, task)?;
    let is_missing = |path: &&String| **path != baseline.main && !kernel.files.contains_key(*path);
    let mut borrowed = Vec::from_iter(baseline.files.keys().filter(is_missing).cloned());
    for path in &borrowed {
        kernel.write(path, baseline.files[path].clone())?;
    }
    let used = kernel.used_files();
    borrowed.retain(|path| used.contains(&path));
    Ok(Given {
        kernel: kernel.inheriting_launch(baseline),
        borrowed,
    })
}

/// A branch's files are those in the first folder of its path.
fn with_branches(
    mut dispatcher: Candidate,
    branches: &[String],
    folder: &Folder,
    task: &Task,
) -> Result<Candidate> {
    for branch in branches {
        let source = folder.text(branch)?;
        dispatcher.write(branch, source.clone())?;
        let Some((top, main)) = branch.split_once('/') else {
            continue;
        };
        let mut kernel = Candidate::single(main, source);
        let (own_folder, _) = Folder::holding(&folder.locate(branch))?;
        Beside::of(&kernel, &own_folder).add_to(&mut kernel, task)?;
        for (path, source) in kernel.files {
            dispatcher.write(&format!("{top}/{path}"), source)?;
        }
    }
    Ok(dispatcher)
}

/// Moved down so that its main file lies where the baseline's does. Python imports its plain
/// modules from the top.
fn placed_like(kernel: Candidate, baseline: &Candidate) -> Result<Candidate> {
    let own = folder_of(&kernel.main);
    let wanted = folder_of(&baseline.main);
    let Some(above) = wanted
        .ancestors()
        .nth(own.components().count())
        .filter(|_| wanted.ends_with(own))
    else {
        return Ok(kernel);
    };
    let moved = |path: &String| match kernel.is_python() && *path != kernel.main {
        true => path.clone(),
        false => above.join(path).display().to_string(),
    };
    let files = kernel
        .files
        .iter()
        .map(|(path, source)| (moved(path), source.clone()))
        .collect();
    Candidate {
        main: moved(&kernel.main),
        files,
    }
    .checked()
}
