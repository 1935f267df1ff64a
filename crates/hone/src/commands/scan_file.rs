//! Reading the file that `hone scan` leaves beside its tasks.

use std::path::Path;

use hone_core::scan::{SCAN_FILE, Scan};
use hone_core::{Error, Result};

const MAX_BYTES: u64 = 64 << 20;

/// It is `None` if no scan made the folder. `faulty` words the error for a damaged file.
pub fn read(folder: &Path, faulty: impl Fn(String) -> Error) -> Result<Option<Scan>> {
    let file = folder.join(SCAN_FILE);
    if !file.is_file() {
        return Ok(None);
    }
    let text = hone_fs::files::read_text(&file, MAX_BYTES)?;
    let scan = serde_json::from_str(&text).map_err(|error| faulty(error.to_string()))?;
    Ok(Some(scan))
}
