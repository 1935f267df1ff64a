//! `hone ledger`: views of what runs have recorded.

mod attempts;
mod common;
mod diff;
mod optimizations;
mod provenance;
mod runs;
mod show;
mod sql;
mod transcript;

use hone_core::{Error, Result};

use self::common::{Printer, RunArg};
pub use self::runs::read_each;
use super::Status;
use crate::options::Globals;

/// Review runs
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hone ledger attempts last")]
pub struct Args {
    #[command(subcommand)]
    view: View,
    /// Print a list as CSV, which is safe to open in a spreadsheet
    #[arg(long, global = true, conflicts_with = "json")]
    csv: bool,
}

#[derive(clap::Subcommand)]
enum View {
    /// Every run in the home, oldest first
    #[command(after_help = "Example:\n  hone ledger runs --json")]
    Runs,
    /// The versions that a run tried, and their verdicts
    #[command(
        after_help = "Examples:\n  hone ledger attempts last\n  hone ledger attempts last \
                      --verdict wrong,crashed --grep shared --csv"
    )]
    Attempts(attempts::Args),
    /// A run's result, or all that is known of one attempt
    #[command(after_help = "Examples:\n  hone ledger show last\n  hone ledger show last 3")]
    Show(show::Args),
    /// The versions that were confirmed faster than the best before them
    #[command(after_help = "Example:\n  hone ledger optimizations last")]
    Optimizations(RunArg),
    /// What was read, what it suggested, and what came of that
    #[command(after_help = "Example:\n  hone ledger sources last")]
    Sources(RunArg),
    /// Where the code and the ideas came from, under which licences, and whether they may be
    /// shipped
    #[command(after_help = "Example:\n  hone ledger lineage last")]
    Lineage(RunArg),
    /// What was spent, by model and purpose
    #[command(after_help = "Example:\n  hone ledger cost last")]
    Cost(RunArg),
    /// What an attempt changed
    #[command(
        after_help = "Examples:\n  hone ledger diff last 3\n  hone ledger diff last 3 --from 0 \
                      --sass"
    )]
    Diff(diff::Args),
    /// All that models and agents were sent, and all that they replied
    #[command(after_help = "Example:\n  hone ledger transcript last 3")]
    Transcript(transcript::Args),
    /// Ask a run's ledger anything, read-only
    #[command(allow_missing_positional = true)]
    #[command(
        after_help = "Example:\n  hone ledger sql last 'SELECT verdict, count(*) FROM attempts \
                      GROUP BY 1'"
    )]
    Sql {
        #[command(flatten)]
        run: RunArg,
        query: String,
    },
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let home = &globals.home()?;
    let printer = &Printer {
        globals,
        is_csv: args.csv,
    };
    match &args.view {
        View::Show(_) | View::Diff(_) if args.csv => {
            return Err(Error::input("that is no list").hint("use `--json`"));
        }
        View::Runs => runs::list(printer, home)?,
        View::Attempts(args) => attempts::list(args, printer, home)?,
        View::Show(args) => show::execute(args, globals, home)?,
        View::Optimizations(run) => optimizations::list(printer, &run.ledger(home)?)?,
        View::Sources(run) => provenance::sources(printer, &run.ledger(home)?)?,
        View::Lineage(run) => provenance::lineage(printer, &run.ledger(home)?)?,
        View::Cost(run) => sql::costs(printer, &run.ledger(home)?)?,
        View::Transcript(args) => transcript::execute(args, printer, home)?,
        View::Diff(args) => diff::execute(args, globals, home)?,
        View::Sql { run, query } => sql::query(printer, &run.ledger(home)?, query)?,
    }
    Ok(Status::Done)
}
