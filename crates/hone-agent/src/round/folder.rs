//! A kernel's files in a folder, where a person or an outside agent edits them.

use std::io::ErrorKind;
use std::path::Path;

use hone_core::{Candidate, Error, Files, Language, Result, text};
use walkdir::{DirEntry, WalkDir};

use crate::active_run::ActiveRun;

/// The extensions of headers, which belong to a kernel though they name no language.
const HEADERS: [&str; 6] = ["h", "hh", "hpp", "hxx", "inc", "inl"];
const MAX_ENTRIES: usize = 20_000;

/// The source files in `folder`, where `like` was put. Notes, logs, hidden files and what a
/// compiler left are no part of a kernel.
fn sources(folder: &Path, like: &Candidate) -> Result<Candidate> {
    let mut kernel = Candidate {
        main: like.main.clone(),
        files: Files::new(),
    };
    let is_visible = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let walk = WalkDir::new(folder).sort_by_file_name().into_iter();
    for (count, entry) in walk.filter_entry(is_visible).flatten().enumerate() {
        if count > MAX_ENTRIES {
            let message = format!("`{}` holds over {MAX_ENTRIES} files", folder.display());
            return Err(Error::input(message).hint("keep only the kernel there"));
        }
        let relative = entry.path().strip_prefix(folder).unwrap_or(entry.path());
        let path = relative.to_string_lossy();
        if !entry.file_type().is_dir() && (is_source(&path) || like.files.contains_key(&*path)) {
            kernel.write(&path, read_source(&entry, &path)?)?;
        }
    }
    Ok(kernel)
}

fn is_source(path: &str) -> bool {
    let extension = path.rsplit_once('.').map(|(_, extension)| extension);
    Language::of(path).is_ok() || extension.is_some_and(|it| HEADERS.contains(&it))
}

fn read_source(entry: &DirEntry, path: &str) -> Result<String> {
    let limit = Candidate::MAX_FILE_BYTES as u64;
    let metadata = entry.metadata();
    if !metadata.is_ok_and(|file| file.is_file() && file.len() <= limit) {
        let limit = text::size(limit);
        let message = format!("`{path}` is not a plain file of at most {limit}");
        return Err(Error::input(message).hint("links are not followed: copy the file in"));
    }
    let bytes = fs_err::read(entry.path()).map_err(Error::input)?;
    text::decode(&bytes).map_err(|error| error.at(path))
}

/// The kernel in `folder`, where `like` was put. If the main file is gone, a file of the same name
/// in another language takes its place, as does a file that is the only one.
pub fn read(folder: &Path, like: &Candidate) -> Result<Candidate> {
    let kernel = sources(folder, like)?;
    if kernel.files.contains_key(&like.main) {
        return Ok(kernel);
    }
    let mut paths = kernel.files.keys();
    let only = paths.find(|path| Language::of(path).is_ok() && kernel.files.len() == 1);
    let Some(main) = namesake(&kernel).or(only).cloned() else {
        let message = format!("`{}` is gone from {}", like.main, folder.display());
        let hint = "put it back, or give another language's file the same name";
        return Err(Error::input(message).hint(hint));
    };
    Ok(Candidate { main, ..kernel })
}

/// The file that has the main file's name, in another language.
fn namesake(kernel: &Candidate) -> Option<&String> {
    let stem = |path: &str| path.rsplit_once('.').map(|(stem, _)| stem.to_owned());
    let is_other = |language| kernel.language() != Ok(language);
    let mut paths = kernel.files.keys();
    paths.find(|path| Language::of(path).is_ok_and(is_other) && stem(path) == stem(&kernel.main))
}

/// No tool deletes a file. So a main file that has been emptied counts as gone, if a file of the
/// same name in another language can take its place.
pub fn without_emptied_main(mut kernel: Candidate) -> Candidate {
    if kernel.source().trim().is_empty()
        && let Some(main) = namesake(&kernel).cloned()
    {
        kernel.files.remove(&kernel.main);
        kernel.main = main;
    }
    kernel
}

/// As [`write`], unless any file that it would touch is no longer as in `before`. Returns whether
/// it wrote.
pub fn replace(folder: &Path, before: &Files, after: &Files) -> Result<bool> {
    let is_untouched = |path: &String| match std::fs::read(folder.join(path)) {
        Ok(bytes) => text::decode(&bytes).is_ok_and(|now| before.get(path) == Some(&now)),
        Err(error) => error.kind() == ErrorKind::NotFound && !before.contains_key(path),
    };
    if !before.keys().chain(after.keys()).all(is_untouched) {
        return Ok(false);
    }
    write(folder, before, after).map(|()| true)
}

/// Makes a folder that holds `before` hold `after`. A file that is the same in both is left alone.
pub fn write(folder: &Path, before: &Files, after: &Files) -> Result<()> {
    for path in before.keys().filter(|path| !after.contains_key(*path)) {
        fs_err::remove_file(folder.join(path))?;
    }
    for (path, source) in after
        .iter()
        .filter(|(path, source)| before.get(*path) != Some(source))
    {
        hone_fs::files::write_whole(&folder.join(path), source)?;
    }
    Ok(())
}

/// The sources in `folder`, if the run has them on record, so that overwriting them loses nothing.
/// Whatever cannot be read counts as an edit.
pub fn unedited_sources(
    run: &ActiveRun,
    folder: &Path,
    parent: &Candidate,
) -> Result<Option<Files>> {
    let mut like = parent.clone();
    for latest in run.ledger().latest_attempts(1)? {
        let latest = run.store.version(latest.attempt)?.candidate;
        like.files.extend(latest.files);
    }
    let Ok(Candidate { files, .. }) = sources(folder, &like) else {
        return Ok(None);
    };
    Ok(is_on_record(run, &files, parent)?.then_some(files))
}

fn is_on_record(run: &ActiveRun, files: &Files, parent: &Candidate) -> Result<bool> {
    let mut known = vec![parent.clone(), run.task.baseline.clone()];
    // A run from scratch, or in another language, begins from a blank file.
    known.extend(run.parent(None).map(|blank| blank.candidate));
    known.extend(run.store.held()?.into_iter().map(|held| held.candidate));
    // Removing the main file is how a user asks for a fresh copy, so it is no edit.
    let lacks_only_main = |kernel: &Candidate| {
        let is_unchanged = |(path, text)| kernel.files.get::<String>(path) == Some(text);
        !files.contains_key(&kernel.main) && files.iter().all(is_unchanged)
    };
    let is_in_folder = |kernel: &Candidate| kernel.files == *files || lacks_only_main(kernel);
    if known.iter().any(is_in_folder) {
        return Ok(true);
    }
    for main in files.keys().filter(|path| Language::of(path).is_ok()) {
        let kernel = Candidate {
            main: main.clone(),
            files: files.clone(),
        };
        for digest in [kernel.digest(), kernel.inheriting_launch(parent).digest()] {
            if !run.ledger().attempts_of(&digest)?.is_empty() {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Puts `kernel` in the run's folder, unless that holds edits. Returns whether it did.
pub fn check_out(run: &ActiveRun, kernel: &Candidate) -> Result<bool> {
    let folder = run.store.folder();
    match unedited_sources(run, folder, kernel)? {
        Some(before) => replace(folder, &before, &kernel.files),
        None => Ok(false),
    }
}
