use std::path::PathBuf;
use std::time::Instant;

use hone_agent::tuning::{self, Gate};
use hone_agent::{Event, Halt, Harness, Settings};
use hone_core::{Environment, Error, Result, stats, text};
use hone_judge::job::fresh_seed;
use hone_ledger::{Home, Proposal};
use serde::Serialize;

use super::Status;
use crate::options::Globals;
use crate::output;
use crate::progress::{self, Progress};

/// Measure hone itself: how long a verdict takes within a run, and how fast the tuner sweeps
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hone bench softmax --verdicts 20\n  hone bench --harness \
                  --attempts 100000"
)]
pub struct Args {
    /// A task whose `start` or baseline has knobs
    #[arg(default_value = "softmax")]
    task: String,
    /// A kernel with knobs, in place of the task's `start`
    #[arg(long, value_name = "FILE")]
    start: Option<PathBuf>,
    /// How many verdicts to time
    #[arg(long, default_value_t = 20)]
    #[arg( value_parser = clap::value_parser!(u16).range(1..), value_name = "N")]
    verdicts: u16,
    /// Measure hone's own cost for each attempt instead, and its throughput, with stand-ins for
    /// devices and models
    #[arg(long, conflicts_with_all = ["task", "start", "verdicts"])]
    harness: bool,
    /// With --harness, how long a run to make
    #[arg(long, requires = "harness", default_value_t = 1000)]
    #[arg( value_parser = clap::value_parser!(u32).range(20..), value_name = "N")]
    attempts: u32,
    /// With --harness, on how many stand-ins to measure throughput
    #[arg(long, requires = "harness", default_value_t = 64)]
    #[arg( value_parser = clap::value_parser!(u16).range(1..=256), value_name = "N")]
    workers: u16,
}

#[derive(Serialize)]
struct Report {
    task: String,
    workloads: Vec<String>,
    /// From submitting a correct, new candidate until its verdict is in the ledger.
    verdict_seconds: Vec<f64>,
    verdict_median_seconds: f64,
    verdict_max_seconds: f64,
    /// A run's first race, which also starts the workers of the kernel to beat. It is not among
    /// the others.
    first_verdict_seconds: f64,
    /// The further time that each winner's promotion took.
    promotion_seconds: Vec<f64>,
    settings_swept: usize,
    /// The whole sweep: building, checking, and every stage of successive halving.
    sweep_seconds: f64,
    settings_per_second: f64,
    environment: Environment,
}

pub async fn execute(args: &Args, globals: &Globals) -> Result<Status, Halt> {
    if args.harness {
        return super::overhead::execute(args.attempts as usize, args.workers.into(), globals)
            .await;
    }
    let mut task = globals.task(&args.task)?;
    if let Some(path) = &args.start {
        task.start = Some(hone_tasks::read::start(path, &task)?);
    }
    let scratch = tempfile::tempdir()?;
    let settings = Settings {
        python: globals.python.clone(),
        placement: globals.place.placement()?,
        rivals: false,
        go_on: true,
        ..Settings::default()
    };
    let progress = Progress::new();
    let on_event = move |event: Event| {
        if let Event::Working(_) = event {
            progress.show(event);
        }
    };
    let watcher = progress::watcher(on_event, None);
    let harness = Harness::create(&Home::new(scratch.path())?, task, settings, watcher).await?;
    let report = measure(&harness, args.verdicts.into()).await?;
    // This clears the status line too.
    drop(harness);
    output::result(globals.json, &report, || report.for_people())?;
    Ok(Status::Done)
}

async fn measure(harness: &Harness, verdicts: usize) -> Result<Report, Halt> {
    let no_knobs = || {
        Error::input("this task has no knobs from which to make new candidates")
            .hint("try `hone bench softmax`")
    };
    let (kernel, space) = tuning::kernel_to_tune(&harness.run)?.ok_or_else(no_knobs)?;
    // A comment that no earlier build had keeps the build cache out of the figures.
    let comment = if kernel.is_python() { "#" } else { "//" };
    let uncached = || {
        let source = format!("{}\n{comment} {}\n", kernel.source(), fresh_seed());
        kernel.with_source(source)
    };

    let mut verdict_seconds = Vec::new();
    let mut promotion_seconds = Vec::new();
    let mut settings = vec![space.current()];
    settings.extend(space.untried(&[], verdicts + 1, &mut rand::rng()));
    for setting in &settings {
        let candidate = uncached().with_setting(setting)?;
        let proposal = Proposal::new(candidate, setting.to_string(), "bench", None);
        let start = Instant::now();
        let settled = hone_agent::submit(harness, &proposal).await?;
        let promotion = settled.second.map(|second| second.seconds);
        promotion_seconds.extend(promotion);
        if settled.first.comparison().is_some() {
            verdict_seconds.push(start.elapsed().as_secs_f64() - promotion.unwrap_or(0.0));
        }
    }
    if verdict_seconds.len() < 2 {
        return Err(
            Error::input("too few settings of this task's kernel are correct")
                .hint("`hone run` shows why")
                .into(),
        );
    }
    let first_verdict_seconds = verdict_seconds.remove(0);
    verdict_seconds.truncate(verdicts);

    let start = Instant::now();
    let settings_swept = tuning::sweep(harness, &uncached(), &space, None, Gate::None)
        .await?
        .swept;
    let sweep_seconds = start.elapsed().as_secs_f64();
    Ok(Report {
        task: harness.run.task.name.clone(),
        workloads: harness
            .run
            .task
            .workloads
            .iter()
            .map(|workload| workload.name.clone())
            .collect(),
        verdict_median_seconds: stats::median(verdict_seconds.iter().copied()),
        verdict_max_seconds: verdict_seconds.iter().copied().fold(0.0, f64::max),
        verdict_seconds,
        first_verdict_seconds,
        promotion_seconds,
        settings_swept,
        sweep_seconds,
        settings_per_second: settings_swept as f64 / sweep_seconds,
        environment: harness.run.judge.site().environment.clone(),
    })
}

impl Report {
    fn for_people(&self) -> String {
        let verdict = format!(
            "{:.2} s median and {:.2} s at most, of {}",
            self.verdict_median_seconds,
            self.verdict_max_seconds,
            text::count(self.verdict_seconds.len(), "new candidate")
        );
        let promotion = match self.promotion_seconds.len() {
            0 => "none won".to_owned(),
            count => {
                let median = stats::median(self.promotion_seconds.iter().copied());
                format!("{median:.2} s more for a winner, the median of {count}")
            }
        };
        let sweep = format!(
            "{:.1} settings a second: {} in {:.1} s",
            self.settings_per_second, self.settings_swept, self.sweep_seconds
        );
        let workloads = self.workloads.join("; ");
        output::fields([
            ("task", format!("{} ({workloads})", self.task)),
            ("device", self.environment.device.name.clone()),
            ("verdict", verdict),
            ("first race", format!("{:.2} s", self.first_verdict_seconds)),
            ("promotion", promotion),
            ("sweep", sweep),
        ])
    }
}
