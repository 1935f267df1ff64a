//! Dividing one budget among a folder's tasks. A scan's tasks get more where the program can gain
//! more.

use std::path::{Path, PathBuf};
use std::time::Duration;

use hone_core::scan::{DEFAULT_HEADROOM, Region, SCAN_FILE, share_saved};
use hone_core::{Error, Result};

use super::scan_file;
use crate::output;

/// A floor is an estimate, so a region that seems to be at it may still gain a little.
const MIN_HEADROOM: f64 = 1.05;
/// A shorter run is mostly its audit and its last races.
const MIN_TIME: Duration = Duration::from_secs(300);

/// A folder's task.
pub struct Item {
    pub path: PathBuf,
    /// Its region's share of the program's time, if the folder is a scan's.
    pub share: Option<f64>,
    /// Its claim on the budget, relative to the others'.
    pub weight: f64,
}

/// The tasks in the order in which they run. `tasks` are all those in `folder`.
pub fn items(folder: &Path, tasks: Vec<PathBuf>) -> Result<Vec<Item>> {
    let faulty = |why: String| {
        Error::input(why)
            .at(folder.join(SCAN_FILE).display())
            .hint("scan again, or remove this file to run the folder's tasks alike")
    };
    let Some(scan) = scan_file::read(folder, faulty)? else {
        let even = |path| Item {
            path,
            share: None,
            weight: 1.0,
        };
        return Ok(tasks.into_iter().map(even).collect());
    };
    let mut items = Vec::new();
    for path in tasks {
        let is_its = |region: &&Region| {
            let task = region.task.as_ref();
            task.is_some_and(|task| folder.join(task) == path)
        };
        match scan.regions.iter().find(is_its) {
            Some(region) => items.push(Item {
                path,
                share: Some(region.share.clamp(0.0, 1.0)),
                weight: most_saved(region),
            }),
            None => output::warn(&format!(
                "{} is not in {SCAN_FILE}, so it is not run",
                path.display()
            )),
        }
    }
    if items.is_empty() {
        return Err(faulty("it names none of the folder's tasks".into()));
    }
    items.sort_by(|a, b| b.weight.total_cmp(&a.weight));
    Ok(items)
}

/// The share of the program's time that would go if the region ran at its floor.
fn most_saved(region: &Region) -> f64 {
    let headroom = region.headroom.unwrap_or(DEFAULT_HEADROOM);
    share_saved(region.share.clamp(1e-9, 1.0), headroom.max(MIN_HEADROOM))
}

/// A cap on the time of all of a scan's tasks together.
#[derive(Clone, Copy)]
pub struct SharedTime {
    pub limit: Duration,
    pub left: Duration,
}

/// What the next task may use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Portion {
    /// What is left of the dollars and tokens is divided by this.
    pub divisor: f64,
    pub time: Option<Duration>,
}

impl Portion {
    pub const WHOLE: Self = Self {
        divisor: 1.0,
        time: None,
    };

    /// For the first of the tasks that have yet to begin, whose `weights` do not rise. There is
    /// none if too little time is left.
    pub fn of_next(weights: &[f64], time: Option<SharedTime>, lanes: usize) -> Option<Self> {
        // Even a task with no time kept for it may run, and then needs dollars.
        let divisor = weights.iter().sum::<f64>() / weights[0];
        let Some(SharedTime { limit, left }) = time else {
            return Some(Self {
                divisor,
                time: None,
            });
        };
        let min_time = MIN_TIME.min(limit / 10);
        if left < min_time {
            return None;
        }
        let time_of = |part: f64| match part * lanes as f64 {
            part if part < 1.0 => left.mul_f64(part),
            _ => left,
        };
        // No time is kept for a task that would get too little. It runs if the others leave enough.
        let mut total = weights[0];
        for (place, weight) in weights.iter().enumerate().skip(1) {
            let has_own_lane = place < lanes;
            if !has_own_lane && time_of(weight / (total + weight)) < min_time {
                break;
            }
            total += weight;
        }
        Some(Self {
            divisor,
            time: Some(time_of(weights[0] / total)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The next task's minutes, out of a cap of two hours.
    fn minutes(weights: &[f64], left: u64, lanes: usize) -> Option<u64> {
        let time = SharedTime {
            limit: Duration::from_secs(7200),
            left: Duration::from_secs(60 * left),
        };
        let portion = Portion::of_next(weights, Some(time), lanes)?;
        Some((portion.time?.as_secs() + 30) / 60)
    }

    #[test]
    fn what_is_left_is_divided_by_what_each_task_can_save() {
        assert_eq!(minutes(&[0.3, 0.2, 0.1], 120, 1), Some(60));
        assert_eq!(minutes(&[0.2, 0.1], 90, 1), Some(60));
        assert_eq!(minutes(&[0.1], 30, 1), Some(30));
        let dollars = Portion::of_next(&[3.0, 2.0, 1.0], None, 1).unwrap();
        assert_eq!(dollars.divisor, 2.0);
    }

    #[test]
    fn no_time_is_kept_for_a_task_that_would_get_under_five_minutes() {
        assert_eq!(minutes(&[0.3, 0.3, 0.02, 0.02], 120, 1), Some(60));
        assert_eq!(minutes(&[0.02, 0.02], 6, 1), Some(6));
        assert_eq!(minutes(&[0.02], 4, 1), None);
    }

    #[test]
    fn more_devices_give_more_time_but_never_past_the_deadline() {
        assert_eq!(minutes(&[0.1; 4], 120, 2), Some(60));
        assert_eq!(minutes(&[0.7, 0.1, 0.1], 120, 2), Some(120));
    }

    #[test]
    fn a_large_region_at_its_floor_counts_less_than_a_small_one_far_from_it() {
        let saved = |share, headroom| {
            let region = serde_json::json!({
                "name": "", "share": share, "calls": 1, "headroom": headroom
            });
            most_saved(&serde_json::from_value(region).unwrap())
        };
        assert!(saved(0.6, 1.1) < saved(0.1, 4.0));
        assert!(saved(0.0, 0.0) > 0.0);
    }
}
