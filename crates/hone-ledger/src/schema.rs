//! Opening a ledger file, and bringing an older one up to date.

use std::path::Path;
use std::time::Duration;

use hone_core::{Context, Error, Result};
use rusqlite::{Connection, OpenFlags};
use rusqlite_migration::{M, Migrations};

/// A released migration is never edited; a change is a new one.
const MIGRATIONS: [M; 1] = [M::up(include_str!("../migrations/01-runs.sql"))];

/// The journal stays SQLite's default. WAL needs shared memory, which a home on NFS cannot give.
pub fn open(path: &Path, create: bool) -> Result<Connection> {
    let damaged = |error: rusqlite::Error| {
        Error::input(format!(
            "cannot read the ledger {}: {error}",
            path.display()
        ))
        .hint("move it away if it is not one of hone's")
    };
    // Even a reader may have to roll back what a killed writer left; SQLite falls back to read-only
    // by itself.
    let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    flags.set(OpenFlags::SQLITE_OPEN_CREATE, create);
    let mut connection = Connection::open_with_flags(path, flags).map_err(damaged)?;
    // An attempt runs through more statements than the default of 16, so each would be dropped
    // before its next use.
    connection.set_prepared_statement_cache_capacity(128);
    connection
        .busy_timeout(Duration::from_secs(30))
        .map_err(damaged)?;
    connection
        .pragma_update(None, "foreign_keys", true)
        .map_err(damaged)?;
    let version: u32 = connection
        .pragma_query_value(None, "user_version", |row| row.get(0))
        .map_err(damaged)?;
    if version as usize > MIGRATIONS.len() {
        return Err(Error::input(format!(
            "the ledger {} was written by a newer hone",
            path.display()
        ))
        .hint("upgrade hone"));
    }
    if version == 0 && !create {
        return Err(
            Error::input(format!("{} is not a ledger", path.display())).hint("move it away")
        );
    }
    if (version as usize) < MIGRATIONS.len() {
        Migrations::from_slice(&MIGRATIONS)
            .to_latest(&mut connection)
            .doing("bringing the ledger up to date")?;
    }
    Ok(connection)
}
