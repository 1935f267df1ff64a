//! A reviewer's own questions: filters on attempts, and SQL.

use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError, mpsc};
use std::time::Duration;

use hone_core::{Error, Result};
use rayon::prelude::*;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, params};
use serde_json::{Map, Value};

use crate::{Attempt, Ledger};

/// A reader holds the writer up, and the writer waits only a little longer than this.
const LONGEST_QUERY: Duration = Duration::from_secs(20);
const MOST_ROWS: usize = 1_000_000;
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

    /// The same as pages of text, in order, and none of them empty. They are read and written out on every core, a few at
    /// a time, so that a long list takes little memory, and a slow reader of it holds up no run.
    pub fn filtered_pages(
        &self,
        filter: &Filter,
        write: impl Fn(&[Attempt]) -> Result<String> + Sync,
        mut take: impl FnMut(String) -> Result<()>,
    ) -> Result<()> {
        let (path, latest) = (&self.path, self.record()?.attempts);
        let rows = if filter.last.is_some() { latest.max(1) } else { PAGE_ROWS };
        let pages =
            Vec::from_iter((1..=latest).step_by(rows as usize).map(|first| first..=first.saturating_add(rows - 1)));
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
            pages.par_iter().map(page).collect::<Result<Vec<_>>>()?.into_iter().flatten().try_for_each(&mut take)?;
        }
        Ok(())
    }

    fn filtered_among(&self, filter: &Filter, numbers: &RangeInclusive<u32>) -> Result<Vec<Attempt>> {
        let condition = "number BETWEEN ?7 AND ?8 AND (?1 = '[]' OR verdict IN (SELECT value FROM json_each(?1))) AND (?2 = '[]' OR speed IN (SELECT value FROM json_each(?2)))
                         AND (?3 IS NULL OR instr(proposer, ?3)) AND (?4 IS NULL OR round = ?4)
                         AND (NOT ?5 OR number IN (SELECT attempt FROM optimizations))
                         AND (?6 IS NULL OR hypothesis LIKE ?6 ESCAPE '!' OR reason LIKE ?6 ESCAPE '!')";
        let condition = match filter.last {
            Some(count) => format!(
                "a.number IN (SELECT number FROM attempts WHERE {condition} ORDER BY number DESC LIMIT {count})"
            ),
            None => condition.into(),
        };
        let pattern = filter
            .words
            .as_ref()
            .map(|words| format!("%{}%", words.replace('!', "!!").replace('%', "!%").replace('_', "!_")));
        let [verdicts, speeds] = [&filter.verdicts, &filter.speeds].map(|list| Value::from(list.clone()));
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

    /// One statement, on a connection that cannot write.
    pub fn query(&self, sql: &str) -> Result<Vec<Map<String, Value>>> {
        let mistake = |error: rusqlite::Error| match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::OperationInterrupted) => {
                Error::input(format!("the query took over {} s", LONGEST_QUERY.as_secs()))
                    .hint("run it on a copy, with sqlite3")
            }
            _ => Error::input(error)
                .hint("docs/ledgers.md lists the tables, and `SELECT sql FROM sqlite_schema` their columns"),
        };
        let connection = Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(mistake)?;
        let (interrupt, (_running, ended)) = (connection.get_interrupt_handle(), mpsc::channel::<()>());
        std::thread::spawn(move || ended.recv_timeout(LONGEST_QUERY).map_err(|_| interrupt.interrupt()));
        let mut statement = connection.prepare(sql).map_err(mistake)?;
        if !statement.readonly() || statement.column_count() == 0 {
            return Err(Error::input("a ledger can only be read").hint("give one SELECT"));
        }
        let names = Vec::from_iter(statement.column_names().map(str::to_owned));
        let read = |row: &rusqlite::Row| {
            let mut fields = Map::new();
            for (place, name) in names.iter().enumerate() {
                let name = if fields.contains_key(name) { format!("{name}:{}", place + 1) } else { name.clone() };
                fields.insert(name, value(row.get_ref(place)?));
            }
            Ok(fields)
        };
        let rows: Vec<_> =
            statement.query_map([], read).and_then(|rows| rows.take(MOST_ROWS + 1).collect()).map_err(mistake)?;
        let too_many = || Error::input(format!("the query gives over {MOST_ROWS} rows")).hint("add a LIMIT");
        (rows.len() <= MOST_ROWS).then_some(rows).ok_or_else(too_many)
    }
}

fn value(cell: ValueRef) -> Value {
    match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))).into(),
    }
}
