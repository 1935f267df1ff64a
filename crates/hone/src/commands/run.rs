use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{CommandFactory, FromArgMatches};
use hone_agent::{
    Budget, Ended, Event, Halt, Prompts, RunOptions, Settings, Summary, WaitingStart,
};
use hone_core::plateau::Plateau;
use hone_core::{Error, Result, Stack, Task};
use tokio::sync::watch;

use super::batch::{self, Lane};
use super::{Status, allotment, summary};
use crate::agents::AgentArgs;
use crate::options::{self, Caps, Deadlines, Globals};
use crate::progress::{self, Progress};
use crate::trust::runs;
use crate::{config, value_parsers};

/// Optimize a kernel
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hone run matmul\n  hone run my-task/ --agent anthropic --max-usd 20 --time 8h\n  \
                        hone run my-task/ --agent openai --base-url http://localhost:8080/v1 --model qwen\n  \
                        hone run my-task/ --agent claude --guidance 'Keep it deterministic'"
)]
pub struct Args {
    /// A built-in task (matmul, softmax, or one of `hone task suite`), a task's file or folder, or
    /// a folder of tasks
    task: String,
    /// What kernels are written in: cuda, ptx, cutlass, thunderkittens, triton, cute-dsl,
    /// tilelang, torch, c, cpp, or build for the task's own command [default: the baseline's
    /// own]
    #[arg(long, value_parser = |name: &str| name.parse::<Stack>().map_err(|error| error.explained()))]
    language: Option<Stack>,
    /// A kernel of yours to begin from, in place of the task's `start`
    #[arg(long, value_name = "FILE", conflicts_with = "no_start")]
    start: Option<PathBuf>,
    /// Begin from the baseline, and ignore the task's `start`
    #[arg(long)]
    no_start: bool,
    /// Do not race torch.compile and the task's other rivals first
    #[arg(long)]
    no_rivals: bool,
    /// Race only these rivals, of those that `hone task` lists [default: all]
    #[arg(
        long,
        value_delimiter = ',',
        value_name = "NAMES",
        conflicts_with = "no_rivals"
    )]
    rivals: Vec<String>,
    /// Go on even where there seems to be nothing to win, or the task is random
    #[arg(long)]
    go_on: bool,
    /// Keep the baseline's text from the agent, and out of the run's repository
    #[arg(long)]
    from_scratch: bool,
    /// What the kernel computes, in place of the task's `description`
    #[arg(long, value_name = "TEXT")]
    describe: Option<String>,
    /// Write the confirmed winner over the baseline's own files
    #[arg(long)]
    in_place: bool,
    #[command(flatten)]
    deadlines: Deadlines,
    #[command(flatten)]
    search: Search,
    #[command(flatten)]
    caps: Caps,
    #[command(flatten)]
    agent: AgentArgs,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Search")]
struct Search {
    /// Advice in plain words, which goes into the plan and every brief
    #[arg(long, value_name = "TEXT")]
    guidance: Vec<String>,
    /// Stop once the plan is written, so that you can edit it; `hone resume` goes on
    #[arg(long)]
    plan_only: bool,
    /// How many rounds may be open at once [default: for a model, 3 or one for each GPU; otherwise
    /// 1]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=256), value_name = "N")]
    parallel: Option<u32>,
    /// How many rounds without a gain a direction gets
    #[arg(long, default_value_t = 3)]
    #[arg( value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    tries: u32,
    /// So many correct attempts in a row without a gain end a round; with 0, its first correct one
    /// does
    #[arg(long, default_value_t = Settings::DEFAULT_ROUND_MISSES, value_name = "N")]
    round_misses: u32,
    /// So many weak rounds in a row are a plateau
    #[arg(long, default_value_t = Plateau::default().rounds as u32)]
    #[arg( value_parser = clap::value_parser!(u32).range(1..), value_name = "N")]
    plateau_rounds: u32,
    /// A round that gains less than this is weak
    #[arg(long, default_value = "1%")]
    #[arg( value_parser = value_parsers::percentage, value_name = "PERCENT")]
    plateau_gain: f64,
    /// How many new code sources are read at a plateau; 0 turns research off
    #[arg(long, default_value_t = Settings::DEFAULT_SOURCES)]
    #[arg( value_parser = clap::value_parser!(u32).range(..=1000), value_name = "N")]
    research_sources: u32,
    /// Judge each proposal at the knob values that it was written with
    #[arg(long)]
    no_sweep: bool,
    /// Profile without Nsight Compute
    #[arg(long)]
    no_counters: bool,
    /// With bundles, race only the last winner against the baseline and the rivals; ending the run
    /// then takes a trip
    #[arg(long)]
    defer_last_races: bool,
    /// A folder of templates to use in place of those that `hone prompts` writes
    #[arg(long, value_name = "DIR")]
    prompts: Option<PathBuf>,
}

pub async fn execute(
    args: &Args,
    globals: &Globals,
    interrupt: watch::Receiver<bool>,
) -> Result<Status, Halt> {
    let agents = args.agent.apply_to(Settings::default())?;
    let placement = globals.place.placement()?;
    let run = async |task: &str, lane: &Lane, earlier: Option<&Summary>| {
        let interrupt = Some(interrupt.clone());
        args.run(task, earlier, &agents, lane, globals, interrupt)
            .await
    };
    if let Some(tasks) = hone_tasks::read::collection(&args.task) {
        let tasks = allotment::items(Path::new(&args.task), tasks)?;
        let time = args.caps.apply_to(Budget::default()).time;
        return Ok(batch::run_all(&tasks, time, &placement, globals, &interrupt, run).await?);
    }
    let ended = run(&args.task, &Lane::only(placement), None).await?;
    Ok(summary::print(globals, ended)?)
}

