//! One round, whoever proposes: its brief, its tools and rules, and the way from a submission to a
//! row in the ledger.

pub mod brief;
pub mod folder;
pub mod in_folder;
pub mod late_verdicts;
mod reading;
mod review;
pub mod rules;
pub mod submission;
pub mod verdict_reply;
pub mod workbench;
