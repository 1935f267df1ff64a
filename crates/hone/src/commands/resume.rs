use std::path::PathBuf;

use hone_agent::{Budget, Prompts, Settings, Wishes};
use hone_core::Result;
use hone_ledger::Ledger;
use tokio::sync::watch;

use super::{Status, summary};
use crate::agents::AgentArgs;
use crate::options::{Caps, Globals};
use crate::progress::{self, Progress};

/// Go on where a run stopped, with its settings but for those that are given
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hone resume last --rounds 20\n  hone resume last --agent anthropic --max-usd 20")]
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

pub async fn execute(args: &Args, globals: &Globals, interrupt: watch::Receiver<bool>) -> Result<Status> {
    let home = globals.home()?;
    let ledger = home.ledger(&args.run)?;
    let before = globals.settings_of(&ledger)?;
    let (proposer, stored) = (before.agent.proposer(), args.agent.over(before)?);
    let is_taken_over = stored.agent.proposer() != proposer;
    let budget = if is_taken_over { budget_for_a_new_proposer(&stored, &args.caps, &ledger)? } else { stored.budget };
    let settings = Settings {
        budget: args.caps.over(budget),
        go_on: args.go_on || stored.go_on,
        prompts: args.prompts.as_deref().map(Prompts::read).transpose()?.unwrap_or(stored.prompts),
        ..stored
    };
    let wishes = Wishes { guidance: args.guidance.clone(), plan_only: false };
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

/// The run's caps hold. Where it has none, or no rounds left, the usual ones do, so that no model runs without any.
fn budget_for_a_new_proposer(settings: &Settings, caps: &Caps, ledger: &Ledger) -> Result<Budget> {
    let (before, closed) = (settings.budget, ledger.closed_rounds()?);
    let usual = settings.usual_budget(ledger.task()?.target, caps.has_time() || before.time.is_some());
    let rounds = before.rounds.filter(|most| *most > closed).or(usual.rounds.map(|more| closed + more));
    Ok(Budget { rounds, usd: before.usd.or(usual.usd), ..before })
}
