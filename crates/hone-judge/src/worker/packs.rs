//! One worker's dealings in packs of JIT builds: which it is given, and whose its own are.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use hone_build::Program;
use hone_core::Digest;
use hone_core::task::Workload;
use hone_sandbox::Folders;

use super::config::WorkerConfig;
use super::jit_builds::Pack;

/// `PACK` in the Python host's `jit_caches.py`.
const PACK_FILE: &str = "builds.zip";
const MAX_PACK_BYTES: u64 = 256 << 20;

#[derive(Default)]
pub struct Packs {
    /// It is given no packs, and none is taken from it.
    pub is_apart: bool,
    code: CodeRun,
    /// Packs that are filed under no program, to be given with the next binding.
    offered: Vec<Pack>,
    /// The packs that it was given, or has made.
    held: HashSet<PathBuf>,
}

/// Whose code has had the chance to write to a worker's caches.
#[derive(Default, PartialEq)]
enum CodeRun {
    #[default]
    Nothing,
    Only(Digest),
    Several,
}

impl Packs {
    /// Gives it packs that any of a sweep's settings may have written.
    pub fn offer(&mut self, packs: &[Pack]) {
        if !packs.is_empty() {
            self.code = CodeRun::Several;
            self.offered = packs.to_vec();
        }
    }

    /// To be called before `program` is loaded. Returns the copies of the packs that it lacked.
    pub fn give(
        &mut self,
        program: &Program,
        folders: &Folders,
        config: &WorkerConfig,
    ) -> Vec<PathBuf> {
        self.note_running(&program.id);
        if self.is_apart {
            return Vec::new();
        }
        let mut packs = config.jit_builds.packs_of(program);
        packs.extend(self.offered.iter().map(Pack::path));
        let mut copies = Vec::new();
        for pack in packs {
            let copy = folders.given().join(format!("pack-{}", self.held.len()));
            if self.held.insert(pack.clone()) && std::fs::copy(pack, &copy).is_ok() {
                copies.push(copy);
            }
        }
        copies
    }

    /// Whether it has run nothing but the Python host.
    pub fn is_untouched(&self) -> bool {
        !self.is_apart && self.code == CodeRun::Nothing
    }

    /// Whether its packs can be filed under its program.
    pub fn are_one_programs(&self) -> bool {
        !self.is_apart && matches!(self.code, CodeRun::Only(_))
    }

    /// Files the pack that the worker has just made. Returns it if it belongs to no one program.
    pub fn file(
        &mut self,
        program: &Program,
        workload: &Workload,
        content: &[u8],
        config: &WorkerConfig,
    ) -> Option<Pack> {
        let builds = &config.jit_builds;
        if !self.are_one_programs() {
            return Pack::new(&config.scratch, content);
        }
        // An autotuner that was disturbed may have chosen badly, which must not last.
        if !config.shortage.was_noted()
            && let Some(path) = builds.keep_for_later_runs(program, workload, content)
        {
            self.held.insert(path);
        } else if let Some(pack) = Pack::new(&config.scratch, content) {
            self.held.insert(pack.path());
            builds.add(&program.id, workload, pack);
        }
        None
    }

    fn note_running(&mut self, program: &Digest) {
        let only = CodeRun::Only(program.clone());
        self.code = if self.code == CodeRun::Nothing || self.code == only {
            only
        } else {
            CodeRun::Several
        };
    }
}

/// Returns the worker's copy of the pack that every worker starts with, if there is one yet.
pub fn give_glue(folders: &Folders, config: &WorkerConfig) -> Option<PathBuf> {
    let copy = folders.given().join("pack-of-glue");
    std::fs::copy(config.jit_builds.glue.get()?.path(), &copy).ok()?;
    Some(copy)
}

/// Reads the pack in a worker's `own` folder. The worker may have put a link or a pipe there.
pub fn read(own: &Path) -> Option<Vec<u8>> {
    let file = File::options()
        .read(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(own.join(PACK_FILE))
        .ok()?;
    let metadata = file.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_PACK_BYTES {
        return None;
    }
    let mut content = Vec::new();
    file.take(metadata.len()).read_to_end(&mut content).ok()?;
    Some(content)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_that_has_run_a_second_program_is_never_one_programs_again() {
        let [first, second] = [1, 2].map(|number| Digest::of(&number));
        let mut packs = Packs::default();
        packs.note_running(&first);
        packs.note_running(&first);
        assert!(packs.are_one_programs());
        packs.note_running(&second);
        assert!(!packs.are_one_programs());
        packs.note_running(&second);
        assert!(!packs.are_one_programs());
    }

    #[test]
    fn a_pack_of_several_settings_spoils_the_worker_that_gets_it() {
        let scratch = tempfile::tempdir().unwrap();
        let mut packs = Packs::default();
        packs.offer(&[Pack::new(scratch.path(), b"").unwrap()]);
        packs.note_running(&Digest::of(&1));
        assert!(!packs.are_one_programs());
    }

    #[test]
    fn a_link_in_place_of_a_pack_is_not_followed() {
        let own = tempfile::tempdir().unwrap();
        let [pack, other] = [PACK_FILE, "other"].map(|name| own.path().join(name));
        std::fs::write(&pack, "builds").unwrap();
        assert_eq!(read(own.path()).unwrap(), b"builds");
        std::fs::rename(&pack, &other).unwrap();
        std::os::unix::fs::symlink(other, pack).unwrap();
        assert_eq!(read(own.path()), None);
    }
}
