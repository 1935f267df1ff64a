//! The queries that a user composes: filters on attempts, and their own SQL.

pub mod filter;
pub mod sql;
