//! The loop, and those who propose to it.
//!
//! Proposers only propose. Whatever they hand in goes through [`Session::submit`], which has it
//! committed, judged and recorded. The loop keeps no state of its own: it asks the ledger what the
//! best is, which round this is and what has been spent, so resuming a run is the same code as
//! running it.

mod allow_slower;
mod arrivals;
mod brief;
mod dispatcher;
mod drive;
mod ending;
mod event;
mod examination;
mod first_plan;
mod foresight;
mod headroom;
mod jobs;
mod keys;
mod lineage;
mod model;
mod outside;
mod plan;
mod prompts;
mod purse;
mod redactor;
pub mod rehearsal;
pub mod research;
mod review;
pub mod run_context;
mod session;
mod settings;
mod settling;
pub mod standing;
mod summary;
pub mod tools;
pub mod tuner;
mod waiting_start;
mod workbench;

pub use drive::{Wishes, resume, start};
pub use ending::Ended;
pub use event::{Event, SoFar, Watcher};
pub use examination::Examination;
pub use headroom::{Headroom, Room};
pub use hone_ledger::Ending;
pub use model::{Api, Price, is_openai, is_same_host, try_model};
pub use outside::{ROUND_VARIABLE, StepApi, ask_round};
pub use plan::{Direction, Plan};
pub use prompts::Prompts;
pub use session::Session;
pub use settings::{Agent, Budget, ModelSettings, OutsideSettings, Program, Settings};
pub use settling::Settled;
pub use summary::{Rung, Summary};
pub use waiting_start::WaitingStart;
