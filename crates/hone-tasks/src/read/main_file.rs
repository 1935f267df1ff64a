//! Finding a candidate's main file, when the user names only its folder.

use std::path::{Path, PathBuf};

use hone_core::header::bare_name;
use hone_core::{Candidate, Error, Language, Result, Task, directives};
use hone_syntax::python::imported_modules;

use super::siblings::folder_of;
use crate::folder::{SourceFile, entries_of};

/// A file that could be a kernel's main one.
struct KernelFile {
    path: PathBuf,
    source: String,
}

/// `folder` may be laid out as the baseline's files are, as their repository is, or as an export.
pub fn find(folder: &Path, task: &Task) -> Result<PathBuf> {
    let export = folder.join("kernel");
    if let Some(found) = like_baseline(folder, task).or_else(|| like_baseline(&export, task)) {
        return Ok(found);
    }
    let files = kernel_files(if export.is_dir() { &export } else { folder });
    let entry = task.baseline.header()?.entry.unwrap_or_default();
    let may_be_main = |file: &KernelFile| !file.is_helper(&files, task);
    only(&files, may_be_main)
        .or_else(|| only(&files, |file| file.has_header_key(&["entry", "grid"])))
        .or_else(|| {
            only(&files, |file| {
                may_be_main(file) && file.source.contains(bare_name(&entry))
            })
        })
        .ok_or_else(|| {
            let message = format!(
                "cannot tell which file in `{}` is the kernel",
                folder.display()
            );
            let main = &task.baseline.main;
            Error::input(message).hint(format!(
                "call it `{main}`, or give its own path; the files beside it come with it"
            ))
        })
}

/// Returns the file that has the baseline's path or name, or else a dispatcher.
fn like_baseline(root: &Path, task: &Task) -> Option<PathBuf> {
    let baseline = Path::new(&task.baseline.main);
    let in_repository = task
        .origin
        .as_ref()
        .and_then(|origin| origin.path.as_deref());
    let same_path = [
        Some(baseline),
        in_repository.map(Path::new),
        baseline.file_name().map(Path::new),
    ]
    .into_iter()
    .flatten()
    .map(|path| root.join(path))
    .find(|path| path.is_file());
    if same_path.is_some() {
        return same_path;
    }
    let baseline_folder = root.join(folder_of(&task.baseline.main));
    let files = kernel_files(if baseline_folder.is_dir() {
        &baseline_folder
    } else {
        root
    });
    only(&files, |file| file.path.file_stem() == baseline.file_stem()).or_else(|| {
        only(&kernel_files(root), |file| {
            file.has_header_key(&["dispatch"])
        })
    })
}

fn kernel_files(folder: &Path) -> Vec<KernelFile> {
    entries_of(folder)
        .filter_map(|entry| KernelFile::read(entry.path()))
        .take(Candidate::MAX_FILES)
        .collect()
}

/// Returns the path of the one file that matches, if there is exactly one.
fn only(files: &[KernelFile], matches: impl Fn(&KernelFile) -> bool) -> Option<PathBuf> {
    match Vec::from_iter(files.iter().filter(|file| matches(file)))[..] {
        [file] => Some(file.path.clone()),
        _ => None,
    }
}

impl KernelFile {
    fn read(path: PathBuf) -> Option<Self> {
        let file = SourceFile::on_disk(&path).ok()?;
        if Language::of(&file.name).is_err()
            || file.extension() == "cuh"
            || file.name == "__init__.py"
        {
            return None;
        }
        Some(Self {
            path,
            source: file.text().ok()?,
        })
    }

    fn has_header_key(&self, keys: &[&str]) -> bool {
        directives::all(&self.source).any(|directive| keys.contains(&directive.key))
    }

    /// Whether it is named like one of the baseline's files, or another of `files` imports it.
    fn is_helper(&self, files: &[Self], task: &Task) -> bool {
        let has_same_name = |known: &String| Path::new(known).file_name() == self.path.file_name();
        let module = self.path.file_stem().unwrap_or_default().to_string_lossy();
        let is_imported = files
            .iter()
            .filter(|other| other.path != self.path)
            .flat_map(|other| imported_modules(&other.source))
            .any(|imported| imported.rsplit('.').next() == Some(&module));
        is_imported || task.baseline.files.keys().any(has_same_name)
    }
}
