//! Opening a ledger file, and bringing an older one up to date.
//!
//! The journal stays SQLite's default. WAL needs shared memory, which a home on NFS cannot give.

use std::path::Path;
use std::time::Duration;

use hone_core::task::Objective;
use hone_core::{Context, Error, Result};
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};
use rusqlite_migration::{M, Migrations};

/// A released migration is never edited; a change is a new one.
const MIGRATIONS: [M; 2] = [
    M::up(include_str!("../migrations/01-runs.sql")),
    M::up(include_str!("../migrations/02-memory.sql")),
];
/// The version that every ledger is brought up to. Only a run that optimizes memory needs the next,
/// so earlier releases refuse such a run, and still open any other.
const COMMON_VERSION: usize = 1;

pub fn create(path: &Path, objective: Objective) -> Result<Connection> {
    let needed = match objective {
        Objective::Time => COMMON_VERSION,
        Objective::Memory => MIGRATIONS.len(),
    };
    let (connection, version) = connect(path, OpenFlags::SQLITE_OPEN_CREATE)?;
    migrate(connection, version, needed, path)
}

pub fn open(path: &Path) -> Result<Connection> {
    let (connection, version) = connect(path, OpenFlags::empty())?;
    if version == 0 {
        let why = format!("{} is not a ledger", path.display());
        return Err(Error::input(why).hint("move it away"));
    }
    migrate(connection, version, COMMON_VERSION, path)
}

/// Returns the connection, and how many migrations the file has had.
fn connect(path: &Path, flags: OpenFlags) -> Result<(Connection, usize)> {
    // Even a reader may have to roll back what a killed writer left. SQLite falls back to read-only
    // by itself.
    let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connect = || {
        let connection = Connection::open_with_flags(path, flags)?;
        // An attempt runs more statements than the default cache of 16 holds.
        connection.set_prepared_statement_cache_capacity(128);
        // Otherwise SQLite plans a cached statement again whenever a parameter changes.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.busy_timeout(Duration::from_secs(30))?;
        connection.pragma_update(None, "foreign_keys", true)?;
        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        Ok((connection, version as usize))
    };
    connect().map_err(|error: rusqlite::Error| {
        let why = format!("cannot read the ledger {}: {error}", path.display());
        Error::input(why).hint("move it away if it is not one of hone's")
    })
}

fn migrate(
    mut connection: Connection,
    version: usize,
    needed: usize,
    path: &Path,
) -> Result<Connection> {
    if version > MIGRATIONS.len() {
        let why = format!("the ledger {} was written by a newer hone", path.display());
        return Err(Error::input(why).hint("upgrade hone"));
    }
    if version < needed {
        Migrations::from_slice(&MIGRATIONS)
            .to_version(&mut connection, needed)
            .doing("bringing the ledger up to date")?;
    }
    Ok(connection)
}
