//! `hone ledger optimizations`.

use hone_core::{Result, text};
use hone_ledger::{Ledger, Optimization};

use super::common::{Printer, brief};
use crate::output;

const HEADER: [&str; 6] = [
    "#",
    "attempt",
    "commit",
    "time",
    "over the previous",
    "hypothesis",
];

pub fn list(printer: &Printer, ledger: &Ledger) -> Result<()> {
    let optimizations = ledger.optimizations()?;
    let better = ledger.task()?.rules.optimize.comparative();
    printer.list(&optimizations, || {
        if optimizations.is_empty() {
            return format!("Nothing in this run was confirmed {better} than the baseline.");
        }
        output::table(&HEADER, optimizations.iter().map(row))
    })
}

fn row(optimization: &Optimization) -> [String; 6] {
    [
        optimization.rung.to_string(),
        optimization.attempt.to_string(),
        format!("{:.8}", optimization.commit),
        text::duration(optimization.seconds),
        optimization.step(),
        brief(&optimization.hypothesis),
    ]
}
