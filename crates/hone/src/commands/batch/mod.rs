//! `hone run` on a folder of tasks.

mod lane;
mod results;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use hone_agent::{Ended, Halt, Summary};
use hone_core::{Result, Target};
use hone_remote::Placement;
use tokio::sync::watch;

pub use self::lane::{Lane, on_top_of};
use self::results::{Entry, print_report, status};
use super::Status;
use super::allotment::{Item, Portion, SharedTime};
use crate::options::Globals;
use crate::progress;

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
