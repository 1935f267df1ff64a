//! Where a program's time goes, as `hone scan` finds it. It is stored beside the tasks that it made.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The file's name, in a scan's folder.
pub const SCAN_FILE: &str = "scan.json";
/// What a region whose floor is not known is taken to have.
pub const DEFAULT_HEADROOM: f64 = 2.0;

/// The share of a program's time that goes when a part with this `share` gets so much faster.
pub fn share_saved(share: f64, speedup: f64) -> f64 {
    share * (1.0 - 1.0 / speedup)
}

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
