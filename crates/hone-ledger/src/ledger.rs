//! A ledger that is open for reading, and what it says of the run as a whole.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use hone_core::{Digest, Error, Result, Target, Task};
use indexmap::IndexMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::database::{Database, json, parsed};
use crate::schema;

#[derive(Clone, Debug, Serialize)]
pub struct RunRecord {
    pub run: String,
    pub task: String,
    pub target: Target,
    pub task_hash: Digest,
    pub baseline_commit: String,
    /// The baseline is hidden from proposers, and its commit is empty.
    pub from_scratch: bool,
    pub seed: u64,
    pub started_at: String,
    pub ended_at: Option<String>,
    /// Why it ended. A run that is going on, or was killed, has no ending.
    pub stopped: Option<Ending>,
    pub attempts: u32,
    pub optimizations: u32,
}

/// Why a run stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Ending {
    Rounds,
    Attempts,
    Time,
    /// Another model call could have passed the cap in dollars.
    Budget,
    /// Another model call could have passed the cap in tokens.
    Tokens,
    /// The tuner's last rounds gained next to nothing.
    Plateau,
    /// The tuner has tried every setting.
    Exhausted,
    /// The baseline or a rival is as fast as a copy already.
    NoHeadroom,
    /// Only the plan was asked for.
    Planned,
    /// It waits for `hone next` and `hone submit`.
    Manual,
    /// Its jobs wait to be carried away in a bundle.
    Waiting,
    /// `hone finish` ended it.
    Finished,
    Interrupted,
    /// The machine or a service failed.
    Failed,
}

pub struct Ledger {
    pub(crate) db: Database,
    pub(crate) path: PathBuf,
    /// SQLite's `data_version` when the task was last checked.
    checked_at: Cell<Option<i64>>,
}

impl Ledger {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let ledger = Self {
            db: Database::new(schema::open(path)?),
            path: path.into(),
            checked_at: Cell::default(),
        };
        ledger.record().map_err(|error| error.at(path.display()))?;
        Ok(ledger)
    }

    pub fn record(&self) -> Result<RunRecord> {
        let sql = "
            SELECT id, name, target, task_hash, baseline_commit, from_scratch, seed,
                   started_at, ended_at, stopped,
                   (SELECT coalesce(max(number), 0) FROM attempts) AS attempts,
                   (SELECT count(*) FROM optimizations) AS optimizations
            FROM run";
        self.db.one(sql, [], |row| {
            Ok(RunRecord {
                run: row.get("id")?,
                task: row.get("name")?,
                target: parsed(row, "target")?,
                task_hash: parsed(row, "task_hash")?,
                baseline_commit: row.get("baseline_commit")?,
                from_scratch: row.get("from_scratch")?,
                seed: row.get("seed")?,
                started_at: row.get("started_at")?,
                ended_at: row.get("ended_at")?,
                stopped: parsed(row, "stopped")?,
                attempts: row.get("attempts")?,
                optimizations: row.get("optimizations")?,
            })
        })
    }

    pub fn settings<T: DeserializeOwned>(&self) -> Result<T> {
        self.db
            .one("SELECT settings FROM run", [], |row| json(row, 0))
    }

    /// The task as it was frozen when the run began.
    pub fn task(&self) -> Result<Task> {
        self.db.one("SELECT task FROM run", [], |row| json(row, 0))
    }

    /// Fails if the stored task has been edited since the run began.
    pub fn check_task(&self) -> Result<()> {
        // The version changes only when another connection writes.
        let version = self.db.one("PRAGMA data_version", [], |row| row.get(0))?;
        if self.checked_at.get() == Some(version) {
            return Ok(());
        }
        let stored: String = self.db.one("SELECT task FROM run", [], |row| row.get(0))?;
        if stored_task_hash(&stored).ok() != Some(self.record()?.task_hash) {
            let why = "the task in the ledger no longer has the hash that the run began with";
            return Err(Error::input(why).hint("a run's task cannot be changed: start another run"));
        }
        self.checked_at.set(Some(version));
        Ok(())
    }
}

/// Hashes a task's JSON byte for byte, without reading it as a [`Task`]. So the hash of an old run
/// still holds when `Task` gains a field. As in [`Task::digest`], `saved` is left out.
pub fn stored_task_hash(stored: &str) -> serde_json::Result<Digest> {
    let mut fields: IndexMap<String, &RawValue> = serde_json::from_str(stored)?;
    fields.shift_remove("saved");
    Ok(Digest::of(&fields))
}
