//! Holding a candidate's files to the task's rules, with what this machine has installed.

use std::collections::BTreeSet;

use hone_core::dependency::Lookup;
use hone_core::{Candidate, Error, Result, Task};
use serde_json::json;

use super::Builder;
use crate::stop::{Judged, Stop};
use crate::toolchain::output_of;

/// Takes further folders and the names as JSON. Finding a top-level module runs none of it.
const FIND_MODULES: &str = "import os, sys; sys.path[:] = filter(os.path.isabs, sys.path); import importlib.util, json; \
     folders, names = json.loads(sys.argv[1]); sys.path += folders; print(*(name for name in \
     names if name in sys.modules or name.isidentifier() and importlib.util.find_spec(name)))";

impl Builder {
    pub fn admit(&self, task: &Task, candidate: &Candidate) -> Judged<()> {
        if let Some(why) = candidate.unsuited_to(&self.gpu_architecture) {
            return Err(Stop::unbuildable(
                Error::input(why).hint("write it for this GPU, and change its `arch`"),
            ));
        }
        let skips_own_folder = task
            .build
            .as_ref()
            .is_some_and(|words| words.iter().all(|word| word != "-I."));
        let mut lookup = Lookup {
            skips_own_folder,
            ..Lookup::default()
        };
        if task.rules.libraries.is_some() && candidate.is_python() {
            let parts = candidate.parts().map_err(Stop::unbuildable)?;
            let mut modules = task.baseline.modules();
            modules.extend(parts.iter().flat_map(|part| part.kernel.modules()));
            lookup.installed = self.installed(task, &modules)?;
        }
        task.rules
            .admit_with(candidate, &task.baseline, &lookup)
            .map_err(Stop::unbuildable)
    }

    fn installed(&self, task: &Task, modules: &BTreeSet<&str>) -> Result<BTreeSet<String>> {
        let python = &self.toolchain.interpreter()?.executable;
        let found = output_of(
            python,
            &[
                "-c",
                FIND_MODULES,
                &json!([task.include, modules]).to_string(),
            ],
        );
        let found = found.ok_or_else(|| {
            Error::machine("Python could not list its modules").hint("run `hone doctor`")
        })?;
        // An included folder may itself be a package, under which the candidate's files are laid.
        let packages = task
            .include
            .iter()
            .filter(|folder| folder.join("__init__.py").is_file());
        let packages = packages.filter_map(|folder| folder.file_name()?.to_str());
        Ok(found
            .split_whitespace()
            .chain(packages)
            .map(str::to_owned)
            .collect())
    }
}
