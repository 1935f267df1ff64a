//! How is a model called, and paid for?
//!
//! A [`ModelClient`] asks one model a [`Question`], and retries what is worth retrying. Before each
//! try it has its [`Caller`] reserve the worst case, and afterwards it reports what was billed.
//! [`SpendingBudget`] decides what can be reserved.
//!
//! To add a model API, implement `WireFormat` in a new file under `api/`, and register it in
//! `api/mod.rs`.

mod api;
mod budget;
mod caller;
mod client;
mod conversation;
mod failure;
#[cfg(test)]
mod fuzzing;
mod key;
mod output_limit;
mod price;
mod probe;
mod settings;
mod transport;
mod usage;
mod vendor;

pub use api::{Api, anthropic_usage};
pub use budget::{Admission, Cap, Demand, SpendingBudget, unknown_price};
pub use caller::{Caller, Reservation};
pub use client::{Answer, ModelClient};
pub use conversation::{
    Question, Reply, Tool, ToolCall, ToolResult, user_message, without_thinking,
};
pub use failure::FailureCause;
pub use key::ApiKey;
pub use price::Price;
pub use probe::try_model;
pub use settings::ModelSettings;
pub use usage::{Usage, token_count};
pub use vendor::{Vendor, is_same_host};
