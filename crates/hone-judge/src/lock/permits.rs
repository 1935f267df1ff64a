//! Permits to run a build worker. They bound the cores and the memory that JIT builds take, however
//! many judge servers share the device.

use std::fs::File;
use std::path::{Path, PathBuf};

use super::fair;

pub struct Permits(Vec<PathBuf>);

/// Dropping it gives its permits back.
pub struct Permit {
    _files: Vec<File>,
}

impl Permits {
    pub fn at(stem: &Path, count: usize) -> Self {
        let path = |number| stem.with_added_extension(format!("build-{number}.lock"));
        Self((0..count).map(path).collect())
    }

    /// Takes `count` permits, or none. It never waits.
    pub fn try_take(&self, count: usize) -> Option<Permit> {
        let files = self.0.iter().filter_map(|path| fair::open(path));
        let taken = Vec::from_iter(files.filter(|file| file.try_lock().is_ok()).take(count));
        (taken.len() == count).then_some(Permit { _files: taken })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_share_the_permits_and_take_all_that_they_ask_for_or_none() {
        let folder = tempfile::tempdir().unwrap();
        let [ours, theirs] = [(); 2].map(|()| Permits::at(&folder.path().join("gpu"), 3));
        let _two = ours.try_take(2).unwrap();
        assert!(theirs.try_take(2).is_none());
        let last = theirs.try_take(1);
        assert!(last.is_some() && ours.try_take(1).is_none());
    }
}
