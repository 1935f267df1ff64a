//! Reading a run's kernels out of its repository.

use hone_core::{Candidate, Result};

use crate::git::Repository;
use crate::home::Home;
use crate::ledger::Ledger;

/// A kernel in the run's repository.
#[derive(Clone, Debug)]
pub struct Version {
    /// `None` for the baseline.
    pub attempt: Option<u32>,
    pub commit: String,
    pub candidate: Candidate,
}

impl Version {
    pub(crate) fn read(ledger: &Ledger, repository: &Repository, attempt: u32) -> Result<Self> {
        // A promoted attempt goes by its commit on `main`.
        let sql = "
            SELECT coalesce(o.commit_id, a.commit_id), main_file
            FROM attempts a LEFT JOIN optimizations o ON o.attempt = a.number
            WHERE number = ?";
        let (commit, main): (String, String) =
            ledger.db.one(sql, [attempt], |row| row.try_into())?;
        let files = repository.files(&commit)?;
        Ok(Self {
            attempt: Some(attempt),
            commit,
            candidate: Candidate { main, files },
        })
    }
}

/// A run's kernels, for a reader that does not hold the run.
pub struct Versions<'l> {
    ledger: &'l Ledger,
    repository: Repository,
}

impl Versions<'_> {
    pub fn of(&self, attempt: u32) -> Result<Version> {
        Version::read(self.ledger, &self.repository, attempt)
    }
}

impl Home {
    pub fn versions<'l>(&self, ledger: &'l Ledger) -> Result<Versions<'l>> {
        let repository = self.open_repository(&ledger.record()?.run)?;
        Ok(Versions { ledger, repository })
    }

    pub fn version(&self, ledger: &Ledger, attempt: u32) -> Result<Version> {
        self.versions(ledger)?.of(attempt)
    }
}
