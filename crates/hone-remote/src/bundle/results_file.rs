//! A trip's results so far, with each task's share of its time. Each result is saved as it arrives,
//! because time on such a machine often runs out.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Instant;

use hone_core::Result;

use super::chain::CarriedResult;
use super::contents::{Bundle, TaskResults};
use super::file::{self, BundleKind};

/// Tasks are known by their places in the bundle of jobs.
pub struct ResultsFile<'a> {
    path: &'a Path,
    bundle: Bundle<TaskResults>,
    /// Where each task that has been audited stands in `bundle`.
    rows: BTreeMap<usize, usize>,
    /// Each running task's seconds, up to `counted_until`.
    running: BTreeMap<usize, f64>,
    counted_until: Instant,
}

impl<'a> ResultsFile<'a> {
    /// Saves an empty bundle, so that a path that cannot be written fails before the work.
    pub fn create(path: &'a Path, id: u64) -> Result<Self> {
        let tasks = Vec::new();
        let mut file = Self {
            path,
            bundle: Bundle { id, tasks },
            rows: BTreeMap::new(),
            running: BTreeMap::new(),
            counted_until: Instant::now(),
        };
        file.save()?;
        Ok(file)
    }

    pub fn begin(&mut self, task: usize) {
        self.count_until(Instant::now());
        self.running.insert(task, 0.0);
    }

    pub fn add_audit(&mut self, task: usize, audited: TaskResults) -> Result<()> {
        self.rows.insert(task, self.bundle.tasks.len());
        self.bundle.tasks.push(audited);
        self.save()
    }

    pub fn add_result(&mut self, task: usize, result: CarriedResult) -> Result<()> {
        if let Some(row) = self.rows.get(&task) {
            self.bundle.tasks[*row].results.push(result);
        }
        self.save()
    }

    /// Returns the task's share of the time.
    pub fn end(&mut self, task: usize) -> Result<f64> {
        self.save()?;
        Ok(self.running.remove(&task).unwrap_or_default())
    }

    fn count_until(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.counted_until);
        let share = elapsed.as_secs_f64() / self.running.len().max(1) as f64;
        self.counted_until = now;
        for (task, seconds) in &mut self.running {
            *seconds += share;
            if let Some(row) = self.rows.get(task) {
                self.bundle.tasks[*row].seconds = Some(*seconds);
            }
        }
    }

    fn save(&mut self) -> Result<()> {
        self.count_until(Instant::now());
        file::write(self.path, BundleKind::Results, &self.bundle)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn tasks_that_run_side_by_side_share_each_second() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("results.hone");
        let mut file = ResultsFile::create(&path, 1).unwrap();
        let start = file.counted_until;
        file.running.insert(0, 0.0);
        file.count_until(start + Duration::from_secs(3));
        file.running.insert(1, 0.0);
        file.count_until(start + Duration::from_secs(7));
        assert_eq!(Vec::from_iter(file.running.into_values()), [5.0, 2.0]);
    }
}
