//! The build cache, keyed by the hash of everything that went into a build.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hone_core::{Context, Digest, Result};
use hone_fs::{files, folders};
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use crate::ptx::PtxKernel;

#[derive(Clone, Debug)]
pub struct Artifact {
    pub key: Digest,
    /// A cubin or a shared object.
    pub path: PathBuf,
    /// A cubin's kernels: the one that was asked for, or else all.
    pub kernels: Vec<PtxKernel>,
}

/// Stored beside each artifact. The length reveals one that was cut short.
#[derive(Serialize, Deserialize)]
struct Manifest {
    bytes: u64,
    kernels: Vec<PtxKernel>,
}

pub struct BuildCache {
    folder: PathBuf,
}

impl BuildCache {
    /// Uses the user's cache folder, or `fallback` if that cannot be written.
    pub fn open(fallback: &Path) -> Result<Self> {
        let is_writable = |folder: &Path| {
            fs_err::create_dir_all(folder).is_ok() && tempfile::tempfile_in(folder).is_ok()
        };
        let folder = match folders::cache().map(|cache| cache.join("builds")) {
            Some(folder) if is_writable(&folder) => folder,
            _ => std::path::absolute(fallback)?,
        };
        Ok(Self { folder })
    }

    pub fn get(&self, key: &Digest) -> Option<Artifact> {
        let path = self.folder.join(key.as_str());
        let json = std::fs::read(path.with_extension("json")).ok()?;
        let Manifest { bytes, kernels } = serde_json::from_slice(&json).ok()?;
        if path.metadata().ok()?.len() != bytes {
            return None;
        }
        Some(Artifact {
            key: key.clone(),
            path,
            kernels,
        })
    }

    pub fn put(&self, key: &Digest, code: &[u8], kernels: Vec<PtxKernel>) -> Result<Artifact> {
        let path = self.folder.join(key.as_str());
        let manifest = Manifest {
            bytes: code.len() as u64,
            kernels,
        };
        let json = serde_json::to_vec(&manifest).doing("describing a build")?;
        // The manifest is written last, since other processes take it to mean that the code is
        // there.
        files::write_private(&path, code)?;
        files::write_private(&path.with_extension("json"), json)?;
        Ok(Artifact {
            key: key.clone(),
            path,
            kernels: manifest.kernels,
        })
    }
}

/// Returns a digest that changes when any file at or under `paths` does. It uses sizes and
/// modification times, since reading a library's headers would cost more than a small build.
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
        let library = tempfile::tempdir().unwrap();
        let elsewhere = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(elsewhere.path(), library.path().join("linked")).unwrap();
        let with = |header: &str| {
            std::fs::write(elsewhere.path().join("tile.h"), header).unwrap();
            fingerprint(&[library.path().into()])
        };
        assert_ne!(with("old"), with("newer"));
    }
}
