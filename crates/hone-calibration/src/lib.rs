//! Tests the judge itself on this machine, with kernels whose verdicts are known and with timing
//! differences whose sizes are known.

mod calibration;
mod cases;
mod corpus;
mod timing;

pub use self::calibration::Calibration;
pub use self::cases::Kind;
pub use self::corpus::Outcome;
pub use self::timing::{Tally, Timings};
