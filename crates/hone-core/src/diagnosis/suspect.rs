//! Something that may be what limits a kernel.

use serde::{Deserialize, Serialize};
use strum::Display;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Bottleneck {
    Bandwidth,
    Arithmetic,
    LaunchBound,
    Unfused,
    LayoutChanges,
    LibraryKernel,
    TooFewBlocks,
    Spills,
    Uncoalesced,
    BankConflicts,
    Rereading,
    Fp64,
    IdleTensorCores,
    LowOccupancy,
    NarrowLoads,
    Stalls,
    ScalarCode,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspect {
    pub bottleneck: Bottleneck,
    pub evidence: String,
    pub next_edit: String,
    /// A guess at how many times faster the edit would make it.
    pub gain: f64,
}
