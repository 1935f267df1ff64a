//! Listing the attempts that pass a reviewer's filters.

use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use hone_core::Result;
use rayon::prelude::*;
use rusqlite::params;
use serde_json::Value;

use crate::{Attempt, Ledger};

const PAGE_ROWS: u32 = 1024;
const PAGES_AT_ONCE: usize = 16;

#[derive(Default)]
pub struct Filter {
    pub verdicts: Vec<String>,
    pub speeds: Vec<String>,
    pub proposer: Option<String>,
    pub round: Option<u32>,
    pub only_promoted: bool,
    /// In the hypothesis or the reason, whatever its case.
    pub words: Option<String>,
    /// Only the latest so many.
    pub last: Option<u32>,
}

impl Ledger {
    pub fn filtered_attempts(&self, filter: &Filter) -> Result<Vec<Attempt>> {
        self.filtered_among(filter, &(0..=u32::MAX))
    }

    /// The same as pages of text, in order, and none of them empty. They are read and written out
    /// on every core, a few at a time, so that a long list takes little memory, and a slow
    /// reader of it holds up no run.
    pub fn filtered_pages(
        &self,
        filter: &Filter,
        write: impl Fn(&[Attempt]) -> Result<String> + Sync,
        mut take: impl FnMut(String) -> Result<()>,
    ) -> Result<()> {
        let (path, latest) = (&self.path, self.record()?.attempts);
        let rows = if filter.last.is_some() {
            latest.max(1)
        } else {
            PAGE_ROWS
        };
        let pages = Vec::from_iter(
            (1..=latest)
                .step_by(rows as usize)
                .map(|first| first..=first.saturating_add(rows - 1)),
        );
        // Opening costs more than a page, so each connection is used again.
        let idle = Mutex::new(Vec::new());
        let idle = || idle.lock().unwrap_or_else(PoisonError::into_inner);
        let page = |numbers| {
            let used = idle().pop();
            let ledger = used.map_or_else(|| Self::open(path), Ok)?;
            let attempts = ledger.filtered_among(filter, numbers)?;
            idle().push(ledger);
            (!attempts.is_empty()).then(|| write(&attempts)).transpose()
        };
        for pages in pages.chunks(PAGES_AT_ONCE) {
            pages
                .par_iter()
                .map(page)
                .collect::<Result<Vec<_>>>()?
                .into_iter()
                .flatten()
                .try_for_each(&mut take)?;
        }
        Ok(())
    }

    fn filtered_among(
        &self,
        filter: &Filter,
        numbers: &RangeInclusive<u32>,
    ) -> Result<Vec<Attempt>> {
        let condition = "number BETWEEN ?7 AND ?8 AND (?1 = '[]' OR verdict IN (SELECT value FROM \
                         json_each(?1))) AND (?2 = '[]' OR speed IN (SELECT value FROM \
                         json_each(?2)))
                         AND (?3 IS NULL OR instr(proposer, ?3)) AND (?4 IS NULL OR round = ?4)
                         AND (NOT ?5 OR number IN (SELECT attempt FROM optimizations))
                         AND (?6 IS NULL OR hypothesis LIKE ?6 ESCAPE '!' OR reason LIKE ?6 ESCAPE \
                         '!')";
        let condition = match filter.last {
            Some(count) => format!(
                "a.number IN (SELECT number FROM attempts WHERE {condition} ORDER BY number DESC \
                 LIMIT {count})"
            ),
            None => condition.into(),
        };
        let pattern = filter.words.as_ref().map(|words| {
            format!(
                "%{}%",
                words
                    .replace('!', "!!")
                    .replace('%', "!%")
                    .replace('_', "!_")
            )
        });
        let [verdicts, speeds] =
            [&filter.verdicts, &filter.speeds].map(|list| Value::from(list.clone()));
        self.attempts_where(
            &condition,
            params![
                verdicts,
                speeds,
                filter.proposer,
                filter.round,
                filter.only_promoted,
                pattern,
                numbers.start(),
                numbers.end()
            ],
        )
    }
}
