//! The plan: a file in the run's folder that the user may edit at any time. Each version of it is
//! committed on the notes' branch.

use std::path::Path;

use hone_core::{Result, text};
use hone_fs::files;

use crate::git::{PLAN, Repository, replace_file};
use crate::home::Home;
use crate::run::Run;

pub const MAX_PLAN_BYTES: u64 = 1 << 20;

impl Run {
    /// Reads the plan, and commits any changes that the user has made to it.
    pub fn plan(&self) -> Result<Option<String>> {
        let plan = read(self.folder(), &self.repository)?;
        if let Some(plan) = &plan {
            self.commit_plan(plan, "Take the user's changes to the plan")?;
        }
        Ok(plan)
    }

    pub fn set_plan(&self, plan: &str, why: &str) -> Result<()> {
        self.commit_plan(plan, why)?;
        replace_file(self.folder(), PLAN, plan.as_bytes())
    }

    /// A round reads the plan several times, and git is slow to find that nothing has changed.
    fn commit_plan(&self, plan: &str, why: &str) -> Result<()> {
        if self.committed_plan.borrow().as_deref() != Some(plan) {
            self.repository.add_note(PLAN, plan.as_bytes(), why)?;
            self.committed_plan.replace(Some(plan.into()));
        }
        Ok(())
    }
}

/// Like an editor, these need no lock. A run that is going on commits the plan when it next reads
/// it.
impl Home {
    pub fn plan(&self, run: &str) -> Result<Option<String>> {
        read(&self.repository(run), &self.open_repository(run)?)
    }

    pub fn set_plan(&self, run: &str, plan: &str) -> Result<()> {
        replace_file(&self.repository(run), PLAN, plan.as_bytes())
    }
}

/// The plan in the folder, or its last committed version if the file is gone.
fn read(folder: &Path, repository: &Repository) -> Result<Option<String>> {
    let path = folder.join(PLAN);
    if path.exists() {
        return files::read_text(&path, MAX_PLAN_BYTES).map(Some);
    }
    let committed = repository.note(PLAN);
    committed.map(|bytes| text::decode(&bytes)).transpose()
}
