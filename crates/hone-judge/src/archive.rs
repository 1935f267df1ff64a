//! A task as it is sent to a judge server, with the files that its kernels need from its `include`
//! folders.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use hone_core::task::Blob;
use hone_core::{Digest, Error, Result, Task, text};
use serde::{Deserialize, Serialize};

/// A folder from which more than this is needed is not sent. It must then be at the same path on
/// the judge server's machine.
pub const MAX_FOLDER_BYTES: u64 = 64 << 20;
pub const MAX_FILES: usize = 20_000;
const FILE: &str = "parcel.json";

/// Files, by their paths relative to the folder.
pub type Folder = BTreeMap<String, Blob>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TaskArchive {
    pub task: Arc<Task>,
    /// By their indices in the task's `include`.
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

    /// The archive with this digest, if it is in this machine's cache, and the folder that it is
    /// unpacked in.
    pub fn cached(digest: &Digest) -> Option<(Self, PathBuf)> {
        let folder = cache_folder()?.join(digest.as_str());
        let json = std::fs::read(folder.join(FILE)).ok()?;
        Some((serde_json::from_slice(&json).ok()?, folder))
    }

    /// Unpacks it in the cache, or in `scratch` if that fails, and returns the folder.
    pub fn unpack(&self, digest: Option<&Digest>, scratch: &Path) -> Result<PathBuf> {
        if let Some(folder) = digest.and_then(|digest| self.add_to_cache(digest)) {
            return Ok(folder);
        }
        let folder = scratch.join("include");
        self.write_folders(&folder)?;
        Ok(folder)
    }

    fn add_to_cache(&self, digest: &Digest) -> Option<PathBuf> {
        let cache = cache_folder()?;
        std::fs::create_dir_all(&cache).ok()?;
        let unfinished = tempfile::tempdir_in(&cache).ok()?;
        self.write_folders(unfinished.path()).ok()?;
        // The files are on disk now, so the stored archive only says which folders were sent.
        let emptied = self.folders.keys().map(|index| (*index, Folder::new()));
        let stored = Self::with_folders(Arc::clone(&self.task), emptied.collect());
        let json = serde_json::to_vec(&stored).ok()?;
        std::fs::write(unfinished.path().join(FILE), json).ok()?;
        // This fails if another judge server has just cached the same archive, which is as good.
        let _ = std::fs::rename(unfinished.path(), cache.join(digest.as_str()));
        Self::cached(digest).map(|(_, folder)| folder)
    }

    fn write_folders(&self, into: &Path) -> Result<()> {
        for (index, files) in &self.folders {
            let folder = into.join(index.to_string());
            fs_err::create_dir_all(&folder)?;
            for (path, content) in files {
                let mut parts = Path::new(path).components();
                if !parts.all(|part| matches!(part, Component::Normal(_))) {
                    let message = format!("the path `{path}` leaves its folder");
                    return Err(Error::input(message).hint("send the task again"));
                }
                let file = folder.join(path);
                fs_err::create_dir_all(file.parent().unwrap_or(&folder))?;
                fs_err::write(file, &content.0)?;
            }
        }
        Ok(())
    }

    /// The task's `include` folders on this machine, given where the archive is unpacked.
    pub fn include(&self, unpacked: &Path) -> Result<Vec<PathBuf>> {
        let mut folders = Vec::new();
        for (index, original) in self.task.include.iter().enumerate() {
            if self.folders.contains_key(&index) {
                folders.push(unpacked.join(index.to_string()));
            } else if original.is_dir() {
                folders.push(original.clone());
            } else {
                return Err(missing_folder(original));
            }
        }
        Ok(folders)
    }
}

fn missing_folder(folder: &Path) -> Error {
    let folder = folder.display();
    let message = format!("the task includes {folder}, which is not on this machine");
    Error::input(message).hint(format!(
        "a folder of over {} or {MAX_FILES} files is not sent: put it at the same path",
        text::size(MAX_FOLDER_BYTES)
    ))
}

fn cache_folder() -> Option<PathBuf> {
    Some(hone_fs::folders::cache()?.join("tasks"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sample::vector_task;

    fn with_header_at(path: &str) -> TaskArchive {
        let mut task = vector_task(&[1]);
        task.include = vec!["/no/such/folder".into()];
        let files = Folder::from([(path.into(), Blob(b"header"[..].into()))]);
        TaskArchive::with_folders(Arc::new(task), BTreeMap::from([(0, files)]))
    }

    #[test]
    fn a_folder_that_was_sent_stands_in_for_the_original() {
        let scratch = tempfile::tempdir().unwrap();
        let archive = with_header_at("sub/a.h");
        let unpacked = archive.unpack(None, scratch.path()).unwrap();
        let include = archive.include(&unpacked).unwrap();
        assert_eq!(
            std::fs::read(include[0].join("sub/a.h")).unwrap(),
            b"header"
        );
        assert!(TaskArchive::bare(archive.task).include(&unpacked).is_err());
    }

    #[test]
    fn a_path_may_not_leave_its_folder() {
        let scratch = tempfile::tempdir().unwrap();
        let error = with_header_at("../a.h")
            .unpack(None, scratch.path())
            .unwrap_err();
        assert_eq!(error.message, "the path `../a.h` leaves its folder");
    }
}
