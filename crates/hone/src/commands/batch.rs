//! `hone run` on a folder of tasks.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use hone_agent::{Budget, Ended, Halt, Summary};
use hone_core::{Blame, Error, Result, Target, Task, text};
use hone_ledger::{Cost, Ending};
use hone_remote::Placement;
use serde::Serialize;
use tokio::sync::watch;

use super::allotment::{Item, Portion, SharedTime};
use super::{Status, amdahl, over_rival};
use crate::options::Globals;
use crate::{output, progress};

/// The speed-ups at which KernelBench's `fast_p` is given.
const THRESHOLDS: [f64; 4] = [1.0, 1.1, 1.5, 2.0];

/// One device or allocation, on which tasks run one after another.
pub struct Lane {
    pub placement: Placement,
    lanes: usize,
    /// What the present task may use of what is left.
    portion: Portion,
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
            portion: Portion::WHOLE,
            committed: Rc::default(),
            share: Cell::default(),
        }
    }

    /// Reserves the present task's portion of what is left of the caps.
    pub fn take_share(&self, budget: Budget) -> Budget {
        let committed = self.committed.get();
        let Portion { divisor, time } = self.portion;
        let usd = budget
            .usd
            .map(|cap| (cap - committed.usd).max(0.0) / divisor);
        let tokens = budget
            .tokens
            .map(|cap| (cap.saturating_sub(committed.tokens) as f64 / divisor) as u64);
        self.commit(Spend {
            usd: usd.unwrap_or(0.0),
            tokens: tokens.unwrap_or(0),
        });
        Budget {
            usd,
            tokens,
            time: time.or(budget.time),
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

    /// A run that has only paused may yet spend all of its share.
    fn keep_share(&self) {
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

#[derive(Default, Serialize)]
struct Entry {
    path: String,
    /// In a scan, its region's share of the program's time.
    #[serde(skip_serializing_if = "Option::is_none")]
    share: Option<f64>,
    /// In a scan with a cap on time, the seconds that it was given.
    #[serde(skip_serializing_if = "Option::is_none")]
    allotted_seconds: Option<f64>,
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

    /// Where no rival raced, the baseline is the best that the user has.
    fn confirmed_over_rival(&self) -> Option<f64> {
        let speedup = self.confirmed_speedup()?;
        let over_rival = self.summary.as_ref()?.over_rival.as_ref();
        Some(over_rival.map_or(speedup, |it| it.ratio.speedup))
    }

    fn is_paused(&self) -> bool {
        let stopped = self.summary.as_ref().and_then(|it| it.record.stopped);
        self.is_waiting || matches!(stopped, Some(Ending::Planned | Ending::Manual))
    }

    fn ran_out_of_time(&self) -> bool {
        let stopped = self.summary.as_ref().and_then(|it| it.record.stopped);
        stopped == Some(Ending::Time)
    }

    /// Takes the `result` of resuming its run with `portion`.
    fn go_on(&mut self, result: Result<Ended, Halt>, portion: Portion) {
        let later = Self::report(self.path.clone(), result);
        let more = portion.time.unwrap_or_default().as_secs_f64();
        *self = Self {
            share: self.share,
            allotted_seconds: self.allotted_seconds.map(|seconds| seconds + more),
            summary: later.summary.or(self.summary.take()),
            ..later
        };
    }

    fn not_started(item: &Item) -> Self {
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
    fn report(path: String, result: Result<Ended, Halt>) -> Self {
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

/// One task's failure does not stop the others, and is the command's failure once they are done.
/// `time` is for all of a scan's tasks together, and for each task of any other folder.
pub async fn run_all(
    tasks: &[Item],
    time: Option<Duration>,
    placement: &Placement,
    globals: &Globals,
    interrupt: &watch::Receiver<bool>,
    run: impl AsyncFn(&str, &Lane, Option<&Summary>) -> Result<Ended, Halt>,
) -> Result<Status> {
    let target = match globals.target {
        Some(target) => target,
        None if placement.is_local() => hone_tasks::read::default_target(),
        None => Target::Cuda,
    };
    let mut lanes = placement.lanes(target);
    lanes.truncate(tasks.len());
    let count = lanes.len();
    let queue = RefCell::new(tasks.iter().enumerate());
    let weights = Vec::from_iter(tasks.iter().map(|item| item.weight));
    let is_scan = tasks.iter().any(|item| item.share.is_some());
    let started = Instant::now();
    let kept_for_paused = Cell::new(Duration::ZERO);
    let shared_time = || {
        let limit = time.filter(|_| is_scan)?;
        let left = limit.saturating_sub(started.elapsed() + kept_for_paused.get());
        Some(SharedTime { limit, left })
    };
    let committed = Rc::default();
    let work = async |placement| {
        let mut lane = Lane {
            lanes: count,
            committed: Rc::clone(&committed),
            ..Lane::only(placement)
        };
        let mut entries = Vec::new();
        let next = || queue.borrow_mut().next();
        while let Some((place, item)) = next() {
            let Some(portion) = Portion::of_next(&weights[place..], shared_time(), count) else {
                entries.push((place, Entry::not_started(item)));
                continue;
            };
            lane.portion = portion;
            let path = item.path.display().to_string();
            announce(&path, portion);
            let result = run(&path, &lane, None).await;
            // Without bundles, a job is deferred only when the wait for a machine is given up.
            let has_given_up =
                matches!(result, Err(Halt::Deferred(_))) && !lane.placement.is_bundle();
            let entry = Entry {
                share: item.share,
                allotted_seconds: portion.time.map(|time| time.as_secs_f64()),
                ..Entry::report(path, result)
            };
            if entry.is_paused() {
                lane.keep_share();
                let time = portion.time.unwrap_or_default() / count as u32;
                kept_for_paused.update(|kept| kept + time);
            } else {
                lane.settle(entry.summary.as_ref().map(|summary| summary.cost));
            }
            entries.push((place, entry));
            if has_given_up || *interrupt.borrow() {
                break;
            }
        }
        entries
    };
    let by_lane = join_all(lanes.iter().cloned().map(work)).await;
    let by_place = BTreeMap::from_iter(by_lane.into_iter().flatten());
    let mut entries = Vec::from_iter(by_place.into_values());

    // What the last tasks have left goes to the best one that was cut short.
    let is_over = *interrupt.borrow() || entries.iter().any(|entry| entry.is_waiting);
    let rest = shared_time().and_then(|time| Portion::of_next(&[1.0], Some(time), 1));
    let cut_short = entries.iter_mut().find(|entry| entry.ran_out_of_time());
    if let (false, Some(portion), Some(entry)) = (is_over, rest, cut_short) {
        let lane = Lane {
            portion,
            committed: Rc::clone(&committed),
            ..Lane::only(lanes[0].clone())
        };
        announce(&entry.path, portion);
        let result = run(&entry.path, &lane, entry.summary.as_ref()).await;
        entry.go_on(result, portion);
    }
    print_report(&entries, tasks.len(), globals)?;
    Ok(status(&entries, tasks.len()))
}

fn announce(path: &str, portion: Portion) {
    if let Some(time) = portion.time {
        let time = humantime::format_duration(Duration::from_secs(time.as_secs().max(1)));
        progress::log(&format!("{path} gets {time}"));
    }
}

/// A run's caps on dollars and tokens count what it has `spent` before it is resumed.
pub fn on_top_of(spent: Cost, more: Budget) -> Budget {
    let tokens = spent.input_tokens + spent.output_tokens;
    Budget {
        usd: more.usd.map(|usd| usd + spent.usd.unwrap_or(0.0)),
        tokens: more.tokens.map(|more| more.saturating_add(tokens)),
        ..more
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_that_pause_are_never_promised_more_than_the_cap_together() {
        let caps = Budget {
            usd: Some(30.0),
            ..Budget::default()
        };
        let mut lane = Lane::only(Placement::default());
        let shares = [3.0, 2.0, 1.0].map(|tasks_left| {
            lane.portion.divisor = tasks_left;
            let share = lane.take_share(caps);
            lane.keep_share();
            share.usd
        });
        assert_eq!(shares, [Some(10.0); 3]);
    }

    #[test]
    fn a_resumed_run_gets_what_is_left_and_no_more() {
        let caps = Budget {
            usd: Some(20.0),
            tokens: Some(1000),
            ..Budget::default()
        };
        let mut lane = Lane::only(Placement::default());
        lane.portion.divisor = 4.0;
        assert_eq!(lane.take_share(caps).usd, Some(5.0));
        let spent = Cost {
            usd: Some(3.0),
            input_tokens: 100,
            ..Cost::default()
        };
        lane.settle(Some(spent));
        lane.portion = Portion::WHOLE;
        let rest = lane.take_share(caps);
        assert_eq!(rest.usd, Some(17.0));
        let resumed = on_top_of(spent, rest);
        assert_eq!((resumed.usd, resumed.tokens), (Some(20.0), Some(1000)));
    }
}
