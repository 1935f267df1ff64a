//! Paths as text.

use std::path::{Component, Path, PathBuf};

/// Resolves `.` and `..` without asking the file system.
pub fn normalised(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::ParentDir => drop(normal.pop()),
            Component::CurDir => {}
            other => normal.push(other),
        }
    }
    normal
}
