//! Whether a runner that an earlier command started is the one that this command would start.

use std::path::PathBuf;
use std::time::SystemTime;

use hone_build::toolchain::Toolchain;
use hone_core::{Digest, Task};
use hone_judge::job::Terms;
use hone_sandbox::mps;

use crate::placement::Placement;

/// A shell changes these from one command to the next.
const PASSING_VARIABLES: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];

/// A digest of all that a runner reads as it starts, apart from the task's own files.
pub struct Surroundings(Digest);

impl Surroundings {
    /// `None` if no runner is to be kept.
    pub fn now(task: &Task, terms: &Terms, placement: &Placement) -> Option<Self> {
        let is_off = std::env::var_os("HONE_KEEP_WARM").is_some_and(|value| value == "off");
        // In exclusive-process mode, an idle runner would lock every other program out.
        if is_off || !placement.is_local() || mps::is_needed(task.target) {
            return None;
        }
        let mut variables = Vec::from_iter(std::env::vars_os());
        variables.retain(|(name, _)| !PASSING_VARIABLES.iter().any(|passing| name == passing));
        variables.sort();
        let headers = hone_build::fingerprint(&task.include);
        let installed = installation_times(terms);
        let digest = Digest::of(&(terms, placement, variables, headers, installed));
        Some(Self(digest))
    }

    /// Only a command of the same run, in the same surroundings, can work this out.
    pub(super) fn secret(&self, task: &Digest, purpose: &str) -> Digest {
        Digest::of(&(&self.0, task, purpose))
    }
}

/// Installing a program or a package changes the time of the folder that it goes into.
fn installation_times(terms: &Terms) -> Vec<Option<SystemTime>> {
    let mut paths = Vec::from_iter(hone_sandbox::own_program());
    paths.extend(std::env::split_paths(
        &std::env::var_os("PATH").unwrap_or_default(),
    ));
    let toolchain = Toolchain::new(terms.python.clone());
    paths.extend(toolchain.cuda_library_folders());
    if let Ok(interpreter) = toolchain.interpreter() {
        paths.extend_from_slice(&interpreter.search_path);
    }
    let modified = |path: PathBuf| path.metadata().ok()?.modified().ok();
    paths.into_iter().map(modified).collect()
}
