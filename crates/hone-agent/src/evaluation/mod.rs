//! Asking the judge for verdicts, profiles and sweeps.

pub mod evaluator;
pub mod prefetch;
mod request;
pub mod rivals;
