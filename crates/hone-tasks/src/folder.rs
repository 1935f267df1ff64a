//! Reading the files of a task or a candidate, which are on disk or inside the binary.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use hone_core::paths::normalised;
use hone_core::{Candidate, Error, Result, text};

use crate::built_in;

pub struct SourceFolder {
    /// An absolute path is on disk. A relative one is among the built-in tasks.
    root: PathBuf,
    /// The path as the user wrote it, for messages.
    shown: PathBuf,
}

impl SourceFolder {
    pub fn on_disk(path: &Path) -> Result<Self> {
        let root = Path::new(".").join(path).canonicalize().map_err(|error| {
            Error::input(format!("cannot open `{}`: {error}", path.display()))
                .hint("check the path")
        })?;
        Ok(Self {
            root,
            shown: path.to_owned(),
        })
    }

    pub fn built_in(name: &str) -> Option<Self> {
        let is_known = built_in::names().iter().any(|known| known == name);
        is_known.then(|| Self {
            root: name.into(),
            shown: name.into(),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn name(&self) -> String {
        match self.root.file_name() {
            Some(name) => name.to_string_lossy().into_owned(),
            None => "kernel".into(),
        }
    }

    pub fn into_file(self, name: &str) -> SourceFile {
        SourceFile {
            folder: self,
            name: name.to_owned(),
        }
    }

    /// Returns the path of `file` for a message.
    pub fn shown(&self, file: &str) -> String {
        self.shown.join(file).display().to_string()
    }

    /// Resolves `path` from this folder. It may hold `..`, and either kind of slash.
    pub fn locate(&self, path: &str) -> PathBuf {
        normalised(&self.root.join(path.replace('\\', "/")))
    }

    pub fn has_file(&self, file: &str) -> bool {
        let path = self.locate(file);
        if path.is_relative() {
            return built_in::file(&path).is_some();
        }
        path.is_file()
    }

    pub fn bytes(&self, file: &str, max_bytes: usize) -> Result<Vec<u8>> {
        let path = self.locate(file);
        let unreadable =
            |why: &str| Error::input(format!("cannot read `{}`: {why}", self.shown(file)));
        if path.is_relative() {
            let bytes = built_in::file(&path).ok_or_else(|| unreadable("it is not there"))?;
            return Ok(bytes.to_vec());
        }
        let explain = |error: std::io::Error| match error.kind() {
            ErrorKind::NotFound => {
                unreadable("there is no such file").hint(hint_for_missing(&path))
            }
            _ => unreadable(&error.to_string()).hint("check its permissions"),
        };
        let metadata = path.metadata().map_err(explain)?;
        if !metadata.is_file() || metadata.len() > max_bytes as u64 {
            let why = format!(
                "it is not a plain file of at most {}",
                text::size(max_bytes as u64)
            );
            return Err(unreadable(&why).hint("check the path"));
        }
        std::fs::read(&path).map_err(explain)
    }

    pub fn text(&self, file: &str) -> Result<String> {
        let bytes = self.bytes(file, Candidate::MAX_FILE_BYTES)?;
        text::decode(&bytes).map_err(|error| error.at(self.shown(file)))
    }
}

/// A file that a user named, with the folder in which the paths that it mentions start.
pub struct SourceFile {
    pub folder: SourceFolder,
    pub name: String,
}

impl SourceFile {
    pub fn on_disk(path: &Path) -> Result<Self> {
        let Some(name) = path.file_name().filter(|_| !path.is_dir()) else {
            let message = format!("`{}` is a folder", path.display());
            return Err(Error::input(message).hint("name the kernel's file"));
        };
        let folder = SourceFolder::on_disk(path.parent().unwrap_or(Path::new("")))?;
        Ok(folder.into_file(&name.to_string_lossy()))
    }

    pub fn extension(&self) -> &str {
        self.name
            .rsplit_once('.')
            .map_or("", |(_, extension)| extension)
    }

    pub fn shown(&self) -> String {
        self.folder.shown(&self.name)
    }

    pub fn text(&self) -> Result<String> {
        self.folder.text(&self.name)
    }

    /// Makes the error for a mistake in this file.
    pub fn mistake(&self, message: impl Display, hint: impl Display) -> Error {
        Error::input(message).hint(hint).at(self.shown())
    }
}

/// Lists a folder. One that cannot be read counts as empty.
pub fn entries_of(folder: &Path) -> impl Iterator<Item = std::fs::DirEntry> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten()
}

fn hint_for_missing(path: &Path) -> String {
    const MAX_COMPARED: usize = 1000;
    let names = entries_of(path.parent().unwrap_or(path))
        .take(MAX_COMPARED)
        .map(|entry| entry.file_name().to_string_lossy().into_owned());
    let missing = path.file_name().unwrap_or_default().to_string_lossy();
    match text::nearest(&text::clip(&missing, 80), names) {
        Some(name) => format!("did you mean `{name}`?"),
        None => "check the path".into(),
    }
}
