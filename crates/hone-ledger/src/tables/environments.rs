//! Environments: each device on which the task was audited, with its driver and tools.
//!
//! Every measurement names its environment. The view `current_environments` holds those that match
//! the latest one, and what was measured in any other is measured again.

use hone_core::{Environment, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::database::{json, now, to_json};
use crate::ledger::Ledger;
use crate::run::Run;

impl Run {
    /// Returns the environment's row, for measurements to refer to.
    pub fn add_environment(
        &self,
        environment: &Environment,
        audit: &impl Serialize,
    ) -> Result<u32> {
        let sql = "
            INSERT INTO environments (opened_at, setup, environment, audit)
            VALUES (?, ?, ?, ?) RETURNING id";
        let setup = environment.setup();
        let row = (
            now(),
            setup.as_str(),
            to_json(environment)?,
            to_json(audit)?,
        );
        self.db().insert(sql, row)
    }

    /// Stores the seconds of each of the run's trips so far, beside the audit in an environment's row.
    pub fn set_trip_seconds(&self, environment: u32, seconds: &[f64]) -> Result<()> {
        let sql = "
            UPDATE environments SET audit = json_set(audit, '$.trip_seconds', json(?))
            WHERE id = ?";
        self.db().write(sql, (to_json(&seconds)?, environment))
    }
}

impl Ledger {
    /// The run's share of each trip that its bundles have made.
    pub fn trip_seconds(&self) -> Result<Vec<f64>> {
        let sql = "
            SELECT audit -> 'trip_seconds' AS seconds FROM environments
            WHERE seconds NOT NULL ORDER BY id DESC LIMIT 1";
        let seconds = self.db.last(sql, [], |row| json(row, 0))?;
        Ok(seconds.unwrap_or_default())
    }

    /// The latest environment, and the task's audit there.
    pub fn environment<Audit: DeserializeOwned>(&self) -> Result<Option<(Environment, Audit)>> {
        let sql = "SELECT environment, audit FROM environments ORDER BY id DESC LIMIT 1";
        self.db
            .last(sql, [], |row| Ok((json(row, 0)?, json(row, 1)?)))
    }
}
