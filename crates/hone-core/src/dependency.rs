//! What a candidate's files include or import, as far as reading their lines can tell.

use crate::Candidate;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dependency<'a> {
    /// `cute/tensor.hpp`, or `triton.language`.
    pub name: &'a str,
    pub file: &'a str,
    pub line: usize,
}

impl<'a> Dependency<'a> {
    /// The name of what an `#include` takes from a macro, or from its next line.
    pub const COMPUTED: &'static str = "(computed)";

    /// `cute`, or `triton`.
    pub fn library(&self) -> &'a str {
        self.name.split(['/', '.']).next().unwrap_or_default()
    }
}

impl Candidate {
    pub fn dependencies(&self) -> Vec<Dependency<'_>> {
        let mut found = Vec::new();
        for (file, source) in &self.files {
            let named_in = if file.ends_with(".py") { imported } else { included };
            for (index, line) in source.lines().enumerate() {
                found.extend(named_in(line.trim()).into_iter().map(|name| Dependency { name, file, line: index + 1 }));
            }
        }
        found
    }
}

fn included(line: &str) -> Vec<&str> {
    let rest = line.strip_prefix('#').and_then(|directive| directive.trim_start().strip_prefix("include"));
    let name = |rest| str::strip_prefix(rest, ['<', '"']).and_then(|rest| rest.split_once(['>', '"']));
    Vec::from_iter(rest.map(|rest| name(rest.trim_start()).map_or(Dependency::COMPUTED, |(name, _)| name)))
}

/// The modules that one line of Python imports.
pub fn imported(line: &str) -> Vec<&str> {
    let code = line.split('#').next().unwrap_or_default();
    let lists = code.split(';').filter_map(|statement| match statement.trim().split_once(char::is_whitespace)? {
        ("import", modules) => Some(modules),
        ("from", rest) => rest.split_whitespace().next().filter(|_| rest.contains("import")),
        _ => None,
    });
    lists.flat_map(|list| list.split(',')).filter_map(|module| module.split_whitespace().next()).collect()
}
