//! Decoding users' text files, and formatting text for messages.

use std::borrow::Cow;
use std::fmt::Display;

use crate::{Error, Result};

/// Decodes UTF-8, or what a byte-order mark names, and makes every line end `\n`.
pub fn decode(bytes: &[u8]) -> Result<String> {
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(
            Error::input("this is a binary file, or UTF-16 with no byte-order mark")
                .hint("save it as UTF-8"),
        );
    }
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if is_malformed {
        let line = line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0));
        return Err(
            Error::input(format!("line {line} is not valid {}", encoding.name()))
                .hint("save the file as UTF-8, as `iconv -f GBK -t UTF-8` does for one in GBK"),
        );
    }
    Ok(text)
}

/// The line, counted from 1, that holds the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count()
}

/// Shortens `text` to at most `limit` characters, ending in an ellipsis if it was cut.
pub fn clip(text: &str, limit: usize) -> Cow<'_, str> {
    match text.char_indices().nth(limit) {
        None => text.into(),
        Some(_) => text
            .chars()
            .take(limit.saturating_sub(1))
            .chain(['…'])
            .collect(),
    }
}

/// Whether the character can control a terminal, or reorder the text around it.
fn is_unprintable(letter: char) -> bool {
    (letter.is_control() && !matches!(letter, '\n' | '\t'))
        || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Replaces unprintable characters, since much of what is shown comes from users, kernels and
/// models. Line breaks and tabs are kept.
pub fn printable(text: &str) -> String {
    text.replace("\r\n", "\n")
        .replace(is_unprintable, "\u{fffd}")
}

/// Escapes the unprintable characters that JSON allows in strings. The value does not change.
pub fn printable_json(json: &str) -> String {
    let mut escaped = String::with_capacity(json.len());
    for letter in json.chars() {
        if is_unprintable(letter) {
            escaped += &format!("\\u{:04x}", u32::from(letter));
        } else {
            escaped.push(letter);
        }
    }
    escaped
}

pub fn first_line(text: &str) -> &str {
    text.lines()
        .map(str::trim)
        .find(|line| !line.is_empty())
        .unwrap_or("")
}

/// Returns the first line that is not blank, clipped to `limit` characters.
pub fn gist(text: &str, limit: usize) -> String {
    clip(first_line(text), limit).into_owned()
}

pub fn join<T: Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(separator)
}

/// `1 attempt`, `2 attempts`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name
            .chars()
            .all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// Returns the runs of letters, digits and `_` in `code`.
pub fn names_in(code: &str) -> impl Iterator<Item = &str> {
    code.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
        .filter(|name| !name.is_empty())
}

/// The error for a name that is none of `known`, with the nearest as a hint.
pub fn unknown<T: Display>(what: &str, name: &str, known: impl IntoIterator<Item = T>) -> Error {
    let name = clip(name, 80);
    let known: Vec<String> = known.into_iter().map(|item| item.to_string()).collect();
    let error = Error::input(format!("unknown {what} `{name}`"));
    match nearest(&name, &known) {
        Some(nearest) => error.hint(format!("did you mean `{nearest}`?")),
        None if known.is_empty() => error,
        None => error.hint(format!("use one of: {}", known.join(", "))),
    }
}

/// Returns the entry of `known` of which `name` may be a misspelling.
pub fn nearest<T: AsRef<str>>(name: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let distance = |other: &T| {
        strsim::damerau_levenshtein(&name.to_lowercase(), &other.as_ref().to_lowercase())
    };
    let is_near =
        |other: &T| distance(other) <= name.len().div_ceil(4) && distance(other) < name.len();
    known.into_iter().min_by_key(distance).filter(is_near)
}

/// A time with three significant digits, in the unit that suits it.
pub fn duration(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (scale, unit) = units
        .into_iter()
        .find(|(scale, _)| seconds >= *scale)
        .unwrap_or((1e-9, "ns"));
    let value = seconds / scale;
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}

pub fn size(bytes: u64) -> String {
    let units = [
        (1 << 40, "TiB"),
        (1 << 30, "GiB"),
        (1 << 20, "MiB"),
        (1 << 10, "KiB"),
    ];
    match units.into_iter().find(|(scale, _)| bytes >= *scale) {
        Some((scale, unit)) if bytes.is_multiple_of(scale) => format!("{} {unit}", bytes / scale),
        Some((scale, unit)) => format!("{:.1} {unit}", bytes as f64 / scale as f64),
        None => format!("{bytes} B"),
    }
}

/// Quotes `word` so that a POSIX shell reads it as one argument.
pub fn quoted(word: &str) -> String {
    let quoter = shlex::Quoter::new().allow_nul(true);
    quoter
        .quote(word)
        .expect("only a NUL can be refused")
        .into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_reads_the_same() {
        let clean = "größe = 1\nb = 2\n";
        let windows = clean.replace('\n', "\r\n");
        let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        let saved = [
            [b"\xEF\xBB\xBF", windows.as_bytes()].concat(),
            [b"\xFF\xFE", &little[..]].concat(),
            [b"\xFE\xFF", &big[..]].concat(),
            clean.replace('\n', "\r").into_bytes(),
        ];
        for bytes in saved {
            assert_eq!(decode(&bytes).unwrap(), clean);
        }
        assert!(decode(&little).is_err());
        assert_eq!(
            decode(b"a\r\n// \xD6\xD0\xCE\xC4\n").unwrap_err().message,
            "line 2 is not valid UTF-8"
        );
        assert!(decode(b"\x7fELF\x02\x01\x01\0\0").is_err());
    }

    #[test]
    fn quantities_are_short() {
        assert_eq!(duration(0.000_022_34), "22.3 µs");
        assert_eq!(duration(1.5), "1.50 s");
        assert_eq!(size(3 << 20), "3 MiB");
        assert_eq!(clip("abcdef", 4), "abc…");
    }
}
