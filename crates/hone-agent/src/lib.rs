//! What is tried next, and when does a run stop?
//!
//! Start at `search/next_step.rs`, which decides, and `search/rounds.rs`, the loop around it.
//! Proposers only propose: whatever they hand in goes through [`submit`], which has it committed,
//! judged and recorded. The loop asks the ledger for the best kernel, the round and the spend, so
//! resuming a run is the same code as running it.

mod active_run;
mod budget;
mod evaluation;
mod event;
mod halt;
mod harness;
mod planning;
mod prompts;
mod proposers;
mod redactor;
mod report;
mod research;
mod round;
mod search;
mod settings;
#[cfg(test)]
mod tests;
mod tools;
pub mod tuning;
mod waiting_start;

pub use evaluation::rivals::{Matchup, RivalComparison};
pub use event::{Event, RunProgress, Watcher};
pub use halt::{Deferral, Halt, done_or_deferred};
pub use harness::Harness;
pub use planning::plan::{Direction, Plan};
pub use prompts::Prompts;
pub use proposers::outside::socket::{ROUND_VARIABLE, ask_round};
pub use report::attempt::{AttemptReader, AttemptReport};
pub use report::headroom::{Headroom, WorkloadHeadroom};
pub use report::profile::ProfileReport;
pub use report::summary::{KernelResult, Summary};
pub use research::lookup;
pub use round::submission::{Settled, submit};
pub use search::finish::Ended;
pub use search::start::{begin_waiting, resume, run_with_stand_in, start};
pub use search::step_api::StepApi;
pub use settings::{Agent, Budget, OutsideSettings, Program, RunOptions, Settings};
pub use tools::arguments::Arguments;
pub use tools::definitions::TOOLS;
pub use tools::reply::{Acceptance, ReplyKind, ToolReply};
pub use tools::request::{
    SearchQuery, SourcePart, SourceQuery, Step, Submission, ToolRequest, VersionName, Via,
};
pub use waiting_start::WaitingStart;
