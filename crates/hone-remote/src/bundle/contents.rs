//! What a bundle of jobs holds, and what a bundle of results does.

use hone_core::{Digest, Result};
use hone_judge::job::Opened;
use serde::{Deserialize, Serialize};

use super::chain::{CarriedResult, Chain};
use super::outbox::OutboxManifest;

#[derive(Serialize, Deserialize)]
pub struct Bundle<T> {
    pub id: u64,
    pub tasks: Vec<T>,
}

#[derive(Serialize, Deserialize)]
pub struct TaskJobs {
    /// The name of the outbox that they came from.
    pub owner: String,
    /// Tells the outboxes of one home from another's, where they share a file.
    #[serde(default)]
    pub home: Option<Digest>,
    #[serde(rename = "heading")]
    pub manifest: OutboxManifest,
    pub chains: Vec<Chain>,
}

#[derive(Serialize, Deserialize)]
pub struct TaskResults {
    pub owner: String,
    #[serde(default)]
    pub home: Option<Digest>,
    pub task: Digest,
    /// The task's share of the machine's time. Tasks that run side by side share each second evenly.
    #[serde(default)]
    pub seconds: Option<f64>,
    #[serde(rename = "opened")]
    pub audit: Result<Opened>,
    #[serde(rename = "answers")]
    pub results: Vec<CarriedResult>,
}

impl TaskResults {
    /// The results of a task whose jobs have yet to run.
    pub fn audited(jobs: &TaskJobs, audit: Result<Opened>) -> Self {
        Self {
            owner: jobs.owner.clone(),
            home: jobs.home.clone(),
            task: jobs.manifest.archive.task.digest(),
            seconds: None,
            audit,
            results: Vec::new(),
        }
    }
}
