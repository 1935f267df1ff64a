//! Kernels that have been submitted but are not attempts yet, because the sweep of their knobs
//! waits for a bundle.

use std::io::ErrorKind;
use std::path::PathBuf;

use hone_core::{Candidate, Context, Result};
use hone_fs::files;
use serde::{Deserialize, Serialize};

use crate::database::to_json;
use crate::run::Run;

#[derive(Serialize, Deserialize)]
pub struct Held {
    pub candidate: Candidate,
    pub hypothesis: String,
    pub round: u32,
    /// The keys of the sources that its idea came from.
    pub sources: String,
    /// The keys of the sources whose code it has.
    pub copied: String,
}

impl Run {
    /// In the order in which they were submitted.
    pub fn held(&self) -> Result<Vec<Held>> {
        match fs_err::read(self.held_file()) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            read => {
                serde_json::from_slice(&read?).doing("reading the kernels that wait for a sweep")
            }
        }
    }

    pub fn hold(&self, new: Held) -> Result<()> {
        let mut held = self.held()?;
        if held.iter().all(|old| old.candidate != new.candidate) {
            held.push(new);
        }
        files::write_whole(&self.held_file(), to_json(&held)?)
    }

    pub fn release(&self, candidate: &Candidate) -> Result<()> {
        let mut held = self.held()?;
        held.retain(|it| it.candidate != *candidate);
        files::write_whole(&self.held_file(), to_json(&held)?)
    }

    fn held_file(&self) -> PathBuf {
        self.folder().join(".git/hone-held.json")
    }
}
