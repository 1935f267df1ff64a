//! Whether a dependency is one of the kernel's own files, or else which library it comes from.

use std::collections::BTreeSet;

use hone_syntax::c::HeaderSearch;

use super::flags::own_include_folders;
use super::source::Dependency;
use crate::Files;

/// What only the machine that builds a kernel knows about how its names are looked up.
#[derive(Clone, Debug, Default)]
pub struct Lookup {
    /// The task's own command builds the kernel, and does not search its folder for `<header>`.
    pub skips_own_folder: bool,
    /// The kernel's top-level modules whose names Python can also find elsewhere. The installed
    /// module may be loaded already, or lie under the kernel's files, so such a name does not
    /// surely mean the kernel's own.
    pub installed: BTreeSet<String>,
}

/// Resolves the dependencies of one kernel.
pub struct Resolver<'k> {
    files: &'k Files,
    lookup: &'k Lookup,
    modules: BTreeSet<&'k str>,
    /// The kernel's own folders that are on the include path.
    include_path: Vec<&'k str>,
}

impl<'k> Resolver<'k> {
    /// `flags` are those of the kernel's header.
    pub fn new(files: &'k Files, flags: &'k [String], lookup: &'k Lookup) -> Self {
        let mut include_path = Vec::new();
        if !lookup.skips_own_folder {
            include_path.push(".");
            include_path.extend(own_include_folders(flags));
        }
        Self {
            files,
            lookup,
            modules: top_level_modules(files),
            include_path,
        }
    }

    /// The library that `used` comes from. None if it is one of the kernel's own files.
    pub fn library_of<'a>(&self, used: &Dependency<'a>) -> Option<&'a str> {
        if used.file.ends_with(".py") {
            return self.package_of(used);
        }
        if self.is_own_header(used) {
            return None;
        }
        let name = used.name.trim_start_matches("./");
        // `cuda/../pthread.h` is no part of `cuda`, so such a path counts as a library by itself.
        if name.starts_with('/') || name.split('/').any(|part| part == "..") {
            return Some(name);
        }
        Some(Dependency { name, ..*used }.library())
    }

    fn package_of<'a>(&self, used: &Dependency<'a>) -> Option<&'a str> {
        let package = if used.name.starts_with('.') {
            used.file.split_once('/')?.0
        } else {
            used.library()
        };
        let is_own = self.modules.contains(package) && !self.lookup.installed.contains(package);
        (!is_own).then_some(package)
    }

    /// Searches as a compiler does: beside the including file for `"header"`, and then on the
    /// include path.
    fn is_own_header(&self, used: &Dependency) -> bool {
        let beside = match used.search {
            HeaderSearch::Quoted => Some(used.file.rsplit_once('/').map_or(".", |split| split.0)),
            HeaderSearch::Angled => None,
            HeaderSearch::Next => return false,
        };
        let mut folders = beside.iter().chain(&self.include_path);
        let found = folders.find_map(|folder| self.file_at(&format!("{folder}/{}", used.name)));
        // A Python file is not read for includes, so it could hide some.
        !used.name.starts_with('/') && found.is_some_and(|path| !path.ends_with(".py"))
    }

    /// As in a file system, `..` goes up only from a folder that exists.
    fn file_at(&self, path: &str) -> Option<String> {
        let mut parts = Vec::new();
        for part in path.split('/') {
            match part {
                "" | "." => {}
                ".." => {
                    let folder = parts.join("/") + "/";
                    if !self.files.keys().any(|file| file.starts_with(&folder)) {
                        return None;
                    }
                    parts.pop()?;
                }
                _ => parts.push(part),
            }
        }
        Some(parts.join("/")).filter(|path| self.files.contains_key(path))
    }
}

/// The names by which the Python files can be imported, up to their first dot.
pub fn top_level_modules(files: &Files) -> BTreeSet<&str> {
    let modules = files.keys().filter_map(|path| path.strip_suffix(".py"));
    modules.filter_map(|path| path.split('/').next()).collect()
}
