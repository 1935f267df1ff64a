//! Deriving a task from a kernel: from its recorded calls, or from its signature and what the user
//! adds.

mod draft;
mod hint;
mod origin;
mod recording;
mod sizes;

use std::path::{Component, Path, PathBuf};

use hone_core::header::Header;
use hone_core::{Error, Result};
use serde_json::json;

pub use self::draft::{Answers, draft};
pub use self::hint::{ArgHint, LaunchHint, RangeHint};
pub use self::recording::{Recording, record};
pub use self::sizes::{Sizes, sizes_in_csv};

/// `file::symbol`. The symbol may have template arguments.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub file: PathBuf,
    pub name: String,
}

impl Symbol {
    /// Without namespaces and template arguments.
    pub fn bare_name(&self) -> &str {
        hone_core::header::bare_name(&self.name)
    }

    pub fn is_python(&self) -> bool {
        self.file
            .extension()
            .is_some_and(|extension| extension == "py")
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

/// The first lines of a `task.toml` in `folder`, which is made if need be.
pub fn opening_lines(folder: &Path, kernel: &Symbol, reference: Option<&Symbol>) -> Result<String> {
    fs_err::create_dir_all(folder)
        .map_err(|error| Error::input(error).hint("name another folder with `-o`"))?;
    let here = folder.canonicalize()?;
    // JSON's strings, and lists of them, are TOML's too.
    let named = |symbol: &Symbol| {
        json!(format!(
            "{}::{}",
            relative(&symbol.file, &here).display(),
            symbol.name
        ))
    };
    let reference = match reference {
        Some(reference) => format!("reference = {}", named(reference)),
        None => "# With no `reference`, candidates are judged against the baseline's outputs."
            .to_owned(),
    };
    let mut toml = format!(
        "name = {}\nbaseline = {}\n{reference}\n",
        json!(kernel.bare_name()),
        named(kernel)
    );
    for (key, value) in json!(origin::of(&kernel.file))
        .as_object()
        .into_iter()
        .flatten()
    {
        if !value.is_null() && *value != false {
            toml += &format!("origin.{key} = {value}\n");
        }
    }
    Ok(toml)
}

/// Both are absolute, and free of links.
fn relative(path: &Path, from: &Path) -> PathBuf {
    let shared = path
        .components()
        .zip(from.components())
        .take_while(|(a, b)| a == b)
        .count();
    from.components()
        .skip(shared)
        .map(|_| Component::ParentDir)
        .chain(path.components().skip(shared))
        .collect()
}
