//! The Python that `hone` runs in the user's interpreter, embedded in the binary.

use std::path::Path;

use hone_core::{Context, Result};
use include_dir::{Dir, include_dir};

static PACKAGES: Dir = include_dir!("$CARGO_MANIFEST_DIR/python");

/// Writes the packages into `folder`, for them to be imported from there.
pub fn unpack(folder: &Path) -> Result<()> {
    PACKAGES.extract(folder).doing("unpacking the Python host")
}

/// The source of `shared/autotune.py`, which imports nothing of the host and can be pasted whole.
pub const AUTOTUNE_MODULE: &str = include_str!("../python/hone_host/shared/autotune.py");

/// The source of `driver.py`, with which an export's benchmark launches the neighbour.
pub const DRIVER_MODULE: &str = include_str!("../python/hone_host/driver.py");

/// The name and source of each module that exports carry too.
pub fn shared_modules() -> impl Iterator<Item = (&'static str, &'static str)> {
    let folder = PACKAGES
        .get_dir("hone_host/shared")
        .expect("the folder is embedded");
    folder
        .files()
        .filter_map(|file| Some((file.path().file_name()?.to_str()?, file.contents_utf8()?)))
}
