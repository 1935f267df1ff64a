//! When writes reach the disk. A commit waits for four syncs, which is most of what an attempt
//! costs, so writes share one where they can.

use hone_core::{Context, Error, Result};
use rusqlite::Params;

use crate::Run;

pub(crate) const WRITING: &str = "writing the ledger";

impl Run {
    /// `sql` returns the new row's number.
    pub(crate) fn insert(&self, sql: &str, params: impl Params) -> Result<u32> {
        let number = self
            .ledger()
            .connection
            .prepare_cached(sql)
            .and_then(|mut statement| {
                statement
                    .query_map(params, |row| row.get(0))?
                    .collect::<Result<Vec<u32>, _>>()
            });
        let number = number
            .doing(WRITING)?
            .pop()
            .ok_or_else(|| Error::machine("the ledger took no row"))?;
        self.commit().map(|()| number)
    }

    pub(crate) fn write(&self, sql: &str, params: impl Params) -> Result<()> {
        self.ledger()
            .connection
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(params))
            .doing(WRITING)?;
        self.commit()
    }

    /// All of `writes`, or none.
    pub(crate) fn together(&self, writes: impl FnOnce() -> Result<()>) -> Result<()> {
        self.defer(writes)?;
        self.commit()
    }

    /// Leaves `writes` for the next write to commit with its own. Until then only this process sees
    /// them, and a kill undoes them, so the caller must [commit](Self::commit) before it waits
    /// for anything.
    pub fn defer<T>(&self, writes: impl FnOnce() -> Result<T>) -> Result<T> {
        let connection = &self.ledger().connection;
        if connection.is_autocommit() {
            connection.execute_batch("BEGIN").doing(WRITING)?;
        }
        let was_deferring = self.is_deferring.replace(true);
        let written = writes();
        self.is_deferring.set(was_deferring);
        written.inspect_err(|_| self.roll_back())
    }

    /// Whatever has been deferred.
    pub fn commit(&self) -> Result<()> {
        let connection = &self.ledger().connection;
        if self.is_deferring.get() || connection.is_autocommit() {
            return Ok(());
        }
        connection
            .execute_batch("COMMIT")
            .doing(WRITING)
            .inspect_err(|_| self.roll_back())
    }

    /// After some errors SQLite has done so itself.
    fn roll_back(&self) {
        let _ = self.ledger().connection.execute_batch("ROLLBACK");
    }
}
