//! Starting `hone` itself again, to do something before another program runs.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use hone_core::{Context, Error, Result};
use rustix::process::Signal;

/// The first argument with which `hone` starts copies of itself.
pub const INTERNAL: &str = "__internal";

pub fn own_program() -> Result<PathBuf> {
    std::env::current_exe().doing("finding hone's own program")
}

/// A command for `program` that gets SIGTERM when the thread that starts it ends, even by a kill.
pub fn tethered(program: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = Command::new(own_program()?);
    command.args([INTERNAL, "tether"]).arg(program);
    Ok(command)
}

/// The child's side of [`tethered`]: asks for the signal, and then becomes `command`.
pub fn tether(command: &[OsString]) -> Result<()> {
    let [program, args @ ..] = command else {
        return Err(Error::input("nothing to run"));
    };
    rustix::process::set_parent_process_death_signal(Some(Signal::TERM))
        .doing("tying a process to its parent")?;
    Err(Command::new(program).args(args).exec()).doing(&format!("running {}", program.display()))
}
