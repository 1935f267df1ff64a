//! What happened in a run? A git repository holds every version that was tried, and a SQLite ledger
//! holds what became of each.
//!
//! Anyone may read through a [`Ledger`]. Only a [`Run`] writes, and only one process holds a run.
//! It writes the git ref, then a pending row, then the verdict, so a kill between any two loses
//! nothing.
//!
//! Each run has a ledger file of its own. Runs never wait for each other, and one can be copied,
//! published or deleted alone. The price is that listing runs opens every file.
//!
//! `tables/` has a file for each table, with its rows as types, its reads and its writes. `git/` is
//! the repository, and `review/` holds the queries that a user composes.

mod database;
pub mod diff;
mod git;
mod held;
mod home;
mod ledger;
mod plan;
pub mod provenance;
mod review;
mod run;
mod schema;
pub mod sheet;
mod status;
mod tables;
#[cfg(test)]
mod tests;
mod versions;

pub use git::PLAN;
pub use held::Held;
pub use home::Home;
pub use hone_core::{CallState, Cost};
pub use ledger::{Ending, Ledger, RunRecord};
pub use plan::MAX_PLAN_BYTES;
pub use review::filter::Filter;
pub use review::sql::{Cell, Rows};
pub use run::Run;
pub use status::{AttemptStatus, Review, ReviewStatus};
pub use tables::attempts::{Attempt, Proposal};
pub use tables::calls::{Call, CallPurpose, CallRecord};
pub use tables::judgements::{Judgement, Purpose};
pub use tables::optimizations::Optimization;
pub use tables::profiles::KeptProfile;
pub use tables::rounds::{Round, RoundResult};
pub use tables::sources::{Expansion, Idea, Source};
pub use tables::trials::TrialRecord;
pub use versions::{Version, Versions};
