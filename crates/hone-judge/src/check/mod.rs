//! Is a kernel right?
//!
//! A depth gives a [`CheckPlan`], which is plain data, and [`carry_out`] runs it with a
//! [`Checker`]. For each test case (`cases`) the checker calls the kernel and compares its outputs
//! with the reference's (`outputs`, `stray_writes`). A failure counts unless the baseline fails in
//! the same way (`decision`). Each of the plan's extra checks has a file of its own.

mod backward;
mod behavior;
mod bits;
mod cases;
mod checker;
mod comparison;
mod decision;
mod determinism;
mod execute;
mod explain;
pub mod generality;
mod large_indices;
mod outputs;
mod plan;
mod sanitizer;
mod stray_writes;
mod streams;
#[cfg(test)]
mod tests;

pub use self::backward::{measure_peak, required_peak};
pub use self::bits::SavedOutputs;
pub use self::checker::{BASELINE, Checker, note_skipped};
pub use self::execute::carry_out;
pub use self::outputs::is_grossly_wrong;
pub use self::plan::CheckPlan;
