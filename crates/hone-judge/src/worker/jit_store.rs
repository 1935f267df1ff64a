//! The JIT builds of a task's own programs, its baseline and its rivals, kept for later runs.
//!
//! There is one pack for each program and workload. No worker can read or write the folder.

use std::fs::File;
use std::path::PathBuf;
use std::time::SystemTime;

use hone_build::Program;
use hone_core::task::Workload;
use hone_core::{Digest, Task};
use hone_fs::files;

/// Beyond this, the packs that were used longest ago are removed.
const MAX_BYTES: u64 = 2 << 30;
/// Even an empty file takes room.
const MIN_FILE_BYTES: u64 = 4096;

pub struct JitStore {
    folder: PathBuf,
    max_bytes: u64,
    programs: Vec<Digest>,
    workloads: Vec<Digest>,
    /// All else that a build depends on. The versions are not known until Python has started.
    setup: Box<dyn Fn() -> Digest>,
}

impl JitStore {
    pub fn new(folder: PathBuf, task: &Task, setup: impl Fn() -> Digest + 'static) -> Self {
        let rivals = task.rivals.iter().map(|rival| rival.kernel.digest());
        let script = task.script.as_ref();
        let script = Digest::of(&script.map(|script| (&script.format, &script.settings)));
        Self {
            folder,
            max_bytes: MAX_BYTES,
            programs: rivals.chain([task.baseline.digest()]).collect(),
            workloads: task.workloads.iter().map(Digest::of).collect(),
            setup: Box::new(move || Digest::of(&(&script, setup()))),
        }
    }

    pub fn has(&self, program: &Program, workload: &Workload) -> bool {
        let path = self.path(program, &Digest::of(workload));
        path.is_some_and(|path| path.exists())
    }

    /// The program's packs, which now count as just used.
    pub fn packs_of(&self, program: &Program) -> Vec<PathBuf> {
        let touch = |path: &PathBuf| File::open(path)?.set_modified(SystemTime::now());
        self.workloads
            .iter()
            .filter_map(|workload| self.path(program, workload))
            .filter(|path| touch(path).is_ok())
            .collect()
    }

    /// Returns the pack's path, if it was kept. A pack holds only what its worker had not been
    /// given, so it never replaces an earlier one.
    pub fn put(&self, program: &Program, workload: &Workload, pack: &[u8]) -> Option<PathBuf> {
        let path = self.path(program, &Digest::of(workload))?;
        if path.exists() {
            return None;
        }
        files::write_private(&path, pack).ok()?;
        self.shrink();
        Some(path)
    }

    /// `None` unless both the program and the workload are the task's own.
    fn path(&self, program: &Program, workload: &Digest) -> Option<PathBuf> {
        if !self.programs.contains(&program.id) || !self.workloads.contains(workload) {
            return None;
        }
        let key = Digest::of(&(&program.id, &program.artifact.key, workload, (self.setup)()));
        Some(self.folder.join(key.as_str()))
    }

    fn shrink(&self) {
        let entries = std::fs::read_dir(&self.folder).into_iter().flatten();
        let mut packs = Vec::from_iter(entries.flatten().filter_map(|entry| {
            let is_ours = entry.file_name().to_str()?.len() == Digest::of(&()).as_str().len();
            let metadata = entry.metadata().ok().filter(|_| is_ours)?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        }));
        packs.sort();
        let mut total = 0;
        for (_, bytes, path) in packs.into_iter().rev() {
            total += bytes.max(MIN_FILE_BYTES);
            if total > self.max_bytes {
                // Another process may have removed it already.
                let _ = std::fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::sample::vector_task;

    #[test]
    fn the_packs_that_were_used_longest_ago_go_first_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        let mut store = JitStore::new(folder.path().into(), &vector_task(&[64]), || Digest::of(&1));
        store.max_bytes = 2 * MIN_FILE_BYTES;
        let aged = |name: &str, seconds| {
            let path = folder.path().join(name);
            let time = SystemTime::now() - Duration::from_secs(seconds);
            File::create(&path).unwrap().set_modified(time).unwrap();
            path
        };
        let packs = [20, 30, 10].map(|seconds| aged(Digest::of(&seconds).as_str(), seconds));
        let notes = aged("notes.txt", 40);
        store.shrink();
        assert_eq!(packs.map(|path| path.exists()), [true, false, true]);
        assert!(notes.exists());
    }
}
