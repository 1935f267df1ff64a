//! What the runs of a task have read, so that research offers nothing twice.

use std::collections::{HashMap, HashSet};

use hone_core::Result;
use hone_ledger::Ledger;

use crate::active_run::ActiveRun;

/// Keys are in lower case.
#[derive(Default)]
pub struct History {
    read: HashSet<String>,
    /// For each source whose code was read, its marks, among which are those of the hunks shown.
    code: HashMap<String, HashSet<u32>>,
}

impl History {
    /// Of every run of the task in this home.
    pub fn of(run: &ActiveRun) -> Result<Self> {
        let mut history = Self::default();
        history.add(run.ledger())?;
        for ledger in run.home.ledgers()?.0 {
            if ledger.record()?.task == run.task.name {
                history.add(&ledger)?;
            }
        }
        Ok(history)
    }

    fn add(&mut self, ledger: &Ledger) -> Result<()> {
        for source in ledger.sources()?.iter().filter(|source| source.read) {
            self.read.insert(source.key.to_lowercase());
        }
        for (key, marks) in ledger.marks()? {
            self.code
                .entry(key.to_lowercase())
                .or_default()
                .extend(marks);
        }
        Ok(())
    }

    /// Whether its text or any of its code has been read.
    pub fn has_read(&self, key: &str) -> bool {
        self.read.contains(&key.to_lowercase())
    }

    pub fn has_read_code(&self, key: &str) -> bool {
        self.code.contains_key(&key.to_lowercase())
    }

    pub fn hunks_shown(&self, key: &str) -> HashSet<u32> {
        let marks = self.code.get(&key.to_lowercase());
        marks.cloned().unwrap_or_default()
    }
}
