//! The roles that `hone` takes when it starts copies of itself.

use std::ffi::OsString;

use hone_core::{Error, Result};

/// Takes the role named by `args`, the arguments after [`hone_sandbox::INTERNAL`].
pub fn serve(args: &[OsString]) -> Result<()> {
    let role = args.first().and_then(|role| role.to_str());
    let rest = args.get(1..).unwrap_or_default();
    match role {
        Some("judge-server") => hone_judge::serve(rest),
        Some("station") => hone_remote::relay::serve_device_runner(rest),
        Some("relay") => hone_remote::relay::relay(rest),
        Some("keeper") => hone_remote::warm::serve(),
        Some("stand-in") => hone_remote::stand_in::serve(rest),
        Some("worker") => hone_judge::serve_worker(),
        Some("nvrtc") => hone_build::serve_nvrtc(),
        Some("confine") => hone_sandbox::confine::then_exec(rest),
        Some("tether") => hone_sandbox::tether(rest),
        _ => Err(Error::input("this command is for hone's own use").hint("see `hone --help`")),
    }
}
