//! A semaphore between processes. Each permit is a lock on a file, so a process that dies gives its
//! permits back.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::fair;

pub struct Permits(Vec<PathBuf>);

/// Dropping it gives it back.
pub struct Permit {
    _file: File,
}

impl Permits {
    /// `None` if their files cannot be had.
    pub fn at(stem: &Path, count: usize) -> Option<Self> {
        let path = |number| {
            let path = stem.with_added_extension(format!("{number}.lock"));
            fair::open(&path).map(|_| path)
        };
        (0..count).map(path).collect::<Option<_>>().map(Self)
    }

    /// Takes `count` permits, or none. It never waits.
    pub fn try_take(&self, count: usize) -> Option<Vec<Permit>> {
        let files = self.0.iter().filter_map(|path| fair::open(path));
        let free = files.filter(|file| file.try_lock().is_ok());
        let taken = Vec::from_iter(free.take(count).map(|file| Permit { _file: file }));
        (taken.len() == count).then_some(taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_share_the_permits_and_take_all_that_they_ask_for_or_none() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs] = [(); 2].map(|()| Permits::at(&folder.path().join("gpu"), 3).unwrap());
        let _two = ours.try_take(2).unwrap();
        assert!(theirs.try_take(2).is_none());
        let last = theirs.try_take(1);
        assert!(last.is_some() && ours.try_take(1).is_none());
    }
}
