//! Workloads at sizes that no proposer is shown, within the ranges that the task declares.

use rand::prelude::*;

use crate::task::{SizeRange, Workload};
use crate::{Scope, Task};

/// The most steps by which a size is moved at random. A step is the range's `multiple_of`.
const MAX_RANDOM_STEPS: i64 = 67;

/// The part of their ranges from which sizes are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SizeRegion {
    /// A little below the workload's sizes, at odd steps, so that every tile has a tail.
    Below,
    /// Just above the workload's sizes, at odd steps.
    Above,
    /// Odd steps near the minimum, so that there are fewer elements than a tile has.
    Small,
    /// Every size at its minimum.
    Min,
    /// The size with this index at its maximum, and the others small.
    Max(usize),
}

/// The indices of the ranges whose sizes `workload` has. A recorded module's configurations each
/// have their own.
pub fn ranges_of(task: &Task, workload: &Workload) -> Vec<usize> {
    let names = task.ranges.keys().enumerate();
    let own = names.filter(|(_, name)| workload.sizes.contains_key(*name));
    own.map(|(index, _)| index).collect()
}

/// Returns `like` with each size that may vary moved into `region`, or `None` if it has none.
pub fn workload_in(
    task: &Task,
    like: &Workload,
    region: SizeRegion,
    rng: &mut impl Rng,
) -> Option<Workload> {
    let mut sizes = Scope::new();
    for index in ranges_of(task, like) {
        let (name, range) = task.ranges.get_index(index)?;
        let current = step_of(like, name, *range);
        let step = match region {
            SizeRegion::Below => {
                let offset = rng.random_range(0..=MAX_RANDOM_STEPS.min(current / 4));
                (current - 2 - offset) | 1
            }
            SizeRegion::Above => (current + 1) | 1,
            SizeRegion::Small => (range.min_step() + 2 + rng.random_range(0..MAX_RANDOM_STEPS)) | 1,
            SizeRegion::Min => range.min_step(),
            SizeRegion::Max(chosen) if chosen == index => range.max_step(),
            SizeRegion::Max(_) => (range.min_step() + 2) | 1,
        };
        sizes.insert(name.clone(), range.size_at(step));
    }
    if sizes.is_empty() {
        return None;
    }
    task.resized(like, &sizes)
}

/// Grows `like` geometrically towards the largest sizes, and returns the first workload in which a
/// tensor spans more than `elements`.
pub fn spanning(task: &Task, like: &Workload, elements: usize) -> Option<Workload> {
    const STAGES: u32 = 256;
    (1..=STAGES)
        .filter_map(|stage| grown(task, like, f64::from(stage) / f64::from(STAGES)))
        .find(|workload| {
            workload
                .tensors()
                .any(|(_, _, tensor)| tensor.span() > elements)
        })
}

/// `progress` runs from 0, at `like`'s sizes, to 1, at the largest.
fn grown(task: &Task, like: &Workload, progress: f64) -> Option<Workload> {
    let mut sizes = Scope::new();
    for index in ranges_of(task, like) {
        let (name, range) = task.ranges.get_index(index)?;
        let current = step_of(like, name, *range).max(1) as f64;
        let step = current * (range.max_step() as f64 / current).powf(progress);
        sizes.insert(name.clone(), range.size_at(step.round() as i64));
    }
    task.resized(like, &sizes)
}

/// Returns copies of `like` with one size reduced, for shrinking a failing case. The largest
/// reductions come first.
pub fn smaller(task: &Task, like: &Workload) -> Vec<Workload> {
    const REDUCTIONS: [fn(i64) -> i64; 5] = [
        |_| 0,
        |step| step / 16,
        |step| step / 2,
        |step| (step / 2) | 1,
        |step| step - 1,
    ];
    let mut found: Vec<Workload> = Vec::new();
    for reduce in REDUCTIONS {
        for (name, range) in &task.ranges {
            let current = like.sizes.get(name).copied().unwrap_or_default();
            let size = range.size_at(reduce(current / range.multiple_of));
            if size < current
                && let Some(resized) = task.resized(like, &Scope::from([(name.clone(), size)]))
                && found.iter().all(|earlier| earlier.sizes != resized.sizes)
            {
                found.push(resized);
            }
        }
    }
    found
}

fn step_of(workload: &Workload, name: &str, range: SizeRange) -> i64 {
    workload
        .sizes
        .get(name)
        .map_or(1, |size| size / range.multiple_of)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::sample::vector_task;

    #[test]
    fn every_region_stays_within_the_range_and_tails_are_odd() {
        let task = vector_task(&[1024]);
        let size = |region| {
            let workload = workload_in(&task, &task.workloads[0], region, &mut rand::rng());
            workload.unwrap().sizes["n"]
        };
        assert_eq!(size(SizeRegion::Min), 4);
        assert_eq!(size(SizeRegion::Max(0)), 1 << 20);
        assert_eq!(size(SizeRegion::Above), 1028);
        let below = size(SizeRegion::Below);
        assert!(below < 1024 && below % 8 == 4, "{below}");
    }

    #[test]
    fn shrinking_tries_the_smallest_size_first() {
        let task = vector_task(&[1024]);
        let workloads = smaller(&task, &task.workloads[0]);
        let sizes = Vec::from_iter(workloads.iter().map(|workload| workload.sizes["n"]));
        assert_eq!(sizes, [4, 64, 512, 516, 1020]);
    }

    #[test]
    fn no_workload_spans_more_than_the_range_allows() {
        let task = vector_task(&[1024]);
        let found = spanning(&task, &task.workloads[0], 5000).unwrap();
        assert!((5001..5200).contains(&found.sizes["n"]));
        assert_eq!(spanning(&task, &task.workloads[0], 1 << 20), None);
    }
}
