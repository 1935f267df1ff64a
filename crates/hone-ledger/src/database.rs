//! Statements, transactions, and columns as types.
//!
//! A commit waits for four syncs, which is most of what recording an attempt costs. So writes share
//! a commit where they can.

use std::cell::Cell;
use std::time::SystemTime;

use hone_core::{Context, Error, Result};
use rusqlite::types::Type;
use rusqlite::{Connection, Params, Row, RowIndex};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const READING: &str = "reading the ledger";
const WRITING: &str = "writing the ledger";

pub struct Database {
    connection: Connection,
    is_deferring: Cell<bool>,
}

impl Database {
    pub fn new(connection: Connection) -> Self {
        Self {
            connection,
            is_deferring: Cell::new(false),
        }
    }

    pub fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.query(sql, params, read).doing(READING)
    }

    /// The last row of a query that may have none.
    pub fn last<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.rows(sql, params, read)?.pop())
    }

    pub fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.last(sql, params, read)?
            .ok_or_else(|| Error::machine("the ledger lacks a row that it must have"))
    }

    fn query<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> rusqlite::Result<Vec<T>> {
        let mut statement = self.connection.prepare_cached(sql)?;
        statement.query_map(params, read)?.collect()
    }

    /// Runs an `INSERT … RETURNING`, and gives the new row's number.
    pub fn insert(&self, sql: &str, params: impl Params) -> Result<u32> {
        let mut numbers = self.query(sql, params, |row| row.get(0)).doing(WRITING)?;
        let number = numbers
            .pop()
            .ok_or_else(|| Error::machine("the ledger took no row"))?;
        self.commit()?;
        Ok(number)
    }

    pub fn write(&self, sql: &str, params: impl Params) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql).doing(WRITING)?;
        statement.execute(params).doing(WRITING)?;
        self.commit()
    }

    /// Makes all of `writes`, or none.
    pub fn transaction(&self, writes: impl FnOnce() -> Result<()>) -> Result<()> {
        self.defer(writes)?;
        self.commit()
    }

    /// Makes `writes`, and leaves them for the next commit.
    pub fn defer<T>(&self, writes: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.connection.is_autocommit() {
            self.connection.execute_batch("BEGIN").doing(WRITING)?;
        }
        let was_deferring = self.is_deferring.replace(true);
        let written = writes();
        self.is_deferring.set(was_deferring);
        written.inspect_err(|_| self.roll_back())
    }

    /// Commits whatever has been deferred. Inside [`Self::defer`] it does nothing.
    pub fn commit(&self) -> Result<()> {
        if self.is_deferring.get() || self.connection.is_autocommit() {
            return Ok(());
        }
        let committed = self.connection.execute_batch("COMMIT").doing(WRITING);
        committed.inspect_err(|_| self.roll_back())
    }

    fn roll_back(&self) {
        // After some errors SQLite has rolled back already, and then this fails.
        let _ = self.connection.execute_batch("ROLLBACK");
    }
}

/// The time, as the ledger stores it.
pub fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).doing(WRITING)
}

/// Reads a column that holds JSON.
pub fn json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    let text = row.get_ref(column)?.as_str()?;
    serde_json::from_str(text).map_err(|error| unreadable(column, error))
}

/// Reads a column of plain text as an enum or a digest, or as an `Option` of one.
pub fn parsed<T: DeserializeOwned>(row: &Row, column: impl RowIndex) -> rusqlite::Result<T> {
    let column = column.idx(row.as_ref())?;
    let text: Option<String> = row.get(column)?;
    serde_json::from_value(Value::from(text)).map_err(|error| unreadable(column, error))
}

fn unreadable(column: usize, error: serde_json::Error) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into())
}
