use hone_agent::{Direction, Plan};
use hone_core::{Error, Result, text};
use hone_ledger::PLAN;
use serde_json::json;

use super::Status;
use crate::options::Globals;
use crate::output;

/// Show a run's plan, or add to it; a run that is going on takes it up with its next round
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hone plan last\n  hone plan last --guidance 'No atomics' --add \
                  'Keep the row in registers (1.4x)'"
)]
pub struct Args {
    /// A run's id, the start of one, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Advice in plain words, for every brief
    #[arg(long, value_name = "TEXT")]
    guidance: Vec<String>,
    /// A direction, ranked by the gain at its end
    #[arg(long, allow_hyphen_values = true, value_name = "TITLE (GAINx)")]
    add: Vec<String>,
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let home = globals.home()?;
    let run = home.ledger(&args.run)?.record()?.run;
    let none = || {
        Error::input("this run has no plan")
            .hint("a run with the tuner has none, unless it is given `--plan-only`")
    };
    let before = Plan::of_run(&home, &run)?.ok_or_else(none)?;
    let path = home.repository(&run).join(PLAN);
    let mut plan = before.clone().with_guidance(&args.guidance)?;
    let added = args.add.iter().flat_map(|line| Direction::list(line));
    plan.add_all(added.collect())?;
    if plan != before {
        home.set_plan(&run, &plan.checked_text()?)?;
    }
    let document = json!({
        "file": path,
        "guidance": plan.guidance,
        "directions": plan.directions,
        "reading": plan.reading,
    });
    output::result(globals.json, &document, || {
        if args.guidance.is_empty() && args.add.is_empty() {
            return plan.to_string();
        }
        let directions = text::count(plan.directions.len(), "direction");
        format!("The plan has {directions}. `hone plan {run}` shows it.")
    })?;
    Ok(Status::Done)
}
