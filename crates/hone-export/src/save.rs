//! Writes exports to disk, so that a failure leaves nothing behind.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use hone_core::{Error, Files, Result};

/// What to do about a file that is there already.
#[derive(Clone, Copy, PartialEq)]
pub enum IfExists {
    Refuse,
    Replace,
}

/// Writes `files` into `folder`, which must be new or empty.
pub fn folder(folder: &Path, files: &Files) -> Result<()> {
    let hint = "name a new folder with `-o`";
    if folder
        .read_dir()
        .is_ok_and(|mut entries| entries.next().is_some())
    {
        return Err(Error::input("it is not empty")
            .at(folder.display())
            .hint(hint));
    }
    stage_and_move(folder, files).map_err(|error| write_error(&error, folder, hint))
}

pub fn file(path: &Path, text: &str, if_exists: IfExists) -> Result<()> {
    let hint = "name another file with `-o`, or write over it with `--force`";
    stage_and_rename(path, text, if_exists).map_err(|error| write_error(&error, path, hint))
}

/// The files are staged in the nearest folder that exists, and moved once all are written.
fn stage_and_move(folder: &Path, files: &Files) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let existing = folder
        .ancestors()
        .find(|outer| outer.exists())
        .unwrap_or(&folder);
    let staging = tempfile::Builder::new()
        .prefix(".hone-export")
        .tempdir_in(existing)?;
    let staged = staging
        .path()
        .join(folder.strip_prefix(existing).unwrap_or(Path::new("")));
    for (path, text) in files {
        let path = staged.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&staged))?;
        fs::write(path, text)?;
    }
    move_entries(staging.path(), existing)
}

/// Moves all of a folder's entries, or none.
fn move_entries(from: &Path, to: &Path) -> io::Result<()> {
    let mut names = Vec::new();
    for entry in from.read_dir()? {
        names.push(entry?.file_name());
    }
    for (moved, name) in names.iter().enumerate() {
        if let Err(error) = fs::rename(from.join(name), to.join(name)) {
            for name in &names[..moved] {
                fs::rename(to.join(name), from.join(name))?;
            }
            return Err(error);
        }
    }
    Ok(())
}

fn stage_and_rename(path: &Path, text: &str, if_exists: IfExists) -> io::Result<()> {
    // A pipe or a terminal cannot be replaced, only written to.
    if if_exists == IfExists::Replace && path.metadata().is_ok_and(|found| !found.is_file()) {
        return fs::write(path, text);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut staged = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(&path))?;
    staged.write_all(text.as_bytes())?;
    match if_exists {
        IfExists::Refuse => staged.persist_noclobber(&path)?,
        IfExists::Replace => staged.persist(&path)?,
    };
    Ok(())
}

/// An unusable path is the user's mistake, which `hint` helps to fix. A full or failing disk is
/// the machine's fault.
fn write_error(error: &io::Error, path: &Path, hint: &str) -> Error {
    let message = format!("cannot write `{}`: {error}", path.display());
    match error.kind() {
        ErrorKind::AlreadyExists
        | ErrorKind::DirectoryNotEmpty
        | ErrorKind::InvalidFilename
        | ErrorKind::InvalidInput
        | ErrorKind::IsADirectory
        | ErrorKind::NotADirectory
        | ErrorKind::NotFound
        | ErrorKind::PermissionDenied
        | ErrorKind::ReadOnlyFilesystem => Error::input(message).hint(hint),
        _ => Error::machine(message).hint(
            "nothing was written; free some space and try again, or name another disk with `-o`",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_that_cannot_be_written_whole_leaves_nothing() {
        let root = tempfile::tempdir().unwrap();
        let clashing = Files::from([("a".into(), String::new()), ("a/b".into(), String::new())]);
        assert!(folder(&root.path().join("new/export"), &clashing).is_err());
        assert_eq!(root.path().read_dir().unwrap().count(), 0);
    }

    #[test]
    fn a_file_is_replaced_only_on_request() {
        let root = tempfile::tempdir().unwrap();
        let path = root.path().join("submission.py");
        file(&path, "first", IfExists::Refuse).unwrap();
        assert!(file(&path, "second", IfExists::Refuse).is_err());
        assert_eq!(fs::read_to_string(&path).unwrap(), "first");
        file(&path, "third", IfExists::Replace).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "third");
    }
}
