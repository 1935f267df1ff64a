//! The ledger's tables. The JSON of their rows is what `hone ledger --json` prints.

pub mod attempts;
pub mod calls;
mod environments;
pub mod judgements;
pub mod optimizations;
pub mod profiles;
pub mod rounds;
mod settle;
pub mod sources;
pub mod trials;
