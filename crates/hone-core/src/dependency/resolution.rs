//! Whether a dependency is one of the candidate's own files, or else which library it is.

use std::collections::BTreeSet;

use super::Dependency;
use crate::Candidate;
use crate::header::Header;

/// What only the machine that builds a candidate knows of how its names are looked up.
#[derive(Clone, Debug, Default)]
pub struct Lookup {
    /// The task's own command builds it, and does not search its folder for `<header>`.
    pub skips_own_folder: bool,
    /// Those of the candidate's top-level modules that Python can find elsewhere too. Such a one
    /// may be loaded already, or be laid under the candidate's files, so the name does not
    /// surely mean the candidate's.
    pub installed: BTreeSet<String>,
}

impl Candidate {
    /// The library that `used` comes from, unless it resolves to one of these files.
    pub fn library_of<'a>(&self, used: &Dependency<'a>, lookup: &Lookup) -> Option<&'a str> {
        if used.file.ends_with(".py") {
            let package = match used.name.starts_with('.') {
                true => used.file.split_once('/')?.0,
                false => used.library(),
            };
            let is_own = self.modules().contains(package) && !lookup.installed.contains(package);
            return Some(package).filter(|_| !is_own);
        }
        if self.has_header(used, lookup) {
            return None;
        }
        // `cuda/../pthread.h` is no part of `cuda`.
        let name = used.name.trim_start_matches("./");
        let is_roundabout = name.starts_with('/') || name.split('/').any(|part| part == "..");
        Some(if is_roundabout {
            name
        } else {
            Dependency { name, ..*used }.library()
        })
    }

    /// The names by which its Python files can be imported, up to their first dot.
    pub fn modules(&self) -> BTreeSet<&str> {
        self.files
            .keys()
            .filter_map(|path| path.strip_suffix(".py")?.split('/').next())
            .collect()
    }

    /// As a compiler looks: beside the including file for `"header"`, then in the kernel's folder
    /// and those of its `-I` flags.
    fn has_header(&self, used: &Dependency, lookup: &Lookup) -> bool {
        let flags = Header::parse(&self.main, self.source())
            .map(|header| header.flags)
            .unwrap_or_default();
        let mut folders = Vec::new();
        if used.search == Search::BesideFirst {
            folders.push(used.file.rsplit_once('/').map_or(".", |(folder, _)| folder));
        }
        if used.search != Search::Next && !lookup.skips_own_folder {
            folders.push(".");
            folders.extend(own_include_folders(&flags));
        }
        let found = folders
            .iter()
            .find_map(|folder| self.file_at(&format!("{folder}/{}", used.name)));
        // A Python file is not read for includes.
        !used.name.starts_with('/') && found.is_some_and(|path| !path.ends_with(".py"))
    }

    /// Like a file system, it goes back up only from a folder that exists.
    fn file_at(&self, path: &str) -> Option<String> {
        let mut parts = Vec::new();
        for part in path.split('/').filter(|part| !["", "."].contains(part)) {
            if part != ".." {
                parts.push(part);
                continue;
            }
            let folder = parts.join("/") + "/";
            parts
                .pop()
                .filter(|_| self.files.keys().any(|file| file.starts_with(&folder)))?;
        }
        Some(parts.join("/")).filter(|path| self.files.contains_key(path))
    }
}

/// Where a compiler looks for a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Search {
    /// `"header"`.
    BesideFirst,
    /// `<header>`, or a Python module.
    Path,
    /// `#include_next`, which passes over the candidate's own.
    Next,
}

/// The folders inside the kernel's own that its `-I` flags name. They are searched before any
/// library's.
pub fn own_include_folders(flags: &[String]) -> impl Iterator<Item = &str> {
    let folders =
        flags
            .iter()
            .enumerate()
            .filter_map(|(place, flag)| match flag.strip_prefix("-I")? {
                "" => flags.get(place + 1).map(String::as_str),
                folder => Some(folder),
            });
    folders.filter(|folder| !folder.starts_with(['/', '-', '=', '$']) && !folder.contains(".."))
}
