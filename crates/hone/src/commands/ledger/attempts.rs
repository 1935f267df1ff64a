//! `hone ledger attempts`.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use hone_core::comparison::Speed;
use hone_core::{Context, Result};
use hone_ledger::{Attempt, AttemptStatus, Filter, Home, Ledger, sheet};

use super::common::{Printer, RunArg, brief};
use crate::output;

/// Without `--last`, a table shows this many of the latest attempts.
const DEFAULT_ROWS: u32 = 200;
const SPEEDS: [Speed; 4] = [Speed::Faster, Speed::Slower, Speed::Same, Speed::Unresolved];
const HEADER: [&str; 6] = ["#", "commit", "proposer", "hypothesis", "verdict", "reason"];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunArg,
    /// Only those with one of these verdicts
    #[arg(long, value_delimiter = ',', value_parser = one_of(&AttemptStatus::ALL))]
    verdict: Vec<AttemptStatus>,
    /// Only those with one of these speeds, against the best at the time
    #[arg(long, value_delimiter = ',', value_parser = one_of(&SPEEDS))]
    speed: Vec<Speed>,
    /// Only those whose proposer's name contains this
    #[arg(long, value_name = "TEXT")]
    proposer: Option<String>,
    /// Only this round's
    #[arg(long, value_name = "N")]
    round: Option<u32>,
    /// Only those that became the best
    #[arg(long)]
    promoted: bool,
    /// Only those whose hypothesis or reason contains this
    #[arg(long, allow_hyphen_values = true, value_name = "TEXT")]
    grep: Option<String>,
    /// Only the latest N [default: 200 in a table, and otherwise all]
    #[arg(long, value_name = "N")]
    last: Option<u32>,
}

/// Parses one of `values`, by the name that it displays.
fn one_of<T>(values: &'static [T]) -> impl TypedValueParser<Value = T>
where
    T: Copy + ToString + Send + Sync,
{
    PossibleValuesParser::new(values.iter().map(T::to_string)).try_map(|name| {
        let named = values.iter().find(|value| value.to_string() == name);
        named.copied().ok_or("no such value")
    })
}

pub fn list(args: &Args, printer: &Printer, home: &Home) -> Result<()> {
    let ledger = args.run.ledger(home)?;
    let filter = Filter {
        verdicts: args.verdict.clone(),
        speeds: args.speed.clone(),
        proposer: args.proposer.clone(),
        round: args.round,
        only_promoted: args.promoted,
        words: args.grep.clone(),
        last: args.last,
    };
    if printer.is_for_people() {
        as_table(printer, &ledger, filter)
    } else if printer.is_csv {
        as_csv(&ledger, &filter)
    } else {
        as_json(&ledger, &filter)
    }
}

fn as_table(printer: &Printer, ledger: &Ledger, mut filter: Filter) -> Result<()> {
    let has_default_limit = filter.last.is_none();
    filter.last.get_or_insert(DEFAULT_ROWS);
    let attempts = ledger.filtered_attempts(&filter)?;
    printer.list(&attempts, || {
        if attempts.is_empty() {
            return "This run has no such attempts.".into();
        }
        let mut table = output::table(&HEADER, attempts.iter().map(row));
        if has_default_limit && attempts.len() == DEFAULT_ROWS as usize {
            let note = format!("these are the latest {DEFAULT_ROWS}; `--last N` shows more");
            table += &output::notes(&[note]);
        }
        table
    })
}

fn row(attempt: &Attempt) -> [String; 6] {
    let verdict = if attempt.promoted {
        "promoted".into()
    } else {
        attempt.verdict.to_string()
    };
    let reason = match &attempt.objection {
        Some(why) => format!("objection: {why}"),
        None => attempt.reason.clone().unwrap_or_default(),
    };
    [
        attempt.attempt.to_string(),
        format!("{:.8}", attempt.commit),
        attempt.proposer.clone(),
        brief(&attempt.hypothesis),
        verdict,
        brief(&reason),
    ]
}

/// Each page has a header, and only the first one's is printed.
fn as_csv(ledger: &Ledger, filter: &Filter) -> Result<()> {
    let mut has_begun = false;
    ledger.filtered_pages(filter, sheet::of, |page| {
        let below_header = page
            .split_once('\n')
            .filter(|_| has_begun)
            .map(|(_, rows)| rows);
        has_begun = true;
        output::print(below_header.unwrap_or(&page).as_bytes())
    })
}

/// Each page is an array, and they are printed as one.
fn as_json(ledger: &Ledger, filter: &Filter) -> Result<()> {
    let mut has_begun = false;
    let write =
        |attempts: &[Attempt]| serde_json::to_string_pretty(attempts).doing("writing the result");
    ledger.filtered_pages(filter, write, |page| {
        output::print(if has_begun { b"," } else { b"[" })?;
        has_begun = true;
        output::print_json(page.trim_start_matches('[').trim_end_matches("\n]"))
    })?;
    output::print(if has_begun { b"\n]\n" } else { b"[]\n" })
}
