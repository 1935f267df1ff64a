//! Going through a folder's files. Every search does, to see whether any has changed, and that is
//! most of its time; so this runs on all cores, and allocates nothing for a file.

use std::ffi::OsStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use hone_core::{Error, Result};
use rayon::prelude::*;
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RawDir};

const MAX_FILES: usize = 500_000;

pub struct Folder<'a> {
    pub path: &'a Path,
    open: OwnedFd,
    /// Already holds the folder's path.
    hasher: DefaultHasher,
}

impl Folder<'_> {
    /// A hash that changes whenever the file does.
    pub fn stamp(&self, name: &Path) -> u64 {
        let file = rustix::fs::statat(&self.open, name, AtFlags::empty()).ok();
        let version = file.map(|file| (file.st_size, file.st_ctime, file.st_ctime_nsec));
        let mut hasher = self.hasher.clone();
        name.as_os_str().hash(&mut hasher);
        version.hash(&mut hasher);
        hasher.finish()
    }
}

type Visitor<'a, T> = &'a (dyn Fn(&Folder, &Path) -> Option<T> + Sync);

/// What `visitor` makes of each file at or under `folders`. Hidden files are passed over, and so
/// are links to folders.
pub fn visit<T: Send>(root: &Path, folders: &[&str], visitor: Visitor<T>) -> Result<Vec<T>> {
    let seen = AtomicUsize::new(0);
    let found = folders
        .iter()
        .flat_map(|folder| walk(&root.join(folder), &seen, visitor))
        .collect();
    if seen.into_inner() > MAX_FILES {
        return Err(
            Error::input(format!("`{}` holds over {MAX_FILES} files", root.display()))
                .hint("name the folder that holds the pages"),
        );
    }
    Ok(found)
}

fn walk<T: Send>(path: &Path, seen: &AtomicUsize, visitor: Visitor<T>) -> Vec<T> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let Ok(open) = rustix::fs::open(path, flags, Mode::empty()) else {
        return Vec::new();
    };
    // The files' names, each followed by a zero.
    let mut names = Vec::new();
    let mut inner = Vec::new();
    let mut buffer = Vec::<u8>::with_capacity(32 << 10);
    let mut listing = RawDir::new(&open, buffer.spare_capacity_mut());
    while let Some(Ok(entry)) = listing.next() {
        if seen.fetch_add(1, Ordering::Relaxed) > MAX_FILES {
            return Vec::new();
        }
        let name = entry.file_name();
        let inner_path = || path.join(OsStr::from_bytes(name.to_bytes()));
        match entry.file_type() {
            _ if name.to_bytes().starts_with(b".") => {}
            FileType::Directory => inner.push(inner_path()),
            FileType::Unknown if inner_path().is_dir() => inner.push(inner_path()),
            _ => names.extend_from_slice(name.to_bytes_with_nul()),
        }
    }
    let mut folder = Folder {
        path,
        open,
        hasher: DefaultHasher::new(),
    };
    path.hash(&mut folder.hasher);
    let names = names
        .par_split(|byte| *byte == 0)
        .filter(|name| !name.is_empty());
    let own = names.filter_map(|name| visitor(&folder, OsStr::from_bytes(name).as_ref()));
    let folders = inner.par_iter().with_max_len(1);
    let below = folders.flat_map_iter(|inner| walk(inner, seen, visitor));
    own.chain(below).collect()
}
