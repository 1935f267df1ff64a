//! `hone ledger sql` and `hone ledger cost`.

use std::io::Write;

use hone_core::{Result, text};
use hone_ledger::{Cell, Ledger, Rows, sheet};

use super::common::Printer;
use crate::output;

/// A table is laid out in memory, with every cell padded to its column's widest. A larger result is
/// printed with tabs.
const MAX_TABLE_BYTES: usize = 32 << 20;
/// About what laying out a cell takes, besides its text.
const CELL_BYTES: usize = 100;

pub fn query(printer: &Printer, ledger: &Ledger, sql: &str) -> Result<()> {
    print(printer, &ledger.query(sql)?, "There are no such rows.")
}

pub fn costs(printer: &Printer, ledger: &Ledger) -> Result<()> {
    let sql = "
        SELECT model, purpose, count(*) AS calls, sum(state != 'answered') AS unanswered,
               sum(input_tokens) AS input_tokens, sum(output_tokens) AS output_tokens,
               round(sum(usd), 4) AS usd
        FROM model_calls GROUP BY 1, 2";
    print(printer, &ledger.query(sql)?, "No model was called.")
}

fn print(printer: &Printer, rows: &Rows, if_none: &str) -> Result<()> {
    if printer.is_csv {
        return output::stream(|out| sheet::write_query(rows, out));
    }
    if printer.is_for_people() && table_bytes(rows) > MAX_TABLE_BYTES {
        return output::stream(|out| {
            let mut line = |text: String| writeln!(out, "{}", output::sanitized(&text));
            line(rows.names.join("\t"))?;
            rows.iter()
                .try_for_each(|row| line(text::join(row.iter().map(Cell::text), "\t")))
        });
    }
    output::result(printer.globals.json, rows, || {
        if rows.iter().len() == 0 {
            return if_none.into();
        }
        let names = Vec::from_iter(rows.names.iter().map(String::as_str));
        output::table(
            &names,
            rows.iter()
                .map(|row| row.iter().map(|cell| cell.text().into_owned())),
        )
    })
}

/// Estimates the memory that laying the rows out as a table would take.
fn table_bytes(rows: &Rows) -> usize {
    let mut widths = Vec::from_iter(rows.names.iter().map(String::len));
    let mut lines = rows
        .names
        .iter()
        .map(|name| name.lines().count())
        .max()
        .unwrap_or(1);
    for row in rows.iter() {
        let mut height = 1;
        for (cell, width) in row.iter().zip(&mut widths) {
            let text = cell.text();
            *width = text.lines().map(str::len).fold(*width, usize::max);
            height = height.max(text.lines().count());
        }
        lines += height;
    }
    lines.saturating_mul(widths.iter().map(|width| width + CELL_BYTES).sum())
}
