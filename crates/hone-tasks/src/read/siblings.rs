//! The files beside a candidate's main file that it includes or imports.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hone_core::paths::{normalised, relative_path};
use hone_core::{Candidate, Result, Task, text};
use hone_syntax::{c, python};

use crate::folder::SourceFolder;

pub fn folder_of(path: &str) -> &Path {
    Path::new(path).parent().unwrap_or(Path::new(""))
}

/// Adds the files that have the paths of the baseline's other files, and then all that `kernel`'s
/// files include or import. `folder` holds the kernel's main file.
///
/// A file that the task's `include` folders have too is added only if it differs, since those
/// folders are too large to copy.
pub fn add_siblings(kernel: &mut Candidate, folder: &SourceFolder, task: &Task) -> Result<()> {
    let main_folder = folder_of(&kernel.main).to_owned();
    let read = |path: &str| read_sibling(folder, &main_folder, path);
    for path in task.baseline.files.keys() {
        if *path != task.baseline.main
            && let Some(source) = read(path)?
            && !kernel.files.contains_key(path)
        {
            kernel.write(path, source)?;
        }
    }
    let mut seen = BTreeSet::from_iter(kernel.files.keys().cloned());
    let mut unread = Vec::from_iter(kernel.files.clone());
    while let Some((path, source)) = unread.pop() {
        for used in possible_dependencies(&path, &source) {
            if !seen.insert(used.clone()) {
                continue;
            }
            let Some(source) = read(&used)? else {
                continue;
            };
            if read_from_include_folders(task, &used).as_ref() != Some(&source) {
                kernel.write(&used, source.clone())?;
            }
            unread.push((used, source));
        }
    }
    Ok(())
}

/// Reads the file that has `path` among the candidate's files, if it is on disk. The candidate's
/// `main_folder` is `folder` on disk.
fn read_sibling(folder: &SourceFolder, main_folder: &Path, path: &str) -> Result<Option<String>> {
    let file = relative_path(Path::new(path), main_folder);
    // Above the main file's folder, only a tree that is laid out like the baseline's is searched.
    let levels_up = file.iter().take_while(|part| *part == "..").count();
    let disk_names = folder.root().iter().rev().take(levels_up);
    let is_same_layout = disk_names.eq(main_folder.iter().rev().take(levels_up));
    let file = file.display().to_string();
    if !is_same_layout || !folder.has_file(&file) {
        return Ok(None);
    }
    folder.text(&file).map(Some)
}

/// An `include` folder holds headers or modules, or is itself a Python package.
fn read_from_include_folders(task: &Task, path: &str) -> Option<String> {
    task.include.iter().find_map(|folder| {
        let path = match path.split_once('/') {
            Some((package, inside)) if path.ends_with(".py") && folder.ends_with(package) => inside,
            _ => path,
        };
        SourceFolder::on_disk(folder).ok()?.text(path).ok()
    })
}

/// Returns each path at which a file that `source` uses could be.
fn possible_dependencies(path: &str, source: &str) -> Vec<String> {
    let paths = match path.rsplit('.').next() {
        Some("py") => python_modules(path, source),
        Some("rs") => rust_modules(path, source),
        _ => headers(path, source),
    };
    paths
        .iter()
        .map(|path| normalised(path).display().to_string())
        .collect()
}

/// A compiler looks beside the including file, and at the top of the kernel's folder. A name with
/// no extension is a standard C++ header, and a file of that name is more likely a program.
fn headers(path: &str, source: &str) -> Vec<PathBuf> {
    c::includes(source)
        .into_iter()
        .filter_map(|include| include.header.map(Path::new))
        .filter(|name| name.is_relative() && name.extension().is_some())
        .flat_map(|name| [folder_of(path).join(name), name.to_owned()])
        .collect()
}

fn rust_modules(path: &str, source: &str) -> Vec<PathBuf> {
    let words = Vec::from_iter(text::names_in(source));
    let declarations = words.windows(2).filter(|pair| pair[0] == "mod");
    declarations
        .map(|pair| folder_of(path).join(pair[1]).with_extension("rs"))
        .collect()
}

fn python_modules(path: &str, source: &str) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for import in python::imports(source) {
        let Some(module) = import.module else {
            continue;
        };
        let dotted_name = module.trim_start_matches('.');
        let start = match module.len() - dotted_name.len() {
            0 => Some(Path::new("")),
            levels_up => Path::new(path).ancestors().nth(levels_up),
        };
        let Some(mut package) = start.map(Path::to_owned) else {
            continue;
        };
        for name in dotted_name
            .split('.')
            .take_while(|name| text::is_identifier(name))
        {
            package.push(name);
            paths.extend([package.with_extension("py"), package.join("__init__.py")]);
        }
        // In `from package import name`, the name may be a module too.
        if source.contains(&format!("from {module} import")) {
            let names = import
                .names
                .iter()
                .filter(|imported| text::is_identifier(imported.name));
            paths.extend(names.map(|imported| package.join(imported.name).with_extension("py")));
        }
    }
    paths
}
