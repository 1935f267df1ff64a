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
