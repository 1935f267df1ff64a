//! Credits for the code and ideas in the best kernel.

use hone_core::text;
use hone_ledger::provenance::LineageEntry;

const MAX_LINE_LENGTH: usize = 2000;

/// A Markdown list of the sources that the best kernel descends from.
pub fn of(lineage: &[LineageEntry]) -> String {
    let credits: Vec<String> = lineage
        .iter()
        .filter(|entry| entry.in_best)
        .map(|entry| text::gist(&credit(entry), MAX_LINE_LENGTH))
        .collect();
    if credits.is_empty() {
        return "It was written from nothing, and cites no source.".into();
    }
    credits.join("\n")
}

fn credit(entry: &LineageEntry) -> String {
    let mut source = source_name(entry);
    if let Some(commit) = &entry.source_commit {
        source += &format!(" at {commit}");
    }
    if !entry.copied {
        return format!("- An idea, and no code, from {source}.");
    }
    let licence = entry.licence.as_deref().unwrap_or("not known to hone");
    let notice = entry.notice.as_deref().unwrap_or_default();
    format!("- Code from {source}, whose licence is {licence}. {notice}")
}

fn source_name(entry: &LineageEntry) -> String {
    if let Some(key) = &entry.key {
        return key.clone();
    }
    let origin = text::join(
        [&entry.path, &entry.repository].into_iter().flatten(),
        " in ",
    );
    if origin.is_empty() {
        "the task's baseline".into()
    } else {
        origin
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_best_descends_from_is_credited() {
        let entry = |key: &str, in_best| LineageEntry {
            key: Some(key.into()),
            in_best,
            ..LineageEntry::default()
        };
        let lineage = [entry("kept", true), entry("abandoned", false)];
        assert_eq!(of(&lineage), "- An idea, and no code, from kept.");
    }
}
