//! Enough of C's and Python's lexers to tell code from comments and strings.

#[derive(Clone, Copy)]
pub struct Token<'a> {
    /// A dotted name, a string with its quotes, a `<header>`, or any one sign, a line's end among
    /// them.
    pub text: &'a str,
    /// From 1.
    pub line: usize,
}

/// Without comments, spaces and the line ends that a backslash joins.
pub fn of(source: &str, is_python: bool) -> Vec<Token<'_>> {
    let (mut tokens, mut rest, mut line) = (Vec::<Token>::new(), source, 1);
    while !rest.is_empty() {
        let skipped = blank(rest, is_python);
        let wants_header = !is_python
            && tokens
                .last()
                .is_some_and(|last| super::INCLUDING.contains(&last.text));
        let (text, after) =
            rest.split_at(skipped.unwrap_or_else(|| length(rest, is_python, wants_header)));
        tokens.extend(skipped.is_none().then_some(Token { text, line }));
        (rest, line) = (after, line + text.matches('\n').count());
    }
    tokens
}

/// The length of what is passed over at the start, if anything is.
fn blank(rest: &str, is_python: bool) -> Option<usize> {
    match rest.as_bytes() {
        [b' ' | b'\t' | b'\r' | b'\x0c', ..] => Some(1),
        [b'\\', b'\n', ..] => Some(2),
        [b'#', ..] if is_python => Some(rest.find('\n').unwrap_or(rest.len())),
        [b'/', b'/', ..] if !is_python => Some(rest.find('\n').unwrap_or(rest.len())),
        [b'/', b'*', ..] if !is_python => {
            Some(rest[2..].find("*/").map_or(rest.len(), |end| end + 4))
        }
        _ => None,
    }
}

fn length(rest: &str, is_python: bool, wants_header: bool) -> usize {
    let is_in_name = |letter: char| letter.is_alphanumeric() || letter == '_' || letter == '.';
    let until = |ends: &dyn Fn(char) -> bool| rest.find(ends).unwrap_or(rest.len());
    match rest.as_bytes() {
        [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..] if is_python => quoted(rest, &rest[..3]),
        [b'"' | b'\'', ..] => quoted(rest, &rest[..1]),
        [b'<', ..] if wants_header => quoted(rest, ">"),
        // In C++, `1'000` is one number.
        [b'0'..=b'9', ..] if !is_python => until(&|letter| !is_in_name(letter) && letter != '\''),
        _ if rest.starts_with(is_in_name) => {
            let (name, after) = rest.split_at(until(&|letter| !is_in_name(letter)));
            let may_be_raw = !is_python && ["R", "LR", "uR", "UR", "u8R"].contains(&name);
            name.len() + may_be_raw.then(|| raw(after)).flatten().unwrap_or(0)
        }
        _ => rest.ceil_char_boundary(1),
    }
}

/// The length of C++'s `"mark(…)mark"`, whose mark has at most 16 characters.
fn raw(rest: &str) -> Option<usize> {
    let inside = rest.strip_prefix('"')?;
    let closing = format!(
        "){}\"",
        &inside[..inside.bytes().take(17).position(|byte| byte == b'(')?]
    );
    Some(
        rest.find(&closing)
            .map_or(rest.len(), |at| at + closing.len()),
    )
}

/// Only three quotes reach past a line's end.
fn quoted(rest: &str, closing: &str) -> usize {
    let mut letters = rest.char_indices().skip(closing.len());
    while let Some((at, letter)) = letters.next() {
        match letter {
            '\\' => drop(letters.next()),
            '\n' if closing.len() == 1 => return at,
            _ if rest[at..].starts_with(closing) => return at + closing.len(),
            _ => {}
        }
    }
    rest.len()
}
