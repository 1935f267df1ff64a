//! `hone bench --harness`: what hone itself costs, with stand-ins in place of devices and models.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hone_agent::{Budget, Event, Halt, Settings};
use hone_core::{Result, Target, Task, stats, text};
use hone_judge::job::Terms;
use hone_ledger::Home;
use hone_remote::{Judge, Place, Placement, StandIns, Venue, stand_in};
use serde::Serialize;

use super::Status;
use crate::options::Globals;
use crate::output;
use crate::progress::{self, Progress};

const VERDICT: Duration = Duration::from_secs(1);
const ATTEMPTS_EACH: usize = 20;

#[derive(Serialize)]
struct Report {
    costs: Vec<Cost>,
    workers: usize,
    attempts_per_second: f64,
    share_of_linear: f64,
    peak_bytes: Option<u64>,
}

/// The time per attempt, over the last tenth of the first `attempts`.
#[derive(Serialize)]
struct Cost {
    attempts: usize,
    median_seconds: f64,
    mean_seconds: f64,
}

impl Cost {
    fn of(times: &[Instant]) -> Self {
        let attempts = times.len();
        let pairs = times[attempts * 9 / 10 - 1..].windows(2);
        let gaps = Vec::from_iter(pairs.map(|pair| (pair[1] - pair[0]).as_secs_f64()));
        Self {
            attempts,
            median_seconds: stats::median(gaps.iter().copied()),
            mean_seconds: gaps.iter().sum::<f64>() / gaps.len() as f64,
        }
    }
}

pub async fn execute(attempts: usize, workers: usize, globals: &Globals) -> Result<Status, Halt> {
    // In the home, so that it is that file system which is measured.
    let scratch = tempfile::Builder::new()
        .prefix(".hone-bench")
        .tempdir_in(globals.home()?.path())?;
    let task = hone_tasks::read::task("softmax", Some(Target::Cpu), false)?;
    let recording = scratch.path().join("recording");
    let judge = Judge::open(task.clone(), Terms::default(), Venue::default()).await?;
    stand_in::record(&judge, &recording).await?;
    drop(judge);
    let stand_ins = |count, delay| StandIns {
        count,
        delay,
        recording: recording.clone(),
    };

    let instant = stand_ins(1, Duration::ZERO);
    let alone = attempt_times(&task, scratch.path(), instant, attempts).await?;
    let checkpoints = std::iter::successors(Some(1000), |count| Some(count * 10))
        .take_while(|count| *count < attempts)
        .chain([attempts]);
    let costs = checkpoints.map(|count| Cost::of(&alone[..count])).collect();

    let slow = stand_ins(workers, VERDICT);
    let together = attempt_times(&task, scratch.path(), slow, ATTEMPTS_EACH * workers).await?;
    // Whole waves, from when every worker has been started until the rounds run out.
    let steady = &together[3 * workers..=(ATTEMPTS_EACH - 2) * workers];
    let attempts_per_second =
        (steady.len() - 1) as f64 / (steady[steady.len() - 1] - steady[0]).as_secs_f64();
    let share_of_linear = attempts_per_second * VERDICT.as_secs_f64() / workers as f64;
    let report = Report {
        costs,
        workers,
        attempts_per_second,
        share_of_linear,
        peak_bytes: peak_bytes(),
    };
    output::result(globals.json, &report, || report.for_people())?;
    Ok(Status::Done)
}

/// Makes a run, and returns when each of its attempts was recorded in the ledger.
async fn attempt_times(
    task: &Task,
    home: &Path,
    stand_ins: StandIns,
    attempts: usize,
) -> Result<Vec<Instant>, Halt> {
    let settings = Settings {
        parallel: Some(stand_ins.count as u32),
        budget: Budget {
            rounds: Some(attempts as u32),
            ..Budget::default()
        },
        placement: Placement {
            on: vec![Place::StandIns(stand_ins)],
            ..Placement::default()
        },
        ..Settings::default()
    };
    let times = Rc::new(RefCell::new(Vec::new()));
    let recorded = Rc::clone(&times);
    let progress = Progress::new();
    let on_event = move |event: Event| {
        if let Event::Attempt(attempt) = event {
            recorded.borrow_mut().push(Instant::now());
            progress.show(Event::Working(format!(
                "attempt {} of {attempts}",
                attempt.attempt
            )));
        }
    };
    let watcher = progress::watcher(on_event, None);
    hone_agent::run_with_stand_in(&Home::new(home)?, task.clone(), settings, watcher).await?;
    Ok(times.take())
}

fn peak_bytes() -> Option<u64> {
    let kibibytes = procfs::process::Process::myself()
        .ok()?
        .status()
        .ok()?
        .vmhwm?;
    Some(kibibytes << 10)
}

impl Report {
    fn for_people(&self) -> String {
        let header = ["after attempts", "each costs (median)", "(mean)"];
        let rows = self.costs.iter().map(|cost| {
            [
                cost.attempts.to_string(),
                text::duration(cost.median_seconds),
                text::duration(cost.mean_seconds),
            ]
        });
        let throughput = format!(
            "{:.1} attempts a second on {} workers that take 1 s: {:.0}% of linear",
            self.attempts_per_second,
            self.workers,
            100.0 * self.share_of_linear
        );
        let memory = match self.peak_bytes {
            Some(bytes) => format!("{} at most", text::size(bytes)),
            None => String::new(),
        };
        let fields = output::fields([("throughput", throughput), ("memory", memory)]);
        output::table(&header, rows) + "\n" + &fields
    }
}