/// Does what `hone run TASK --agent manual` would, with `hone.toml`'s settings.
pub async fn start_by_hand(task: &str, globals: &Globals) -> Result<Ended, Halt> {
    let mut line = Vec::from(["hone", "run", "--agent", "manual", "--home"].map(OsString::from));
    line.push(globals.home.clone().into());
    if let Some(file) = &globals.config {
        line.extend(["--config".into(), file.into()]);
    }
    line.extend(["--", task].map(OsString::from));
    let command = config::applied(crate::Cli::command(), &line)?.command;
    let matches = command.try_get_matches_from(line).map_err(Error::input)?;
    let matches = matches.subcommand_matches("run").expect("it was asked for");
    let args = Args::from_arg_matches(matches).map_err(Error::input)?;
    let lane = Lane::only(globals.place.placement()?);
    let agents = args.agent.apply_to(Settings::default())?;
    args.run(task, None, &agents, &lane, globals, None).await
}

impl Args {
    /// Starts a run of `task`, or goes on with the `earlier` one that this command has started.
    async fn run(
        &self,
        task: &str,
        earlier: Option<&Summary>,
        agents: &Settings,
        lane: &Lane,
        globals: &Globals,
        interrupt: Option<watch::Receiver<bool>>,
    ) -> Result<Ended, Halt> {
        let task_path = std::fs::canonicalize(task).ok();
        let task = self.task(task, globals)?;
        let mut settings = self.settings(&task, agents, globals)?;
        // Settings are stored as JSON, which holds only UTF-8.
        settings.task_path = task_path.filter(|path| path.to_str().is_some());
        settings.budget = lane.take_share(settings.budget);
        settings.placement = lane.placement.clone();
        if self.in_place && earlier.is_none() {
            settings.in_place = Some(hone_export::in_place::checkout(&task, settings.language)?);
        }
        let options = RunOptions {
            guidance: self.search.guidance.clone(),
            plan_only: self.search.plan_only,
        };
        let home = globals.home()?;
        if let Some(earlier) = earlier {
            let ledger = home.ledger(&earlier.record.run)?;
            settings.in_place = ledger.settings::<Settings>()?.in_place;
            settings.budget = batch::on_top_of(earlier.cost, settings.budget);
            let progress = Progress::named(lane.label(&task));
            let watcher = progress::watcher(move |event| progress.show(event), interrupt);
            let options = RunOptions::default();
            return hone_agent::resume(&home, ledger, settings, &options, watcher).await;
        }
        // The user has chosen these, and will not be asked about them on resuming.
        let chosen = runs::lines(&settings);
        settings.learn_secrets();
        if settings.placement.is_bundle() {
            runs::remember(&WaitingStart::file_for(&task, &home), chosen.clone());
        }
        let progress = Progress::named(lane.label(&task));
        let watched_home = home.clone();
        let on_event = move |event: Event| {
            if let Event::Opened { run, .. } = &event {
                runs::remember(&watched_home.ledger_file(run), chosen.clone());
            }
            progress.show(event);
        };
        let watcher = progress::watcher(on_event, interrupt);
        hone_agent::start(&home, task, settings, &options, watcher).await
    }

    /// The named task, as the flags change it.
    fn task(&self, name: &str, globals: &Globals) -> Result<Task> {
        let mut task = globals.task(name)?;
        if let Some(path) = &self.start {
            task.start = Some(options::kernel_for(&task, path, self.from_scratch)?);
        } else if self.no_start || self.from_scratch {
            // The task's own start may well be made from its baseline, which from scratch is hidden.
            task.start = None;
        }
        // Each task of a folder races those of the named rivals that it has, and must have one.
        let is_in_folder = name != self.task;
        let has_one = self.rivals.iter().any(|rival| task.rival(rival).is_ok());
        let may_lack_some = self.no_rivals || (is_in_folder && has_one);
        if !may_lack_some {
            for rival in &self.rivals {
                task.rival(rival)?;
            }
        }
        if let Some(description) = &self.describe {
            task.description.clone_from(description);
        }
        Ok(task)
    }

    fn settings(&self, task: &Task, agents: &Settings, globals: &Globals) -> Result<Settings> {
        let search = &self.search;
        Ok(Settings {
            plateau: Plateau {
                rounds: search.plateau_rounds as usize,
                gain: search.plateau_gain,
            },
            sources: search.research_sources,
            knowledge: globals.knowledge_paths().checked()?,
            budget: self
                .caps
                .apply_to(agents.default_budget(task.target, self.caps.has_time())),
            limits: self.deadlines.limits(),
            placement: globals.place.placement()?,
            python: globals.python.clone(),
            start: !self.no_start || self.start.is_some(),
            rivals: !self.no_rivals,
            named_rivals: self.rivals.clone(),
            go_on: self.go_on,
            language: self.language,
            parallel: search.parallel,
            tries: search.tries,
            round_misses: search.round_misses,
            defer_last_races: search.defer_last_races,
            sweep: !search.no_sweep,
            counters: !search.no_counters,
            from_scratch: self.from_scratch,
            prompts: search
                .prompts
                .as_deref()
                .map(Prompts::read)
                .transpose()?
                .unwrap_or_default(),
            files: globals.files.clone(),
            ..agents.clone()
        })
    }
}
