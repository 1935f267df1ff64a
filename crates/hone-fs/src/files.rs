//! Reading text with a size limit, and replacing a file atomically.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hone_core::{Error, Result, text};

/// Reads a user's text file. `path` may be a pipe: one that never ends is refused like a file that
/// is too long.
pub fn read_text(path: &Path, max_bytes: u64) -> Result<String> {
    read_bytes(path, max_bytes)
        .and_then(|bytes| text::decode(&bytes))
        .map_err(|error| error.at(path.display()))
}

fn read_bytes(path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(max_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::input(error).hint("check the path, and its permissions"))?;
    if bytes.len() as u64 > max_bytes {
        let message = format!("it is over {}", text::size(max_bytes));
        return Err(Error::input(message).hint("shorten it"));
    }
    Ok(bytes)
}

/// Replaces the file atomically, so that a concurrent reader sees either the old content or the
/// new. Missing parent folders are created.
pub fn write_whole(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    replace(path, content.as_ref(), 0o666).map_err(|error| Error::machine(error).at(path.display()))
}

/// Like [`write_whole`], but only the file's owner may read it.
pub fn write_private(path: &Path, content: impl AsRef<[u8]>) -> Result<()> {
    replace(path, content.as_ref(), 0o600).map_err(|error| Error::machine(error).at(path.display()))
}

fn replace(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(folder)?;
    file.write_all(content)?;
    file.persist(&path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_up_to_the_limit_and_refused_beyond_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/notes.txt");
        write_whole(&path, "1234").unwrap();
        assert_eq!(read_text(&path, 4).unwrap(), "1234");
        let message = read_text(&path, 3).unwrap_err().message;
        assert!(message.ends_with("notes.txt: it is over 3 B"), "{message}");
    }

    #[test]
    fn only_its_owner_can_read_a_private_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("key");
        write_private(&path, "secret").unwrap();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}
