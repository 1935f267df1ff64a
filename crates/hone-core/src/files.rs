//! Reading a user's text within a limit, and writing a file that others may be reading.

use std::fs::{File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use crate::{Error, Result, text};

/// A pipe will do, and one that never ends is refused like a file that is too long.
pub fn read_text(path: &Path, most_bytes: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let text = match File::open(path)
        .and_then(|file| file.take(most_bytes + 1).read_to_end(&mut bytes))
    {
        Err(error) => Err(Error::input(error).hint("check the path, and its permissions")),
        Ok(length) if length as u64 > most_bytes => {
            Err(Error::input(format!("it is over {}", text::size(most_bytes))).hint("shorten it"))
        }
        Ok(_) => text::decode(&bytes),
    };
    text.map_err(|error| error.at(path.display()))
}

/// A reader meets the old file or the new, and never a part. Its folder is made if need be.
pub fn write_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    replace(path, content.as_ref(), 0o666)
}

/// Likewise, for its owner alone.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    replace(path, content.as_ref(), 0o600)
}

fn replace(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let write = || {
        let path = std::path::absolute(path)?;
        let folder = path.parent().unwrap_or(&path);
        std::fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder)?;
        file.write_all(content)?;
        file.persist(&path).map(drop).map_err(|failed| failed.error)
    };
    write().map_err(|error| Error::machine(error).at(path.display()))
}
