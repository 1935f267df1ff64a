use std::path::PathBuf;

use hone_core::{Error, Result, text};
use hone_remote::bundle::{self, Tally};

use super::Status;
use crate::options::Globals;
use crate::{output, progress};

/// Carry the jobs of `--on bundle` to a machine with no network, and their results back
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hone run my-task/ --on bundle\n  hone bundle write jobs.hone\n  \
                  hone bundle run jobs.hone        # on the GPU machine\n  hone bundle read \
                  results.hone"
)]
pub struct Args {
    #[command(subcommand)]
    step: Step,
}

#[derive(clap::Subcommand)]
enum Step {
    /// Write every job that waits in the home to one file
    #[command(after_help = "Example:\n  hone bundle write jobs.hone")]
    Write {
        #[arg(default_value = "jobs.hone")]
        file: PathBuf,
    },
    /// Do a file's jobs on this machine
    #[command(after_help = "Example:\n  hone bundle run jobs.hone -o results.hone")]
    Run {
        #[arg(default_value = "jobs.hone")]
        file: PathBuf,
        /// Where the results go
        #[arg(short, long, default_value = "results.hone", value_name = "FILE")]
        output: PathBuf,
    },
    /// Take a file's results into the home
    #[command(after_help = "Example:\n  hone bundle read results.hone\n  hone resume last")]
    Read {
        #[arg(default_value = "results.hone")]
        file: PathBuf,
    },
}

pub async fn execute(Args { step }: &Args, globals: &Globals) -> Result<Status> {
    let outboxes = globals.home()?.outboxes();
    let (tally, did, next) = match step {
        Step::Write { file } => (
            bundle::write(&outboxes, file)?,
            "Wrote",
            format!("on the machine, `hone bundle run {}`", output::typed(file)),
        ),
        Step::Run {
            file,
            output: results,
        } => {
            // The setting that sends jobs into bundles may well have been copied along.
            let placement = Some(globals.place.placement()?)
                .filter(|placement| !placement.is_bundle())
                .unwrap_or_default();
            let tally = bundle::run(
                file,
                results,
                &placement,
                globals.python.clone(),
                progress::aside,
            )
            .await?;
            (
                tally,
                "Did",
                format!(
                    "back at home, `hone bundle read {}`",
                    output::typed(results)
                ),
            )
        }
        Step::Read { file } => (
            bundle::read(&outboxes, file)?,
            "Read the results of",
            "give the command that was waiting again; for a run, `hone resume` shows the verdicts \
             too"
            .into(),
        ),
    };
    let Tally {
        owners,
        jobs,
        left_out,
    } = &tally;
    output::result(globals, &tally, || match owners.is_empty() {
        true => output::notes(left_out),
        false => format!(
            "{}{did} {} for {}.\nNext: {next}",
            output::notes(left_out),
            text::count(*jobs, "job"),
            owners.join(", ")
        ),
    })?;
    Ok(match (step, left_out.len()) {
        (Step::Run { .. }, count @ 1..) => Status::Failed(
            Error::machine(format!(
                "this machine failed {}",
                text::count(count, "time")
            ))
            .hint("run `hone doctor`; what was done is in the results"),
        ),
        _ => Status::Done,
    })
}
