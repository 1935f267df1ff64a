//! What a task is, and what counts as right or as faster. This crate does no file I/O.
//!
//! The error rule, the statistics and the verdict are defined once, here, so that a CUDA kernel, a
//! C kernel and a kernel judged on another machine are all held to the same standard. Devices and
//! workers therefore report raw sums and raw times, and never a conclusion.

pub mod accuracy;
mod architectures;
mod candidate;
pub mod comparison;
mod cost;
pub mod dependency;
pub mod diagnosis;
mod digest;
pub mod directives;
pub mod dispatch;
mod dtype;
mod environment;
mod error;
pub mod expr;
pub mod header;
pub mod hidden_sizes;
mod judge_error;
pub mod kernel_name;
pub mod knobs;
mod language;
pub mod licence;
pub mod memory;
#[doc(hidden)]
pub mod mutants;
pub mod paths;
pub mod pattern;
pub mod plateau;
pub mod profile;
pub mod rivals;
mod roofline;
pub mod routing;
pub mod scan;
pub mod secrets;
mod stack;
pub mod stats;
pub mod task;
pub mod text;
pub mod ties;
pub mod variations;
pub mod verdict;

pub use candidate::Candidate;
pub use cost::{CallState, Cost};
pub use dependency::Dependency;
pub use digest::Digest;
pub use dtype::{Dtype, Precision};
pub use environment::{DeviceFacts, Environment, Target, capability_of};
pub use error::{Blame, Context, Error, Result};
pub use expr::{Expr, Scope};
pub use judge_error::{JudgeError, JudgeResult, JudgeResultExt};
pub use language::Language;
pub use paths::Files;
pub use roofline::{CacheRate, Ceilings};
pub use stack::Stack;
pub use task::Task;
