//! The tree of a script's calls with their times, as `hone_tasks.scanning` measures it.

use std::path::PathBuf;

use hone_core::{Error, Result};
use serde::Deserialize;
use serde_json::json;

use crate::init::Symbol;
use crate::watched::{UserScript, records_in};

/// An index into [`Profile::sites`].
pub type SiteId = usize;

#[derive(Debug, Default, Deserialize)]
pub struct Profile {
    /// The time of all kernels on a GPU, or of all torch's operators on the CPU.
    pub seconds: f64,
    /// The share of the model's call for which the device had work.
    pub busy: Option<f64>,
    pub on_gpu: bool,
    /// Whether the script asked for torch.compile.
    pub compiled: bool,
    /// Whether it replayed CUDA graphs, or asked torch.compile to.
    pub graphs: bool,
    /// Whether it made more calls than were measured.
    pub cut_short: bool,
    pub sites: Vec<Site>,
    pub(super) roots: Vec<Node>,
}

/// A module class, an optimizer class or a function.
#[derive(Debug, Deserialize)]
pub struct Site {
    pub name: String,
    /// It is empty if there is no source file, which is an obstacle.
    pub(super) file: PathBuf,
    pub(super) is_module: bool,
    /// Whether it is one of `torch.nn`'s own classes.
    pub(super) is_torch_layer: bool,
    /// Why it cannot be a task.
    pub obstacle: Option<String>,
}

impl Site {
    pub fn symbol(&self) -> Symbol {
        Symbol {
            file: self.file.clone(),
            name: self.name.clone(),
        }
    }
}

/// The calls of one site from one chain of callers. Its totals include its children's.
#[derive(Debug, Deserialize)]
pub(super) struct Node {
    pub site: SiteId,
    pub calls: u64,
    pub seconds: f64,
    /// The number of torch's operators that its forward passes called.
    pub operators: u64,
    pub floor_seconds: Option<f64>,
    pub children: Vec<Node>,
}

/// Runs the script. Of several processes, such as a job's ranks, the busiest stands for all.
pub fn profile(script: UserScript) -> Result<Profile> {
    let records = hone_sandbox::scratch()?;
    script.run("scanning", &json!({ "records": records.path() }))?;
    let profiles: Result<Vec<Profile>, String> = records_in(records.path())?.into_iter().collect();
    let profiles = profiles.map_err(|why| {
        Error::input(format!("the script cannot be scanned: {why}"))
            .hint("`hone init FILE::NAME -- COMMAND` records one module or function")
    })?;
    let busiest = profiles
        .into_iter()
        .filter(|profile| profile.seconds > 0.0)
        .max_by(|one, other| one.seconds.total_cmp(&other.seconds));
    busiest.ok_or_else(|| {
        Error::input("the script did no work in a torch module, or in a function of tensors")
            .hint("it must call its model from its main thread, and end without `os._exit`")
    })
}
