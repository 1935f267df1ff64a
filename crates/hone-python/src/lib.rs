//! The Python that `hone` runs in the user's interpreter, embedded in the binary.

use std::path::Path;

use hone_core::{Context, Result};
use include_dir::{Dir, include_dir};

static PACKAGES: Dir = include_dir!("$CARGO_MANIFEST_DIR/python");

/// Writes the packages into `folder`, for them to be imported from there.
pub fn unpack(folder: &Path) -> Result<()> {
    PACKAGES.extract(folder).doing("unpacking the Python host")
}
