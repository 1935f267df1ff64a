//! Finding keys in command lines and URLs, so that they stay out of ledgers and messages.

use std::ffi::OsStr;
use std::ops::Range;
use std::sync::{LazyLock, Mutex};

use regex_lite::Regex;

/// The text that replaces a key.
pub const PLACEHOLDER: &str = "[key]";
/// Shorter values are not hidden, since they may be ordinary words, such as a local server's key
/// `none`.
const MIN_BYTES: usize = 8;
/// The same limit for environment variables' values in kernels and agents' output, which hold many
/// more words.
const MIN_VARIABLE_BYTES: usize = 16;
/// A run of this many letters and digits, with some of each, is treated as a key wherever it
/// occurs.
const MIN_RANDOM_BYTES: usize = 16;

/// Each secret that [`learn`] has met, with what replaces it.
static LEARNT: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

/// In each pattern, the first group is the secret.
static PATTERNS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let name = concat!(
        r"[\w-]*(?:key|token|secret|pass(?:word|wd|phrase)?|pwd|credentials?|auth|authorization",
        r"|cookie)(?:[_-][\w-]*)?"
    );
    let value = r#"('[^']+'|"[^"$`]+"|[^\s"'$`;|&<>(){}\\-][^\s"'`;|&<>(){}\\]*)"#;
    let patterns = [
        // API_KEY=…, "x-api-key": "…"
        format!(r#"{name}\\?["']?\s*[=:]\s*(?:bearer\s+|basic\s+|token\s+|\\")?{value}"#),
        // --api-key …
        format!(r"(?:^|\s)-{name}\s+{value}"),
        format!(r"\bbearer\s+{value}"),
        r#"(?:^|\s)(?:-u|--user)[\s=]*["']?([^\s"'$:]+:[^\s"'$]+)"#.to_owned(),
        // A URL's user-info, but for a login's name alone, and each value of its query.
        r"https?://([^\s/?#]+)@".to_owned(),
        r"://([^\s/?#:]*:[^\s/?#]+)@".to_owned(),
        r#"[?&][\w.%-]+=([^\s&#"'$`;|]+)"#.to_owned(),
        r"\b((?:sk|pk|gsk|xai|hf|gh[opsu]|github_pat|glpat|nvapi|xox[a-z])[_-][\w-]{8,})"
            .to_owned(),
    ];
    patterns
        .iter()
        .map(|pattern| Regex::new(&format!("(?i){pattern}")).expect("it is valid"))
        .collect()
});

pub fn may_be_secret(variable: &OsStr) -> bool {
    let name = variable.to_string_lossy().to_uppercase();
    ["KEY", "TOKEN", "SECRET", "PASSWORD", "CREDENTIAL"]
        .iter()
        .any(|word| name.contains(word))
}

/// Replaces everything in a command line or a URL that may be a key. It errs towards replacing too
/// much.
pub fn redacted(line: &str) -> String {
    replaced(line, spans(line))
}

/// Like [`redacted`], for a user who must decide whether to run the command. An apparent key that a
/// shell could execute is left visible.
pub fn redacted_for_review(line: &str) -> String {
    let is_inert = |span: &Range<usize>| {
        let secret = line[span.clone()].trim_matches(['"', '\'']);
        !secret.contains(|letter: char| letter.is_whitespace() || "$`;|&<>(){}\"'".contains(letter))
    };
    replaced(line, spans(line).into_iter().filter(is_inert).collect())
}

/// Remembers the keys in `line`, so that [`hidden`] hides them if a server or a program repeats
/// them.
pub fn learn(line: &str) {
    let spans = spans(line);
    if spans.is_empty() {
        return;
    }
    let mut replacements = vec![(line.to_owned(), redacted(line))];
    for span in spans {
        let secret = line[span].trim_matches(['"', '\'']);
        let parts = std::iter::once(secret).chain(secret.split(':'));
        for part in parts.filter(|part| part.len() >= MIN_BYTES) {
            replacements.push((part.to_owned(), PLACEHOLDER.to_owned()));
        }
    }
    let mut learnt = LEARNT.lock().expect("nothing panics with it");
    for replacement in replacements {
        if !learnt.contains(&replacement) {
            learnt.push(replacement);
        }
    }
}

