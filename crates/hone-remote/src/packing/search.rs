//! Following includes and imports to the files that they may name. The search errs towards too
//! many paths: one that does not exist is simply skipped later.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use hone_core::paths::normalised;
use hone_core::{Candidate, Dependency};
use hone_syntax::python::imported_modules;
use regex_lite::Regex;

use super::files::{files_in, has_extension, is_header, is_source};

pub struct IncludeSearch<'t> {
    include: &'t [PathBuf],
    /// Paths that are packed if they exist.
    wanted: Vec<PathBuf>,
    imported: BTreeSet<String>,
    /// The files of imported packages that are not code. Each is packed once a Python string names
    /// it, or its folder.
    package_data: Vec<PathBuf>,
    /// The path components in Python strings.
    mentioned: BTreeSet<String>,
    wants_all_headers: bool,
}

impl<'t> IncludeSearch<'t> {
    pub fn new(include: &'t [PathBuf]) -> Self {
        Self {
            include,
            wanted: Vec::new(),
            imported: BTreeSet::new(),
            package_data: Vec::new(),
            mentioned: BTreeSet::new(),
            wants_all_headers: false,
        }
    }

    pub fn next_path(&mut self) -> Option<PathBuf> {
        if self.wanted.is_empty() {
            self.want_mentioned_data();
        }
        self.wanted.pop().map(|path| normalised(&path))
    }

    /// Wants every file that `source` names, in any branch of its conditions.
    pub fn follow(&mut self, path: &Path, source: &str) {
        let mut names = Vec::new();
        let is_python = has_extension(path, &["py"]);
        if is_python {
            for module in imported_modules(source) {
                self.want_module(module);
            }
            for string in path_like_strings(source) {
                self.mentioned.extend(string.split('/').map(str::to_owned));
                // The string may be given to `importlib`.
                self.want(&format!("{string}.py"));
                names.push(string);
            }
        } else if !self.wants_all_headers && has_computed_include(source) {
            self.wants_all_headers = true;
            self.want_all(is_header);
        }
        for line in source.lines() {
            names.extend(names_in_line(line, is_python));
        }
        for name in names {
            self.want(name);
            if path.is_absolute()
                && let Some(folder) = path.parent()
            {
                self.wanted.push(folder.join(name));
            }
        }
    }

    /// Wants the file `name` from each `include` folder.
    pub fn want(&mut self, name: &str) {
        let paths = self.include.iter().map(|folder| folder.join(name));
        self.wanted.extend(paths);
    }

    pub fn want_all(&mut self, is_wanted: fn(&Path) -> bool) {
        let files = self.include.iter().flat_map(|folder| files_in(folder));
        self.wanted.extend(files.filter(|path| is_wanted(path)));
    }

    /// Wants all the code of `module`'s top-level package, which may import its parts by computed
    /// names.
    pub fn want_module(&mut self, module: &str) {
        let name = module.split(['.', '/']).next().unwrap_or_default();
        if name.is_empty() || !self.imported.insert(name.to_owned()) {
            return;
        }
        for folder in self.include {
            self.wanted.extend(module_files(folder, name));
            let is_package = folder.ends_with(name) && folder.join("__init__.py").is_file();
            let package = if is_package {
                folder.clone()
            } else {
                folder.join(name)
            };
            for path in files_in(&package) {
                if is_source(&path) {
                    self.wanted.push(path);
                } else {
                    self.package_data.push(path);
                }
            }
        }
    }

    fn want_mentioned_data(&mut self) {
        let is_mentioned = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            self.mentioned.contains(&*name)
        };
        let is_data_folder = |it: &Path| is_mentioned(it) && !it.join("__init__.py").exists();
        let is_needed =
            |path: &mut PathBuf| is_mentioned(path) || path.parent().is_some_and(is_data_folder);
        let needed = self.package_data.extract_if(.., is_needed);
        self.wanted.extend(needed);
    }
}

/// `name.py` in `folder`, or a compiled module such as `name.cpython-312-x86_64-linux-gnu.so`.
fn module_files(folder: &Path, name: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .map(|entry| entry.path())
        .filter(|path| path.file_prefix().is_some_and(|prefix| prefix == name))
        .filter(|path| has_extension(path, &["py", "so"]))
        .collect()
}

fn path_like_strings(python: &str) -> impl Iterator<Item = &str> {
    static STRING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"["']([\w./+-]+)["']"#).expect("it is valid"));
    let strings = STRING.find_iter(python);
    strings.map(|string| string.as_str().trim_matches(['"', '\'']))
}

/// Whether a macro names one of its headers, which could then be any.
fn has_computed_include(source: &str) -> bool {
    let header = Candidate::single("header.h", source);
    let dependencies = header.dependencies();
    dependencies
        .iter()
        .any(|it| it.name == Dependency::COMPUTED)
}

/// The headers that a line may name. Besides `#include`, a `#define` or a `hone: flags` line can
/// name one, and Python may hold C in its strings.
fn names_in_line(line: &str, is_python: bool) -> Vec<&str> {
    let is_for_hone = line.contains("hone:");
    let is_directive = if is_python {
        line.contains("#include")
    } else {
        is_for_hone || line.trim_start().starts_with('#')
    };
    if !is_directive {
        Vec::new()
    } else if is_for_hone {
        delimited(line).chain(paths_in(line)).collect()
    } else {
        let code = line.split_once(" //").map_or(line, |(code, _)| code);
        delimited(code).collect()
    }
}

/// The parts of `code` between quotes or angle brackets.
fn delimited(code: &str) -> impl Iterator<Item = &str> {
    code.split(['"', '<', '>']).skip(1).step_by(2)
}

/// The words of a command line that may be paths.
pub fn paths_in(line: &str) -> impl Iterator<Item = &str> {
    line.split(|letter: char| letter.is_whitespace() || "=,\"'<>".contains(letter))
        .filter(|word| word.contains('.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn directives_and_flags_name_headers_and_comments_do_not() {
        let in_c = |line| names_in_line(line, false);
        assert_eq!(in_c(r#" # include <a/b.h> // not "c.h""#), ["a/b.h"]);
        assert_eq!(in_c(r#"#define CONFIG "config.h""#), ["config.h"]);
        assert_eq!(in_c("// hone: flags -include first.h"), ["first.h"]);
        assert!(in_c(r#"puts("secret.h");"#).is_empty());
        assert_eq!(names_in_line("SOURCE = '#include <a.h>'", true), ["a.h"]);
        assert!(names_in_line("# see <a.h>", true).is_empty());
    }
}
