//! Built code, kept by the hash of everything that went into it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hone_core::{Context, Digest, Result, files};
use walkdir::{DirEntry, WalkDir};

use super::ptx::Kernel;

#[derive(Clone, Debug)]
pub struct Artifact {
    pub key: Digest,
    /// A cubin or a shared object.
    pub path: PathBuf,
    /// A cubin's kernels: the one that was asked for, or else all.
    pub kernels: Vec<Kernel>,
}

pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// `HONE_CACHE`, or the user's cache folder, or where neither can be written, `fallback`.
    pub fn open(fallback: &Path) -> Result<Self> {
        let usual = hone_core::folders::cache().map(|cache| cache.join("builds"));
        let writable = |folder: &PathBuf| {
            fs_err::create_dir_all(folder).is_ok() && tempfile::tempfile_in(folder).is_ok()
        };
        Ok(Self {
            folder: std::path::absolute(
                usual
                    .filter(writable)
                    .unwrap_or_else(|| fallback.to_owned()),
            )?,
        })
    }

    pub fn get(&self, key: &Digest) -> Option<Artifact> {
        let path = self.folder.join(key.as_str());
        let (bytes, kernels): (u64, _) =
            serde_json::from_slice(&std::fs::read(path.with_extension("json")).ok()?).ok()?;
        (path.metadata().ok()?.len() == bytes).then(|| Artifact {
            key: key.clone(),
            path,
            kernels,
        })
    }

    pub fn put(&self, key: &Digest, code: &[u8], kernels: Vec<Kernel>) -> Result<Artifact> {
        let path = self.folder.join(key.as_str());
        let description =
            serde_json::to_vec(&(code.len(), &kernels)).doing("describing a build")?;
        // The description comes last: other processes share the folder.
        files::write_private(&path, code)?;
        files::write_private(&path.with_extension("json"), description)?;
        Ok(Artifact {
            key: key.clone(),
            path,
            kernels,
        })
    }
}

/// Changes when any file at or under `paths` does. Reading a library's headers for each build would
/// cost more than a small build itself, so this goes by size and time.
pub fn fingerprint(paths: &[PathBuf]) -> Digest {
    let is_shown = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
    };
    let entries = paths.iter().flat_map(|path| {
        WalkDir::new(path)
            .follow_links(true)
            .into_iter()
            .filter_entry(is_shown)
    });
    let stamp = |file: DirEntry| {
        let metadata = file.metadata().ok()?;
        let modified = metadata
            .modified()
            .ok()
            .filter(|time| *time >= SystemTime::UNIX_EPOCH);
        Some((file.path().display().to_string(), metadata.len(), modified))
    };
    let mut seen = Vec::from_iter(
        entries
            .flatten()
            .filter(|entry| !entry.file_type().is_dir())
            .filter_map(stamp),
    );
    seen.sort();
    Digest::of(&seen)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_in_a_linked_folder_counts() {
        let [library, elsewhere] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        std::os::unix::fs::symlink(elsewhere.path(), library.path().join("linked")).unwrap();
        let with = |header: &str| {
            std::fs::write(elsewhere.path().join("tile.h"), header).unwrap();
            fingerprint(&[library.path().into()])
        };
        assert_ne!(with("old"), with("newer"));
    }
}
