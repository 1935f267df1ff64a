//! `hone bundle`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use hone_core::{Error, Result, text};
use hone_ledger::Home;
use hone_remote::Placement;
use hone_remote::bundle::{self, BundleReport, RunOptions};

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
    #[command(
        after_help = "Examples:\n  hone bundle write jobs.hone\n  hone bundle write --homes runs/*"
    )]
    Write {
        #[arg(default_value = "jobs.hone")]
        file: PathBuf,
        #[command(flatten)]
        homes: Homes,
    },
    /// Do the jobs of a file, or of a folder of such files, on this machine
    #[command(after_help = "Example:\n  hone bundle run jobs.hone -o results.hone")]
    Run(Run),
    /// Take a file's results into the home
    #[command(after_help = "Example:\n  hone bundle read results.hone\n  hone resume last")]
    Read {
        #[arg(default_value = "results.hone")]
        file: PathBuf,
        #[command(flatten)]
        homes: Homes,
    },
}

#[derive(clap::Args)]
struct Homes {
    /// Several homes, in place of the one
    #[arg(long, num_args = 1.., value_name = "DIR")]
    homes: Vec<PathBuf>,
}

impl Homes {
    /// Each home's folder of outboxes.
    fn outboxes(&self, globals: &Globals) -> Result<Vec<PathBuf>> {
        if self.homes.is_empty() {
            return Ok(vec![globals.home()?.outboxes()]);
        }
        let mut outboxes = BTreeSet::new();
        for home in &self.homes {
            if !home.is_dir() {
                let error = Error::input("it is no folder").at(home.display());
                return Err(error.hint("name the bundle's file before `--homes`"));
            }
            outboxes.insert(Home::new(&fs_err::canonicalize(home)?)?.outboxes());
        }
        Ok(Vec::from_iter(outboxes))
    }
}

#[derive(clap::Args)]
struct Run {
    #[arg(default_value = "jobs.hone")]
    file: PathBuf,
    /// Where the results go
    #[arg(short, long, default_value = "results.hone", value_name = "FILE")]
    output: PathBuf,
    /// The most tasks that run at once on a device [default: in all, one for every two cores and
    /// 8 GiB of this machine]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=256), value_name = "N")]
    parallel: Option<u32>,
    /// Leave Nsight Compute's report files out of the results; profiles keep their counters
    #[arg(long)]
    no_reports: bool,
}

pub async fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    match &args.step {
        Step::Write { file, homes } => {
            let report = bundle::write(&homes.outboxes(globals)?, file)?;
            let next = format!(
                "on the machine, `hone bundle run {}`",
                output::shell_path(file)
            );
            print(globals, &report, "Wrote", &next)?;
            Ok(Status::Done)
        }
        Step::Run(args) => run(args, globals).await,
        Step::Read { file, homes } => {
            let report = bundle::read(&homes.outboxes(globals)?, file)?;
            let next = "give the command that was waiting again; for a run, `hone resume` shows \
                        the verdicts too";
            print(globals, &report, "Read the results of", next)?;
            Ok(Status::Done)
        }
    }
}

async fn run(args: &Run, globals: &Globals) -> Result<Status> {
    let mut placement = globals.place.placement()?;
    // The setting that sends jobs into bundles may well have been copied to this machine too.
    if placement.is_bundle() {
        placement = Placement::default();
    }
    let options = RunOptions {
        placement,
        python: globals.python.clone(),
        parallel: args.parallel.map(|parallel| parallel as usize),
        keeps_reports: !args.no_reports,
        log: progress::log,
    };
    let report = bundle::run(&args.file, &args.output, &options).await?;
    let next = format!(
        "back at home, `hone bundle read {}`",
        output::shell_path(&args.output)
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
