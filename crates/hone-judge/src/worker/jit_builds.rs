//! What Triton and Inductor have built for each program, so that its later workers need not.
//!
//! Workers never share a cache. One that has built something writes a *pack* of the new files, and
//! later workers get copies. A pack can hold any code, so it is filed under a program only if its
//! worker has run no other. The Python host's `jit_caches.py` makes and opens packs.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use hone_build::Program;
use hone_core::Digest;
use hone_core::task::Workload;
use indexmap::IndexMap;
use tempfile::{NamedTempFile, TempPath};

use super::jit_store::JitStore;

/// Beyond this, the packs of the programs that were used longest ago are dropped.
const MAX_BYTES: usize = 512 << 20;

/// A pack in the judge server's own folder. It lasts as long as any clone of it.
#[derive(Clone)]
pub struct Pack {
    file: Rc<TempPath>,
    bytes: usize,
}

impl Pack {
    /// `None` if it cannot be written, which only means that something is built again.
    pub fn new(scratch: &Path, content: &[u8]) -> Option<Self> {
        let mut file = NamedTempFile::new_in(scratch).ok()?;
        file.write_all(content).ok()?;
        Some(Self {
            file: Rc::new(file.into_temp_path()),
            bytes: content.len(),
        })
    }

    pub fn path(&self) -> PathBuf {
        self.file.to_path_buf()
    }
}

/// Clones share their contents.
#[derive(Clone, Default)]
pub struct JitBuilds {
    /// By program. The most recently used is last.
    recent: Rc<RefCell<IndexMap<Digest, Built>>>,
    store: Option<Rc<JitStore>>,
    /// By program: another, whose packs its workers are given too.
    donors: Rc<RefCell<HashMap<Digest, Arc<Program>>>>,
    /// Triton's glue to the driver, which gcc takes 0.4 s to build. Every worker gets it, so it
    /// comes from one that has run no program.
    pub(super) glue: Rc<OnceCell<Pack>>,
}

#[derive(Default)]
struct Built {
    packs: Vec<Pack>,
    /// The workloads that those packs were built on.
    workloads: HashSet<Digest>,
}

impl JitBuilds {
    pub fn new(store: Option<JitStore>) -> Self {
        Self {
            store: store.map(Rc::new),
            ..Self::default()
        }
    }

    pub fn has(&self, program: &Program, workload: &Workload) -> bool {
        let recent = self.recent.borrow();
        let built = recent.get(&program.id);
        built.is_some_and(|built| built.workloads.contains(&Digest::of(workload)))
            || self.store.iter().any(|store| store.has(program, workload))
    }

    /// Lets `heir` use what `donor` has built. Neither may be a candidate, since a pack can hold any
    /// code.
    pub fn inherit(&self, heir: &Program, donor: Arc<Program>) {
        self.donors.borrow_mut().insert(heir.id.clone(), donor);
    }

    pub fn donor_of(&self, heir: &Program) -> Option<Arc<Program>> {
        self.donors.borrow().get(&heir.id).cloned()
    }

    /// Its own packs come first, because a file is never written over.
    pub(super) fn packs_of(&self, program: &Program) -> Vec<PathBuf> {
        let mut paths = self.own_packs(program);
        if let Some(donor) = self.donor_of(program) {
            paths.extend(self.own_packs(&donor));
        }
        paths
    }

    fn own_packs(&self, program: &Program) -> Vec<PathBuf> {
        let mut paths = Vec::from_iter(self.store.iter().flat_map(|it| it.packs_of(program)));
        let mut recent = self.recent.borrow_mut();
        if let Some(built) = recent.shift_remove(&program.id) {
            paths.extend(built.packs.iter().map(Pack::path));
            recent.insert(program.id.clone(), built);
        }
        paths
    }

    /// Returns the pack's path, if the store keeps such a pack and did not have one.
    pub(super) fn keep_for_later_runs(
        &self,
        program: &Program,
        workload: &Workload,
        content: &[u8],
    ) -> Option<PathBuf> {
        self.store.as_ref()?.put(program, workload, content)
    }

    pub(super) fn add(&self, program: &Digest, workload: &Workload, pack: Pack) {
        let mut recent = self.recent.borrow_mut();
        let mut built = recent.shift_remove(program).unwrap_or_default();
        built.packs.push(pack);
        built.workloads.insert(Digest::of(workload));
        recent.insert(program.clone(), built);

        let bytes = |built: &Built| built.packs.iter().map(|pack| pack.bytes).sum::<usize>();
        while recent.values().map(bytes).sum::<usize>() > MAX_BYTES {
            recent.shift_remove_index(0);
        }
    }
}
