//! The headers that a file includes, in every branch of its conditionals.

use std::collections::HashSet;

use crate::lexer::{INCLUDE_DIRECTIVES, LineCounter, c_tokens};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Include<'a> {
    /// `cute/tensor.hpp`. None if the source does not spell it out, as in `#include MACRO`.
    pub header: Option<&'a str>,
    pub search: HeaderSearch,
    /// Counted from 1.
    pub line: usize,
}

/// Where a compiler looks for a header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderSearch {
    /// `"header"`: beside the including file, and then on the include path.
    Quoted,
    /// `<header>`: on the include path.
    Angled,
    /// `#include_next`: on the include path, past the including file's own folder.
    Next,
}

/// A compiler joins the lines that end in a backslash before it reads anything else, so a backslash
/// can split the word `include` or a comment's marks. An include that shows only once the lines are
/// joined is reported too, without its header.
pub fn includes(source: &str) -> Vec<Include<'_>> {
    let mut found = as_written(source);
    let Some(joined) = with_lines_joined(source) else {
        return found;
    };
    let known: HashSet<_> = found.iter().filter_map(|it| it.header).collect();
    for include in as_written(&joined) {
        if include.header.is_none_or(|header| !known.contains(header)) {
            found.push(Include {
                header: None,
                search: include.search,
                line: include.line,
            });
        }
    }
    found.sort_by_key(|include| include.line);
    found.dedup();
    found
}

fn as_written(source: &str) -> Vec<Include<'_>> {
    let mut lines = LineCounter::new(source);
    let mut found = Vec::new();
    for line in c_tokens(source).split(|token| *token == "\n") {
        let ["#" | "%:", directive, operand, ..] = *line else {
            continue;
        };
        if !INCLUDE_DIRECTIVES.contains(&directive) {
            continue;
        }
        let search = match directive {
            "include_next" => HeaderSearch::Next,
            _ if operand.starts_with('"') => HeaderSearch::Quoted,
            _ => HeaderSearch::Angled,
        };
        let opened = operand.strip_prefix(['<', '"']);
        found.push(Include {
            header: opened.and_then(|rest| rest.strip_suffix(['>', '"'])),
            search,
            line: lines.line_of(operand),
        });
    }
    found
}

/// None if no line ends in a backslash. Blank lines make up for the joined ones, so that later
/// lines keep their numbers.
fn with_lines_joined(source: &str) -> Option<String> {
    let mut joined = String::with_capacity(source.len());
    let mut removed_line_ends = 0;
    let mut has_changed = false;
    for line in source.split_inclusive('\n') {
        if let Some(start) = line.trim_ascii_end().strip_suffix('\\') {
            joined += start;
            removed_line_ends += 1;
            has_changed = true;
        } else {
            joined += line;
            joined += &"\n".repeat(removed_line_ends);
            removed_line_ends = 0;
        }
    }
    has_changed.then_some(joined)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(source: &str) -> Vec<String> {
        let describe = |it: &Include| format!("{}:{}", it.line, it.header.unwrap_or("?"));
        includes(source).iter().map(describe).collect()
    }

    #[test]
    fn comments_and_strings_hold_no_includes_and_hide_none() {
        let source = "/*\n#include <no>\n*/ # include <a//b.h>\nchar quote = '\"', *s = \
                      \"/*\";\n#include \\\n\"c.h\"\n// #include <no>\n#include_next NAME";
        assert_eq!(found(source), ["3:a//b.h", "6:c.h", "8:?"]);
        let source = "auto s = u8R\"x(\n#include <no>\nsrc/*.cu )\" )x\";\n#include <a>\nint n = \
                      1'000; /*\n#include <no>\n*/ L'\"';\n#include <b>";
        assert_eq!(found(source), ["4:a", "8:b"]);
    }

    #[test]
    fn a_digraph_or_a_line_splice_hides_no_include() {
        assert_eq!(found("%:include <a>"), ["1:a"]);
        assert_eq!(found("\n#inc\\\nlude <a>\n#include <b>"), ["2:?", "4:b"]);
        assert_eq!(found("// \\\n/*\n#include <a>\n// */"), ["3:?"]);
    }

    #[test]
    fn broken_or_deeply_nested_code_hides_no_include() {
        for junk in ["{(", "\"", "'", "#if 0\n", "\\\n", ")}"] {
            let source = junk.repeat(100_001) + "\n\n#include <a>";
            assert_eq!(includes(&source)[0].header, Some("a"), "{junk}");
        }
    }
}
