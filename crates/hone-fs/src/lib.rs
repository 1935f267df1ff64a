//! File system helpers that several crates share.

pub mod files;
pub mod folders;
