//! Cutting a compiler's log down to what is needed to mend the source.

use std::sync::LazyLock;

use hone_core::{Files, text};
use regex_lite::Regex;

use super::recipe::{CALLER, SUPPORT};

const MAX_ERRORS: usize = 5;
const MAX_LINES_EACH: usize = 7;
const MAX_COLUMNS: usize = 240;

static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)(\berror|\bfatal)\b( #[\w-]+|\[\w+\])?\s*:|undefined reference|cannot find -l")
        .expect("it is valid")
});
/// Lines that end an error's own text: warnings, headings and summaries.
static OTHER: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\b(warning|Remark)\b( #[\w-]+)?\s*:|^In file included|^\s+from \S+:\d+|: (In|At) [a-z]|errors? (detected|generated)|^compilation terminated|^Compilation terminated|^collect2|^cc1";
    Regex::new(pattern).expect("it is valid")
});

/// The first few distinct errors, each with its source line and the notes that point into the
/// candidate's files. Warnings, and notes from inside libraries, go.
pub fn trim(log: &str, files: &Files) -> String {
    let log = log
        .replace(" ./", " ")
        .replace("\n./", "\n")
        .replace(&format!("{SUPPORT}/"), "hone's ");
    let log = log.strip_prefix("./").unwrap_or(&log);
    let ours = |line: &str| files.keys().any(|path| line.starts_with(path.as_str()));
    let mut errors: Vec<Vec<&str>> = Vec::new();
    // Where the candidate set off an error inside a template, gcc says so before the error.
    let mut trigger = None;
    let mut keeping = false;
    for line in log.lines().filter(|line| !line.trim().is_empty()) {
        let quoted = line.starts_with([' ', '\t']);
        if !quoted && ERROR.is_match(line) && !OTHER.is_match(line) {
            keeping = errors.iter().all(|error| !error.contains(&line));
            if keeping {
                errors.push(trigger.take().into_iter().chain([line]).collect());
            }
        } else if line.contains("required from here") && ours(line) {
            trigger = Some(line);
        } else if OTHER.is_match(line) {
            keeping = false;
        } else if let Some(error) = errors
            .last_mut()
            .filter(|error| error.len() < MAX_LINES_EACH)
        {
            keeping = keeping && (quoted || ours(line));
            error.extend(keeping.then_some(line));
        }
    }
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
