//! Recording a worker's crash for the supervisor.
//!
//! Under MPS a fault on the GPU in one client can end all of them, so the judge server may not live
//! to give the verdict itself.

use std::io::Write;
use std::path::Path;

use hone_core::Digest;
use hone_core::verdict::{Failure, Rejection};
use hone_sandbox::mps;
use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};

const FILE: &str = "crashes.jsonl";

/// A worker that crashed, or was killed at its deadline.
#[derive(Serialize, Deserialize)]
pub struct WorkerCrash {
    /// The last program that the worker was asked to load or call.
    pub program: Option<Digest>,
    pub rejection: Rejection,
}

impl WorkerCrash {
    /// Does nothing unless the judge server runs under MPS. `scratch` is the judge server's folder,
    /// which no worker can write.
    pub(super) fn record(&self, scratch: &Path) {
        if mps::pipes().is_none() {
            return;
        }
        // If the record cannot be written, the job ends as an error, and no kernel is blamed.
        let _ = self.append_to(&scratch.join(FILE));
        // A hung kernel runs on in the MPS server after its client is killed, so anything that the
        // judge server asked of the GPU could wait for ever.
        if self.rejection.failure == Failure::TimedOut {
            let _ = kill_process(getpid(), Signal::KILL);
        }
    }

    fn append_to(&self, path: &Path) -> std::io::Result<()> {
        let line = serde_json::to_string(self)?;
        let mut file = std::fs::File::options()
            .create(true)
            .append(true)
            .open(path)?;
        writeln!(file, "{line}")
    }

    /// The crashes that have been recorded since the last call, in order.
    pub fn take_all(scratch: &Path) -> Vec<Self> {
        let path = scratch.join(FILE);
        let lines = std::fs::read_to_string(&path).unwrap_or_default();
        let _ = std::fs::remove_file(path);
        lines
            .lines()
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect()
    }
}
