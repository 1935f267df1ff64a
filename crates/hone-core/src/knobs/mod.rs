//! Knobs: the compile-time numbers that a kernel lets the tuner choose.

mod files;
mod knob;
mod set;

pub use self::files::KnobsByFile;
pub use self::knob::Knob;
pub use self::set::{Knobs, Setting};
