//! How does a child process run confined? Compilers and workers run code that nobody has read.
//!
//! A [`Child`] is started under a [`confine::Policy`], with [`Folders`] of its own and little of
//! our environment. It talks to us over a [`channel::Channel`], and is killed when it is dropped.

pub mod channel;
mod child;
pub mod confine;
mod environment;
pub mod filters;
mod folders;
pub mod mps;
mod own_program;
mod process_tree;
mod scratch;
mod support;

pub use self::child::{Child, Process, Processes, describe_ending};
pub use self::environment::without_secrets;
pub use self::folders::Folders;
pub use self::own_program::{INTERNAL, own_program, tether, tethered};
pub use self::process_tree::ProcessTree;
pub use self::scratch::{Scratch, no_scratch, scratch};
