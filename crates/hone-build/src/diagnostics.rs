//! Trimming a compiler's log to what is needed to fix the source.

use std::sync::LazyLock;

use hone_core::{Files, text};
use regex_lite::Regex;

use crate::recipe::{CALLER, SUPPORT};

const MAX_ERRORS: usize = 5;
const MAX_LINES_EACH: usize = 7;
const MAX_COLUMNS: usize = 240;

static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(\berror|\bfatal)\b( #[\w-]+|\[\w+\])?\s*:|undefined reference|cannot find -l")
        .expect("it is valid")
});
/// Lines that end an error's own text: warnings, headings and summaries.
static OTHER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        r"\b(warning|Remark)\b( #[\w-]+)?\s*:|^In file included|^\s+from \S+:\d+|: (In|At) [a-z]",
        r"|errors? (detected|generated)|^compilation terminated|^Compilation terminated",
        r"|^collect2|^cc1"
    );
    Regex::new(pattern).expect("it is valid")
});

/// Keeps the first few distinct errors, each with its source line and the notes that point into
/// `files`. Warnings and notes from inside libraries are dropped.
pub fn trim(log: &str, files: &Files) -> String {
    let log = log
        .replace(" ./", " ")
        .replace("\n./", "\n")
        .replace(&format!("{SUPPORT}/"), "hone's ");
    let log = log.strip_prefix("./").unwrap_or(&log);
    let mut errors = distinct_errors(log, files);
    if errors.is_empty() {
        errors.push(log.lines().take(MAX_ERRORS * MAX_LINES_EACH).collect());
    }
    let shown = errors
        .iter()
        .take(MAX_ERRORS)
        .flatten()
        .map(|line| text::clip(line.trim_end(), MAX_COLUMNS));
    let mut trimmed = text::join(shown, "\n");
    if errors.len() > MAX_ERRORS {
        trimmed += &format!(
            "\n… and {}",
            text::count(errors.len() - MAX_ERRORS, "more error")
        );
    }
    if errors
        .iter()
        .filter_map(|error| error.first())
        .any(|line| line.starts_with(&format!("hone's {CALLER}")))
    {
        trimmed += "\nhint: the function must take the task's arguments in order; in a kernel, \
                    `// hone: entry = NAME` and `// hone: args = …` choose others";
    }
    trimmed
}

/// Returns the lines of each error that are worth showing.
fn distinct_errors<'a>(log: &'a str, files: &Files) -> Vec<Vec<&'a str>> {
    let is_in_files = |line: &str| files.keys().any(|path| line.starts_with(path.as_str()));
    let mut errors: Vec<Vec<&str>> = Vec::new();
    // For an error inside a template, gcc names the candidate's line that instantiated it first.
    let mut trigger = None;
    let mut keeping = false;
    for line in log.lines().filter(|line| !line.trim().is_empty()) {
        let is_quoted_source = line.starts_with([' ', '\t']);
        if !is_quoted_source && ERROR.is_match(line) && !OTHER.is_match(line) {
            keeping = errors.iter().all(|error| !error.contains(&line));
            if keeping {
                errors.push(trigger.take().into_iter().chain([line]).collect());
            }
        } else if line.contains("required from here") && is_in_files(line) {
            trigger = Some(line);
        } else if OTHER.is_match(line) {
            keeping = false;
        } else if let Some(error) = errors
            .last_mut()
            .filter(|error| error.len() < MAX_LINES_EACH)
        {
            keeping = keeping && (is_quoted_source || is_in_files(line));
            if keeping {
                error.push(line);
            }
        }
    }
    errors
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_shown_once_with_its_source_and_without_warnings_or_library_notes() {
        let error = "k.c:3:1: error: no x\n    x = 1;";
        let log = format!(
            "./k.c:1:1: warning: unused\n    int y;\n./{error}\n\
             /usr/include/a.h:9:1: note: see here\n    int z;\n./{error}\n"
        );
        let files = Files::from([("k.c".into(), String::new())]);
        assert_eq!(trim(&log, &files), error);
    }
}
