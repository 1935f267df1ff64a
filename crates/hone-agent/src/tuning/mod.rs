//! Searching a kernel's knobs, which costs no tokens.

mod space;
mod subject;
mod sweep;

pub use space::Space;
pub use subject::kernel_to_tune;
pub(crate) use subject::require_knobs;
pub use sweep::{Gate, SweepResult, sweep};
pub(crate) use sweep::{describe_changes, sweep_proposal};
