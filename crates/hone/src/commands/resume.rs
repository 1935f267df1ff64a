use std::path::PathBuf;

use hone_agent::{Budget, Halt, Prompts, RunOptions, Settings, WaitingStart};
use hone_core::Result;
use hone_ledger::Ledger;
use tokio::sync::watch;

use super::{Status, summary};
use crate::agents::AgentArgs;
use crate::options::{Caps, Globals};
use crate::progress::{self, Progress};
use crate::trust;
use crate::trust::runs::{self, Stored};

/// Go on where a run stopped, with its settings but for those that are given
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hone resume last --rounds 20\n  hone resume last --agent anthropic \
                  --max-usd 20"
)]
pub struct Args {
    /// A run's id, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Go on even where there seems to be nothing to win
    #[arg(long)]
    go_on: bool,
    /// Advice in plain words, added to the plan
    #[arg(long, value_name = "TEXT")]
    guidance: Vec<String>,
    /// A folder of templates to use from now on
    #[arg(long, value_name = "DIR")]
    prompts: Option<PathBuf>,
    #[command(flatten)]
    caps: Caps,
    #[command(flatten)]
    agent: AgentArgs,
}

pub async fn execute(
    args: &Args,
    globals: &Globals,
    interrupt: watch::Receiver<bool>,
) -> Result<Status, Halt> {
    let home = globals.home()?;
    let (run, first_options) = begun(globals, &args.run).await?;
    let ledger = home.ledger(&run)?;
    let stored = runs::settings_of(globals, &ledger)?;
    let old_proposer = stored.agent.proposer();
    let mut settings = args.agent.apply_to(stored)?;
    let is_taken_over = settings.agent.proposer() != old_proposer;
    let budget = budget(&settings, is_taken_over, &args.caps, &ledger)?;
    settings.budget = args.caps.apply_to(budget);
    settings.go_on |= args.go_on;
    if let Some(folder) = &args.prompts {
        settings.prompts = Prompts::read(folder)?;
    }
    Stored::of(globals, &ledger)?.admit(&settings, globals)?;
    let options = RunOptions {
        guidance: args.guidance.clone(),
        ..first_options.unwrap_or_default()
    };
    let progress = Progress::new();
    let watcher = progress::watcher(move |event| progress.show(event), Some(interrupt));
    let ended = hone_agent::resume(&home, ledger, settings, &options, watcher).await?;
    Ok(summary::print(globals, ended)?)
}

/// The run that `run` names. One that has waited for its first bundle is created now, and comes
/// with the options that `hone run` was given.
pub async fn begun(globals: &Globals, run: &str) -> Result<(String, Option<RunOptions>), Halt> {
    let home = globals.home()?;
    let Some(mut start) = WaitingStart::find(&home, run)? else {
        return Ok((run.into(), None));
    };
    let stored = Stored::new(start.file(&home), run, start.settings.clone());
    start.settings = globals.apply_to(stored.settings.clone())?;
    // Making the run uses only these. The rest is admitted by whatever goes on with it.
    let used = Settings {
        python: start.settings.python.clone(),
        placement: start.settings.placement.clone(),
        ..Settings::default()
    };
    stored.admit(&used, globals)?;
    let run = hone_agent::begin_waiting(&home, &start, progress::watcher(|_| {}, None)).await?;
    runs::remember(&home.ledger_file(&run), trust::approved(&stored.path));
    // The file is gone, so an approval that cannot be removed does no harm.
    let _ = trust::revoke(&stored.path);
    Ok((run, Some(start.options)))
}

/// The run's caps hold. A model whose price has become known gets the default cap in dollars. A new
/// proposer gets the default number of rounds, if the run has none left or no cap on them.
fn budget(
    settings: &Settings,
    is_taken_over: bool,
    caps: &Caps,
    ledger: &Ledger,
) -> Result<Budget> {
    let before = settings.budget;
    let closed = ledger.closed_rounds()?;
    let target = ledger.record()?.target;
    let default = settings.default_budget(target, caps.has_time() || before.time.is_some());
    let rounds = match is_taken_over {
        true => before
            .rounds
            .filter(|max| *max > closed)
            .or(default.rounds.map(|more| closed + more)),
        false => before.rounds,
    };
    let is_default_usd = before.is_default_usd || before.usd.is_none();
    Ok(Budget {
        rounds,
        usd: before.usd.or(default.usd),
        is_default_usd,
        ..before
    })
}
