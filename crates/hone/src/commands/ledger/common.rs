//! What the views have in common: the run that is named, and the form in which lists are printed.

use hone_core::{Error, Result, text};
use hone_ledger::{Attempt, Home, Ledger, sheet};
use serde::Serialize;

use crate::options::Globals;
use crate::output;

#[derive(clap::Args)]
pub struct RunArg {
    /// A run's id, the start of one, or `last`
    #[arg(default_value = "last")]
    run: String,
}

impl RunArg {
    pub fn ledger(&self, home: &Home) -> Result<Ledger> {
        home.ledger(&self.run)
    }
}

/// Prints lists as a table, as JSON or as CSV, whichever was asked for.
pub struct Printer<'a> {
    pub globals: &'a Globals,
    pub is_csv: bool,
}

impl Printer<'_> {
    pub fn is_for_people(&self) -> bool {
        !self.is_csv && !self.globals.json
    }

    pub fn list(
        &self,
        rows: &[impl Serialize + Sync],
        for_people: impl FnOnce() -> String,
    ) -> Result<()> {
        if self.is_csv {
            return output::print(sheet::of(rows)?.as_bytes());
        }
        output::result(self.globals.json, &rows, for_people)
    }
}

pub fn find_attempt(ledger: &Ledger, number: u32) -> Result<Attempt> {
    ledger.attempt(number)?.ok_or_else(|| {
        Error::input(format!("this run has no attempt {number}"))
            .hint("`hone ledger attempts` lists them")
    })
}

/// The start of `text`, for a table's cell.
pub fn brief(text: &str) -> String {
    text::clip(text::first_line(text), 100).into_owned()
}
