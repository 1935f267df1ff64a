//! What a kernel's files include or import.

use hone_syntax::c::{self, HeaderSearch};
use hone_syntax::python;

use crate::Files;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dependency<'a> {
    /// `cute/tensor.hpp`, or `triton.language`.
    pub name: &'a str,
    pub file: &'a str,
    /// Counted from 1.
    pub line: usize,
    /// The text of that line.
    pub code: &'a str,
    /// A Python module counts as `Angled`.
    pub search: HeaderSearch,
}

impl<'a> Dependency<'a> {
    /// The name of a header that a macro gives, or of a module that Python picks as it runs.
    pub const COMPUTED: &'static str = "(computed)";

    /// `cute`, or `triton`.
    pub fn library(&self) -> &'a str {
        self.name.split(['/', '.']).next().unwrap_or_default()
    }
}

pub fn in_files(files: &Files) -> Vec<Dependency<'_>> {
    let files = files.iter();
    files.flat_map(|(file, text)| in_file(file, text)).collect()
}

fn in_file<'a>(file: &'a str, source: &'a str) -> Vec<Dependency<'a>> {
    let lines: Vec<&str> = source.split('\n').map(str::trim).collect();
    let dependency = |name: Option<&'a str>, line: usize, search| Dependency {
        name: name.unwrap_or(Dependency::COMPUTED),
        file,
        line,
        code: lines[line - 1],
        search,
    };
    let mut found = Vec::new();
    if file.ends_with(".py") {
        for import in python::imports(source) {
            found.push(dependency(import.module, import.line, HeaderSearch::Angled));
        }
    } else {
        for include in c::includes(source) {
            found.push(dependency(include.header, include.line, include.search));
        }
    }
    found.dedup_by_key(|used| (used.name, used.line));
    found
}
