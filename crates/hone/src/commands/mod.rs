mod allotment;
mod amdahl;
mod batch;
pub mod bench;
pub mod build;
mod build_subject;
pub mod bundle;
mod calibrate;
pub mod check;
pub mod clean;
pub mod compare;
pub mod completions;
pub mod doctor;
pub mod export;
mod export_program;
pub mod init;
pub mod knowledge;
pub mod ledger;
pub mod mcp;
mod over_rival;
mod overhead;
pub mod plan;
pub mod profile;
mod program;
pub mod prompts;
mod recorded;
pub mod report;
pub mod resume;
pub mod run;
pub mod scan;
mod scan_file;
pub mod skills;
pub mod solution;
pub mod steps;
mod summary;
pub mod task;
pub mod trust;
mod try_model;

/// How a command ended, unless it returned an error.
pub enum Status {
    Done,
    /// The candidate was rejected.
    Rejected,
    /// The task could not decide on the candidate.
    Undecidable,
    /// The judge got a known case wrong on this machine.
    Miscalibrated,
    /// The command printed its result, and this error is still to be shown.
    Failed(hone_core::Error),
    /// The command printed its result, and some of its jobs wait for a bundle.
    Waiting,
    /// The command has no result yet, since a job was deferred.
    Deferred(hone_agent::Deferral),
    /// The user interrupted the command.
    Abandoned,
}
