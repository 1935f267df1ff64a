//! `hone next`, `hone submit` and `hone finish`: the loop, a step at a time.

use std::path::{Path, PathBuf};

use hone_agent::tools::Said;
use hone_agent::{Agent, Event, ROUND_VARIABLE, Settings, StepApi, Wishes};
use hone_core::{Error, Result, text};
use serde_json::{Value, json};

use super::{Status, resume, summary};
use crate::options::{self, Globals};
use crate::output;
use crate::progress::{self, Progress};
use crate::trust::runs::Stored;

/// Begin a round: put the kernel to edit in the run's folder, and print the brief; at a plateau,
/// sources to read first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hone run softmax --agent manual\n  hone next last")]
pub struct Next {
    /// A run's id, the start of one, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Begin from this attempt, and not from the best
    #[arg(long, value_name = "ATTEMPT")]
    from: Option<u32>,
}

/// Hand in the kernel in the run's folder, and get its verdict
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hone submit last -m 'Load 16 bytes at a time'\n  hone submit last \
                  --probe -m 'Leave out the exponentials'"
)]
pub struct Submit {
    /// A run's id, the start of one, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// A kernel to hand in, in place of your edits: a file or a folder, perhaps with ::FUNCTION
    file: Option<PathBuf>,
    /// Your hypothesis: what you changed, and why it should be faster
    #[arg(
        short,
        long,
        required_unless_present = "check",
        allow_hyphen_values = true,
        value_name = "HYPOTHESIS"
    )]
    message: Option<String>,
    /// It leaves a part out on purpose: time it unchecked, and never promote it
    #[arg(long)]
    probe: bool,
    /// Only check that it is correct; that is no attempt
    #[arg(long, conflicts_with = "probe")]
    check: bool,
    /// A source that the idea came from: a key, or any address
    #[arg(long, value_name = "KEY")]
    source: Vec<String>,
    /// A source whose code you copied or adapted
    #[arg(long, value_name = "KEY")]
    copied: Vec<String>,
}

/// Measure a run's best kernel against the baseline, and end the run
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hone finish last")]
pub struct Finish {
    /// A run's id, the start of one, or `last`
    #[arg(default_value = "last")]
    run: String,
}

pub async fn next(args: &Next, globals: &Globals) -> Result<Status> {
    print(
        globals,
        &step(globals, &args.run, "next", &json!({ "from": args.from })).await?,
    )
}

pub async fn submit(args: &Submit, globals: &Globals) -> Result<Status> {
    // A file may have a run's name, and within a round no run need be named.
    if args.file.is_none()
        && Path::new(&args.run).is_file()
        && round().is_none()
        && globals.home()?.ledger(&args.run).is_err()
    {
        return Err(
            Error::input(format!("`{}` is a file, not a run", args.run)).hint(format!(
                "the run comes first: `hone submit last {}`",
                text::quoted(&args.run)
            )),
        );
    }
    let run = if round().is_none() {
        started(globals, &args.run).await?
    } else {
        args.run.clone()
    };
    let read = |path| {
        let ledger = globals.home()?.ledger(&run)?;
        options::kernel_for(&ledger.task()?, path, ledger.record()?.from_scratch)
    };
    let kernel = args.file.as_deref().map(read).transpose()?;
    let input = json!({ "hypothesis": args.message, "kernel": kernel, "sources": args.source, "copied": args.copied });
    let tool = if args.check {
        "check"
    } else if args.probe {
        "probe"
    } else {
        "submit"
    };
    print(globals, &step(globals, &run, tool, &input).await?)
}

pub async fn finish(args: &Finish, globals: &Globals) -> Result<Status> {
    let progress = Progress::new();
    let ended = step_api(globals, &args.run, &|event| progress.show(event))
        .await?
        .finish()
        .await;
    drop(progress);
    summary::print_after("finish", globals, ended?)
}

pub async fn step_api<'a>(
    globals: &Globals,
    run: &str,
    tell: &'a dyn Fn(Event),
) -> Result<StepApi<'a>> {
    let home = globals.home()?;
    let ledger = home.ledger(&started(globals, run).await?)?;
    let settings = globals.settings_of(&ledger)?;
    // The caller proposes, so the run's own agent is not started.
    Stored::of(globals, &ledger)?.admit(
        &Settings {
            agent: Agent::Manual,
            ..settings.clone()
        },
        globals,
    )?;
    StepApi::open(&home, ledger, settings, progress::watcher(tell, None)).await
}

/// The run that `run` names. One that has waited for its first bundle is taken as far as its plan.
pub async fn started(globals: &Globals, run: &str) -> Result<String> {
    let (run, Some(wishes)) = resume::begun(globals, run).await? else {
        return Ok(run.into());
    };
    let home = globals.home()?;
    let ledger = home.ledger(&run)?;
    let settings = globals.settings_of(&ledger)?;
    Stored::of(globals, &ledger)?.admit(&settings, globals)?;
    let wishes = Wishes {
        plan_only: !matches!(settings.agent, Agent::Manual),
        ..wishes
    };
    let progress = Progress::new();
    let tell = |event: Event| progress.show(event);
    hone_agent::resume(
        &home,
        ledger,
        settings,
        &wishes,
        progress::watcher(&tell, None),
    )
    .await?
    .into_result()?;
    Ok(run)
}

/// The socket of the round that has started whoever calls us, if one has.
pub fn round() -> Option<PathBuf> {
    std::env::var_os(ROUND_VARIABLE)
        .filter(|socket| !socket.is_empty())
        .map(PathBuf::from)
}

pub async fn step(globals: &Globals, run: &str, tool: &str, input: &Value) -> Result<Said> {
    if let Some(socket) = round() {
        return hone_agent::ask_round(&socket, tool, input).await;
    }
    let progress = Progress::new();
    // The answer says the rest.
    let tell = |event: Event| {
        if matches!(event, Event::Working(_) | Event::Note(_)) {
            progress.show(event);
        }
    };
    step_api(globals, run, &tell).await?.call(tool, input).await
}

pub fn print(globals: &Globals, said: &Said) -> Result<Status> {
    output::result(globals, &said.json, || said.text.clone())?;
    Ok(match said.json["verdict"].as_str() {
        None | Some("correct" | "probe") => Status::Done,
        Some("undecidable") => Status::Undecidable,
        Some(_) => Status::Rejected,
    })
}
