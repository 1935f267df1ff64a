//! A user's own SQL, within limits on time and memory.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::mpsc;
use std::time::Duration;

use hone_core::{Error, Result, text};
use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags};
use serde::{Serialize, Serializer};

use crate::ledger::Ledger;

/// A query blocks the run's writes, and the run waits only a little longer than this.
const MAX_TIME: Duration = Duration::from_secs(20);
const MAX_ROWS: usize = 1_000_000;
/// The limit for one value, and for one row.
const MAX_ROW_BYTES: usize = 32 << 20;
/// What SQLite may allocate, for sorts and recursion above all.
const MAX_WORKING_BYTES: usize = 256 << 20;
const MAX_RESULT_BYTES: usize = 256 << 20;

#[derive(Serialize)]
#[serde(untagged)]
pub enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    /// A blob is in hexadecimal.
    Text(Box<str>),
}

/// A query's result. Its JSON is an array of objects.
pub struct Rows {
    /// The columns' names, which all differ.
    pub names: Vec<String>,
    cells: Vec<Cell>,
}

impl Rows {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[Cell]> {
        self.cells.chunks(self.names.len())
    }
}

impl Serialize for Rows {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Row<'a>(&'a [String], &'a [Cell]);
        impl Serialize for Row<'_> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_map(self.0.iter().zip(self.1))
            }
        }
        serializer.collect_seq(self.iter().map(|cells| Row(&self.names, cells)))
    }
}

impl Cell {
    fn of(value: ValueRef) -> Self {
        match value {
            ValueRef::Null => Self::Null,
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) if number.is_finite() => Self::Real(number),
            ValueRef::Real(_) => Self::Null,
            ValueRef::Text(text) => Self::Text(String::from_utf8_lossy(text).into()),
            ValueRef::Blob(bytes) => {
                let digits = bytes.iter().flat_map(|byte| [byte >> 4, byte & 15]);
                Self::Text(
                    digits
                        .filter_map(|digit| char::from_digit(digit.into(), 16))
                        .collect(),
                )
            }
        }
    }

    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Null => "".into(),
            Self::Integer(number) => number.to_string().into(),
            Self::Real(number) => serde_json::Value::from(*number).to_string().into(),
            Self::Text(text) => Cow::Borrowed(text),
        }
    }

    /// The memory that it takes, with the allocator's overhead.
    fn bytes(&self) -> usize {
        match self {
            Self::Text(text) => size_of::<Self>() + text.len() + 32,
            _ => size_of::<Self>(),
        }
    }
}

impl Ledger {
    /// Runs one statement on a connection that cannot write. SQLite's memory limit then holds for
    /// the rest of this process.
    pub fn query(&self, sql: &str) -> Result<Rows> {
        let connection = Connection::open_with_flags(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY)
            .map_err(query_error)?;
        connection
            .set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_ROW_BYTES as i32)
            .map_err(query_error)?;
        connection
            .pragma_update(None, "hard_heap_limit", MAX_WORKING_BYTES)
            .map_err(query_error)?;
        // A sort would otherwise spill into temporary files, whose size has no limit.
        connection
            .pragma_update(None, "temp_store", "memory")
            .map_err(query_error)?;
        let interrupt = connection.get_interrupt_handle();
        let (_running, ended) = mpsc::channel::<()>();
        std::thread::spawn(move || {
            ended
                .recv_timeout(MAX_TIME)
                .map_err(|_| interrupt.interrupt())
        });

        let mut statement = connection.prepare(sql).map_err(query_error)?;
        if !statement.readonly() || statement.column_count() == 0 {
            return Err(Error::input("a ledger can only be read").hint("give one SELECT"));
        }
        let mut result = Rows {
            names: distinct(statement.column_names()),
            cells: Vec::new(),
        };
        let mut result_bytes = 0;
        let mut rows = statement.query([]).map_err(query_error)?;
        while let Some(row) = rows.next().map_err(query_error)? {
            if result.iter().len() == MAX_ROWS {
                return Err(
                    Error::input(format!("the query gives over {MAX_ROWS} rows"))
                        .hint("add a LIMIT"),
                );
            }
            let mut row_bytes = 0;
            for column in 0..result.names.len() {
                let cell = Cell::of(row.get_ref(column).map_err(query_error)?);
                row_bytes += cell.bytes();
                if row_bytes > MAX_ROW_BYTES {
                    return Err(row_too_large());
                }
                result.cells.push(cell);
            }
            result_bytes += row_bytes;
            if result_bytes > MAX_RESULT_BYTES {
                let limit = text::size(MAX_RESULT_BYTES as u64);
                return Err(Error::input(format!("the query gives over {limit}"))
                    .hint("add a LIMIT, or drop columns"));
            }
        }
        Ok(result)
    }
}

/// A name that is repeated gets its column's number.
fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut seen = HashSet::new();
    let name = |(place, name): (usize, &str)| {
        let mut name = name.to_owned();
        while !seen.insert(name.clone()) {
            name = format!("{name}:{}", place + 1);
        }
        name
    };
    names.enumerate().map(name).collect()
}

fn row_too_large() -> Error {
    Error::input(format!(
        "the query makes a value or a row of over {}",
        text::size(MAX_ROW_BYTES as u64)
    ))
    .hint("select less of it, or run it on a copy, with sqlite3")
}

fn query_error(error: rusqlite::Error) -> Error {
    let too_much = match error.sqlite_error_code() {
        Some(ErrorCode::TooBig) => return row_too_large(),
        Some(ErrorCode::OperationInterrupted) => {
            format!("the query took over {} s", MAX_TIME.as_secs())
        }
        Some(ErrorCode::OutOfMemory) => {
            format!(
                "the query needs over {} of memory",
                text::size(MAX_WORKING_BYTES as u64)
            )
        }
        _ => {
            return Error::input(error).hint(
                "docs/reference/ledgers.md lists the tables, and `SELECT sql FROM sqlite_schema` \
                 their columns",
            );
        }
    };
    Error::input(too_much).hint("run it on a copy, with sqlite3")
}
