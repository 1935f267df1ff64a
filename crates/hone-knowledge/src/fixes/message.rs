//! An error's message as the page of fixes writes it: `…` stands for any text within a line, and
//! `{a|b}` for either.

use regex_lite::Regex;

/// A shorter message would match errors that it was not written for.
const MIN_LENGTH: usize = 20;

pub struct Message {
    pub written: String,
    /// Its longest piece of fixed text. Looking for that first spares compiling most patterns.
    fixed: String,
    pattern: String,
}

impl Message {
    pub fn new(written: &str) -> Result<Self, String> {
        let written = written.trim();
        if written.replace('…', "").len() < MIN_LENGTH {
            return Err(format!("`{written}` is too short to identify an error"));
        }
        let braces = String::from_iter(written.matches(['{', '}']));
        if !braces.replace("{}", "").is_empty() || braces.contains("{{") {
            return Err(format!("`{written}` has a brace with no partner"));
        }
        let mut fixed = "";
        let mut pattern = String::new();
        // The text outside and inside of braces alternates.
        for (index, part) in written.split(['{', '}']).enumerate() {
            let escaped = regex_lite::escape(part).replace('…', ".*");
            if index % 2 == 1 {
                pattern += &format!("(?:{})", escaped.replace(r"\|", "|"));
                continue;
            }
            pattern += &escaped;
            let pieces = part.split('…').chain([fixed]);
            fixed = pieces.max_by_key(|piece| piece.len()).unwrap_or_default();
        }
        // A word at the end must end there, or "returned 1" would match "returned 12".
        pattern += r"(?:\b|\W|$)";
        Ok(Self {
            written: written.into(),
            fixed: fixed.into(),
            pattern,
        })
    }

    pub fn position_in(&self, text: &str) -> Option<usize> {
        if !text.contains(&self.fixed) {
            return None;
        }
        let found = Regex::new(&self.pattern).ok()?.find(text)?;
        Some(found.start())
    }
}
