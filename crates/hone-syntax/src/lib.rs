//! What a source file declares, includes, imports and calls.
//!
//! Tokens, names and statements are all slices of the source. [`span_in`] says where one lies, so
//! a caller can edit a file and keep every byte that it does not mean to change.

pub mod c;
mod lexer;
pub mod python;

pub use lexer::{is_identifier, span_in};
