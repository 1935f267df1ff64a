//! The private folder of one judge's processes.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use hone_core::{Context, Error, Result};
use tempfile::TempDir;

const REMOVAL_TIMEOUT: Duration = Duration::from_secs(2);

/// Dropping it removes the folder.
pub struct Scratch(TempDir);

pub fn scratch() -> Result<Scratch> {
    let made = tempfile::Builder::new().prefix("hone-").tempdir();
    made.map(Scratch)
        .doing("making a scratch folder")
        .map_err(no_scratch)
}

/// Adds the hint for a temporary file or folder that could not be made.
pub fn no_scratch(error: Error) -> Error {
    error.hint("set TMPDIR to a folder that can be written")
}

impl Scratch {
    pub fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Scratch {
    /// Removal is retried, because a process that has just been killed can still add a file.
    fn drop(&mut self) {
        let start = Instant::now();
        while std::fs::remove_dir_all(self.path())
            .is_err_and(|error| error.kind() == ErrorKind::DirectoryNotEmpty)
            && start.elapsed() < REMOVAL_TIMEOUT
        {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
