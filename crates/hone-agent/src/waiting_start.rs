//! A run whose audit is travelling in its first bundle. It has no ledger yet, so what `hone run`
//! was asked is kept in the outbox, where `hone resume` and `hone next` find it.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hone_core::{Context, Error, Result, Task};
use hone_fs::files;
use hone_ledger::Home;
use serde::{Deserialize, Serialize};

use crate::settings::{RunOptions, Settings};

const FILE: &str = "start.json";

#[derive(Serialize, Deserialize)]
pub struct WaitingStart {
    pub(crate) task: Task,
    pub settings: Settings,
    #[serde(rename = "wishes")]
    pub options: RunOptions,
}

/// The name of a task's outbox, until there is a run to name it.
pub(crate) fn outbox_name(task: &Task) -> String {
    format!("run-{}", task.name)
}

/// Removes the waiting start from an outbox, if it holds one.
pub(crate) fn forget(outbox: &Path) {
    let _ = std::fs::remove_file(outbox.join(FILE));
}

impl WaitingStart {
    pub(crate) fn new(task: &Task, settings: &Settings, options: &RunOptions) -> Self {
        Self {
            task: task.clone(),
            settings: settings.redacted(),
            options: options.clone(),
        }
    }

    pub(crate) fn save(&self, home: &Home) -> Result<()> {
        let json = serde_json::to_string(self).doing("keeping the run's settings")?;
        files::write_whole(&self.file(home), json)
    }

    pub fn file(&self, home: &Home) -> PathBuf {
        Self::file_for(&self.task, home)
    }

    /// Where a run of `task` would wait.
    pub fn file_for(task: &Task, home: &Home) -> PathBuf {
        home.outbox(&outbox_name(task)).join(FILE)
    }

    /// The latest waiting start that `run` names, which is `last` or a task's name. A run of that
    /// name that has begun since takes precedence.
    pub fn find(home: &Home, run: &str) -> Result<Option<Self>> {
        for (saved_at, file) in files_by_age(home).into_iter().rev() {
            let start: Self = serde_json::from_slice(&fs_err::read(&file)?).map_err(|error| {
                Error::input(error)
                    .at(file.display())
                    .hint("remove it, and give `hone run` again")
            })?;
            let names_task = Path::new(run).file_name() == Some(start.task.name.as_ref());
            let is_named = run == "last" || names_task;
            if is_named && started_at(home, run).is_none_or(|started| started < saved_at) {
                return Ok(Some(start));
            }
        }
        Ok(None)
    }
}

/// The oldest first.
fn files_by_age(home: &Home) -> Vec<(SystemTime, PathBuf)> {
    let Ok(outboxes) = std::fs::read_dir(home.outboxes()) else {
        return Vec::new();
    };
    let mut files: Vec<_> = outboxes
        .flatten()
        .map(|outbox| outbox.path().join(FILE))
        .filter_map(|file| Some((file.metadata().ok()?.modified().ok()?, file)))
        .collect();
    files.sort();
    files
}

fn started_at(home: &Home, run: &str) -> Option<SystemTime> {
    let record = home.ledger(run).ok()?.record().ok()?;
    humantime::parse_rfc3339(&record.started_at).ok()
}
