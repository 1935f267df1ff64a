//! What all of a judge server's workers have in common.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use hone_build::Limits;
use hone_core::{Digest, Target};
use serde_json::Value;

use super::fork_server::ForkServer;
use super::jit_builds::JitBuilds;
use crate::lock::{MemoryLock, TimingLock};

#[derive(Clone)]
pub struct WorkerConfig {
    /// The judge server's own folder, which no worker can write.
    pub scratch: PathBuf,
    /// Folders with the libraries and packages that kernels may need.
    pub readable: Vec<PathBuf>,
    pub limits: Limits,
    pub sm_count: u32,
    pub python: Arc<ForkServer>,
    pub pins: AutotunePins,
    pub jit_builds: JitBuilds,
    /// The task's target. On a GPU, the task's own code may still run in workers on the CPU.
    pub target: Target,
    /// The worker is never raced: it runs only the task's own code, or only builds.
    pub is_private: bool,
    pub lock: TimingLock,
    pub memory: MemoryLock,
    pub shortage: Shortage,
}

/// Whether the job has run short of time, of memory or of an idle device. Clones share their contents.
#[derive(Clone, Default)]
pub struct Shortage(Rc<Cell<bool>>);

impl Shortage {
    pub fn note(&self) {
        self.0.set(true);
    }

    pub fn was_noted(&self) -> bool {
        self.0.get()
    }

    pub fn forget(&self) {
        self.0.set(false);
    }
}

/// The configurations that `triton.autotune` chose for each program, in the first worker that ran
/// it. Left to itself it would choose again in each worker, and the kernel that is timed might not
/// be the one that was checked. Clones share their contents.
#[derive(Clone, Default)]
pub struct AutotunePins(Arc<Mutex<HashMap<Digest, Value>>>);

impl AutotunePins {
    /// A JSON object, with one choice for each autotuner and key.
    pub fn of(&self, program: &Digest) -> Option<Value> {
        self.lock().get(program).cloned()
    }

    /// Adds choices. One that has been made already is never replaced.
    pub fn extend(&self, pins: impl IntoIterator<Item = (Digest, Value)>) {
        let mut programs = self.lock();
        for (program, choices) in pins {
            for (key, choice) in choices.as_object().into_iter().flatten() {
                let known = &mut programs.entry(program.clone()).or_default()[key];
                if known.is_null() {
                    *known = choice.clone();
                }
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<Digest, Value>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_choice_for_a_key_is_kept() {
        let pins = AutotunePins::default();
        let program = Digest::of(&"program");
        pins.extend([(program.clone(), json!({ "a": 1 }))]);
        pins.extend([(program.clone(), json!({ "a": 2, "b": 3 }))]);
        assert_eq!(pins.of(&program), Some(json!({ "a": 1, "b": 3 })));
    }
}
