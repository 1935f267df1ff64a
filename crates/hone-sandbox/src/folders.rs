//! The folders of one confined child.

use std::fs::File;
use std::path::{Path, PathBuf};

use hone_core::Result;
use tempfile::TempDir;

use crate::confine::Policy;
use crate::own_program::own_program;

/// A child's two folders: one that it is given to read, and one that it may write.
pub struct Folders {
    parent: TempDir,
    works_in_own: bool,
}

impl Folders {
    pub fn new(scratch: &Path) -> Result<Self> {
        let folders = Self {
            parent: TempDir::new_in(scratch)?,
            works_in_own: false,
        };
        fs_err::create_dir(folders.given())?;
        fs_err::create_dir(folders.own())?;
        Ok(folders)
    }

    /// Makes the writable folder the working directory, in place of the given one.
    #[must_use]
    pub fn working_in_own(self) -> Self {
        Self {
            works_in_own: true,
            ..self
        }
    }

    /// Adds these folders to what `policy` allows.
    pub fn allowed_by(&self, mut policy: Policy) -> Result<Policy> {
        policy.read.extend([self.given(), own_program()?]);
        policy.write.push(self.own());
        Ok(policy)
    }

    pub fn unnamed_file(&self) -> Result<File> {
        Ok(tempfile::tempfile_in(self.parent.path())?)
    }

    /// The folder that the child may only read.
    pub fn given(&self) -> PathBuf {
        self.parent.path().join("given")
    }

    /// The folder that the child may write. It is also the child's `HOME` and `TMPDIR`.
    pub fn own(&self) -> PathBuf {
        self.parent.path().join("own")
    }

    pub(crate) fn working_directory(&self) -> PathBuf {
        if self.works_in_own {
            self.own()
        } else {
            self.given()
        }
    }
}
