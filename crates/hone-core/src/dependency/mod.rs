//! What a candidate's files include or import, as far as reading them can tell.

pub(crate) mod flags;
mod resolution;
pub mod tokens;

pub use self::resolution::{Lookup, Search, own_include_folders};
use self::tokens::Token;
use crate::Candidate;

const INCLUDING: [&str; 3] = ["include", "include_next", "import"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dependency<'a> {
    /// `cute/tensor.hpp`, or `triton.language`.
    pub name: &'a str,
    pub file: &'a str,
    pub line: usize,
    /// All of that line.
    pub code: &'a str,
    pub search: Search,
}

impl<'a> Dependency<'a> {
    /// The name of what an `#include` takes from a macro, or of what Python may import as it runs.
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
            let lines = Vec::from_iter(source.split('\n'));
            let dependency = |(Token { text, line }, search)| Dependency {
                name: text,
                file,
                line,
                code: lines[line - 1].trim(),
                search,
            };
            let mut named = match file.ends_with(".py") {
                true => imports(source)
                    .into_iter()
                    .map(|module| (module, Search::Path))
                    .collect(),
                false => includes(source),
            };
            named.dedup_by_key(|(name, _)| (name.text, name.line));
            found.extend(named.into_iter().map(dependency));
        }
        found
    }
}

/// The modules that Python code imports.
pub fn imported(source: &str) -> Vec<&str> {
    imports(source)
        .into_iter()
        .map(|module| module.text)
        .collect()
}

fn includes<'a>(source: &'a str) -> Vec<(Token<'a>, Search)> {
    let tokens = tokens::of(source, false);
    let lines = tokens.split(|token| token.text == "\n");
    let headers = lines.filter_map(|line| match line {
        [sign, directive, header, ..]
            if sign.text == "#" && INCLUDING.contains(&directive.text) =>
        {
            let search = match directive.text {
                "include_next" => Search::Next,
                _ if header.text.starts_with('"') => Search::BesideFirst,
                _ => Search::Path,
            };
            Some((header, search))
        }
        _ => None,
    });
    let name = |header| str::strip_prefix(header, ['<', '"'])?.strip_suffix(['>', '"']);
    let named = |header: &Token<'a>| Token {
        text: name(header.text).unwrap_or(Dependency::COMPUTED),
        ..*header
    };
    headers
        .map(|(header, search)| (named(header), search))
        .collect()
}

fn imports(source: &str) -> Vec<Token<'_>> {
    let (tokens, mut found) = (tokens::of(source, true), Vec::new());
    for statement in tokens.split(|token| matches!(token.text, "\n" | ";" | ":")) {
        match statement {
            [first, module, ..]
                if first.text == "from" && statement.iter().any(|token| token.text == "import") =>
            {
                found.push(*module);
            }
            [first, list @ ..] if first.text == "import" => {
                found.extend(
                    list.split(|token| token.text == ",")
                        .filter_map(<[Token]>::first),
                );
            }
            _ => {}
        }
        let computed = (0..statement.len()).find(|&at| may_import(statement, at));
        found.extend(computed.map(|at| Token {
            text: Dependency::COMPUTED,
            ..statement[at]
        }));
    }
    found
}

/// Whether the token `at` is one of Python's ways to a module that no `import` statement names.
fn may_import(statement: &[Token], at: usize) -> bool {
    let name = statement[at].text;
    match name.rsplit('.').next() {
        Some("__import__" | "import_module") => true,
        _ if matches!(name, "exec" | "eval") => {
            statement[0].text != "def" && statement.get(at + 1).is_some_and(|next| next.text == "(")
        }
        _ => name == "sys.modules" || name.starts_with("sys.modules."),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(file: &str, source: &str) -> Vec<String> {
        let kernel = Candidate::single(file, source);
        kernel
            .dependencies()
            .iter()
            .map(|used| format!("{}:{}", used.line, used.name))
            .collect()
    }

    #[test]
    fn imports_are_found_in_code_and_nowhere_else() {
        let source = "'''\nimport no\n'''\ntry: import a.b as c, \\\n\td  # import no\nfrom .e \
                      import (f,\n g); x = 'it\\'s; import no'\ndef eval(self): return \
                      model().eval(), (yield\n from h)\ngetattr(importlib.import_module(x), \
                      y)\nexec(x)";
        assert_eq!(
            named("k.py", source),
            ["4:a.b", "5:d", "6:.e", "10:(computed)", "11:(computed)"]
        );
    }

    #[test]
    fn so_are_includes() {
        let source = "/*\n#include <no>\n*/ # include <a//b.h>\nchar quote = '\"', *s = \
                      \"/*\";\n#include \\\n\"c.h\"\n// #include <no>\n#include_next NAME";
        assert_eq!(named("k.cu", source), ["3:a//b.h", "6:c.h", "8:(computed)"]);
        let source = "auto s = u8R\"x(\n#include <no>\nsrc/*.cu )\" )x\";\n#include <a>\nint n = \
                      1'000; /*\n#include <no>\n*/ L'\"';\n#include <b>";
        assert_eq!(named("k.cu", source), ["4:a", "8:b"]);
    }
}
