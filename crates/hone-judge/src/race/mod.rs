//! Is the candidate faster? The best kernel, a control and the candidate each run one block of
//! calls, in random order, round after round.
//!
//! [`measure`], [`sampling`] and [`plausibility`] make every decision, and reach the machine only
//! through [`executor::Executor`]. [`driver`] connects them to real workers, and the tests to a
//! scripted clock.

mod context;
mod driver;
mod executor;
mod measure;
mod outputs;
mod plan;
mod plausibility;
mod sampling;
mod slots;
mod solo;
#[cfg(test)]
mod tests;
mod timer;

pub use self::driver::all;
pub use self::plan::BUSY_GPU_VARIABLE;
pub use self::slots::BlockSize;
pub use self::solo::time_alone;
pub use self::timer::BlockTimer;
