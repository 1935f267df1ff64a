//! Trials: the time of each knob setting in a sweep. They rank settings, and prove nothing.

use hone_core::knobs::Setting;
use hone_core::verdict::Rejection;
use hone_core::{Digest, Result};

use crate::database::{json, to_json};
use crate::ledger::Ledger;
use crate::run::Run;

#[derive(Clone, Debug)]
pub struct TrialRecord {
    pub setting: Setting,
    /// `None` if the setting failed.
    pub seconds: Option<f64>,
}

impl Run {
    /// Each trial is a setting, the number of blocks that it was timed over, and its seconds.
    pub fn add_trials<'a>(
        &self,
        round: Option<u32>,
        environment: u32,
        kernel: &Digest,
        trials: impl IntoIterator<Item = (&'a Setting, usize, &'a Result<f64, Rejection>)>,
    ) -> Result<()> {
        let sql = "
            INSERT INTO trials (round, environment, kernel_hash, setting, blocks, seconds, failure,
                                reason)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        self.db().transaction(|| {
            for (setting, blocks, outcome) in trials {
                let rejection = outcome.as_ref().err();
                let row = (
                    round,
                    environment,
                    kernel.as_str(),
                    to_json(setting)?,
                    blocks,
                    outcome.as_ref().ok(),
                    rejection.map(|rejection| rejection.failure.to_string()),
                    rejection.map(|rejection| &rejection.reason),
                );
                self.db().write(sql, row)?;
            }
            Ok(())
        })
    }
}

impl Ledger {
    /// A kernel's trials in the current environment, oldest first. `kernel` is the hash that leaves
    /// out its knobs' values.
    pub fn trials(&self, kernel: &Digest) -> Result<Vec<TrialRecord>> {
        let sql = "
            SELECT setting, seconds FROM trials
            WHERE kernel_hash = ? AND environment IN current_environments ORDER BY id";
        self.db.rows(sql, [kernel.as_str()], |row| {
            Ok(TrialRecord {
                setting: json(row, 0)?,
                seconds: row.get(1)?,
            })
        })
    }

    pub fn settings_swept(&self) -> Result<u32> {
        let sql = "SELECT count(*) FROM (SELECT DISTINCT kernel_hash, setting FROM trials)";
        self.db.one(sql, [], |row| row.get(0))
    }
}
