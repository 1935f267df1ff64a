//! The vocabulary of `hone`, and every decision that needs no I/O.
//!
//! The error rule, the statistics and the verdict exist once, here, so that a CUDA kernel, a C
//! kernel and a kernel judged on another machine are all held to the same standard. The price is
//! that devices and hosts report raw sums and raw times, and never a conclusion.

pub mod accuracy;
mod architectures;
mod candidate;
pub mod comparison;
pub mod dependency;
pub mod diagnosis;
mod digest;
pub mod dispatch;
mod dtype;
mod environment;
mod error;
pub mod expr;
pub mod family;
pub mod files;
pub mod folders;
pub mod header;
pub mod knobs;
pub mod licence;
#[doc(hidden)]
pub mod mutants;
pub mod paths;
pub mod pattern;
pub mod plateau;
pub mod profile;
pub mod secrets;
mod stack;
pub mod stats;
pub mod task;
pub mod text;
pub mod ties;
pub mod verdict;

pub use candidate::{Candidate, Files, Language};
pub use dependency::Dependency;
pub use digest::Digest;
pub use dtype::{Dtype, Precision};
pub use environment::{Ceilings, DeviceFacts, Environment, Target, capability_of};
pub use error::{Blame, Context, Error, Result};
pub use expr::{Expr, Scope};
pub use family::Family;
pub use stack::Stack;
pub use task::Task;
