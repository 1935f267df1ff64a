//! A kernel's files in a folder, where a person or an outside agent edits them.

use std::io::ErrorKind;
use std::path::Path;

use hone_core::{Candidate, Error, Files, Language, Result, text};
use walkdir::WalkDir;

use crate::Session;

/// Besides the kernel's own files and those of a known language, what it may include.
const HEADERS: [&str; 6] = ["h", "hh", "hpp", "hxx", "inc", "inl"];
const MAX_ENTRIES: usize = 20_000;

/// The sources in `folder`, which held `like`. Notes, logs and what a compiler left are no part of
/// a kernel.
fn sources(folder: &Path, like: &Candidate) -> Result<Candidate> {
    let mut kernel = Candidate {
        main: like.main.clone(),
        files: Files::new(),
    };
    let is_plain = |entry: &walkdir::DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    for (count, entry) in WalkDir::new(folder)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_plain)
        .flatten()
        .enumerate()
    {
        if count > MAX_ENTRIES {
            return Err(Error::input(format!(
                "`{}` holds over {MAX_ENTRIES} files",
                folder.display()
            ))
            .hint("keep only the kernel there"));
        }
        let path = entry
            .path()
            .strip_prefix(folder)
            .unwrap_or(entry.path())
            .to_string_lossy()
            .into_owned();
        let is_source = Language::of(&path).is_ok()
            || path
                .rsplit_once('.')
                .is_some_and(|(_, extension)| HEADERS.contains(&extension));
        if entry.file_type().is_dir() || !(is_source || like.files.contains_key(&path)) {
            continue;
        }
        if !entry
            .metadata()
            .is_ok_and(|file| file.is_file() && file.len() <= Candidate::MAX_FILE_BYTES as u64)
        {
            let limit = text::size(Candidate::MAX_FILE_BYTES as u64);
            return Err(
                Error::input(format!("`{path}` is not a plain file of at most {limit}"))
                    .hint("links are not followed: copy the file in"),
            );
        }
        let source = text::decode(&fs_err::read(entry.path()).map_err(Error::input)?)
            .map_err(|error| error.at(&path))?;
        kernel.write(&path, source)?;
    }
    Ok(kernel)
}

/// The kernel in `folder`, which held `like`.
pub fn read(folder: &Path, like: &Candidate) -> Result<Candidate> {
    let mut kernel = sources(folder, like)?;
    if !kernel.files.contains_key(&like.main) {
        let stem = |path: &str| path.rsplit_once('.').map(|(stem, _)| stem.to_owned());
        let mut others = kernel.files.keys().filter(|path| {
            Language::of(path).is_ok()
                && (stem(path) == stem(&like.main) || kernel.files.len() == 1)
        });
        let missing = || {
            Error::input(format!("`{}` is gone from {}", like.main, folder.display()))
                .hint("put it back, or give another language's file the same name")
        };
        kernel.main = others.next().ok_or_else(missing)?.clone();
    }
    Ok(kernel)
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
        hone_core::files::write_whole(&folder.join(path), source)?;
    }
    Ok(())
}

impl Session<'_> {
    /// The sources in `folder`, if the run has them all on record. Whatever cannot be read counts
    /// as an edit.
    pub(crate) fn unedited_sources(
        &self,
        folder: &Path,
        parent: &Candidate,
    ) -> Result<Option<Files>> {
        let mut like = parent.clone();
        for latest in self.run.ledger().latest_attempts(1)? {
            like.files
                .extend(self.run.version(latest.attempt)?.candidate.files);
        }
        let Ok(Candidate { files, .. }) = sources(folder, &like) else {
            return Ok(None);
        };
        let mut known = vec![parent.clone(), self.task.baseline.clone()];
        // A run from scratch, or in another language, begins from a blank file.
        known.extend(self.parent(None).map(|blank| blank.candidate));
        known.extend(self.run.held()?.into_iter().map(|held| held.candidate));
        // With its main file removed, what is left of a kernel is no edit: that is how to ask for a
        // fresh copy.
        let is_left_of = |kernel: &Candidate| {
            !files.contains_key(&kernel.main)
                && files
                    .iter()
                    .all(|(path, text)| kernel.files.get(path) == Some(text))
        };
        if known
            .iter()
            .any(|kernel| kernel.files == files || is_left_of(kernel))
        {
            return Ok(Some(files));
        }
        for main in files.keys().filter(|path| Language::of(path).is_ok()) {
            let kernel = Candidate {
                main: main.clone(),
                files: files.clone(),
            };
            for digest in [kernel.digest(), kernel.inheriting_launch(parent).digest()] {
                if !self.run.ledger().attempts_of(&digest)?.is_empty() {
                    return Ok(Some(files));
                }
            }
        }
        Ok(None)
    }

    /// Puts `kernel` in the run's folder, unless that holds edits. Returns whether it did.
    pub(crate) fn check_out(&self, kernel: &Candidate) -> Result<bool> {
        match self.unedited_sources(self.run.folder(), kernel)? {
            Some(before) => replace(self.run.folder(), &before, &kernel.files),
            None => Ok(false),
        }
    }
}
