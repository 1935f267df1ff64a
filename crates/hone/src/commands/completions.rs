use clap_complete::Shell;
use hone_core::Result;

use super::Status;

/// Print the script with which a shell completes hone's commands
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hone completions bash > \
                        ~/.local/share/bash-completion/completions/hone")]
pub struct Args {
    shell: Shell,
}

pub fn execute(args: &Args, mut command: clap::Command) -> Result<Status> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "hone", &mut script);
    crate::output::print(&script).map(|()| Status::Done)
}
