//! The Python package `hone_tasks`, which holds the formats' adapters and the recorder.

use std::path::Path;

use hone_core::{Context, Result};
use include_dir::{Dir, include_dir};

static PACKAGES: Dir = include_dir!("$CARGO_MANIFEST_DIR/python");

/// Writes `hone_tasks` and the Python host into `folder`, to be imported from there.
pub fn unpack(folder: &Path) -> Result<()> {
    hone_python::unpack(folder)?;
    PACKAGES
        .extract(folder)
        .doing("unpacking the task formats' Python")
}
