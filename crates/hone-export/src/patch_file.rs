//! `change.patch`: the winner as a diff against the user's own files.

use hone_core::{Error, Files, Result, Task};
use hone_ledger::diff;

use crate::folder::ExportFolder;
use crate::patch::{self, Winner};
use crate::run::FinishedRun;

pub fn add(run: &FinishedRun, folder: &mut ExportFolder) -> Result<()> {
    folder.add_code("change.patch", PatchFile::of(run).diff(&run.task)?);
    folder.highlights.push(("patch", "change.patch"));
    folder
        .contents
        .push(("change.patch", "The change to the baseline's own files"));
    Ok(())
}

pub struct PatchFile {
    /// The files that differ, with the line endings and byte-order marks that they have on disk.
    before: Files,
    after: Files,
    /// Which calls get the kernel. None do if the patch only adds files.
    pub reach: Option<String>,
    /// What is left for whoever merges it.
    pub caveats: Vec<String>,
}

impl PatchFile {
    /// Where the user's code cannot be changed, the kernel is only added beside it.
    pub fn of(run: &FinishedRun) -> Self {
        Self::changing_the_baseline(run).unwrap_or_else(|why| Self::adding_files(run, &why))
    }

    fn changing_the_baseline(run: &FinishedRun) -> Result<Self> {
        if run.is_from_scratch() {
            return Err(Error::input(
                "the run was from scratch, and a diff would quote the baseline",
            ));
        }
        let winner = Winner {
            kernel: &run.best,
            evidence: &run.verdict.evidence,
            device: &run.device,
        };
        let mut change = patch::of(&run.task, &winner)?;
        if run.best.is_python() {
            change.caveats.extend(patch::guard_caveat(&run.race));
        }
        let original = patch::users_files(&run.task)?;
        let mut before = Files::new();
        let mut after = Files::new();
        for (path, source) in &change.files {
            if original.get(path) == Some(source) {
                continue;
            }
            let bytes = run.task.saved_bytes(path);
            let saved = patch::editable(path, bytes.as_deref().unwrap_or_default())?;
            after.insert(path.clone(), diff::as_saved(saved, source)?);
            if bytes.is_some() {
                before.insert(path.clone(), saved.to_owned());
            }
        }
        Ok(Self {
            before,
            after,
            reach: Some(change.reach),
            caveats: change.caveats,
        })
    }

    fn adding_files(run: &FinishedRun, why: &Error) -> Self {
        Self {
            before: Files::new(),
            after: with_prefix("optimized/", &run.best.files),
            reach: None,
            caveats: vec![format!(
                "The patch only adds files, and makes nothing faster by itself, since {why}."
            )],
        }
    }

    /// With git's header lines, `git apply` takes paths from the repository's root, and without
    /// them from the current folder. So they are kept only if the task's place in its repository
    /// is known.
    fn diff(&self, task: &Task) -> Result<String> {
        let origin = task.origin.as_ref().and_then(|origin| origin.path.as_ref());
        if let Some(root) = origin.and_then(|path| path.strip_suffix(&task.baseline.main)) {
            return diff::of(
                &with_prefix(root, &self.before),
                &with_prefix(root, &self.after),
            );
        }
        let diff = diff::of(&self.before, &self.after)?;
        Ok(diff
            .split_inclusive('\n')
            .filter(|line| !is_git_header(line))
            .collect())
    }
}

fn with_prefix(prefix: &str, files: &Files) -> Files {
    files
        .iter()
        .map(|(path, text)| (format!("{prefix}{path}"), text.clone()))
        .collect()
}

fn is_git_header(line: &str) -> bool {
    ["diff --git ", "index ", "new file mode "]
        .iter()
        .any(|start| line.starts_with(start))
}
