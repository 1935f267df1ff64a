//! Keeping a run within its caps on time, dollars and tokens.

pub mod spending;
pub mod stop;
pub mod time;
