//! What a run leaves behind: a git repository of every version tried, and a SQLite ledger of what
//! became of each.
//!
//! Anyone may read through a [`Ledger`]. Only a [`Run`] writes, and only one process holds a run.
//! It writes the git ref, then a pending row, then the verdict, so a kill between any two loses
//! nothing.
//!
//! Each run has a ledger file of its own. Runs never wait for each other, and one can be copied,
//! published or deleted alone; the price is that listing runs opens every file.

mod calls;
mod checkout;
pub mod diff;
mod held;
mod home;
mod ledger;
mod notes;
mod packed;
pub mod provenance;
mod query;
mod records;
mod repository;
mod rounds;
mod run;
mod schema;
pub mod sheet;
mod sources;
mod sql;
mod transactions;
mod withdrawal;

pub use calls::{Call, CallPurpose, CallRecord};
pub use held::Held;
pub use home::{Home, Versions};
pub use hone_core::{CallState, Cost};
pub use ledger::Ledger;
pub use notes::{KeptProfile, MAX_PLAN_BYTES, PLAN};
pub use query::Filter;
pub use records::{
    Attempt, Ending, Judgement, Optimization, Purpose, RunRecord, TrialRecord, Version,
};
pub use rounds::{Round, RoundResult};
pub use run::{Proposal, Review, Run};
pub use sources::{Expansion, Idea, Source};
pub use sql::{Cell, Rows};

fn now() -> String {
    humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string()
}
