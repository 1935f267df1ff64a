//! Listing, classifying and reading the files of an `include` folder.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use hone_core::{Candidate, Error, Result};
use walkdir::{DirEntry, WalkDir};

const HEADERS: [&str; 13] = [
    "h", "hh", "hpp", "hxx", "h++", "cuh", "inc", "inl", "ipp", "tpp", "tcc", "def", "ptx",
];
const OTHER_SOURCES: [&str; 7] = ["c", "cc", "cpp", "cxx", "cu", "py", "so"];

/// `None` if there is no such file. It is an error if a header is a dangling link, or is in a folder
/// that we may not read.
pub fn size(path: &Path) -> Result<Option<u64>> {
    match path.metadata() {
        Ok(found) => Ok(found.is_file().then_some(found.len())),
        Err(error)
            if is_header(path)
                && (path.is_symlink() || error.kind() == ErrorKind::PermissionDenied) =>
        {
            Err(unreadable(path, &error))
        }
        Err(_) => Ok(None),
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|error| unreadable(path, &error))
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::input(format!(
        "{} must go to the other machine, and cannot be read: {error}",
        path.display()
    ))
    .hint("check its permissions, or where it links to; or `include` a narrower folder")
}

/// The files below `folder`, without hidden files and generated folders.
pub fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let has_hidden_name = |path: &Path| path.file_name().is_some_and(|it| is_hidden(it.as_ref()));
    WalkDir::new(folder)
        .min_depth(1)
        .follow_links(true)
        .into_iter()
        .filter_entry(move |entry| {
            entry.depth() == 0 || !(has_hidden_name(entry.path()) || is_generated_folder(entry))
        })
        .filter_map(move |entry| match entry {
            Ok(entry) => entry.file_type().is_file().then(|| entry.into_path()),
            // An unreadable path is listed, and is an error only if it turns out to be needed.
            Err(error) => {
                let path = error.path()?;
                (!has_hidden_name(path)).then(|| path.to_owned())
            }
        })
}

/// A bytecode cache, a virtual environment, or one of hone's own folders, which ignore all they hold.
fn is_generated_folder(entry: &DirEntry) -> bool {
    let folder = entry.path();
    entry.file_type().is_dir()
        && (entry.file_name() == "__pycache__"
            || folder.join("pyvenv.cfg").exists()
            || std::fs::read(folder.join(".gitignore")).is_ok_and(|ignored| ignored == b"*\n"))
}

pub fn is_hidden(path: &Path) -> bool {
    path.iter()
        .any(|part| part.as_encoded_bytes().starts_with(b"."))
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|found| extensions.iter().any(|known| found == *known))
}

pub fn is_header(path: &Path) -> bool {
    has_extension(path, &HEADERS)
}

pub fn is_source(path: &Path) -> bool {
    is_header(path) || has_extension(path, &OTHER_SOURCES) || is_bare_header(path)
}

/// Whether it is a header without an extension, such as `Eigen/Dense`.
fn is_bare_header(path: &Path) -> bool {
    if path.extension().is_some() {
        return false;
    }
    let text = hone_fs::files::read_text(path, Candidate::MAX_FILE_BYTES as u64);
    let starts = ["#include", "#pragma once", "#ifndef"];
    let is_directive = |line: &str| starts.iter().any(|start| line.starts_with(start));
    text.is_ok_and(|text| text.lines().any(is_directive))
}
