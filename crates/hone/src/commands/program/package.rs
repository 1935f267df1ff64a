//! The package that `hone export` writes for a scan's tasks.

use std::path::{Path, PathBuf};

use hone_core::{Error, Result};
use serde::{Deserialize, Serialize};

const REGIONS_FILE: &str = "regions.json";
const MAX_BYTES: u64 = 16 << 20;
const HINT: &str = "give the folder that `hone export TASKS -o FOLDER` wrote for a scan's tasks";

pub struct Package {
    /// What goes on PYTHONPATH.
    pub folder: PathBuf,
    pub module: String,
    pub regions: Vec<Region>,
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Region {
    pub name: String,
    pub run: Option<String>,
    pub share: Option<f64>,
    /// Over the baseline, in its run.
    pub speedup: Option<f64>,
    pub over_rival: Option<f64>,
}

impl Package {
    pub fn open(folder: &Path) -> Result<Self> {
        let Some(module) = module_in(folder) else {
            let message = format!("`{}` holds no package of regions", folder.display());
            return Err(Error::input(message).hint(HINT));
        };
        let file = folder.join(&module).join(REGIONS_FILE);
        let faulty = |why: String| Error::input(why).at(file.display()).hint(HINT);
        let regions: Vec<Region> =
            serde_json::from_str(&hone_fs::files::read_text(&file, MAX_BYTES)?)
                .map_err(|error| faulty(error.to_string()))?;
        if regions.is_empty() {
            return Err(faulty("it lists no region".into()));
        }
        Ok(Self {
            folder: fs_err::canonicalize(folder)?,
            module,
            regions,
        })
    }
}

/// The import name of the package in `folder`, which may have been renamed since the export.
pub fn module_in(folder: &Path) -> Option<String> {
    let entries = std::fs::read_dir(folder).ok()?.flatten();
    let modules = entries.filter(|entry| entry.path().join(REGIONS_FILE).is_file());
    modules
        .filter_map(|entry| entry.file_name().into_string().ok())
        .min()
}
