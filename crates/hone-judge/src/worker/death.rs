//! Under MPS, the judge server may not outlive a worker that dies, so it leaves word for its
//! supervisor.

use std::io::Write;
use std::path::Path;

use hone_core::Digest;
use hone_core::verdict::{Failure, Rejection};
use hone_sandbox::mps;
use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};

const FILE: &str = "deaths.jsonl";

#[derive(Serialize, Deserialize)]
pub struct Death {
    /// The last that the worker was given.
    pub program: Option<Digest>,
    pub rejection: Rejection,
}

impl Death {
    /// `scratch` is the judge server's, which no worker can write.
    pub(super) fn report(&self, scratch: &Path) {
        if mps::pipes().is_none() {
            return;
        }
        let line = serde_json::to_string(self).expect("it is all text");
        let file = std::fs::File::options()
            .create(true)
            .append(true)
            .open(scratch.join(FILE));
        // If it cannot be written, the job ends as an error, and nobody is blamed.
        let _ = file.and_then(|mut file| writeln!(file, "{line}"));
        // A kernel runs on in the server after its client is killed, and whatever the judge server
        // asked of the GPU could wait for ever.
        if self.rejection.failure == Failure::TimedOut {
            let _ = kill_process(getpid(), Signal::KILL);
        }
    }

    /// Those that have been reported since the last call, in order.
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
