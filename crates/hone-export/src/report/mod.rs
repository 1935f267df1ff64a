//! The parts of an export that are for people to read.

mod check_command;
pub mod evidence;
pub mod notice;
pub mod pull_request;
pub mod readme;
mod results;
mod rivals;
