//! Creating a run, and taking one over as its only writer.

use std::cell::RefCell;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use hone_core::{Context, Error, Files, Result, Task};
use rusqlite::params;
use serde::Serialize;

use crate::database::{Database, now, to_json};
use crate::git::Repository;
use crate::home::Home;
use crate::ledger::{Ending, Ledger, stored_task_hash};
use crate::schema;
use crate::versions::Version;

/// A run that this process alone may write.
pub struct Run {
    id: String,
    ledger: Ledger,
    pub(crate) repository: Repository,
    folder: PathBuf,
    baseline: Version,
    /// What this process last committed as the plan.
    pub(crate) committed_plan: RefCell<Option<String>>,
    _lock: File,
}

impl Home {
    /// Creates a run, whose repository holds the baseline unless the run is `from_scratch`.
    pub fn create_run(
        &self,
        task: &Task,
        settings: &impl Serialize,
        seed: u64,
        from_scratch: bool,
    ) -> Result<Run> {
        let id = self.claim_run_id(&task.name)?;
        let repository = Repository::create(&self.repository(&id))?;
        let commit = if from_scratch {
            repository.commit(&Files::new(), None, "hone", "Begin from nothing")?
        } else {
            let message = match &task.origin {
                Some(origin) => format!("Baseline\n\nFrom {origin}.").replace('\0', ""),
                None => "Baseline".into(),
            };
            repository.commit(&task.baseline.files, None, "hone", &message)?
        };

        let stored_task = to_json(task)?;
        let task_hash = stored_task_hash(&stored_task).doing("hashing the task")?;
        let sql = "
            INSERT INTO run (id, name, target, task_hash, baseline_commit, from_scratch, seed,
                             started_at, settings, task)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let row = params![
            id,
            task.name,
            task.target.to_string(),
            task_hash.as_str(),
            commit,
            from_scratch,
            seed,
            now(),
            to_json(settings)?,
            stored_task
        ];
        // The file gets its name last, so that a reader never meets a ledger without its run.
        let path = self.ledger_file(&id);
        let unfinished = path.with_extension("new");
        let connection = schema::create(&unfinished, task.rules.optimize)?;
        Database::new(connection).write(sql, row)?;
        fs_err::rename(unfinished, &path)?;
        Run::resume(self, Ledger::open(&path)?)
    }
}

impl Run {
    /// Takes a run over. If its last writer was killed, this brings the repository back into line
    /// with the ledger.
    pub fn resume(home: &Home, ledger: Ledger) -> Result<Self> {
        let record = ledger.record()?;
        let folder = home.repository(&record.run);
        let repository = home.open_repository(&record.run)?;
        let baseline = Version {
            attempt: None,
            commit: record.baseline_commit,
            candidate: ledger.task()?.baseline,
        };
        let run = Self {
            _lock: lock(&folder, &record.run)?,
            id: record.run,
            ledger,
            repository,
            folder,
            baseline,
            committed_plan: RefCell::default(),
        };
        run.recover()?;
        Ok(run)
    }

    fn recover(&self) -> Result<()> {
        self.repository.remove_stale_locks()?;
        // An attempt is tagged before its row is written, so there may be one tag too many. The
        // count is read again here, because it could still change until the lock was held.
        let attempts = self.ledger.record()?.attempts;
        self.repository.untag_attempt(attempts + 1)?;
        let sql = "UPDATE model_calls SET state = 'lost' WHERE state = 'open'";
        self.db().write(sql, [])?;
        self.repository.set_main(&self.best()?.commit)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn baseline(&self) -> &Version {
        &self.baseline
    }

    /// The latest optimization, or the baseline if there is none.
    pub fn best(&self) -> Result<Version> {
        let sql = "SELECT attempt FROM optimizations ORDER BY rung DESC LIMIT 1";
        match self.db().last(sql, [], |row| row.get(0))? {
            Some(attempt) => self.version(attempt),
            None => Ok(self.baseline.clone()),
        }
    }

    pub fn version(&self, attempt: u32) -> Result<Version> {
        Version::read(&self.ledger, &self.repository, attempt)
    }

    /// Commits the result, in the form that needs no `hone`, on a branch above the best.
    pub fn set_standalone(&self, files: &Files) -> Result<()> {
        let best = self.best()?.commit;
        let message = "Package the best kernel";
        let commit = self
            .repository
            .commit(files, Some(&best), "hone", message)?;
        self.repository.set_branch("standalone", &commit)
    }

    pub fn set_settings(&self, settings: &impl Serialize) -> Result<()> {
        let sql = "UPDATE run SET settings = ?";
        self.db().write(sql, [to_json(settings)?])
    }

    pub fn end(&self, stopped: Ending) -> Result<()> {
        let sql = "UPDATE run SET ended_at = ?, stopped = ?";
        self.db().write(sql, (now(), stopped.to_string()))
    }

    /// Clears the run's ending.
    pub fn go_on(&self) -> Result<()> {
        let sql = "UPDATE run SET ended_at = NULL, stopped = NULL";
        self.db().write(sql, [])
    }

    /// Leaves `writes` for the next write to commit with its own. Until then only this process sees
    /// them, and a kill undoes them. So the caller must [commit](Self::commit) before it waits for
    /// anything.
    pub fn defer<T>(&self, writes: impl FnOnce() -> Result<T>) -> Result<T> {
        self.db().defer(writes)
    }

    /// Commits whatever has been deferred.
    pub fn commit(&self) -> Result<()> {
        self.db().commit()
    }

    pub(crate) fn db(&self) -> &Database {
        &self.ledger.db
    }

    /// A file that reserves disk space for a model's reply.
    pub(crate) fn ballast(&self) -> PathBuf {
        self.folder.join(".git/hone-ballast")
    }

    pub(crate) fn remove_ballast(&self) {
        let _ = std::fs::remove_file(self.ballast());
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.remove_ballast();
    }
}

fn lock(repository: &Path, id: &str) -> Result<File> {
    let file = fs_err::File::create(repository.join(".git/hone-run"))?.into_file();
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            let why = format!("another process is driving {id}");
            Err(Error::input(why).hint("wait for it, or stop it"))
        }
        // A file system without locks must not stop the only process there is.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}
