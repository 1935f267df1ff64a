//! What the bundle commands tell their user.

use serde::Serialize;

/// What writing, running or reading a bundle has done.
#[derive(Default, Serialize)]
pub struct BundleReport {
    /// The runs, or the single commands, whose jobs these are.
    pub owners: Vec<String>,
    /// An audit counts as one job.
    pub jobs: usize,
    /// Why each other job was not run, or its result not taken.
    pub left_out: Vec<String>,
}

impl BundleReport {
    /// Counts an owner's audit and `jobs` more.
    pub(super) fn count(&mut self, owner: &str, jobs: usize) {
        self.owners.push(owner.into());
        self.jobs += 1 + jobs;
    }
}
