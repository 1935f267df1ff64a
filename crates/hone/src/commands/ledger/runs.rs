//! `hone ledger runs`.

use hone_agent::Summary;
use hone_core::rivals::OverRival;
use hone_core::{Result, text};
use hone_ledger::{Home, Ledger};

use super::common::Printer;
use crate::commands::over_rival;
use crate::output;

/// A recorded script can have dozens of workloads. `hone ledger show` has all their weights.
const MAX_WEIGHTS: usize = 6;

const HEADER: [&str; 8] = [
    "run",
    "over best rival",
    "weights",
    "over baseline",
    "device",
    "promoted",
    "cost",
    "stopped",
];

pub fn list(printer: &Printer, home: &Home) -> Result<()> {
    let runs = read_each(home, |ledger| Summary::of(home, ledger))?;
    printer.list(&runs, || {
        if runs.is_empty() {
            return "There are no runs here yet. `hone run matmul` starts one.".into();
        }
        let footnotes = String::from_iter(runs.iter().map(over_rival::footnotes));
        output::table(&HEADER, runs.iter().map(row)) + &footnotes
    })
}

/// What `read` makes of every run, with a warning for each run that cannot be read.
pub fn read_each<T>(home: &Home, read: impl Fn(&Ledger) -> Result<T>) -> Result<Vec<T>> {
    let (ledgers, unreadable) = home.ledgers()?;
    let mut runs = Vec::new();
    for ledger in &ledgers {
        match read(ledger) {
            Ok(run) => runs.push(run),
            Err(error) => output::warn(&error.message),
        }
    }
    for error in unreadable {
        output::warn(&error.message);
    }
    Ok(runs)
}

fn row(summary: &Summary) -> [String; 8] {
    let record = &summary.record;
    let device = match &summary.environment {
        Some(environment) => environment.device.name.clone(),
        None => record.target.to_string(),
    };
    let speedup = summary.speedup.map(|speedup| format!("{speedup:.2}x"));
    let cost = summary.cost.usd.map(|usd| format!("${usd:.2}"));
    let stopped = record.stopped.map(|ending| ending.to_string());
    [
        record.run.clone(),
        over_rival::cell(summary),
        summary.over_rival.as_ref().map(weights).unwrap_or_default(),
        speedup.unwrap_or_default(),
        device,
        format!("{} of {}", record.optimizations, record.attempts),
        cost.unwrap_or("unknown".into()),
        stopped.unwrap_or("not yet".into()),
    ]
}

fn weights(over_rival: &OverRival) -> String {
    let workloads = &over_rival.workloads;
    let shown = workloads.iter().take(MAX_WEIGHTS);
    let mut weights = text::join(shown.map(|workload| workload.weight), ":");
    if workloads.len() > MAX_WEIGHTS {
        weights += ":…";
    }
    weights
}
