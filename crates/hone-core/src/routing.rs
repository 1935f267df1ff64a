//! Choosing a dispatcher's tests, and finding the sizes at which it changes branch.

use crate::dispatch::{self, Branch};
use crate::task::Workload;
use crate::{Result, Scope, Task};

/// A workload, and the kernel that should serve it.
#[derive(Clone, Copy)]
struct Route<'a, Choice> {
    workload: &'a Workload,
    choice: Choice,
}

/// Returns branches that send each of the task's workloads to its entry in `choices`.
///
/// Workloads that no size tells apart go where the heaviest of them goes. Each threshold is the
/// geometric mean of the sizes on either side of it.
pub fn branches_for<Choice: Copy + PartialEq>(
    task: &Task,
    choices: &[Choice],
) -> Result<Vec<Branch<Choice>>> {
    let routes = task.workloads.iter().zip(choices);
    let routes = Vec::from_iter(routes.map(|(workload, &choice)| Route { workload, choice }));
    let mut branches = Vec::new();
    add_branches(&routes, &shared_sizes(task), &[], &mut branches)?;
    Ok(branches)
}

/// The sizes that every workload declares, since a test must have a value on each.
fn shared_sizes(task: &Task) -> Vec<String> {
    let declared = Vec::from_iter(task.workloads.iter().map(Workload::declared_sizes));
    let names = declared.first().into_iter().flat_map(Scope::keys);
    let shared = names.filter(|name| declared.iter().all(|sizes| sizes.contains_key(*name)));
    shared.cloned().collect()
}

/// Grows a decision tree depth first. `conditions` hold for all of `routes`. Those of the upper
/// half need no condition of their own, since the lower half's branches are tested first.
fn add_branches<Choice: Copy + PartialEq>(
    routes: &[Route<Choice>],
    sizes: &[String],
    conditions: &[String],
    branches: &mut Vec<Branch<Choice>>,
) -> Result<()> {
    let Some((name, lower_max)) = best_split(routes, sizes) else {
        let test = match conditions {
            [] => None,
            _ => Some(conditions.join(" && ").parse()?),
        };
        let heaviest = routes
            .iter()
            .max_by(|a, b| a.workload.weight.total_cmp(&b.workload.weight));
        if let Some(route) = heaviest {
            branches.push(Branch {
                kernel: route.choice,
                test,
            });
        }
        return Ok(());
    };
    let (lower, upper) = split(routes, &name, lower_max);
    let upper_sizes = upper.iter().map(|route| size_of(route.workload, &name));
    let upper_min = upper_sizes.min().unwrap_or(lower_max);
    let mean = (lower_max as f64 * upper_min as f64).sqrt() as i64;
    let threshold = mean.clamp(lower_max, upper_min - 1);
    let lower_conditions = [conditions, &[format!("{name} <= {threshold}")]].concat();
    add_branches(&lower, sizes, &lower_conditions, branches)?;
    add_branches(&upper, sizes, conditions, branches)
}

/// Returns the size and the value at which a split leaves the fewest distinct choices in its
/// halves.
fn best_split<Choice: Copy + PartialEq>(
    routes: &[Route<Choice>],
    sizes: &[String],
) -> Option<(String, i64)> {
    if distinct_choices(routes) <= 1 {
        return None;
    }
    let mut splits = Vec::new();
    for name in sizes {
        // A recorded task's `call` only numbers its workloads, and says nothing of a new size.
        let is_last_resort = name == "call";
        for route in routes {
            let lower_max = size_of(route.workload, name);
            let (lower, upper) = split(routes, name, lower_max);
            if !upper.is_empty() {
                let cost = distinct_choices(&lower) + distinct_choices(&upper);
                splits.push(((is_last_resort, cost), (name.clone(), lower_max)));
            }
        }
    }
    let (_, best) = splits.into_iter().min_by_key(|(cost, _)| *cost)?;
    Some(best)
}

fn split<'a, Choice: Copy>(
    routes: &[Route<'a, Choice>],
    name: &str,
    lower_max: i64,
) -> (Vec<Route<'a, Choice>>, Vec<Route<'a, Choice>>) {
    routes
        .iter()
        .partition(|route| size_of(route.workload, name) <= lower_max)
}

fn distinct_choices<Choice: PartialEq>(routes: &[Route<Choice>]) -> usize {
    let mut seen = Vec::new();
    for route in routes {
        if !seen.contains(&&route.choice) {
            seen.push(&route.choice);
        }
    }
    seen.len()
}

