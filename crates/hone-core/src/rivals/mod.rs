//! How a run's result stands against what else the user could run.

mod fastest;
mod not_raced;
mod over_rival;
#[cfg(test)]
mod tests;

pub use fastest::fastest_on;
pub use not_raced::NotRaced;
pub use over_rival::{OverRival, WorkloadOverRival};
