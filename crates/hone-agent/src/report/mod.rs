//! What is shown of a run. Each report is derived from the ledger, and needs no device.

pub mod attempt;
pub mod headroom;
pub mod launches;
pub mod memory;
pub mod profile;
pub mod summary;
