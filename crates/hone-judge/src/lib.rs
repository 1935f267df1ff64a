//! From source to verdict. The judge knows nothing of models, rounds or ledgers.
//!
//! A [`Judge`] hands jobs to *oracles*, here or [elsewhere](place). Each is a process that owns the buffers, makes the inputs and
//! keeps the expected answers. The oracle never loads a kernel. Compilers and kernels run in confined
//! processes under it, which it kills at a deadline. So a crash or a hang is a verdict and nothing
//! more; the price is a process, and on a GPU a context, for each candidate.

mod build;
pub mod calibration;
mod client;
#[cfg(test)]
mod fuzzing;
pub mod init;
pub mod job;
mod oracle;
pub mod package;
pub mod place;
mod process;
mod python;
pub mod read;
pub mod solution;
mod stacks;
mod stop;
pub mod toolchain;
mod worker;

use std::ffi::OsString;

pub use build::{compile_only, compile_snippet, disassemble, primitives_needed_by};
pub use client::{Done, Judge, Venue};
use hone_core::{Error, Result};
pub use hone_device::cpu_facts;
pub use hone_device::cuda::{driver_release, probe as gpu_facts};
pub use process::confine::unprotected;
pub use process::mps::needed_program as mps_program;
pub use process::{own_program, tethered};
pub use python::{Inspector, Wait};

/// The first argument with which `hone` starts copies of itself.
pub const INTERNAL: &str = "__internal";

/// Plays the part that `args`, the arguments after [`INTERNAL`], name.
pub fn serve(args: &[OsString]) -> Result<()> {
    let (part, rest) = args.split_first().map_or((None, args), |(part, rest)| (part.to_str(), rest));
    match part {
        Some("oracle") => oracle::serve(rest),
        Some("station") => place::relay::station(rest),
        Some("relay") => place::relay::relay(rest),
        Some("stand-in") => place::stand_in::serve(rest),
        Some("worker") => worker::serve(),
        Some("nvrtc") => build::serve_nvrtc(),
        Some("confine") => process::confine::then_exec(rest),
        Some("tether") => process::tether(rest),
        _ => Err(Error::input("this command is for hone's own use").hint("see `hone --help`")),
    }
}
