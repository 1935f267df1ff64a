//! How a run's result stands against what else the user could run.

mod chosen;
mod fastest;
mod not_raced;
mod over_rival;
mod peak_memory;
#[cfg(test)]
mod tests;

pub use chosen::Chosen;
pub use fastest::{fastest_on, to_beat_on};
pub use not_raced::{NotRaced, why_out};
pub use over_rival::{OverRival, WorkloadOverRival};
pub use peak_memory::{PeakMemory, RivalPeak};
