//! `hone ledger attempts` and `hone ledger show`.

use hone_agent::Summary;
use hone_agent::run_context::{Archive, RunContext};
use hone_core::{Context, Error, Result, text};
use hone_ledger::{Attempt, Filter, Home, Ledger, sheet};

use super::{Printer, Which, brief};
use crate::commands::summary;
use crate::options::Globals;
use crate::output;

/// A table shows so many of the latest, unless it is told.
const DEFAULT_ROWS: u32 = 200;
const VERDICTS: [&str; 8] = [
    "correct",
    "wrong",
    "build_failed",
    "crashed",
    "timed_out",
    "undecidable",
    "probe",
    "pending",
];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    which: Which,
    /// Only those with one of these verdicts
    #[arg(long, value_delimiter = ',', value_parser = VERDICTS)]
    verdict: Vec<String>,
    /// Only those that were so, against the best of their moment
    #[arg(long, value_delimiter = ',', value_parser = ["faster", "slower", "same", "unresolved"])]
    speed: Vec<String>,
    /// Only those whose proposer's name holds this
    #[arg(long, value_name = "TEXT")]
    proposer: Option<String>,
    /// Only this round's
    #[arg(long, value_name = "N")]
    round: Option<u32>,
    /// Only those that became the best
    #[arg(long)]
    promoted: bool,
    /// Only those whose hypothesis or reason holds this
    #[arg(long, allow_hyphen_values = true, value_name = "TEXT")]
    grep: Option<String>,
    /// Only the latest so many [default: 200 in a table, and otherwise all]
    #[arg(long, value_name = "N")]
    last: Option<u32>,
}

#[derive(clap::Args)]
pub struct Show {
    #[command(flatten)]
    which: Which,
    /// An attempt's number
    attempt: Option<u32>,
}

pub fn list(args: &Args, printer: &Printer, home: &Home) -> Result<()> {
    let usual = printer
        .is_for_people()
        .then_some(DEFAULT_ROWS)
        .filter(|_| args.last.is_none());
    let filter = Filter {
        verdicts: args.verdict.clone(),
        speeds: args.speed.clone(),
        proposer: args.proposer.clone(),
        round: args.round,
        only_promoted: args.promoted,
        words: args.grep.clone(),
        last: args.last.or(usual),
    };
    let ledger = home.ledger(&args.which.run)?;
    if !printer.is_for_people() {
        return if printer.is_csv {
            as_csv(&ledger, &filter)
        } else {
            as_json(&ledger, &filter)
        };
    }
    let attempts = ledger.filtered_attempts(&filter)?;
    let row = |attempt: &Attempt| {
        let objection = attempt
            .objection
            .as_ref()
            .map(|why| format!("objection: {why}"));
        [
            attempt.attempt.to_string(),
            format!("{:.8}", attempt.commit),
            attempt.proposer.clone(),
            brief(&attempt.hypothesis),
            if attempt.promoted {
                "promoted".into()
            } else {
                attempt.verdict.clone()
            },
            brief(
                objection
                    .as_ref()
                    .or(attempt.reason.as_ref())
                    .map_or("", String::as_str),
            ),
        ]
    };
    let more = usual
        .filter(|most| attempts.len() == *most as usize)
        .map(|most| format!("these are the latest {most}; `--last N` shows more"));
    printer.list(&attempts, || match attempts.is_empty() {
        true => "This run has no such attempts.".into(),
        false => {
            output::table(
                &["#", "commit", "proposer", "hypothesis", "verdict", "reason"],
                attempts.iter().map(row),
            ) + &output::notes(more.as_slice())
        }
    })
}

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

pub fn find(ledger: &Ledger, number: u32) -> Result<Attempt> {
    let unknown = || {
        Error::input(format!("this run has no attempt {number}"))
            .hint("`hone ledger attempts` lists them")
    };
    ledger.attempt(number)?.ok_or_else(unknown)
}

pub fn show(args: &Show, globals: &Globals, home: &Home) -> Result<()> {
    let ledger = home.ledger(&args.which.run)?;
    let Some(number) = args.attempt else {
        let summary = Summary::of(home, &ledger)?;
        return output::result(globals, &summary, || summary::for_people(&summary));
    };
    let run_context = Archive::open(home, &ledger)?.run_context(find(&ledger, number)?)?;
    output::result(globals, &run_context, || for_people(&run_context))
}

fn for_people(
    RunContext {
        attempt,
        parent,
        diff,
        judgement,
        diagnosis,
        sources,
    }: &RunContext,
) -> String {
    let parent = if *parent == 0 {
        "the baseline".into()
    } else {
        format!("attempt {parent}")
    };
    let workloads = judgement
        .iter()
        .filter_map(|verdict| verdict.race())
        .flat_map(|race| &race.workloads);
    let workloads = workloads.map(|raced| {
        format!(
            "{}: {}, {}",
            raced.race.name,
            text::duration(raced.candidate_seconds),
            raced.ratio
        )
    });
    let fields = [
        (
            "attempt",
            format!(
                "{} ({:.8}), by {}, from {parent}",
                attempt.attempt, attempt.commit, attempt.proposer
            ),
        ),
        ("hypothesis", attempt.hypothesis.clone()),
        (
            "verdict",
            format!(
                "{}{}",
                attempt.verdict,
                if attempt.promoted {
                    ", and promoted"
                } else {
                    ""
                }
            ),
        ),
        ("reason", attempt.reason.clone().unwrap_or_default()),
        ("objection", attempt.objection.clone().unwrap_or_default()),
        ("workloads", text::join(workloads, "\n")),
        (
            "diagnosis",
            diagnosis
                .as_ref()
                .map(|found| {
                    format!(
                        "{}: {}",
                        found.diagnosis.first.bottleneck, found.diagnosis.first.evidence
                    )
                })
                .unwrap_or_default(),
        ),
        (
            "sources",
            text::join(sources.iter().map(|source| &source.key), "\n"),
        ),
        (
            "cost",
            attempt
                .cost
                .usd
                .filter(|usd| *usd > 0.0)
                .map(|usd| format!("${usd:.4}"))
                .unwrap_or_default(),
        ),
    ];
    let remarks = judgement
        .as_ref()
        .map(|verdict| verdict.evidence.remarks())
        .unwrap_or_default();
    format!(
        "{}{}\n{diff}",
        output::fields(fields.into_iter().filter(|(_, value)| !value.is_empty())),
        output::notes(&remarks)
    )
}
