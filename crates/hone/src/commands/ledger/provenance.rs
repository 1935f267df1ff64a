//! `hone ledger sources` and `hone ledger lineage`.

use hone_core::{Result, text};
use hone_ledger::provenance::{self, LineageEntry, SourceOutcome};
use hone_ledger::{Expansion, Ledger};

use super::common::Printer;
use crate::output;

const SOURCES_HEADER: [&str; 6] = [
    "expansion",
    "stage",
    "key",
    "",
    "hypothesis, or title",
    "result",
];
const LINEAGE_HEADER: [&str; 7] = [
    "attempt",
    "in the best",
    "from",
    "at",
    "taken",
    "licence",
    "may ship",
];

pub fn sources(printer: &Printer, ledger: &Ledger) -> Result<()> {
    let outcomes = provenance::outcomes(ledger)?;
    let shortfalls = Vec::from_iter(ledger.expansions()?.iter().filter_map(shortfall));
    printer.list(&outcomes, || {
        let table = if outcomes.is_empty() {
            "This run has read no source.\n".into()
        } else {
            output::table(&SOURCES_HEADER, outcomes.iter().map(source_row))
        };
        table + &output::notes(&shortfalls)
    })
}

fn source_row(outcome: &SourceOutcome) -> [String; 6] {
    let source = &outcome.source;
    let expansion = source.expansion.map(|number| number.to_string());
    [
        expansion.unwrap_or_default(),
        source.stage.as_deref().unwrap_or("looked up").into(),
        source.key.clone(),
        if source.read { "read" } else { "unread" }.into(),
        cell(source.hypothesis.as_ref().or(Some(&source.title))),
        cell(outcome.result.as_ref()),
    ]
}

fn shortfall(expansion: &Expansion) -> Option<String> {
    let why = expansion.shortfall.as_ref()?;
    Some(format!(
        "expansion {} read {} of {} code sources: {why}",
        expansion.expansion, expansion.read, expansion.wanted
    ))
}

pub fn lineage(printer: &Printer, ledger: &Ledger) -> Result<()> {
    let entries = provenance::lineage(ledger)?;
    printer.list(&entries, || {
        if entries.is_empty() {
            return "This run began from nothing, and cites no source.".into();
        }
        let table = output::table(&LINEAGE_HEADER, entries.iter().map(lineage_row));
        table + &output::notes(&Vec::from_iter(entries.iter().filter_map(notice_to_ship)))
    })
}

fn lineage_row(entry: &LineageEntry) -> [String; 7] {
    let yes_or_no = |answer: bool| if answer { "yes" } else { "no" };
    let attempt = entry.attempt.map(|number| number.to_string());
    let mut origin = text::join(
        [&entry.path, &entry.repository].into_iter().flatten(),
        " in ",
    );
    if origin.is_empty() {
        origin = "the task".into();
    }
    let taken = if entry.copied {
        format!("code: {}", cell(entry.delta.as_ref()))
    } else {
        "the idea".into()
    };
    [
        attempt.unwrap_or("baseline".into()),
        yes_or_no(entry.in_best).into(),
        entry.key.clone().unwrap_or(origin),
        cell(entry.source_commit.as_ref()),
        taken,
        entry.licence.as_deref().unwrap_or("unknown").into(),
        entry.may_ship.map_or("if it is yours", yes_or_no).into(),
    ]
}

/// What must be shipped with the best kernel, if it holds code from this entry's source.
fn notice_to_ship(entry: &LineageEntry) -> Option<String> {
    if !(entry.in_best && entry.copied) {
        return None;
    }
    let key = entry.key.as_ref()?;
    let licence = entry.licence.as_ref()?;
    let notice = entry.notice.as_deref();
    let notice = notice.unwrap_or("its repository's copyright notice");
    Some(format!(
        "for {key}, ship the text of {licence} and: {notice}"
    ))
}

fn cell(text: Option<&String>) -> String {
    text.map(|text| text::gist(text, 100)).unwrap_or_default()
}
