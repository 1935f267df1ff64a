//! One round, whoever proposes: its brief, its tools and rules, and the way from a submission to a
//! row in the ledger.

pub mod brief;
mod excerpt;
pub mod folder;
mod history;
pub mod in_folder;
pub mod late_verdicts;
mod reading;
mod review;
pub mod rules;
mod shown_files;
mod standings;
pub mod submission;
pub mod verdict_reply;
pub mod workbench;
mod workloads;
