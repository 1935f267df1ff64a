//! A run's git repository.
//!
//! `main` has one commit for each optimization, and a tag keeps each attempt reachable. The plan
//! and the profiles are committed on the branch `notes`, so that `main` holds nothing but kernels.

pub mod bundle;
mod checkout;
mod repository;

pub use repository::{PLAN, PROFILES, Repository, replace_file};
