//! A task as it travels: with what its kernels need of its `include` folders.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use hone_core::task::Blob;
use hone_core::{Context, Digest, Error, Result, Task, text};
use serde::{Deserialize, Serialize};

/// If more is needed of a folder, none of it is sent, and it must be at the same path on the far
/// machine.
pub const MAX_FOLDER_BYTES: u64 = 64 << 20;
pub const MAX_FILES: usize = 20_000;
const FILE: &str = "parcel.json";

/// Files by their paths from the folder.
pub type Folder = BTreeMap<String, Blob>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskArchive {
    pub task: Arc<Task>,
    /// By their places in the task's `include`.
    folders: BTreeMap<usize, Folder>,
}

impl TaskArchive {
    pub fn bare(task: Arc<Task>) -> Self {
        Self {
            task,
            folders: BTreeMap::new(),
        }
    }

    pub fn with_folders(task: Arc<Task>, folders: BTreeMap<usize, Folder>) -> Self {
        Self { task, folders }
    }

    /// The one that has been sent to this machine before, and the folder that it is unpacked in.
    pub fn kept(digest: &Digest) -> Option<(Self, PathBuf)> {
        let folder = shelf()?.join(digest.as_str());
        Some((
            serde_json::from_slice(&std::fs::read(folder.join(FILE)).ok()?).ok()?,
            folder,
        ))
    }

    /// Unpacks it where it can be found again, or else in `scratch`, and returns the folder.
    pub fn keep(&self, digest: Option<&Digest>, scratch: &Path) -> Result<PathBuf> {
        let in_cache = |(shelf, digest): (PathBuf, &Digest)| {
            fs_err::create_dir_all(&shelf)?;
            let (unfinished, folder) = (tempfile::tempdir_in(&shelf)?, shelf.join(digest.as_str()));
            self.unpack(unfinished.path())?;
            let bare = serde_json::to_vec(&Self {
                task: Arc::clone(&self.task),
                folders: self.emptied(),
            });
            fs_err::write(
                unfinished.path().join(FILE),
                bare.doing("keeping the task")?,
            )?;
            // It fails if another station has just done the same.
            let _ = std::fs::rename(unfinished.path(), &folder);
            Self::kept(digest)
                .map(|(_, folder)| folder)
                .ok_or_else(|| Error::machine("it was not kept"))
        };
        match shelf().zip(digest).map(in_cache) {
            Some(Ok(folder)) => Ok(folder),
            _ => self
                .unpack(&scratch.join("include"))
                .map(|()| scratch.join("include")),
        }
    }

    fn emptied(&self) -> BTreeMap<usize, Folder> {
        self.folders
            .keys()
            .map(|place| (*place, Folder::new()))
            .collect()
    }

    fn unpack(&self, into: &Path) -> Result<()> {
        for (place, files) in &self.folders {
            let folder = into.join(place.to_string());
            fs_err::create_dir_all(&folder)?;
            for (path, content) in files {
                if !Path::new(path)
                    .components()
                    .all(|part| matches!(part, Component::Normal(_)))
                {
                    return Err(Error::input(format!("the path `{path}` leaves its folder"))
                        .hint("send the task again"));
                }
                fs_err::create_dir_all(folder.join(path).parent().unwrap_or(&folder))?;
                fs_err::write(folder.join(path), &content.0)?;
            }
        }
        Ok(())
    }

    /// The task's `include` on this machine, given where the task archive is unpacked.
    pub fn include(&self, unpacked: &Path) -> Result<Vec<PathBuf>> {
        let here = |(place, folder): (usize, &PathBuf)| match self.folders.contains_key(&place) {
            true => Ok(unpacked.join(place.to_string())),
            false if folder.is_dir() => Ok(folder.clone()),
            false => Err(Error::input(format!(
                "the task includes {}, which is not on this machine",
                folder.display()
            ))
            .hint(format!(
                "a folder of over {} or {MAX_FILES} files is not sent: put it at the same path",
                text::size(MAX_FOLDER_BYTES)
            ))),
        };
        self.task.include.iter().enumerate().map(here).collect()
    }
}

fn shelf() -> Option<PathBuf> {
    Some(hone_fs::folders::cache()?.join("tasks"))
}
