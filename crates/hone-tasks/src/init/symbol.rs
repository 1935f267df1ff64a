//! A function or a class that the user names on the command line.

use std::path::{Path, PathBuf};

use hone_core::header::Header;
use hone_core::paths::relative_path;
use hone_core::{Error, Result};

/// `FILE::NAME`. The name may have template arguments.
#[derive(Clone, Debug)]
pub struct Symbol {
    /// Absolute, and free of links.
    pub file: PathBuf,
    pub name: String,
}

impl Symbol {
    /// Returns the name without namespaces and template arguments.
    pub fn bare_name(&self) -> &str {
        hone_core::header::bare_name(&self.name)
    }

    pub fn is_python(&self) -> bool {
        self.file
            .extension()
            .is_some_and(|extension| extension == "py")
    }

    /// Returns `FILE::NAME` as a `task.toml` in `folder` would write it.
    pub(super) fn relative_to(&self, folder: &Path) -> String {
        let file = relative_path(&self.file, folder);
        format!("{}::{}", file.display(), self.name)
    }
}

impl std::str::FromStr for Symbol {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (file, name) = text
            .split_once("::")
            .ok_or_else(|| Error::input("write FILE::NAME"))?;
        Header::default().set("entry", name)?;
        let file = Path::new(file)
            .canonicalize()
            .map_err(|error| Error::input(format!("cannot open `{file}`: {error}")))?;
        Ok(Self {
            file,
            name: name.to_owned(),
        })
    }
}
