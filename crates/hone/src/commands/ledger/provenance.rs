//! `hone ledger sources` and `hone ledger lineage`.

use hone_core::{Result, text};
use hone_ledger::Ledger;
use hone_ledger::provenance::{self, LineageEntry, SourceOutcome};

use super::Printer;
use crate::output;

fn cell(text: Option<&String>) -> String {
    text.map(|text| text::gist(text, 100)).unwrap_or_default()
}

pub fn sources(printer: &Printer, ledger: &Ledger) -> Result<()> {
    let (outcomes, expansions) = (provenance::outcomes(ledger)?, ledger.expansions()?);
    let row = |SourceOutcome { source, result, .. }: &SourceOutcome| {
        [
            source
                .expansion
                .map(|number| number.to_string())
                .unwrap_or_default(),
            source.stage.clone().unwrap_or_else(|| "looked up".into()),
            source.key.clone(),
            if source.read { "read" } else { "unread" }.into(),
            cell(source.hypothesis.as_ref().or(Some(&source.title))),
            cell(result.as_ref()),
        ]
    };
    let shortfalls = expansions.iter().filter_map(|expansion| {
        Some(format!(
            "expansion {} read {} of {} code sources: {}",
            expansion.expansion,
            expansion.read,
            expansion.wanted,
            expansion.shortfall.as_ref()?
        ))
    });
    let table = match outcomes.is_empty() {
        true => "This run has read no source.\n".into(),
        false => output::table(
            &[
                "expansion",
                "stage",
                "key",
                "",
                "hypothesis, or title",
                "result",
            ],
            outcomes.iter().map(row),
        ),
    };
    printer.list(&outcomes, || {
        table + &output::notes(&Vec::from_iter(shortfalls))
    })
}

pub fn lineage(printer: &Printer, ledger: &Ledger) -> Result<()> {
    let entries = provenance::lineage(ledger)?;
    let row = |entry: &LineageEntry| {
        let origin = text::join(
            [&entry.path, &entry.repository].into_iter().flatten(),
            " in ",
        );
        [
            entry
                .attempt
                .map_or("baseline".into(), |number| number.to_string()),
            if entry.in_best { "yes" } else { "no" }.into(),
            entry.key.clone().unwrap_or(if origin.is_empty() {
                "the task".into()
            } else {
                origin
            }),
            cell(entry.source_commit.as_ref()),
            if entry.copied {
                format!("code: {}", cell(entry.delta.as_ref()))
            } else {
                "the idea".into()
            },
            entry.licence.clone().unwrap_or_else(|| "unknown".into()),
            entry
                .may_ship
                .map_or("if it is yours", |may| if may { "yes" } else { "no" })
                .into(),
        ]
    };
    let owed = entries
        .iter()
        .filter(|entry| entry.in_best && entry.copied)
        .filter_map(|entry| {
            let notice = entry
                .notice
                .as_deref()
                .unwrap_or("its repository's copyright notice");
            Some(format!(
                "for {}, ship the text of {} and: {notice}",
                entry.key.as_ref()?,
                entry.licence.as_ref()?
            ))
        });
    printer.list(&entries, || match entries.is_empty() {
        true => "This run began from nothing, and cites no source.".into(),
        false => {
            let header = [
                "attempt",
                "in the best",
                "from",
                "at",
                "taken",
                "licence",
                "may ship",
            ];
            output::table(&header, entries.iter().map(row)) + &output::notes(&Vec::from_iter(owed))
        }
    })
}