fn size_of(workload: &Workload, name: &str) -> i64 {
    workload.sizes.get(name).copied().unwrap_or_default()
}

/// Returns workloads on both sides of each change of branch. They are found by bisecting the line
/// between two of the task's workloads that take different branches.
pub fn borders<Kernel>(task: &Task, branches: &[Branch<Kernel>]) -> Vec<Workload> {
    let branch_of = |workload: &Workload| dispatch::chosen(branches, &workload.sizes);
    let mut found = Vec::new();
    let mut seen = Vec::new();
    for from in &task.workloads {
        for to in &task.workloads {
            let ends = (branch_of(from), branch_of(to));
            if ends.0 >= ends.1 || seen.contains(&ends) {
                continue;
            }
            let line = SizeLine { task, from, to };
            if let Some(step) = line.first_step_where(|workload| branch_of(workload) != ends.0) {
                found.extend(line.workload_at(step - 1));
                found.extend(line.workload_at(step));
                seen.push(ends);
            }
        }
    }
    found
}

/// The straight line between two workloads, over the sizes that may vary.
struct SizeLine<'a> {
    task: &'a Task,
    from: &'a Workload,
    to: &'a Workload,
}

impl SizeLine<'_> {
    /// Returns `None` if `holds` is false even at the end, which happens when the two workloads
    /// differ in a size that cannot vary.
    fn first_step_where(&self, holds: impl Fn(&Workload) -> bool) -> Option<i128> {
        let holds_at = |step| {
            self.workload_at(step)
                .is_some_and(|workload| holds(&workload))
        };
        let mut before = 0;
        let mut after = self.length();
        if !holds_at(after) {
            return None;
        }
        while after - before > 1 {
            let middle = before.midpoint(after);
            if holds_at(middle) {
                after = middle;
            } else {
                before = middle;
            }
        }
        Some(after)
    }

    /// The number of steps of the size that changes most.
    fn length(&self) -> i128 {
        let distances = self.task.ranges.keys().map(|name| {
            let [start, end] = self.ends(name);
            (end - start).abs()
        });
        distances.max().unwrap_or(0).max(1)
    }

    fn workload_at(&self, step: i128) -> Option<Workload> {
        let length = self.length();
        let mut sizes = Scope::new();
        for (name, range) in &self.task.ranges {
            let ends = [self.from, self.to];
            if ends.iter().any(|end| !end.sizes.contains_key(name)) {
                continue;
            }
            let [start, end] = self.ends(name);
            let multiples = (start + (end - start) * step / length) as i64;
            sizes.insert(name.clone(), multiples * range.multiple_of);
        }
        self.task.resized(self.from, &sizes)
    }

    /// The size `name` at both ends, in units of its `multiple_of`.
    fn ends(&self, name: &str) -> [i128; 2] {
        let unit = self.task.ranges[name].multiple_of;
        [self.from, self.to].map(|workload| i128::from(size_of(workload, name) / unit))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::sample::vector_task;

    #[test]
    fn a_threshold_is_the_geometric_mean_of_its_neighbours() {
        let task = vector_task(&[16, 64, 1024]);
        let branches = branches_for(&task, &['a', 'a', 'b']).unwrap();
        let expected = [
            Branch {
                kernel: 'a',
                test: Some("n <= 256".parse().unwrap()),
            },
            Branch {
                kernel: 'b',
                test: None,
            },
        ];
        assert_eq!(branches, expected);
    }

    #[test]
    fn a_recorded_task_is_split_by_its_calls_only_if_it_shares_no_other_size() {
        let first_test = |names: [&str; 2]| {
            let mut task = vector_task(&[4, 16]);
            for (call, workload) in task.workloads.iter_mut().enumerate() {
                let size = (names[call].to_owned(), workload.sizes["n"]);
                workload.sizes = Scope::from([("call".to_owned(), call as i64), size]);
            }
            branches_for(&task, &['a', 'b']).unwrap().remove(0).test
        };
        assert_eq!(first_test(["n", "n"]), "n <= 8".parse().ok());
        assert_eq!(first_test(["n", "m"]), "call <= 0".parse().ok());
    }

    #[test]
    fn borders_are_the_allowed_sizes_on_both_sides_of_a_threshold() {
        let task = vector_task(&[16, 64, 1024]);
        let branches = branches_for(&task, &['a', 'a', 'b']).unwrap();
        let workloads = borders(&task, &branches);
        let sizes = Vec::from_iter(workloads.iter().map(|workload| workload.sizes["n"]));
        assert_eq!(sizes, [256, 260]);
    }
}
