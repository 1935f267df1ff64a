//! `hone ledger runs`.

use hone_agent::Summary;
use hone_core::Result;
use hone_ledger::Home;

use super::common::Printer;
use crate::output;

const HEADER: [&str; 7] = [
    "run",
    "device",
    "speed-up",
    "attempts",
    "optimizations",
    "cost",
    "stopped",
];

pub fn list(printer: &Printer, home: &Home) -> Result<()> {
    let runs = summaries(home)?;
    printer.list(&runs, || {
        if runs.is_empty() {
            return "There are no runs here yet. `hone run matmul` starts one.".into();
        }
        output::table(&HEADER, runs.iter().map(row))
    })
}

/// Every run's summary, with a warning for each run that cannot be read.
pub fn summaries(home: &Home) -> Result<Vec<Summary>> {
    let (ledgers, unreadable) = home.ledgers()?;
    let mut summaries = Vec::new();
    for ledger in &ledgers {
        match Summary::of(home, ledger) {
            Ok(summary) => summaries.push(summary),
            Err(error) => output::warn(&error.message),
        }
    }
    for error in unreadable {
        output::warn(&error.message);
    }
    Ok(summaries)
}

fn row(summary: &Summary) -> [String; 7] {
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
        device,
        speedup.unwrap_or_default(),
        record.attempts.to_string(),
        record.optimizations.to_string(),
        cost.unwrap_or("unknown".into()),
        stopped.unwrap_or("not yet".into()),
    ]
}
