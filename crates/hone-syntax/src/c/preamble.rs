//! What opens a file before its code: a licence, a comment about the file, and an include guard.

use super::items::{Item, ItemKind, items};
use crate::lexer::span_in;

const LICENCE_WORDS: [&str; 3] = ["Copyright", "Licen", "SPDX"];

/// A file's items without its `#pragma once`, or the `#ifndef`, `#define` and `#endif` that do the
/// same.
pub fn without_include_guard(mut items: Vec<Item<'_>>) -> Vec<Item<'_>> {
    if has_ifndef_guard(&items) {
        items.pop();
        items.drain(..2);
    }
    items.retain(|item| !is_pragma_once(item));
    items
}

/// The offset at which the preamble ends, and so where a new first line of code belongs.
pub fn preamble_end(source: &str) -> usize {
    let items = items(source);
    let guard_length = match items.first() {
        _ if has_ifndef_guard(&items) => 2,
        Some(first) if is_pragma_once(first) => 1,
        _ => 0,
    };
    let Some(first) = items.get(guard_length) else {
        return 0;
    };
    let comments = &first.text[..span_in(first.text, first.code).start];
    let line_start = comments.rfind('\n').map_or(0, |at| at + 1);
    // The comment just above a declaration belongs to it, if a blank line parts it from another.
    let own_comment = match first.tokens[0] {
        "#" => None,
        _ => comments.rfind("\n\n").map(|at| at + 2),
    };
    let is_between_comments = |at: &usize| {
        let before = &comments[..*at];
        before.matches("/*").count() <= before.matches("*/").count()
    };
    let mut choices = own_comment.into_iter().chain([line_start]);
    span_in(source, first.text).start + choices.find(is_between_comments).unwrap_or(0)
}

/// The comments that open a file, if they hold a licence.
pub fn licence(source: &str) -> Option<&str> {
    let preamble = &source[..preamble_end(source)];
    let guard = preamble.find("#pragma once").or(preamble.find("#ifndef"));
    let comments = &preamble[..guard.unwrap_or(preamble.len())];
    let is_licence = LICENCE_WORDS.iter().any(|word| comments.contains(word));
    is_licence.then_some(comments)
}

fn is_pragma_once(item: &Item) -> bool {
    item.tokens == ["#", "pragma", "once"]
}

fn has_ifndef_guard(items: &[Item]) -> bool {
    let [first, second, inner @ .., last] = items else {
        return false;
    };
    let mut depth = 0;
    let stays_open = inner.iter().all(|item| {
        depth += i32::from(item.kind == ItemKind::If) - i32::from(item.kind == ItemKind::Endif);
        depth >= 0
    });
    let opens = matches!(first.tokens[..], ["#", "ifndef", name] if second.names == [name]);
    opens && stays_open && last.tokens == ["#", "endif"] && !inner.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_preamble_takes_the_licence_and_the_guard_but_not_a_functions_comment() {
        let source = "// Copyright\n#ifndef A\n#define A\n\n\n// Doc.\nvoid f() {}\n#endif\n";
        assert!(source[preamble_end(source)..].starts_with("// Doc."));
        assert_eq!(licence(source), Some("// Copyright\n"));
        assert_eq!(without_include_guard(items(source)).len(), 1);
        assert_eq!(licence("// A kernel.\n\nvoid f() {}"), None);
    }
}
