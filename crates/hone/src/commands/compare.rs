use std::collections::BTreeSet;
use std::path::Path;

use hone_agent::{Event, Halt, Matchup, RivalComparison, done_or_deferred};
use hone_core::rivals::Chosen;
use hone_core::{Environment, Error, Result, text};
use hone_judge::job::{Terms, fresh_seed};
use hone_ledger::{Home, Ledger};
use hone_remote::bundle;
use serde::Serialize;

use super::{Status, program};
use crate::options::Globals;
use crate::output;
use crate::progress::Progress;
use crate::trust::runs;

/// Race runs' best kernels against their baselines and rivals again, or your script with a package
/// and without it. No ledger is written
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hone compare last\n  hone compare --on ssh://other-gpu\n  \
                        hone compare fast -- python serve.py"
)]
pub struct Args {
    /// Runs' ids, or their starts; or before `--`, an exported package [default: the latest run with an optimization, of each task that
    /// has rivals]
    runs: Vec<String>,
    /// Race only these rivals, of those that each run's task has [default: all]
    #[arg(long, value_delimiter = ',', value_name = "NAMES")]
    rivals: Vec<String>,
    #[command(flatten)]
    program: program::Args,
}

#[derive(Serialize)]
struct Report {
    runs: Vec<Compared>,
    /// Of the speed-ups over the best rival, on all workloads alike. There is none if a kernel was
    /// rejected.
    geometric_mean: Option<f64>,
}

#[derive(Serialize)]
struct Compared {
    run: String,
    task: String,
    attempt: u32,
    #[serde(flatten)]
    comparison: RivalComparison,
    environment: Environment,
}

pub async fn execute(args: &Args, globals: &Globals) -> Result<Status, Halt> {
    if !args.program.command.is_empty() {
        return Ok(program::execute(&args.runs, &args.program, globals).await?);
    }
    let home = globals.home()?;
    let ledgers = match &args.runs[..] {
        [] => latest_with_rivals(&home)?,
        named => named
            .iter()
            .map(|run| named_run(&home, run))
            .collect::<Result<_>>()?,
    };
    let bests = ledgers
        .iter()
        .map(best_attempt)
        .collect::<Result<Vec<_>>>()?;
    check_names(&args.rivals, &ledgers)?;
    let chosen = Chosen::by_name(&args.rivals);
    let progress = Progress::new();
    let mut runs = Vec::new();
    let mut deferral = None;
    for (ledger, attempt) in ledgers.iter().zip(bests) {
        match compare(globals, &home, ledger, attempt, chosen, &progress).await {
            Ok(compared) => runs.push(compared),
            // The other runs' races still go into the same bundle.
            Err(halt @ Halt::Deferred(_)) => deferral = Some(halt),
            Err(fault) => return Err(fault),
        }
    }
    drop(progress);
    if let Some(deferral) = deferral {
        return Err(deferral);
    }
    // The next comparison must race again.
    for compared in &runs {
        bundle::discard(&home.outbox(&outbox_name(&compared.run)));
    }

    let is_whole = runs.iter().all(|run| run.comparison.rejection.is_none());
    let matchups = runs.iter().flat_map(|run| &run.comparison.workloads);
    let logs = Vec::from_iter(matchups.map(|matchup| matchup.ratio.speedup.ln()));
    let report = Report {
        runs,
        geometric_mean: is_whole.then(|| (logs.iter().sum::<f64>() / logs.len() as f64).exp()),
    };
    output::result(globals.json, &report, || report.for_people())?;
    Ok(if is_whole {
        Status::Done
    } else {
        Status::Rejected
    })
}

fn named_run(home: &Home, run: &str) -> Result<Ledger> {
    home.ledger(run)
        .map_err(|error| match program::module_in(Path::new(run)) {
            Some(_) => error.hint("to compare this package, add `-- python your_script.py`"),
            None => error,
        })
}

