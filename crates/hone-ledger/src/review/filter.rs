//! Listing the attempts that pass a user's filters.

use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use hone_core::Result;
use hone_core::comparison::Speed;
use rayon::prelude::*;
use rusqlite::params;

use crate::database::to_json;
use crate::ledger::Ledger;
use crate::status::AttemptStatus;
use crate::tables::attempts::Attempt;

const PAGE_ROWS: u32 = 1024;
const PAGES_AT_ONCE: usize = 16;

/// An empty list, or `None`, lets every attempt pass.
#[derive(Default)]
pub struct Filter {
    pub verdicts: Vec<AttemptStatus>,
    pub speeds: Vec<Speed>,
    /// A part of the proposer's name.
    pub proposer: Option<String>,
    pub round: Option<u32>,
    pub only_promoted: bool,
    /// A part of the hypothesis or the reason, in either case.
    pub words: Option<String>,
    /// Keeps only this many of the latest that pass.
    pub last: Option<u32>,
}

impl Ledger {
    pub fn filtered_attempts(&self, filter: &Filter) -> Result<Vec<Attempt>> {
        self.filtered_among(filter, &(0..=u32::MAX))
    }

    /// Formats the attempts that pass in pages, and gives `take` each page that is not empty, in
    /// order.
    ///
    /// A few pages at a time are read and formatted in parallel. So a long list takes little
    /// memory, and a slow `take` does not block a run's writes.
    pub fn filtered_pages(
        &self,
        filter: &Filter,
        format: impl Fn(&[Attempt]) -> Result<String> + Sync,
        mut take: impl FnMut(String) -> Result<()>,
    ) -> Result<()> {
        let latest = self.record()?.attempts;
        // `last` counts across the whole run, so it needs a single page.
        let page_rows = match filter.last {
            Some(_) => latest.max(1),
            None => PAGE_ROWS,
        };
        let pages: Vec<_> = (1..=latest)
            .step_by(page_rows as usize)
            .map(|first| first..=first.saturating_add(page_rows - 1))
            .collect();

        // Opening costs more than reading a page, so connections are reused.
        let path = &self.path;
        let idle = Mutex::new(Vec::new());
        let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
        let page = |numbers| -> Result<Option<String>> {
            let reused = idle().pop();
            let ledger = reused.map_or_else(|| Self::open(path), Ok)?;
            let attempts = ledger.filtered_among(filter, numbers)?;
            idle().push(ledger);
            if attempts.is_empty() {
                return Ok(None);
            }
            format(&attempts).map(Some)
        };
        for batch in pages.chunks(PAGES_AT_ONCE) {
            let texts: Result<Vec<_>> = batch.par_iter().map(page).collect();
            for text in texts?.into_iter().flatten() {
                take(text)?;
            }
        }
        Ok(())
    }

    fn filtered_among(
        &self,
        filter: &Filter,
        numbers: &RangeInclusive<u32>,
    ) -> Result<Vec<Attempt>> {
        let passes = "
            number BETWEEN ?7 AND ?8
            AND (?1 = '[]' OR verdict IN (SELECT value FROM json_each(?1)))
            AND (?2 = '[]' OR speed IN (SELECT value FROM json_each(?2)))
            AND (?3 IS NULL OR instr(proposer, ?3))
            AND (?4 IS NULL OR round = ?4)
            AND (NOT ?5 OR number IN (SELECT attempt FROM optimizations))
            AND (?6 IS NULL OR hypothesis LIKE ?6 ESCAPE '!' OR reason LIKE ?6 ESCAPE '!')";
        let condition = match filter.last {
            Some(count) => format!(
                "a.number IN
                 (SELECT number FROM attempts WHERE {passes} ORDER BY number DESC LIMIT {count})"
            ),
            None => passes.into(),
        };
        let values = params![
            to_json(&filter.verdicts)?,
            to_json(&filter.speeds)?,
            filter.proposer,
            filter.round,
            filter.only_promoted,
            filter.words.as_deref().map(pattern_containing),
            numbers.start(),
            numbers.end()
        ];
        self.attempts_where(&condition, values)
    }
}

/// A pattern for `LIKE … ESCAPE '!'`.
fn pattern_containing(text: &str) -> String {
    let escaped = text
        .replace('!', "!!")
        .replace('%', "!%")
        .replace('_', "!_");
    format!("%{escaped}%")
}
