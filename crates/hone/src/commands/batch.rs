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

use super::Status;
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

    /// Sets aside an even share of what is left of the caps for the present task.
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

    /// What tells its lines of progress from the others'.
    pub fn label(&self, task: &Task) -> String {
        if self.lanes > 1 {
            format!("[{}] ", output::harmless(&text::gist(&task.name, 24)))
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
    let usual = || {
        if placement.is_local() {
            hone_tasks::read::default_target()
        } else {
            Target::Cuda
        }
    };
    let mut lanes = placement.lanes(globals.target.unwrap_or_else(usual));
    lanes.truncate(tasks.len());
    let (count, queue) = (
        lanes.len(),
        RefCell::new(
            tasks
                .iter()
                .map(|path| path.display().to_string())
                .enumerate(),
        ),
    );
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
    let entries = BTreeMap::from_iter(
        join_all(lanes.into_iter().map(work))
            .await
            .into_iter()
            .flatten(),
    );
    let entries = Vec::from_iter(entries.into_values());
    // The share of all the tasks, those that failed or were not reached too, with a confirmed
    // speed-up above p.
    let speedups = entries.iter().filter_map(|entry| {
        entry
            .summary
            .as_ref()
            .filter(|summary| summary.confirmed)?
            .speedup
    });
    let fast_p = THRESHOLDS.map(|p| {
        (
            format!("{p:?}"),
            speedups.clone().filter(|speedup| *speedup > p).count() as f64 / tasks.len() as f64,
        )
    });
    let report = serde_json::json!({ "tasks": tasks.len(), "runs": entries, "fast_p": serde_json::Value::from_iter(fast_p.clone()) });
    output::result(globals, &report, || {
        let row = |Entry {
                       path,
                       summary,
                       error,
                       ..
                   }: &Entry| match summary {
            Some(Summary {
                speedup, record, ..
            }) => [
                path.clone(),
                format!("{:.2}x", speedup.unwrap_or(1.0)),
                record
                    .stopped
                    .map(|ending| ending.to_string())
                    .unwrap_or_default(),
                record.run.clone(),
            ],
            None => [
                path.clone(),
                String::new(),
                text::clip(text::first_line(error.as_deref().unwrap_or_default()), 80).into_owned(),
                String::new(),
            ],
        };
        let shares = text::join(
            fast_p
                .iter()
                .map(|(p, share)| format!("{:.0}% above {p}x", 100.0 * share)),
            ", ",
        );
        let table = output::table(
            &["task", "speed-up", "stopped", "run"],
            entries.iter().map(row),
        );
        format!(
            "\n{table}\nfast_p over {}: {shares}",
            text::count(tasks.len(), "task")
        )
    })?;
    Ok(status(&entries, tasks.len()))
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
