//! A run whose task has yet to be audited by a bundle's first trip. Nothing is in a ledger until
//! then, so what `hone run` was asked lies in the outbox, where `hone resume` and `hone next` find
//! it.

use std::path::{Path, PathBuf};

use hone_core::{Context, Error, Result, Task, files};
use hone_ledger::Home;
use hone_remote::bundle;
use serde::{Deserialize, Serialize};

use crate::{Session, Settings, Watcher, Wishes};

const FILE: &str = "start.json";

#[derive(Serialize, Deserialize)]
pub struct WaitingStart {
    task: Task,
    pub settings: Settings,
    pub wishes: Wishes,
}

/// The name of a task's outbox, until there is a run to name it.
pub(crate) fn owner(task: &Task) -> String {
    format!("run-{}", task.name)
}

pub(crate) fn forget(outbox: &Path) {
    let _ = std::fs::remove_file(outbox.join(FILE));
}

impl WaitingStart {
    pub(crate) fn new(task: &Task, settings: &Settings, wishes: &Wishes) -> Self {
        Self {
            task: task.clone(),
            settings: settings.redacted(),
            wishes: wishes.clone(),
        }
    }

    pub(crate) fn keep(&self, home: &Home) -> Result<()> {
        let json = serde_json::to_string(self).doing("keeping the run's settings")?;
        files::write_whole(&self.file(home), json)
    }

    pub fn file(&self, home: &Home) -> PathBuf {
        Self::file_for(&self.task, home)
    }

    /// Where a run of `task` would wait.
    pub fn file_for(task: &Task, home: &Home) -> PathBuf {
        home.outbox(&owner(task)).join(FILE)
    }

    /// The one that `run` means: with `last`, the latest, unless a run has begun since; or else
    /// that of a task with no run.
    pub fn find(home: &Home, run: &str) -> Result<Option<Self>> {
        let outboxes = std::fs::read_dir(home.outboxes())
            .into_iter()
            .flatten()
            .flatten();
        let files = outboxes.map(|outbox| outbox.path().join(FILE));
        let mut starts = Vec::from_iter(
            files.filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file))),
        );
        starts.sort();
        for (asked_at, file) in starts.into_iter().rev() {
            let start: Self = serde_json::from_slice(&fs_err::read(&file)?).map_err(|error| {
                Error::input(error)
                    .at(file.display())
                    .hint("remove it, and give `hone run` again")
            })?;
            let is_named = run == "last"
                || Path::new(run)
                    .file_name()
                    .is_some_and(|name| *name == *start.task.name);
            let begun_at = home.ledger(run).and_then(|ledger| ledger.record()).ok();
            let begun_at =
                begun_at.and_then(|record| humantime::parse_rfc3339(&record.started_at).ok());
            if is_named && begun_at.is_none_or(|begun_at| begun_at < asked_at) {
                return Ok(Some(start));
            }
        }
        Ok(None)
    }

    /// Returns the new run's id, or an error that says to wait if the audit has not come back.
    pub async fn create_run(&self, home: &Home, watcher: Watcher<'_>) -> Result<String> {
        let session =
            Session::create(home, self.task.clone(), self.settings.clone(), watcher).await?;
        // If the run has moved from bundles to a machine, its jobs are still there.
        bundle::forget(&self.outbox(home));
        session.revise_plan("Add the user's guidance", |plan| {
            plan.guide(&self.wishes.guidance)
        })?;
        Ok(session.run.id().into())
    }

    fn outbox(&self, home: &Home) -> PathBuf {
        home.outbox(&owner(&self.task))
    }
}
