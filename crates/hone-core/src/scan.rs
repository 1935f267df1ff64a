//! Where a program's time goes, as `hone scan` finds it. It is stored beside the tasks that it made.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The file's name, in a scan's folder.
pub const SCAN_FILE: &str = "scan.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    /// The time of which the regions have their shares.
    pub seconds: f64,
    /// The one with the most to gain is first.
    pub regions: Vec<Region>,
}

/// A module class or a function, with all of its calls.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub name: String,
    /// From 0 to 1.
    pub share: f64,
    pub calls: u64,
    /// Its task's folder, if it has one. In the file, this is relative to the scan's folder.
    pub task: Option<PathBuf>,
    /// How many times faster it would be at its floor, if that is known.
    pub headroom: Option<f64>,
}
