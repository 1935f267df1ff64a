//! Finding the user's Python, and asking it what it can import.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use hone_core::{Error, Result};
use serde::Deserialize;
use serde_json::json;

use super::tool::output_of;

/// Removes the working folder from the path before any other import, since a user's `json.py` may
/// lie there.
const PRELUDE: &str = "\
import os, sys
sys.path[:] = filter(os.path.isabs, sys.path)
import importlib.util, json
";

const DESCRIBE: &str = "\
print(json.dumps(dict(
    executable=sys.executable,
    version=sys.version.split()[0],
    search_path=sys.path,
    prefixes=[sys.prefix, sys.base_prefix],
    modules=list(filter(importlib.util.find_spec, ['torch', 'triton', 'cutlass', 'tilelang'])),
)))
";

/// Finding a top-level module runs none of its code.
const FIND_MODULES: &str = "\
folders, names = json.loads(sys.argv[1])
sys.path += folders
for name in names:
    if name in sys.modules or name.isidentifier() and importlib.util.find_spec(name):
        print(name)
";

/// A Python as it describes itself, which sees through shims such as pyenv's.
#[derive(Clone, Debug, Deserialize)]
pub struct Interpreter {
    pub executable: PathBuf,
    pub version: String,
    pub search_path: Vec<PathBuf>,
    /// The kernel languages' modules that it can import.
    modules: Vec<String>,
    prefixes: Vec<PathBuf>,
}

impl Interpreter {
    /// Takes the Python that the user named, or the active environment's, or the one on `PATH`.
    pub(super) fn find(named: Option<&Path>) -> Result<Self> {
        let Some(path) = named.map(Path::to_owned).or_else(default_python) else {
            return Err(Error::machine("no Python was found")
                .hint("activate an environment that has torch, or name one with `--python`"));
        };
        let output = output_of(&path, &["-c", &format!("{PRELUDE}{DESCRIBE}")]);
        let interpreter =
            output.and_then(|output| serde_json::from_str(output.lines().last()?).ok());
        interpreter.ok_or_else(|| {
            Error::input(format!("`{}` is not a Python that runs", path.display()))
                .hint("check `--python`")
        })
    }

    /// Whether it can import `module`, which must be that of a kernel language.
    pub fn has(&self, module: &str) -> bool {
        self.modules.iter().any(|known| known == module)
    }

    /// Returns those of `modules` that it can import, with `folders` added to its search path.
    pub(crate) fn importable(
        &self,
        modules: &BTreeSet<&str>,
        folders: &[PathBuf],
    ) -> Result<BTreeSet<String>> {
        let script = format!("{PRELUDE}{FIND_MODULES}");
        let request = json!([folders, modules]).to_string();
        let Some(output) = output_of(&self.executable, &["-c", &script, &request]) else {
            return Err(
                Error::machine("Python could not list its modules").hint("run `hone doctor`")
            );
        };
        Ok(output.split_whitespace().map(str::to_owned).collect())
    }

    /// The folders that it reads as it runs. A whole home folder is never among them.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let home = std::env::home_dir().unwrap_or_default();
        self.prefixes
            .iter()
            .chain(&self.search_path)
            .filter(move |folder| !home.starts_with(folder))
            .cloned()
    }
}

fn default_python() -> Option<PathBuf> {
    ["VIRTUAL_ENV", "CONDA_PREFIX"]
        .iter()
        .filter_map(std::env::var_os)
        .map(|prefix| Path::new(&prefix).join("bin/python"))
        .chain(["python3".into(), "python".into()])
        .find_map(|name| which::which(name).ok())
}
