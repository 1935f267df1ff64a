//! What a patch is made from, and what it results in.

use hone_core::verdict::{Evidence, Generality};
use hone_core::{Candidate, DeviceFacts, Files, Result, Task, text};

use super::constants::with_knobs_as_constants;

/// A kernel, with what its last promotion or race found.
pub struct Winner<'a> {
    pub kernel: &'a Candidate,
    pub evidence: &'a Evidence,
    pub device: &'a DeviceFacts,
}

impl Winner<'_> {
    /// Whether it was right at other sizes and scalars than the task's too.
    pub(super) fn is_general(&self) -> bool {
        self.evidence.generality == Some(Generality::General)
    }
}

pub struct Change {
    /// The user's files after the change, with any new ones. Lines end in `\n`.
    pub files: Files,
    /// Which calls get the kernel, in a few sentences.
    pub reach: String,
    /// What the person who merges it should check.
    pub caveats: Vec<String>,
}

/// In both sets of files, knobs have already become constants.
pub(super) struct PatchInputs<'a> {
    pub task: &'a Task,
    pub winner: &'a Winner<'a>,
    /// The user's files.
    pub original: Files,
    /// The user's files with the kernel's laid over them.
    pub optimized: Files,
}

impl<'a> PatchInputs<'a> {
    pub fn new(task: &'a Task, winner: &'a Winner<'a>) -> Result<Self> {
        let kernel = winner.kernel;
        let original = Candidate {
            main: task.baseline.main.clone(),
            files: users_files(task)?,
        };
        let mut optimized = original.with_source(kernel.source().to_owned());
        let used = kernel.used_files();
        for (path, source) in &kernel.files {
            // A file that the kernel does not use was not judged. Python may open any data file.
            let is_judged = used.contains(&path) || (kernel.is_python() && !path.ends_with(".py"));
            if is_judged && *path != kernel.main {
                optimized.files.insert(path.clone(), source.clone());
            }
        }
        Ok(Self {
            task,
            winner,
            original: with_knobs_as_constants(&original)?,
            optimized: with_knobs_as_constants(&optimized)?,
        })
    }

    /// The path of the user's main file.
    pub fn main(&self) -> &'a str {
        &self.task.baseline.main
    }

    /// What new names end in: `_optimized`, or `_optimized2` after an earlier patch.
    pub fn suffix(&self) -> String {
        let is_taken = |suffix: &str| {
            let mut files = self.original.iter();
            files.any(|(path, source)| path.contains(suffix) || source.contains(suffix))
        };
        let mut suffix = "_optimized".to_owned();
        let mut count = 1;
        while is_taken(&suffix) {
            count += 1;
            suffix = format!("_optimized{count}");
        }
        suffix
    }
}

/// The baseline's files without the `hone:` lines that the task adds.
pub fn users_files(task: &Task) -> Result<Files> {
    let mut files = Files::new();
    for path in task.baseline.files.keys() {
        let bytes = task.saved_bytes(path).unwrap_or_default();
        files.insert(path.clone(), text::decode(&bytes)?);
    }
    Ok(files)
}
