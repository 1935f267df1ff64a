//! `hone run` on a folder of tasks.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use futures_util::future::join_all;
use hone_agent::{Budget, Ended, Halt, Summary};
use hone_core::{Blame, Error, Result, Target, Task, text};
use hone_ledger::{Cost, Ending};
use hone_remote::Placement;
use serde::Serialize;
use tokio::sync::watch;

use super::{Status, over_rival};
use crate::options::Globals;
use crate::output;

/// The speed-ups at which KernelBench's `fast_p` is given.
const THRESHOLDS: [f64; 4] = [1.0, 1.1, 1.5, 2.0];

/// One device or allocation, on which tasks run one after another.
pub struct Lane {
    pub placement: Placement,
    lanes: usize,
    /// The tasks that have not begun, this lane's present one among them.
    tasks_left: usize,
    /// What the tasks that have ended spent, and all that those still running may spend. The lanes
    /// share it.
    committed: Rc<Cell<Spend>>,
    /// The present task's part of that.
    share: Cell<Spend>,
}

#[derive(Clone, Copy, Default)]
struct Spend {
    usd: f64,
    tokens: u64,
}

impl Lane {
    pub fn only(placement: Placement) -> Self {
        Self {
            placement,
            lanes: 1,
            tasks_left: 1,
            committed: Rc::default(),
            share: Cell::default(),
        }
    }

    /// Reserves an even share of what is left of the caps for the present task.
    pub fn take_share(&self, budget: Budget) -> Budget {
        let committed = self.committed.get();
        let usd = budget
            .usd
            .map(|cap| (cap - committed.usd).max(0.0) / self.tasks_left as f64);
        let tokens = budget
            .tokens
            .map(|cap| cap.saturating_sub(committed.tokens) / self.tasks_left as u64);
        self.commit(Spend {
            usd: usd.unwrap_or(0.0),
            tokens: tokens.unwrap_or(0),
        });
        Budget {
            usd,
            tokens,
            ..budget
        }
    }

    /// Leaves what the present task has not spent to those that follow.
    fn settle(&self, cost: Option<Cost>) {
        self.commit(cost.map_or_else(Spend::default, |cost| Spend {
            usd: cost.usd.unwrap_or(self.share.get().usd),
            tokens: cost.input_tokens + cost.output_tokens,
        }));
        self.share.take();
    }

    fn commit(&self, share: Spend) {
        let before = self.share.replace(share);
        self.committed.update(|all| Spend {
            usd: all.usd - before.usd + share.usd,
            tokens: all.tokens - before.tokens + share.tokens,
        });
    }

    /// The prefix that tells this lane's lines of progress from the others'.
    pub fn label(&self, task: &Task) -> String {
        if self.lanes > 1 {
            format!("[{}] ", output::sanitized(&text::gist(&task.name, 24)))
        } else {
            String::new()
        }
    }
}

#[derive(Serialize)]
struct Entry {
    path: String,
    #[serde(flatten)]
    summary: Option<Summary>,
    error: Option<String>,
    #[serde(skip)]
    blame: Option<Blame>,
    #[serde(skip)]
    is_waiting: bool,
}

impl Entry {
    fn confirmed_speedup(&self) -> Option<f64> {
        self.summary
            .as_ref()
            .filter(|summary| summary.confirmed)?
            .speedup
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
    fn report(path: String, result: Result<Ended, Halt>) -> Self {
        let (summary, halt) = match result {
            Ok(ended) => (Some(ended.summary), ended.fault.map(Halt::Fault)),
            Err(halt) => (None, Some(halt)),
        };
        let stopped = summary.as_ref().and_then(|summary| summary.record.stopped);
        let mut entry = Self {
            path,
            summary,
            error: None,
            blame: None,
            is_waiting: stopped == Some(Ending::Waiting),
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

/// One task's failure does not stop the others, and is the command's failure once they are done.
pub async fn run_all(
    tasks: &[PathBuf],
    placement: &Placement,
    globals: &Globals,
    interrupt: &watch::Receiver<bool>,
    run: impl AsyncFn(&str, &Lane) -> Result<Ended, Halt>,
) -> Result<Status> {
    let target = match globals.target {
        Some(target) => target,
        None if placement.is_local() => hone_tasks::read::default_target(),
        None => Target::Cuda,
    };
    let mut lanes = placement.lanes(target);
    lanes.truncate(tasks.len());
    let count = lanes.len();
    let paths = tasks.iter().map(|path| path.display().to_string());
    let queue = RefCell::new(paths.enumerate());
    let committed = Rc::default();
    let work = async |placement| {
        let mut lane = Lane {
            lanes: count,
            committed: Rc::clone(&committed),
            ..Lane::only(placement)
        };
        let mut entries = Vec::new();
        let next = || queue.borrow_mut().next();
        while let Some((place, path)) = next() {
            lane.tasks_left = tasks.len() - place;
            let result = run(&path, &lane).await;
            // Without bundles, a job is deferred only when the wait for a machine is given up.
            let has_given_up =
                matches!(result, Err(Halt::Deferred(_))) && !lane.placement.is_bundle();
            let entry = Entry::report(path, result);
            lane.settle(entry.summary.as_ref().map(|summary| summary.cost));
            entries.push((place, entry));
            if has_given_up || *interrupt.borrow() {
                break;
            }
        }
        entries
    };
    let by_lane = join_all(lanes.into_iter().map(work)).await;
    let by_place = BTreeMap::from_iter(by_lane.into_iter().flatten());
    let entries = Vec::from_iter(by_place.into_values());
    print_report(&entries, tasks.len(), globals)?;
    Ok(status(&entries, tasks.len()))
}

fn print_report(entries: &[Entry], tasks: usize, globals: &Globals) -> Result<()> {
    let mut fast_p = serde_json::Map::new();
    let mut shares = Vec::new();
    for p in THRESHOLDS {
        // Tasks that failed or were not reached count as not faster.
        let speedups = entries.iter().filter_map(Entry::confirmed_speedup);
        let share = speedups.filter(|speedup| *speedup > p).count() as f64 / tasks as f64;
        fast_p.insert(format!("{p:?}"), share.into());
        shares.push(format!("{:.0}% above {p:?}x", 100.0 * share));
    }
    let report = serde_json::json!({ "tasks": tasks, "runs": entries, "fast_p": fast_p });
    output::result(globals.json, &report, || {
        let header = ["task", "over best rival", "over baseline", "stopped", "run"];
        let table = output::table(&header, entries.iter().map(Entry::row));
        let tasks = text::count(tasks, "task");
        let summaries = entries.iter().filter_map(|entry| entry.summary.as_ref());
        let footnotes = String::from_iter(summaries.map(over_rival::footnotes));
        format!(
            "\n{table}{footnotes}\nfast_p over {tasks}: {}",
            shares.join(", ")
        )
    })
}

/// Waiting goes first, since the command is then to be given again.
fn status(entries: &[Entry], tasks: usize) -> Status {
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
