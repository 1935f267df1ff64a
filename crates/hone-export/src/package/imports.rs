//! The Python that kernels import from the task's packages and `include` folders, for them to run
//! where those are not.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hone_core::{Candidate, Files, text};
use hone_fs::files;
use hone_syntax::python::imported_modules;

/// A larger package is a library, which is left to be installed.
const MAX_PACKAGE_BYTES: usize = 8 << 20;
/// Code, and what it commonly reads from beside itself.
const EXTENSIONS: [&str; 12] = [
    "py", "json", "toml", "yaml", "yml", "txt", "c", "cpp", "cu", "cuh", "h", "hpp",
];

#[derive(Default)]
pub struct Imports {
    /// By their paths from where they are imported.
    pub files: Files,
    /// The packages that could not be copied.
    pub required: BTreeSet<String>,
}

impl Imports {
    /// For the Python among `own`. A package is copied whole, since it may import its parts by
    /// computed names.
    pub fn of(own: &Files, include: &[PathBuf]) -> Self {
        let mut found = Self::default();
        let mut wanted = names_in(own);
        let mut seen = BTreeSet::new();
        while let Some(name) = wanted.pop() {
            if own.contains_key(&format!("{name}.py")) || !seen.insert(name.clone()) {
                continue;
            }
            let Some(path) = include.iter().find_map(|folder| located(&name, folder)) else {
                continue;
            };
            match copy_of(&path) {
                Some(files) => {
                    wanted.extend(names_in(&files));
                    found.files.extend(files);
                }
                None => drop(found.required.insert(name)),
            }
        }
        found
    }
}

/// The top-level modules that these files import, or are part of.
fn names_in(files: &Files) -> Vec<String> {
    let python = files.iter().filter(|(path, _)| path.ends_with(".py"));
    let modules = python
        .flat_map(|(path, source)| imported_modules(source).into_iter().chain([path.as_str()]));
    let names = modules.filter_map(|module| module.split(['.', '/']).next());
    names
        .filter(|name| text::is_identifier(name))
        .map(str::to_owned)
        .collect()
}

/// `folder` is a package itself, or one to import from.
fn located(name: &str, folder: &Path) -> Option<PathBuf> {
    if folder.join("__init__.py").is_file() {
        return folder.ends_with(name).then(|| folder.to_owned());
    }
    [folder.join(format!("{name}.py")), folder.join(name)]
        .into_iter()
        .find(|path| path.exists())
}

/// None, if it is large, or has a module that is compiled or cannot be read.
fn copy_of(module: &Path) -> Option<Files> {
    // Hidden files may hold secrets. Runs, exports and environments that lie in it are no part of
    // it.
    let is_part = |entry: &walkdir::DirEntry| {
        let is_ignored =
            std::fs::read(entry.path().join(".gitignore")).is_ok_and(|ignored| ignored == b"*\n");
        let is_other = ["samples.json", "regions.json", "pyvenv.cfg"]
            .iter()
            .any(|mark| entry.path().join(mark).exists());
        entry.depth() == 0
            || !(entry.file_name().to_string_lossy().starts_with('.') || is_ignored || is_other)
    };
    let mut copy = Files::new();
    let mut bytes = 0;
    for entry in walkdir::WalkDir::new(module)
        .follow_links(true)
        .into_iter()
        .filter_entry(is_part)
        .flatten()
    {
        let extension = entry
            .path()
            .extension()
            .and_then(|extension| extension.to_str())
            .unwrap_or_default();
        if extension == "so" {
            return None;
        }
        if !entry.file_type().is_file() || !EXTENSIONS.contains(&extension) {
            continue;
        }
        let source = match files::read_text(entry.path(), Candidate::MAX_FILE_BYTES as u64) {
            Ok(source) => source,
            Err(_) if extension == "py" => return None,
            Err(_) => continue,
        };
        bytes += source.len();
        if bytes > MAX_PACKAGE_BYTES {
            return None;
        }
        let path = entry.path().strip_prefix(module.parent()?).ok()?.to_str()?;
        copy.insert(path.to_owned(), source);
    }
    Some(copy)
}
