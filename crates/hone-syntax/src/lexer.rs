//! Splits C and Python into tokens, to tell code from comments and strings.
//!
//! The rules on includes and imports rest on this, so it must hold against any input. It makes one
//! pass without recursion, and a syntax error affects nothing but its own token. A tree-sitter
//! grammar promises neither: its error recovery may reinterpret any amount of code, and the Python
//! one takes quadratic time on a run of comment lines.

use std::ops::Range;

/// The only operators of more than one character that the C readers need to tell apart.
const C_OPERATORS: [&str; 6] = ["<<<", "<<", "::", "->", "...", "%:"];
const RAW_STRING_PREFIXES: [&str; 5] = ["R", "LR", "uR", "UR", "u8R"];
const MAX_RAW_DELIMITER: usize = 16;

pub(crate) const INCLUDE_DIRECTIVES: [&str; 3] = ["include", "include_next", "import"];

/// Where `part`, which must be a slice of `source`, lies in it.
pub fn span_in(source: &str, part: &str) -> Range<usize> {
    let start = part.as_ptr().addr() - source.as_ptr().addr();
    start..start + part.len()
}

/// Whether a token is a name or a keyword.
pub fn is_identifier(token: &str) -> bool {
    token.starts_with(|first: char| !first.is_ascii_digit()) && token.chars().all(is_word_char)
}

/// The tokens of C, C++ or CUDA. Each line end that can end a directive is a token, `"\n"`.
///
/// A member keeps its dot, as `.x` of `threadIdx.x` does, so that it is never mistaken for a
/// variable. The `<header>` of an include is one token.
pub fn c_tokens(source: &str) -> Vec<&str> {
    tokenize(source, c_comment, |rest, previous| match previous {
        [.., "#" | "%:", directive]
            if INCLUDE_DIRECTIVES.contains(directive) && rest.starts_with('<') =>
        {
            quoted(rest, ">")
        }
        _ => c_token(rest),
    })
}

/// The tokens of Python. Each line end is a token, and a dotted name is one token.
pub fn python_tokens(source: &str) -> Vec<&str> {
    tokenize(source, python_comment, |rest, _| python_token(rest))
}

/// `comment` and `token` give the length in bytes of the one at the start of their text, as do all
/// the functions below. `token` also sees the tokens so far.
fn tokenize(
    source: &str,
    comment: fn(&str) -> Option<usize>,
    token: impl Fn(&str, &[&str]) -> usize,
) -> Vec<&str> {
    let mut tokens = Vec::new();
    let mut rest = source;
    while !rest.is_empty() {
        if let Some(length) = blank(rest).or_else(|| comment(rest)) {
            rest = &rest[length..];
            continue;
        }
        let (text, after) = rest.split_at(token(rest, &tokens));
        tokens.push(text);
        rest = after;
    }
    tokens
}

/// A space, a byte-order mark, or a line end that a backslash removes.
fn blank(rest: &str) -> Option<usize> {
    match rest.as_bytes() {
        [b' ' | b'\t' | b'\r' | b'\x0b' | b'\x0c', ..] => Some(1),
        [b'\\', b'\n', ..] => Some(2),
        [b'\\', b'\r', b'\n', ..] | [0xef, 0xbb, 0xbf, ..] => Some(3),
        _ => None,
    }
}

fn c_comment(rest: &str) -> Option<usize> {
    if rest.starts_with("//") {
        return Some(run(rest, |letter| letter != '\n'));
    }
    let inside = rest.strip_prefix("/*")?;
    let end = inside.find("*/");
    Some(end.map_or(rest.len(), |end| end + "/**/".len()))
}

fn python_comment(rest: &str) -> Option<usize> {
    rest.starts_with('#')
        .then(|| run(rest, |letter| letter != '\n'))
}

