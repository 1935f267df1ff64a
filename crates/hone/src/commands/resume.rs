use std::path::PathBuf;

use hone_agent::{Budget, Prompts, Settings, WaitingStart, Wishes};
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
) -> Result<Status> {
    let home = globals.home()?;
    let (run, first_wishes) = begun(globals, &args.run).await?;
    let ledger = home.ledger(&run)?;
    let before = globals.settings_of(&ledger)?;
    let (proposer, stored) = (before.agent.proposer(), args.agent.over(before)?);
    let budget = budget(
        &stored,
        stored.agent.proposer() != proposer,
        &args.caps,
        &ledger,
    )?;
    let settings = Settings {
        budget: args.caps.over(budget),
        go_on: args.go_on || stored.go_on,
        prompts: args
            .prompts
            .as_deref()
            .map(Prompts::read)
            .transpose()?
            .unwrap_or(stored.prompts),
        ..stored
    };
    Stored::of(globals, &ledger)?.admit(&settings, globals)?;
    let wishes = Wishes {
        guidance: args.guidance.clone(),
        ..first_wishes.unwrap_or_default()
    };
    let progress = Progress::new();
    let summary = hone_agent::resume(
        &home,
        ledger,
        settings,
        &wishes,
        progress::watcher(&|event| progress.show(event), Some(interrupt)),
    )
    .await;
    drop(progress);
    summary::print(globals, summary?)
}

/// The run that `run` names. One that has waited for its first bundle is made now, and comes with
/// what `hone run` was asked.
pub async fn begun(globals: &Globals, run: &str) -> Result<(String, Option<Wishes>)> {
    let home = globals.home()?;
    let Some(mut start) = WaitingStart::find(&home, run)? else {
        return Ok((run.into(), None));
    };
    let stored = Stored::new(start.file(&home), run, start.settings.clone());
    start.settings = globals.over(stored.settings.clone())?;
    // Making the run uses only these. The rest is admitted by whatever goes on with it.
    let used = Settings {
        python: start.settings.python.clone(),
        placement: start.settings.placement.clone(),
        ..Settings::default()
    };
    stored.admit(&used, globals)?;
    let run = start
        .create_run(&home, progress::watcher(&|_| {}, None))
        .await?;
    runs::remember(&home.ledger_file(&run), trust::approved(&stored.path));
    // The file is gone, so an approval that cannot be removed does no harm.
    let _ = trust::revoke(&stored.path);
    Ok((run, Some(start.wishes)))
}

/// The run's caps hold. A model whose price has become known gets the usual one in dollars; and a
/// new proposer gets the usual rounds, if the run has none left or no cap on them.
fn budget(
    settings: &Settings,
    is_taken_over: bool,
    caps: &Caps,
    ledger: &Ledger,
) -> Result<Budget> {
    let (before, closed) = (settings.budget, ledger.closed_rounds()?);
    let target = ledger.record()?.target;
    let usual = settings.default_budget(target, caps.has_time() || before.time.is_some());
    let rounds = match is_taken_over {
        true => before
            .rounds
            .filter(|most| *most > closed)
            .or(usual.rounds.map(|more| closed + more)),
        false => before.rounds,
    };
    let is_default_usd = before.is_default_usd || before.usd.is_none();
    Ok(Budget {
        rounds,
        usd: before.usd.or(usual.usd),
        is_default_usd,
        ..before
    })
}