fn latest_with_rivals(home: &Home) -> Result<Vec<Ledger>> {
    let (ledgers, unreadable) = home.ledgers()?;
    for error in unreadable {
        output::warn(&error.message);
    }
    let mut by_task = std::collections::BTreeMap::new();
    for ledger in ledgers {
        let record = ledger.record()?;
        if record.optimizations > 0 && !ledger.task()?.rivals.is_empty() {
            by_task.insert((record.task, record.target.to_string()), ledger);
        }
    }
    if by_task.is_empty() {
        return Err(Error::input(format!(
            "no run in {} has both rivals and an optimization",
            home.path().display()
        ))
        .hint("name a run, to race its best kernel against its baseline"));
    }
    Ok(by_task.into_values().collect())
}

/// Refuses a rival that none of the runs has.
fn check_names(names: &[String], ledgers: &[Ledger]) -> Result<()> {
    let mut known = BTreeSet::new();
    for ledger in ledgers {
        known.extend(ledger.task()?.rivals.into_iter().map(|rival| rival.name));
    }
    match names.iter().find(|name| !known.contains(*name)) {
        Some(name) => Err(text::unknown("rival", name, known)),
        None => Ok(()),
    }
}

fn best_attempt(ledger: &Ledger) -> Result<u32> {
    let run = ledger.record()?.run;
    let none = || {
        Error::input(format!("nothing in {run} has beaten its baseline"))
            .hint("`hone ledger runs` lists the others")
    };
    ledger
        .optimizations()?
        .pop()
        .map(|best| best.attempt)
        .ok_or_else(none)
}

fn outbox_name(run: &str) -> String {
    format!("compare-{run}")
}

async fn compare(
    globals: &Globals,
    home: &Home,
    ledger: &Ledger,
    attempt: u32,
    chosen: Chosen<'_>,
    progress: &Progress,
) -> Result<Compared, Halt> {
    let record = ledger.record()?;
    let settings = runs::settings_of(globals, ledger)?;
    let seed = fresh_seed();
    let kernel = home.version(ledger, attempt)?.candidate;
    progress.show(Event::Working(format!(
        "{}: checking the task",
        record.task
    )));
    let terms = Terms {
        limits: settings.limits,
        stack: hone_core::Stack::of(&kernel).ok(),
        seed,
        ..Terms::default()
    };
    let task = ledger.task()?;
    let pins = ledger.pins(attempt)?;
    let prefetch = RivalComparison::prefetch(&task, &kernel, pins.as_ref(), chosen, seed);
    let owner = outbox_name(&record.run);
    let (judge, _) = globals.judge_for(&owner, task, terms, prefetch).await?;
    let judge = done_or_deferred(judge)?;
    let on_event = |event: Event| progress.show(event);
    let comparison =
        RivalComparison::measure(&judge, &kernel, pins.as_ref(), chosen, seed, on_event).await?;
    Ok(Compared {
        run: record.run,
        task: record.task,
        attempt,
        comparison,
        environment: judge.site().environment.clone(),
    })
}

impl Report {
    fn for_people(&self) -> String {
        let mut rows = Vec::new();
        let mut notes = Vec::new();
        let mut devices = Vec::new();
        for run in &self.runs {
            let task = &run.task;
            for matchup in &run.comparison.workloads {
                rows.push(row(task, matchup));
            }
            if let Some(why) = &run.comparison.rejection {
                notes.push(format!("{task}: its kernel is rejected here ({why})"));
            }
            for why in &run.comparison.out {
                notes.push(format!("{task}: {why}"));
            }
            devices.push(run.environment.device.name.as_str());
        }
        devices.dedup();
        let mut fields = Vec::new();
        if let Some(mean) = self.geometric_mean {
            fields.push(("overall", format!("{mean:.2}x, as a geometric mean")));
        }
        fields.push(("on", devices.join(", ")));
        let header = [
            "task",
            "workload",
            "kernel",
            "best rival",
            "speed-up (99.9% interval)",
            "floor",
        ];
        output::table(&header, rows) + "\n" + &output::fields(fields) + &output::notes(&notes)
    }
}

fn row(task: &str, matchup: &Matchup) -> [String; 6] {
    let rival_time = text::duration(matchup.rival_seconds);
    [
        task.to_owned(),
        matchup.name.clone(),
        text::duration(matchup.seconds),
        format!("{rival_time} ({})", matchup.rival),
        matchup.ratio.to_string(),
        matchup.floor.map(text::duration).unwrap_or_default(),
    ]
}
