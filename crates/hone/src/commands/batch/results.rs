//! How each task of a folder ended, and the table of them all.

use hone_agent::{Ended, Halt, Summary};
use hone_core::{Blame, Error, Result, text};
use hone_ledger::Ending;
use serde::Serialize;

use crate::commands::allotment::{Item, Portion};
use crate::commands::{Status, amdahl, over_rival};
use crate::options::Globals;
use crate::output;

/// The speed-ups at which KernelBench's `fast_p` is given.
const THRESHOLDS: [f64; 4] = [1.0, 1.1, 1.5, 2.0];

#[derive(Default, Serialize)]
pub struct Entry {
    pub path: String,
    /// In a scan, its region's share of the program's time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share: Option<f64>,
    /// In a scan with a cap on time, the seconds that it was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allotted_seconds: Option<f64>,
    #[serde(flatten)]
    pub summary: Option<Summary>,
    pub error: Option<String>,
    #[serde(skip)]
    pub blame: Option<Blame>,
    #[serde(skip)]
    pub is_waiting: bool,
}

impl Entry {
    fn confirmed_speedup(&self) -> Option<f64> {
        self.summary
            .as_ref()
            .filter(|summary| summary.confirmed)?
            .speedup
    }

    /// Where no rival raced, the baseline is the best that the user has.
    fn confirmed_over_rival(&self) -> Option<f64> {
        let speedup = self.confirmed_speedup()?;
        let over_rival = self.summary.as_ref()?.over_rival.as_ref();
        Some(over_rival.map_or(speedup, |it| it.ratio.speedup))
    }

    pub fn is_paused(&self) -> bool {
        let stopped = self.summary.as_ref().and_then(|it| it.record.stopped);
        self.is_waiting || matches!(stopped, Some(Ending::Planned | Ending::Manual))
    }

    /// Its run, if that is open for kernels and has been given none.
    fn untried_run(&self) -> Option<&str> {
        let summary = self.summary.as_ref()?;
        let is_untried =
            summary.record.stopped == Some(Ending::Manual) && summary.record.attempts == 0;
        is_untried.then_some(&summary.record.run)
    }

    pub fn ran_out_of_time(&self) -> bool {
        let stopped = self.summary.as_ref().and_then(|it| it.record.stopped);
        stopped == Some(Ending::Time)
    }

    /// Takes the `result` of resuming its run with `portion`.
    pub fn go_on(&mut self, result: Result<Ended, Halt>, portion: Portion) {
        let later = Self::report(self.path.clone(), result);
        let more = portion.time.unwrap_or_default().as_secs_f64();
        *self = Self {
            share: self.share,
            allotted_seconds: self.allotted_seconds.map(|seconds| seconds + more),
            summary: later.summary.or(self.summary.take()),
            ..later
        };
    }

    pub fn not_started(item: &Item) -> Self {
        Self {
            path: item.path.display().to_string(),
            share: item.share,
            allotted_seconds: Some(0.0),
            error: Some("not started: the time went to the tasks above".into()),
            ..Self::default()
        }
    }

    fn row(&self) -> [String; 5] {
        let Some(summary) = &self.summary else {
            let error = text::first_line(self.error.as_deref().unwrap_or_default());
            let error = text::clip(error, 80).into_owned();
            let blank = String::new;
            return [self.path.clone(), blank(), blank(), error, blank()];
        };
        let stopped = summary.record.stopped.map(|ending| ending.to_string());
        [
            self.path.clone(),
            over_rival::cell(summary),
            format!("{:.2}x", summary.speedup.unwrap_or(1.0)),
            stopped.unwrap_or_default(),
            summary.record.run.clone(),
        ]
    }

    /// Prints the task's error or deferral, if it has one.
    pub fn report(path: String, result: Result<Ended, Halt>) -> Self {
        let (summary, halt) = match result {
            Ok(ended) => (Some(ended.summary), ended.fault.map(Halt::Fault)),
            Err(halt) => (None, Some(halt)),
        };
        let stopped = summary.as_ref().and_then(|summary| summary.record.stopped);
        let mut entry = Self {
            path,
            summary,
            is_waiting: stopped == Some(Ending::Waiting),
            ..Self::default()
        };
        match halt {
            Some(Halt::Fault(error)) => {
                output::error(&error.clone().at(&entry.path), false);
                entry.blame = Some(error.blame);
                entry.error = Some(error.message);
            }
            Some(Halt::Deferred(mut deferral)) => {
                entry.is_waiting = true;
                entry.error = Some(deferral.message.clone());
                deferral.message = format!("{}: {}", entry.path, deferral.message);
                output::deferral(&deferral, false);
            }
            None => {}
        }
        entry
    }
}

pub fn print_report(entries: &[Entry], tasks: usize, globals: &Globals) -> Result<()> {
    let mut fast_p = serde_json::Map::new();
    let mut shares = Vec::new();
    for p in THRESHOLDS {
        // Tasks that failed or were not reached count as not faster.
        let speedups = entries.iter().filter_map(Entry::confirmed_speedup);
        let share = speedups.filter(|speedup| *speedup > p).count() as f64 / tasks as f64;
        fast_p.insert(format!("{p:?}"), share.into());
        shares.push(format!("{:.0}% above {p:?}x", 100.0 * share));
    }
    let mut report = serde_json::json!({ "tasks": tasks, "runs": entries, "fast_p": fast_p });
    let mut prediction = String::new();
    if entries.iter().any(|entry| entry.share.is_some()) {
        let predicted = |speedup: fn(&Entry) -> Option<f64>| {
            amdahl::speedup(entries.iter().filter_map(|it| it.share.zip(speedup(it))))
        };
        let over_baselines = predicted(Entry::confirmed_speedup);
        let over_rivals = predicted(Entry::confirmed_over_rival);
        report["predicted"] = over_baselines.into();
        report["predicted_over_rivals"] = over_rivals.into();
        prediction = format!(
            "\npredicted for the program: {over_baselines:.2}x over the baselines, \
             {over_rivals:.2}x over the best rivals"
        );
    }
    output::result(globals.json, &report, || {
        let untried: Option<Vec<&str>> = entries.iter().map(Entry::untried_run).collect();
        // Runs that have only been opened have no results to sum up.
        if let Some(runs) = untried {
            let rows = entries.iter().zip(runs);
            let rows = rows.map(|(entry, run)| [entry.path.clone(), format!("hone next {run}")]);
            return format!("\n{}", output::table(&["task", "next"], rows));
        }
        let header = ["task", "over best rival", "over baseline", "stopped", "run"];
        let table = output::table(&header, entries.iter().map(Entry::row));
        let tasks = text::count(tasks, "task");
        let summaries = entries.iter().filter_map(|entry| entry.summary.as_ref());
        let footnotes = String::from_iter(summaries.map(over_rival::footnotes));
        format!(
            "\n{table}{footnotes}\nfast_p over {tasks}: {}{prediction}",
            shares.join(", ")
        )
    })
}

/// Waiting goes first, since the command is then to be given again.
pub fn status(entries: &[Entry], tasks: usize) -> Status {
    let blames = Vec::from_iter(entries.iter().filter_map(|entry| entry.blame));
    if entries.iter().any(|entry| entry.is_waiting) {
        return Status::Waiting;
    }
    if blames.is_empty() {
        return Status::Done;
    }
    let message = format!("{} of {} failed", blames.len(), text::count(tasks, "task"));
    let error = if blames.contains(&Blame::Machine) {
        Error::machine(message)
    } else {
        Error::input(message)
    };
    Status::Failed(error.hint("each one's error is above"))
}