/// Replaces the keys in `text` that were [learnt](learn) or are in the environment.
pub fn hidden(text: &str) -> String {
    let learnt = LEARNT.lock().expect("nothing panics with it");
    let mut text = text.to_owned();
    for (secret, replacement) in learnt.iter() {
        text = text.replace(secret, replacement);
    }
    for secret in in_environment(MIN_VARIABLE_BYTES) {
        text = text.replace(&secret, PLACEHOLDER);
    }
    text
}

fn in_environment(min_bytes: usize) -> impl Iterator<Item = String> {
    let values = std::env::vars_os()
        .filter(|(name, _)| may_be_secret(name))
        .map(|(_, value)| value);
    values
        .map(|value| value.to_string_lossy().trim().to_owned())
        .filter(move |value| value.len() >= min_bytes)
}

/// Returns the byte ranges of the keys in `line`, sorted. They may overlap.
fn spans(line: &str) -> Vec<Range<usize>> {
    static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"[\w+-]+=*").expect("it is valid"));
    let matched = PATTERNS
        .iter()
        .flat_map(|pattern| pattern.captures_iter(line))
        .filter_map(|found| found.get(1));
    let named = matched.filter(|secret| !line[..secret.start()].ends_with("api-version="));
    let random = WORD.find_iter(line).filter(|word| is_random(word.as_str()));
    let mut spans = Vec::from_iter(named.chain(random).map(|secret| secret.range()));
    for secret in in_environment(MIN_BYTES) {
        spans.extend(
            line.match_indices(&secret)
                .map(|(start, _)| start..start + secret.len()),
        );
    }
    spans.retain(|span| line[span.clone()] != *PLACEHOLDER);
    spans.sort_by_key(|span| (span.start, span.end));
    spans
}

fn is_random(word: &str) -> bool {
    word.split(['-', '_', '+', '=']).any(|run| {
        run.len() >= MIN_RANDOM_BYTES
            && run.contains(|letter: char| letter.is_ascii_digit())
            && run.contains(|letter: char| letter.is_ascii_alphabetic())
    })
}

fn replaced(line: &str, spans: Vec<Range<usize>>) -> String {
    let mut text = String::new();
    let mut copied = 0;
    for span in spans {
        if span.start >= copied {
            text += &line[copied..span.start];
            text += PLACEHOLDER;
        }
        copied = copied.max(span.end);
    }
    text + &line[copied..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_found_however_they_are_passed() {
        for (line, expected) in [
            ("API_KEY=hunter2 agent --fast", "API_KEY=[key] agent --fast"),
            (
                "agent --api-key hunter2 --token='two words'",
                "agent --api-key [key] --token=[key]",
            ),
            (
                "curl -H 'Authorization: Bearer hunter2' -u me:pw x",
                "curl -H 'Authorization: Bearer [key]' -u [key] x",
            ),
            (
                r#"agent --set '{"api_key": "hunter2"}'"#,
                r#"agent --set '{"api_key": [key]}'"#,
            ),
            (
                "agent sk-ant-planted-one 9f8e7d6c5b4a39281706",
                "agent [key] [key]",
            ),
            (
                "https://hunter2@host/v1?sig=a%2Fb&api-version=2",
                "https://[key]@host/v1?sig=[key]&api-version=2",
            ),
            ("redis://me:p@ss@host", "redis://[key]@host"),
        ] {
            assert_eq!(redacted(line), expected);
            assert_eq!(redacted(expected), expected);
        }
        for line in [
            "agent --max-tokens 4000 --model claude-3-5-sonnet-20241022 --key \"$KEY\" --no-auth \
             --fast",
            "API_KEY=$(cat key) ssh://me@host",
            "http://localhost:8080/v1",
        ] {
            assert_eq!(redacted(line), line);
        }
    }

    #[test]
    fn a_command_cannot_hide_from_review_as_a_key() {
        assert_eq!(
            redacted_for_review("echo 'KEY=';./other;'' KEY=abc"),
            "echo 'KEY=';./other;'' KEY=[key]"
        );
    }
}