fn c_token(rest: &str) -> usize {
    match rest.as_bytes() {
        [b'"' | b'\'', ..] => return quoted(rest, &rest[..1]),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => return c_number(rest),
        _ => {}
    }
    if let Some(operator) = C_OPERATORS.iter().find(|it| rest.starts_with(**it)) {
        return operator.len();
    }
    if let Some(member) = rest.strip_prefix('.') {
        return 1 + run(member, is_word_char);
    }
    match rest.split_at(run(rest, is_word_char)) {
        ("", _) => rest.ceil_char_boundary(1),
        (word, after) if RAW_STRING_PREFIXES.contains(&word) => {
            word.len() + raw_string(after).unwrap_or(0)
        }
        (word, _) => word.len(),
    }
}

/// A number, such as `1e-5f` or `1'000`.
fn c_number(rest: &str) -> usize {
    let mut previous = '0';
    run(rest, |letter| {
        let is_exponent_sign = "+-".contains(letter) && "eEpP".contains(previous);
        previous = letter;
        is_word_char(letter) || ".'".contains(letter) || is_exponent_sign
    })
}

/// C++'s `"delimiter(…)delimiter"`.
fn raw_string(rest: &str) -> Option<usize> {
    let inside = rest.strip_prefix('"')?;
    let mut bytes = inside.bytes().take(MAX_RAW_DELIMITER + 1);
    let delimiter = &inside[..bytes.position(|byte| byte == b'(')?];
    let closing = format!("){delimiter}\"");
    let end = rest.find(&closing);
    Some(end.map_or(rest.len(), |end| end + closing.len()))
}

fn python_token(rest: &str) -> usize {
    match rest.as_bytes() {
        [b'"', b'"', b'"', ..] | [b'\'', b'\'', b'\'', ..] => quoted(rest, &rest[..3]),
        [b'"' | b'\'', ..] => quoted(rest, &rest[..1]),
        _ => match run(rest, |letter| is_word_char(letter) || letter == '.') {
            0 => rest.ceil_char_boundary(1),
            length => length,
        },
    }
}

/// A string. One that is never closed ends with its line, unless it has triple quotes.
fn quoted(rest: &str, closing: &str) -> usize {
    let mut letters = rest.char_indices().skip(closing.len());
    while let Some((at, letter)) = letters.next() {
        match letter {
            '\\' => _ = letters.find(|(_, escaped)| *escaped != '\r'),
            '\n' if closing.len() == 1 => return at,
            _ if rest[at..].starts_with(closing) => return at + closing.len(),
            _ => {}
        }
    }
    rest.len()
}

/// The characters at the start that are `accepted`.
fn run(rest: &str, mut accepted: impl FnMut(char) -> bool) -> usize {
    rest.find(|letter| !accepted(letter)).unwrap_or(rest.len())
}

pub(crate) fn is_word_char(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

/// Gives the line numbers of tokens. It counts only the lines between one token and the next.
pub(crate) struct LineCounter<'a> {
    source: &'a str,
    offset: usize,
    line: usize,
}

impl<'a> LineCounter<'a> {
    pub fn new(source: &'a str) -> Self {
        Self {
            source,
            offset: 0,
            line: 1,
        }
    }

    pub fn line_of(&mut self, token: &str) -> usize {
        let offset = span_in(self.source, token).start;
        if offset >= self.offset {
            self.line += self.source[self.offset..offset].matches('\n').count();
        } else {
            self.line -= self.source[offset..self.offset].matches('\n').count();
        }
        self.offset = offset;
        self.line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn c_numbers_members_and_launches_are_single_tokens() {
        let tokens = c_tokens("k<<<1'000, t.x>>>(p->größe, 1e-5f); // no");
        assert_eq!(
            tokens.join(" "),
            "k <<< 1'000 , t .x > > > ( p -> größe , 1e-5f ) ;"
        );
    }

    #[test]
    fn crlf_and_a_byte_order_mark_change_no_token() {
        let clean = "#define A \\\n  1 // é\nx = 2\n";
        let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
        assert_eq!(c_tokens(&saved), c_tokens(clean));
        assert_eq!(python_tokens(&saved), python_tokens(clean));
    }
}
