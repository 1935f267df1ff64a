//! `hone ledger`: what a reviewer asks of a run.

mod attempts;
mod diff;
mod provenance;
mod sql;
mod transcript;

use hone_agent::Summary;
use hone_core::{Result, text};
use hone_ledger::{Home, Ledger, Optimization};
use serde::Serialize;

use super::Status;
use crate::options::Globals;
use crate::output;

const COSTS: &str = "SELECT model, purpose, count(*) AS calls, sum(state != 'answered') AS \
                     unanswered, sum(input_tokens) AS input_tokens,
                            sum(output_tokens) AS output_tokens, round(sum(usd), 4) AS usd FROM \
                     model_calls GROUP BY 1, 2";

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
    Show(attempts::Show),
    /// The versions that were confirmed faster than the best before them
    #[command(after_help = "Example:\n  hone ledger optimizations last")]
    Optimizations(Which),
    /// What was read, what it suggested, and what came of that
    #[command(after_help = "Example:\n  hone ledger sources last")]
    Sources(Which),
    /// Where the code and the ideas came from, under which licences, and whether they may be
    /// shipped
    #[command(after_help = "Example:\n  hone ledger lineage last")]
    Lineage(Which),
    /// What was spent, by model and purpose
    #[command(after_help = "Example:\n  hone ledger cost last")]
    Cost(Which),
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
        which: Which,
        query: String,
    },
}

#[derive(clap::Args)]
struct Which {
    /// A run's id, the start of one, or `last`
    #[arg(default_value = "last")]
    run: String,
}

/// Prints lists in the form that was asked for.
struct Printer<'a> {
    globals: &'a Globals,
    is_csv: bool,
}

impl Printer<'_> {
    fn is_for_people(&self) -> bool {
        !self.is_csv && !self.globals.json
    }

    fn list(
        &self,
        rows: &[impl Serialize + Sync],
        for_people: impl FnOnce() -> String,
    ) -> Result<()> {
        match self.is_csv {
            true => output::print(hone_ledger::sheet::of(rows)?.as_bytes()),
            false => output::result(self.globals, &rows, for_people),
        }
    }
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let (home, printer) = (
        globals.home()?,
        &Printer {
            globals,
            is_csv: args.csv,
        },
    );
    match &args.view {
        View::Show(_) | View::Diff(_) if args.csv => {
            Err(hone_core::Error::input("that is no list").hint("use `--json`"))
        }
        View::Runs => runs(printer, &home),
        View::Attempts(args) => attempts::list(args, printer, &home),
        View::Show(args) => attempts::show(args, globals, &home),
        View::Optimizations(which) => optimizations(printer, &home.ledger(&which.run)?),
        View::Sources(which) => provenance::sources(printer, &home.ledger(&which.run)?),
        View::Lineage(which) => provenance::lineage(printer, &home.ledger(&which.run)?),
        View::Cost(which) => sql::print(
            printer,
            &home.ledger(&which.run)?.query(COSTS)?,
            "No model was called.",
        ),
        View::Transcript(args) => transcript::execute(args, printer, &home),
        View::Diff(args) => diff::execute(args, globals, &home),
        View::Sql { which, query } => sql::print(
            printer,
            &home.ledger(&which.run)?.query(query)?,
            "There are no such rows.",
        ),
    }?;
    Ok(Status::Done)
}

/// Those that cannot be read are warned of.
pub fn summaries(home: &Home) -> Result<Vec<Summary>> {
    let (ledgers, unreadable) = home.ledgers()?;
    let all = ledgers
        .iter()
        .map(|ledger| Summary::of(home, ledger))
        .chain(unreadable.into_iter().map(Err));
    Ok(all
        .filter_map(|summary| {
            summary
                .inspect_err(|error| output::warn(&error.message))
                .ok()
        })
        .collect())
}

fn runs(printer: &Printer, home: &Home) -> Result<()> {
    let runs = summaries(home)?;
    let row = |Summary {
                   record,
                   speedup,
                   environment,
                   cost,
                   ..
               }: &Summary| {
        [
            record.run.clone(),
            environment.as_ref().map_or_else(
                || record.target.clone(),
                |environment| environment.device.name.clone(),
            ),
            speedup
                .map(|speedup| format!("{speedup:.2}x"))
                .unwrap_or_default(),
            record.attempts.to_string(),
            record.optimizations.to_string(),
            cost.usd
                .map_or("unknown".into(), |usd| format!("${usd:.2}")),
            record
                .stopped
                .map_or("not yet".into(), |ending| ending.to_string()),
        ]
    };
    printer.list(&runs, || match runs.is_empty() {
        true => "There are no runs here yet. `hone run matmul` starts one.".into(),
        false => output::table(
            &[
                "run",
                "device",
                "speed-up",
                "attempts",
                "optimizations",
                "cost",
                "stopped",
            ],
            runs.iter().map(row),
        ),
    })
}

fn optimizations(printer: &Printer, ledger: &Ledger) -> Result<()> {
    let ladder = ledger.optimizations()?;
    let row = |Optimization {
                   rung,
                   attempt,
                   commit,
                   hypothesis,
                   ratio,
                   seconds,
                   ..
               }: &Optimization| {
        [
            rung.to_string(),
            attempt.to_string(),
            format!("{commit:.8}"),
            text::duration(*seconds),
            ratio.to_string(),
            brief(hypothesis),
        ]
    };
    printer.list(&ladder, || match ladder.is_empty() {
        true => "Nothing in this run was confirmed faster than the baseline.".into(),
        false => output::table(
            &[
                "rung",
                "attempt",
                "commit",
                "time",
                "over the rung below",
                "hypothesis",
            ],
            ladder.iter().map(row),
        ),
    })
}

fn brief(text: &str) -> String {
    text::clip(text::first_line(text), 100).into_owned()
}
