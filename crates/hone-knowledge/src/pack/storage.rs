//! A pack's files: those in the binary, or those in a folder.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use hone_core::{Error, Result};
use hone_fs::files;
use include_dir::{Dir, include_dir};

use super::walk;

static PACK: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../knowledge");
/// It lies beside the pack's folder.
pub const SOURCE_CATALOG: &str = "../references/kernel-source-catalog.md";
const MAX_FILE_BYTES: u64 = 32 << 20;
const PAGES: [&str; 4] = ["md", "markdown", "txt", "rst"];

#[derive(Clone, Debug)]
pub enum Storage {
    BuiltIn,
    Folder(PathBuf),
}

impl Storage {
    /// The path as a message shows it.
    pub fn place(&self, path: &str) -> String {
        match self {
            Self::BuiltIn => path.into(),
            Self::Folder(folder) => folder.join(path).display().to_string(),
        }
    }

    pub fn has(&self, path: &str) -> bool {
        match self {
            Self::BuiltIn => path == SOURCE_CATALOG || PACK.contains(path),
            Self::Folder(folder) => folder.join(path).exists(),
        }
    }

    pub fn read(&self, path: &str) -> Result<Option<String>> {
        match self {
            Self::BuiltIn if path == SOURCE_CATALOG => Ok(Some(
                include_str!("../../../../references/kernel-source-catalog.md").into(),
            )),
            Self::BuiltIn => Ok(PACK
                .get_file(path)
                .and_then(|file| file.contents_utf8())
                .map(str::to_owned)),
            Self::Folder(folder) => read_file(&folder.join(path)),
        }
    }

    /// The paths of the pages at or under each of `folders`, in order.
    pub fn pages(&self, folders: &[&str]) -> Result<Vec<String>> {
        let mut paths = Vec::new();
        match self {
            Self::BuiltIn => embedded(&PACK, &mut paths),
            Self::Folder(root) => {
                paths = walk::visit(root, folders, &|folder, name| Some(folder.path.join(name)))?
            }
        }
        let root = if let Self::Folder(root) = self {
            root
        } else {
            Path::new("")
        };
        let inside = paths
            .iter()
            .filter_map(|path| path.strip_prefix(root).ok())
            .filter(|path| is_page(path));
        let inside = inside.filter(|path| folders.iter().any(|folder| path.starts_with(folder)));
        let mut pages = Vec::from_iter(inside.filter_map(Path::to_str).map(str::to_owned));
        pages.sort();
        Ok(pages)
    }

    /// A hash that changes whenever a file under `folders` whose name `counts` does.
    pub fn stamp(&self, folders: &[&str], counts: fn(&Path) -> bool) -> Result<u64> {
        let Self::Folder(root) = self else {
            return Ok(0);
        };
        let stamps = walk::visit(root, folders, &|folder, name| {
            counts(name).then(|| folder.stamp(name))
        })?;
        Ok(stamps.into_iter().fold(0, u64::wrapping_add))
    }
}

/// Whether `text` occurs anywhere in the built-in pack, and so is no secret of anyone's.
pub fn is_public(text: &str) -> bool {
    fn holds(folder: &Dir, text: &str) -> bool {
        folder
            .files()
            .filter_map(|file| file.contents_utf8())
            .any(|page| page.contains(text))
            || folder.dirs().any(|inner| holds(inner, text))
    }
    holds(&PACK, text)
}

pub fn is_page(path: &Path) -> bool {
    path.extension()
        .is_some_and(|found| PAGES.iter().any(|known| found.eq_ignore_ascii_case(known)))
}

pub fn read_file(path: &Path) -> Result<Option<String>> {
    let read = match path.metadata() {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Ok(file) if !file.is_file() => {
            Err(Error::input("it is not a plain file").at(path.display()))
        }
        _ => files::read_text(path, MAX_FILE_BYTES).map(Some),
    };
    read.map_err(|error| error.hint("mend it, or move it out of the way"))
}

fn embedded(folder: &Dir, paths: &mut Vec<PathBuf>) {
    paths.extend(folder.files().map(|file| file.path().to_owned()));
    for inner in folder.dirs() {
        embedded(inner, paths);
    }
}
