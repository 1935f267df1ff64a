//! What is the right answer, and how far from it may a kernel be?
//!
//! [`ReferenceRunner`] runs the task's own code. [`GroundTruth`] turns those runs into an
//! [`Expected`]: the float64 outputs (`truth`), their noise floors (`noise`), and slack where they
//! are discontinuous (`jumps`). When a kernel's indices differ, `ties` decides whether they may.

mod cache;
pub mod custom_check;
mod expected;
mod failure;
mod ground_truth;
pub mod jumps;
mod noise;
pub mod perturbation;
mod runner;
pub mod sensitivity;
pub mod ties;
mod truth;
mod workers;

pub use self::cache::{AnswerCache, ReferenceAnswer};
pub use self::expected::{Expected, ExpectedOutput};
pub use self::failure::{task_failure, unless_task_fails};
pub use self::ground_truth::GroundTruth;
pub use self::runner::{ReferenceRunner, RunReference};
