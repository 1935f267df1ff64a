//! How a file in one of the task formats, a C signature or a recorded script becomes a task.
//!
//! [`read`] opens what a user names, with one of the [`formats`]. [`init`] writes a new
//! `task.toml`. [`scan`] finds the parts of a script that are worth one.

mod built_in;
mod c_source;
mod entry;
mod folder;
pub mod formats;
#[cfg(test)]
mod fuzzing;
pub mod init;
pub mod python;
pub mod read;
pub mod scan;
mod sources;
mod target;
pub mod toml_document;
pub mod watched;

pub use self::c_source::signature;
