//! `hone bundle`.

use std::path::{Path, PathBuf};

use hone_core::{Error, Result, text};
use hone_remote::Placement;
use hone_remote::bundle::{self, BundleReport};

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

pub async fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let outboxes = globals.home()?.outboxes();
    match &args.step {
        Step::Write { file } => {
            let report = bundle::write(&outboxes, file)?;
            let next = format!(
                "on the machine, `hone bundle run {}`",
                output::shell_path(file)
            );
            print(globals, &report, "Wrote", &next)?;
            Ok(Status::Done)
        }
        Step::Run { file, output } => run(file, output, globals).await,
        Step::Read { file } => {
            let report = bundle::read(&outboxes, file)?;
            let next = "give the command that was waiting again; for a run, `hone resume` shows \
                        the verdicts too";
            print(globals, &report, "Read the results of", next)?;
            Ok(Status::Done)
        }
    }
}

async fn run(jobs: &Path, results: &Path, globals: &Globals) -> Result<Status> {
    let mut placement = globals.place.placement()?;
    // The setting that sends jobs into bundles may well have been copied to this machine too.
    if placement.is_bundle() {
        placement = Placement::default();
    }
    let python = globals.python.clone();
    let report = bundle::run(jobs, results, &placement, python, progress::log).await?;
    let next = format!(
        "back at home, `hone bundle read {}`",
        output::shell_path(results)
    );
    print(globals, &report, "Did", &next)?;
    if report.left_out.is_empty() {
        return Ok(Status::Done);
    }
    let times = text::count(report.left_out.len(), "time");
    let error = Error::machine(format!("this machine failed {times}"))
        .hint("run `hone doctor`; what was done is in the results");
    Ok(Status::Failed(error))
}

fn print(globals: &Globals, report: &BundleReport, verb: &str, next: &str) -> Result<()> {
    output::result(globals.json, report, || {
        let notes = output::notes(&report.left_out);
        if report.owners.is_empty() {
            return notes;
        }
        let jobs = text::count(report.jobs, "job");
        let owners = report.owners.join(", ");
        format!("{notes}{verb} {jobs} for {owners}.\nNext: {next}")
    })
}
