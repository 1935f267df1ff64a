//! `hone next`, `hone submit` and `hone finish`: the loop, a step at a time.

use std::path::{Path, PathBuf};

use hone_agent::{
    Acceptance, Agent, Event, Halt, ROUND_VARIABLE, Settings, Step, StepApi, Submission, ToolReply,
    ToolRequest, Via,
};
use hone_core::{Error, Result, text};

use super::{Status, resume, summary};
use crate::options::{self, Globals};
use crate::output;
use crate::progress::{self, Progress};
use crate::trust::runs::{self, Stored};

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
        required_unless_present_any = ["check", "build"],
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
    /// Only compile it; that is no attempt
    #[arg(long, conflicts_with_all = ["probe", "check"])]
    build: bool,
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

pub async fn next(args: &Next, globals: &Globals) -> Result<Status, Halt> {
    let next = Step::Next {
        from: args.from,
        via: Via::Shell,
    };
    Ok(print(globals, &step(globals, &args.run, next).await?)?)
}

pub async fn submit(args: &Submit, globals: &Globals) -> Result<Status, Halt> {
    let mut run = args.run.clone();
    // Within a round, no run need be named.
    if round().is_none() {
        args.check_run_is_no_file(globals)?;
        run = started(globals, &run).await?;
    }
    let mut kernel = None;
    if let Some(path) = &args.file {
        let ledger = globals.home()?.ledger(&run)?;
        let from_scratch = ledger.record()?.from_scratch;
        kernel = Some(options::kernel_for(&ledger.task()?, path, from_scratch)?);
    }
    let request = args.request();
    let reply = step(globals, &run, Step::Tool { request, kernel }).await?;
    Ok(print(globals, &reply)?)
}

impl Submit {
    /// Catches `hone submit FILE`. A file may also have the name of a real run.
    fn check_run_is_no_file(&self, globals: &Globals) -> Result<()> {
        let run = &self.run;
        if self.file.is_none() && Path::new(run).is_file() && globals.home()?.ledger(run).is_err() {
            let hint = format!(
                "the run comes first: `hone submit last {}`",
                text::quoted(run)
            );
            return Err(Error::input(format!("`{run}` is a file, not a run")).hint(hint));
        }
        Ok(())
    }

    fn request(&self) -> ToolRequest {
        if self.build {
            return ToolRequest::Build;
        }
        if self.check {
            return ToolRequest::Check;
        }
        ToolRequest::Submit(Submission {
            hypothesis: self.message.clone().unwrap_or_default(),
            is_probe: self.probe,
            sources: self.source.join(","),
            copied: self.copied.join(","),
        })
    }
}

pub async fn finish(args: &Finish, globals: &Globals) -> Result<Status, Halt> {
    let progress = Progress::new();
    let api = step_api(globals, &args.run, move |event| progress.show(event)).await?;
    let ended = api.finish().await?;
    // This clears the status line too.
    drop(api);
    Ok(summary::print_after("finish", globals, ended)?)
}

pub async fn step_api(
    globals: &Globals,
    run: &str,
    on_event: impl Fn(Event) + 'static,
) -> Result<StepApi, Halt> {
    let home = globals.home()?;
    let ledger = home.ledger(&started(globals, run).await?)?;
    let settings = runs::settings_of(globals, &ledger)?;
    // The caller proposes, so the run's own agent is not started, and needs no approval.
    let used = Settings {
        agent: Agent::Manual,
        ..settings.clone()
    };
    Stored::of(globals, &ledger)?.admit(&used, globals)?;
    StepApi::open(&home, ledger, settings, progress::watcher(on_event, None)).await
}

/// The run that `run` names. One that has waited for its first bundle is taken as far as its plan.
pub async fn started(globals: &Globals, run: &str) -> Result<String, Halt> {
    let (run, Some(mut options)) = resume::begun(globals, run).await? else {
        return Ok(run.into());
    };
    let home = globals.home()?;
    let ledger = home.ledger(&run)?;
    let settings = runs::settings_of(globals, &ledger)?;
    Stored::of(globals, &ledger)?.admit(&settings, globals)?;
    options.plan_only = !matches!(settings.agent, Agent::Manual);
    let progress = Progress::new();
    let watcher = progress::watcher(move |event| progress.show(event), None);
    let ended = hone_agent::resume(&home, ledger, settings, &options, watcher).await?;
    ended.into_result()?;
    Ok(run)
}

/// The socket of the round whose agent is running this command, if there is one.
pub fn round() -> Option<PathBuf> {
    std::env::var_os(ROUND_VARIABLE)
        .filter(|socket| !socket.is_empty())
        .map(PathBuf::from)
}

pub async fn step(globals: &Globals, run: &str, step: Step) -> Result<ToolReply, Halt> {
    if let Some(socket) = round() {
        return Ok(hone_agent::ask_round(&socket, &step).await?);
    }
    let progress = Progress::new();
    // The reply says the rest.
    let on_event = move |event: Event| {
        if matches!(event, Event::Working(_) | Event::Note(_)) {
            progress.show(event);
        }
    };
    step_api(globals, run, on_event).await?.call(step).await
}

pub fn print(globals: &Globals, reply: &ToolReply) -> Result<Status> {
    output::result(globals.json, &reply.json, || reply.text.clone())?;
    Ok(match reply.acceptance() {
        None | Some(Acceptance::Accepted) => Status::Done,
        Some(Acceptance::Undecidable) => Status::Undecidable,
        Some(Acceptance::Rejected) => Status::Rejected,
    })
}
