//! The syntax of `hone:` comments. Each holds directives, which `;` separates:
//!
//! ```text
//! // hone: grid = cdiv(n, THREADS); block = THREADS
//! ```

use crate::text;

/// A longer list is not unwrapped, which bounds the work that nested brackets can cause.
const MAX_WRAPPED_LIST: usize = 2000;

#[derive(Clone, Copy, Debug)]
pub struct Directive<'a> {
    /// The index of its line, from 0.
    pub line: usize,
    /// `block = 256`.
    pub text: &'a str,
    /// `block`.
    pub key: &'a str,
    /// `= 256`.
    pub rest: &'a str,
}

impl<'a> Directive<'a> {
    fn new(line: usize, text: &'a str) -> Self {
        let text = text.trim();
        let key_end = text.find(|letter: char| !letter.is_alphanumeric() && letter != '_');
        let (key, rest) = text.split_at(key_end.unwrap_or(text.len()));
        Self {
            line,
            text,
            key,
            rest: rest.trim(),
        }
    }

    /// Whether it is a knob or a constraint. Any file of a kernel may hold those, and only the main
    /// file the others.
    pub fn is_tuning(&self) -> bool {
        matches!(self.key, "knob" | "require")
    }
}

/// What follows `hone:`, if `line` is such a comment.
pub fn in_line(line: &str) -> Option<&str> {
    let marks = ["//", "#", "/*", "*"];
    let line = line.trim_start();
    let comment = marks.iter().find_map(|mark| line.strip_prefix(mark))?;
    let comment = comment.trim_start_matches(['/', '*']).trim();
    Some(comment.strip_prefix("hone:")?.trim_end_matches("*/").trim())
}

/// Each `hone:` comment of `source`: the index of its line, and what follows the colon.
pub fn lines(source: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = source.lines().enumerate();
    lines.filter_map(|(index, line)| Some((index, in_line(line)?)))
}

/// The directives of one comment, as [`lines`] gives it.
pub fn split(line: usize, comment: &str) -> impl Iterator<Item = Directive<'_>> {
    comment
        .split(';')
        .map(move |text| Directive::new(line, text))
        .filter(|directive| !directive.text.is_empty())
}

pub fn all(source: &str) -> impl Iterator<Item = Directive<'_>> {
    lines(source).flat_map(|(index, comment)| split(index, comment))
}

/// `source` without the directives that have one of `keys`. Every line keeps its number.
pub fn without(source: &str, keys: &[&str]) -> String {
    let edit = |line: &str| {
        let Some(comment) = in_line(line) else {
            return line.to_owned();
        };
        let is_kept = |text: &&str| !keys.contains(&Directive::new(0, text).key);
        let kept = text::join(comment.split(';').filter(is_kept), ";");
        let is_line_comment = line.trim_start().starts_with(['/', '#']) && !line.contains("/*");
        if kept.trim().is_empty() && is_line_comment {
            return String::new();
        }
        line.replacen(comment, kept.trim(), 1)
    };
    text::join(source.split('\n').map(edit), "\n")
}

/// Splits a list at the commas outside brackets. It may be wrapped in `[…]`, `(…)`, `{…}` or
/// `dim3(…)`.
pub fn list_items(list: &str) -> Vec<&str> {
    let mut list = list.trim();
    while let Some(inside) = unwrapped(list) {
        list = inside.trim();
    }
    let mut depth = 0;
    let is_separator = |letter| {
        depth += depth_change(letter);
        depth == 0 && letter == ','
    };
    let items = list.split(is_separator).map(unquoted);
    items.filter(|item| !item.is_empty()).collect()
}

/// What is inside the brackets, if one pair spans all of `list`.
fn unwrapped(list: &str) -> Option<&str> {
    let openings = ["[", "(", "{", "dim3("];
    let rest = openings.iter().find_map(|it| list.strip_prefix(it))?;
    let mut depth = 1;
    let close = rest.find(|letter| {
        depth += depth_change(letter);
        depth == 0
    })?;
    (close + 1 == rest.len() && list.len() < MAX_WRAPPED_LIST).then(|| &rest[..close])
}

fn depth_change(letter: char) -> i32 {
    match letter {
        '(' | '[' | '{' => 1,
        ')' | ']' | '}' => -1,
        _ => 0,
    }
}

pub(crate) fn unquoted(value: &str) -> &str {
    value.trim().trim_matches(['"', '\''])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_unwrapped_only_if_one_pair_of_brackets_spans_it() {
        assert_eq!(list_items("(a + 1) / (b), c"), ["(a + 1) / (b)", "c"]);
        assert_eq!(list_items("dim3([f(a, b), \"2\"])"), ["f(a, b)", "2"]);
    }

    #[test]
    fn removing_directives_moves_no_line() {
        let source = "// hone: grid = 1\n/* hone: grid = 1; block = 2 */\nint x;\n";
        assert_eq!(
            without(source, &["grid"]),
            "\n/* hone: block = 2 */\nint x;\n"
        );
    }
}
