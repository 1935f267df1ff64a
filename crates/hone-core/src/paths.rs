//! Paths and source files in memory, without the file system.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

/// The text of source files, by relative path.
pub type Files = BTreeMap<String, String>;

/// Resolves `.` and `..` without asking the file system.
pub fn normalised(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => {
                normal.pop();
            }
            Component::CurDir => {}
            other => normal.push(other),
        }
    }
    normal
}

/// Returns the path that leads from the folder `from` to `path`. Both must start in the same place,
/// and be free of links.
pub fn relative_path(path: &Path, from: &Path) -> PathBuf {
    let pairs = path.components().zip(from.components());
    let shared = pairs.take_while(|(a, b)| a == b).count();
    let up = from.components().skip(shared).map(|_| Component::ParentDir);
    up.chain(path.components().skip(shared)).collect()
}
