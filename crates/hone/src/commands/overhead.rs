//! `hone bench --harness`: what hone itself costs, with stand-ins in place of devices and models.

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use hone_agent::{Budget, Event, Halt, Settings};
use hone_core::{Result, Target, Task, stats};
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

/// Over the last tenth of so many attempts.
#[derive(Serialize)]
struct Cost {
    attempts: usize,
    median_seconds: f64,
    mean_seconds: f64,
}

pub async fn execute(attempts: usize, workers: usize, globals: &Globals) -> Result<Status, Halt> {
    // In the home, so that it is that file system which is measured.
    let scratch = tempfile::Builder::new()
        .prefix(".hone-bench")
        .tempdir_in(globals.home()?.path())?;
    let (task, recording) = (
        hone_tasks::read::task("softmax", Some(Target::Cpu), false)?,
        scratch.path().join("recording"),
    );
    stand_in::record(
        &Judge::open(task.clone(), Terms::default(), Venue::default()).await?,
        &recording,
    )
    .await?;
    let stand_ins = |count, delay| StandIns {
        count,
        delay,
        recording: recording.clone(),
    };

    let alone = settled_at(
        &task,
        scratch.path(),
        stand_ins(1, Duration::ZERO),
        attempts,
    )
    .await?;
    let marks = std::iter::successors(Some(1000), |mark| Some(mark * 10))
        .take_while(|mark| *mark < attempts)
        .chain([attempts]);
    let cost = |attempts: usize| {
        let gaps = Vec::from_iter(
            alone[attempts * 9 / 10 - 1..attempts]
                .windows(2)
                .map(|pair| (pair[1] - pair[0]).as_secs_f64()),
        );
        Cost {
            attempts,
            median_seconds: stats::median(gaps.iter().copied()),
            mean_seconds: gaps.iter().sum::<f64>() / gaps.len() as f64,
        }
    };
    let costs = marks.map(cost).collect();

    let together = settled_at(
        &task,
        scratch.path(),
        stand_ins(workers, VERDICT),
        ATTEMPTS_EACH * workers,
    )
    .await?;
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
    output::result(globals, &report, || report.for_people())?;
    Ok(Status::Done)
}

/// When each of a run's attempts came to stand in its ledger.
async fn settled_at(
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
    hone_agent::run_with_stand_in(
        &Home::new(home)?,
        task.clone(),
        settings,
        progress::watcher(on_event, None),
    )
    .await?;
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
        let row = |cost: &Cost| {
            let [median, mean] =
                [cost.median_seconds, cost.mean_seconds].map(hone_core::text::duration);
            [cost.attempts.to_string(), median, mean]
        };
        let Self {
            workers,
            attempts_per_second: rate,
            share_of_linear: share,
            ..
        } = self;
        let fields = [
            (
                "throughput",
                format!(
                    "{rate:.1} attempts a second on {workers} workers that take 1 s: {:.0}% of \
                     linear",
                    100.0 * share
                ),
            ),
            (
                "memory",
                self.peak_bytes
                    .map(|bytes| format!("{} at most", hone_core::text::size(bytes)))
                    .unwrap_or_default(),
            ),
        ];
        format!(
            "{}\n{}",
            output::table(
                &["after attempts", "each costs (median)", "(mean)"],
                self.costs.iter().map(row)
            ),
            output::fields(fields)
        )
    }
}
