//! The temporary folder of a coding agent's round. However the round ends, what the agent did not
//! hand in is kept.

use std::path::{Path, PathBuf};

use hone_core::{Candidate, Error, Files, Result};
use tempfile::TempDir;
use walkdir::{DirEntry, WalkDir};

use crate::active_run::ActiveRun;
use crate::round::folder;

/// The folder, inside the run's, for those files. Being hidden, it is no part of a kernel.
const KEPT: &str = ".edits";

pub struct RoundFolder<'r> {
    run: &'r ActiveRun,
    round: u32,
    parent: Candidate,
    scratch: TempDir,
}

impl<'r> RoundFolder<'r> {
    pub fn new(run: &'r ActiveRun, round: u32, parent: Candidate) -> Result<Self> {
        let scratch = tempfile::Builder::new().prefix("hone-round-").tempdir()?;
        let made = Self {
            run,
            round,
            parent,
            scratch,
        };
        folder::write(&made.kernel(), &Files::new(), &made.parent.files)?;
        Ok(made)
    }

    /// Where the agent works.
    pub fn kernel(&self) -> PathBuf {
        self.beside("kernel")
    }

    pub fn beside(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Copies the folder if it holds anything that is not on record, and returns the copy's path.
    fn keep(&self) -> Result<Option<PathBuf>> {
        let kernel = self.kernel();
        let files = files_in(&kernel)?;
        let recorded =
            folder::unedited_sources(self.run, &kernel, &self.parent)?.unwrap_or_default();
        if files.iter().all(|path| {
            path.to_str()
                .is_some_and(|path| recorded.contains_key(path))
        }) {
            return Ok(None);
        }
        let all = self.run.store.folder().join(KEPT);
        hone_fs::files::write_whole(&all.join(".gitignore"), "*\n")?;
        let copy = tempfile::Builder::new()
            .prefix(&format!("round-{}-", self.round))
            .tempdir_in(all)?;
        for path in files {
            let to = copy.path().join(&path);
            fs_err::create_dir_all(to.parent().unwrap_or(copy.path()))?;
            fs_err::copy(kernel.join(path), to)?;
        }
        Ok(Some(copy.keep()))
    }
}

impl Drop for RoundFolder<'_> {
    fn drop(&mut self) {
        let kept = self.keep().unwrap_or_else(|_| {
            // It could not be copied, so it stays where it is.
            self.scratch.disable_cleanup(true);
            Some(self.kernel())
        });
        if let Some(kept) = kept {
            self.run.note(format!(
                "files that the agent did not hand in are kept in {}",
                kept.display()
            ));
        }
    }
}

/// The files' paths within `folder`, leaving out tools' caches and hidden folders.
fn files_in(folder: &Path) -> Result<Vec<PathBuf>> {
    let is_cache = |entry: &DirEntry| {
        let name = entry.file_name();
        entry.file_type().is_dir()
            && (name == "__pycache__" || name.as_encoded_bytes().starts_with(b"."))
    };
    let mut files = Vec::new();
    for entry in WalkDir::new(folder)
        .min_depth(1)
        .into_iter()
        .filter_entry(|entry| !is_cache(entry))
    {
        let entry = entry.map_err(Error::machine)?;
        if entry.path().is_file() {
            files.extend(entry.path().strip_prefix(folder).map(Path::to_owned));
        }
    }
    Ok(files)
}
