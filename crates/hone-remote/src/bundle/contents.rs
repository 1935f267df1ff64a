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
    #[serde(rename = "heading")]
    pub manifest: OutboxManifest,
    pub chains: Vec<Chain>,
}

#[derive(Serialize, Deserialize)]
pub struct TaskResults {
    pub owner: String,
    pub task: Digest,
    #[serde(rename = "opened")]
    pub audit: Result<Opened>,
    #[serde(rename = "answers")]
    pub results: Vec<CarriedResult>,
}

impl TaskResults {
    /// The results of a task whose jobs have yet to run.
    pub fn audited(owner: &str, task: Digest, audit: Result<Opened>) -> Self {
        Self {
            owner: owner.into(),
            task,
            audit,
            results: Vec::new(),
        }
    }
}
