//! Workloads with other sizes and scalars than the task declares.
//!
//! A kernel that fails on one is still correct for the task, but it cannot replace the user's own
//! function.

use crate::expr::SM_COUNT;
use crate::header::Geometry;
use crate::task::{ArgKind, Number, ParamKind, Workload};
use crate::{Candidate, Dtype, Scope, Task};

/// How many workloads besides the representative one are tried with odd sizes.
const MAX_OTHER_WORKLOADS: usize = 3;
/// Only this many sizes are varied in pairs.
const MAX_PAIRED_SIZES: usize = 6;
/// This is fewer elements than a vector or a tile has, and a multiple of neither.
const SMALL_AND_ODD: i64 = 7;
/// A variation of this many bytes is always affordable, however small the workloads are.
const CHEAP_BYTES: u64 = 2 << 20;

/// A workload with some of its sizes, or one of its scalars, changed.
#[derive(Clone, Debug)]
pub struct Variation {
    pub workload: Workload,
    /// The names that were changed, with their new values.
    pub changes: Vec<(String, Number)>,
}

/// A size or a scalar that the user's own caller may choose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    pub name: String,
    /// Whether the task derives it from other arguments, as it may a stride, so that a kernel could
    /// ignore it.
    pub is_redundant: bool,
}

/// Returns the sizes that are not derived from others, followed by the scalars that do more than
/// pass one of those sizes.
pub fn variables(task: &Task) -> Vec<Variable> {
    let sizes = free_sizes(&task.workloads[task.representative()]);
    let mut passed_sizes = Vec::new();
    let mut scalars = Vec::new();
    for param in &task.params {
        let ParamKind::Scalar(value) = &param.kind else {
            continue;
        };
        let spelling = value.to_string();
        if sizes.contains(&spelling) && !passed_sizes.contains(&spelling) {
            passed_sizes.push(spelling);
        } else {
            scalars.push((&param.name, value.names()));
        }
    }
    let is_known_to_kernel = |name: &String| passed_sizes.contains(name) || !sizes.contains(name);
    let scalars = scalars.into_iter().map(|(name, sources)| Variable {
        name: name.clone(),
        is_redundant: !sources.is_empty() && sources.iter().all(is_known_to_kernel),
    });
    let sizes = sizes.iter().map(|name| Variable {
        name: name.clone(),
        is_redundant: false,
    });
    sizes.chain(scalars).collect()
}

/// Returns the task's variations: single changes first, and cheaper ones before dearer ones. A task
/// with a script has none.
pub fn of(task: &Task) -> Vec<Variation> {
    if task.script.is_some() {
        return Vec::new();
    }
    let representative = &task.workloads[task.representative()];
    let sizes = free_sizes(representative);
    let mut found = Vec::new();
    for name in &sizes {
        for value in other_sizes(representative.sizes[name]) {
            found.extend(with_size(task, representative, name, value));
        }
    }
    for scalar in &variables(task)[sizes.len()..] {
        found.extend(with_other_scalars(representative, &scalar.name));
    }
    let others = task
        .workloads
        .iter()
        .filter(|workload| *workload != representative);
    for like in others.take(MAX_OTHER_WORKLOADS).chain([representative]) {
        found.extend(with_odd_sizes(task, like));
    }
    found.sort_by_key(|variation| (variation.changes.len() > 1, variation.workload.bytes()));
    let mut seen = task.workloads.clone();
    found.retain(|Variation { workload, .. }| {
        let is_new = seen
            .iter()
            .all(|old| old.sizes != workload.sizes || old.args != workload.args);
        seen.push(workload.clone());
        is_new
    });
    found
}

/// Whether `kernel` has the baseline's launch geometry and workspace at every size that is tried,
/// so that the user's own launch code will do for it.
pub fn launches_like_baseline(task: &Task, kernel: &Candidate, sm_count: u32) -> bool {
    let mut workloads = task.workloads.clone();
    workloads.extend(of(task).into_iter().map(|variation| variation.workload));
    launches(kernel, &workloads, sm_count) == launches(&task.baseline, &workloads, sm_count)
}

/// How a kernel is launched on one workload. A value that cannot be evaluated is `None`.
#[derive(PartialEq)]
enum Launch {
    Kernel {
        geometry: Option<Geometry>,
        workspace_bytes: Option<usize>,
    },
    HostFunction {
        workspace_bytes: Option<usize>,
    },
}

fn launches(kernel: &Candidate, workloads: &[Workload], sm_count: u32) -> Option<Vec<Launch>> {
    let header = kernel.header().ok()?;
    let mut launches = Vec::new();
    for workload in workloads {
        let mut scope = workload.scope();
        scope.insert(SM_COUNT.to_owned(), sm_count.into());
        scope.extend(header.knobs.current().0);
        let workspace_bytes = header.workspace_bytes(&scope).ok();
        launches.push(if header.declares_launch() {
            Launch::Kernel {
                geometry: header.geometry(&scope).ok(),
                workspace_bytes,
            }
        } else {
            Launch::HostFunction { workspace_bytes }
        });
    }
    Some(launches)
}

fn other_sizes(size: i64) -> Vec<i64> {
    let mut sizes = vec![1, size / 8, size / 2];
    let increments = [4, 8, 32, 128]
        .into_iter()
        .filter(|increment| *increment < size);
    sizes.extend(increments.map(|increment| size.saturating_add(increment)));
    sizes.extend([2, 4, 33].map(|factor| size.saturating_mul(factor)));
    sizes
}

/// Makes each size odd by itself, then each pair of sizes, and then all of them.
fn with_odd_sizes(task: &Task, like: &Workload) -> Vec<Variation> {
    let sizes = free_sizes(like);
    let mut groups = Vec::from_iter(sizes.iter().map(|name| vec![name]));
    let paired = &sizes[..sizes.len().min(MAX_PAIRED_SIZES)];
    for (index, first) in paired.iter().enumerate() {
        groups.extend(paired[index + 1..].iter().map(|second| vec![first, second]));
    }
    groups.push(sizes.iter().collect());
    let mut found = Vec::new();
    for group in groups {
        let mut small = Scope::new();
        let mut near = Scope::new();
        for name in group {
            small.insert(name.clone(), SMALL_AND_ODD);
            near.insert(name.clone(), (like.sizes[name] - 2).max(2) | 1);
        }
        for sizes in [small, near] {
            if let Some(workload) = task.resized(like, &sizes)
                && workload.bytes() <= max_bytes(like)
            {
                let changes = sizes
                    .into_iter()
                    .map(|(name, size)| (name, Number::Integer(size)))
                    .collect();
                found.push(Variation { workload, changes });
            }
        }
    }
    found
}

/// Sets one size. If that makes the workload too large, the other sizes are halved, largest first.
fn with_size(task: &Task, like: &Workload, name: &str, value: i64) -> Option<Variation> {
    let value = value.max(1);
    let mut sizes = Scope::from([(name.to_owned(), value)]);
    let mut workload = task.resized(like, &sizes)?;
    while workload.bytes() > CHEAP_BYTES.max(2 * like.bytes())
        && let Some((other, half)) = size_to_halve(task, &workload, name)
    {
        sizes.insert(other, half);
        workload = task.resized(like, &sizes)?;
    }
    let changes = vec![(name.to_owned(), Number::Integer(value))];
    (workload.bytes() <= max_bytes(like)).then_some(Variation { workload, changes })
}

/// Returns the name and the half of the largest size, other than `kept`, that saves memory.
fn size_to_halve(task: &Task, workload: &Workload, kept: &str) -> Option<(String, i64)> {
    let halved = |name: String| {
        let half = workload.sizes[&name] / 2;
        let smaller = task.resized(workload, &Scope::from([(name.clone(), half)]))?;
        (half > 0 && smaller.bytes() < workload.bytes()).then_some((name, half))
    };
    let others = free_sizes(workload).into_iter().filter(|name| name != kept);
    others.filter_map(halved).max_by_key(|(_, half)| *half)
}

fn max_bytes(like: &Workload) -> u64 {
    CHEAP_BYTES.max(like.bytes().saturating_mul(8))
}

fn free_sizes(workload: &Workload) -> Vec<String> {
    workload
        .sizes
        .keys()
        .filter(|name| !workload.derived.contains_key(*name))
        .cloned()
        .collect()
}

fn with_other_scalars(like: &Workload, name: &str) -> Vec<Variation> {
    let Some(index) = like.args.iter().position(|arg| arg.name == name) else {
        return Vec::new();
    };
    let arg = &like.args[index];
    let values = match arg.kind {
        ArgKind::Tensor(_) => Vec::new(),
        ArgKind::Scalar(Number::Real(value)) => other_reals(value, arg.dtype),
        ArgKind::Scalar(Number::Integer(value)) => other_integers(value, arg.dtype),
    };
    let mut variations = Vec::new();
    for value in values {
        let mut workload = like.clone();
        workload.name = format!("{} with {name}={value}", like.name);
        workload.args[index].kind = ArgKind::Scalar(value);
        // In a launch expression, a size hides a scalar of the same name, so it must change too.
        if let (Some(size), Number::Integer(value)) = (workload.sizes.get_mut(name), value) {
            *size = value;
        }
        variations.push(Variation {
            workload,
            changes: vec![(name.to_owned(), value)],
        });
    }
    variations
}

fn other_reals(value: f64, dtype: Dtype) -> Vec<Number> {
    let mut values = [value + 0.75, value * 10.0, -value, 0.0];
    if dtype == Dtype::Fp32 {
        values = values.map(|value| f64::from(value as f32));
    }
    values
        .into_iter()
        .filter(|value| value.is_finite())
        .map(Number::Real)
        .collect()
}

fn other_integers(value: i64, dtype: Dtype) -> Vec<Number> {
    let values = [
        0,
        1,
        value / 8,
        value / 2,
        value.saturating_sub(1),
        value.saturating_add(1),
        value.saturating_mul(2),
        value.saturating_mul(4),
    ];
    let fits = |value: &i64| {
        dtype
            .integer_range()
            .is_some_and(|range| range.contains(value))
    };
    values
        .into_iter()
        .filter(fits)
        .map(Number::Integer)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::task::sample::vector_task;

    #[test]
    fn variations_leave_the_declared_range_and_repeat_no_workload() {
        let variations = of(&vector_task(&[64, 128]));
        let sizes = Vec::from_iter(
            variations
                .iter()
                .map(|variation| variation.workload.sizes["n"]),
        );
        assert_eq!(sizes, [1, 7, 16, 63, 127, 132, 136, 160, 256, 512, 4224]);
    }

    #[test]
    fn a_grid_that_agrees_only_at_the_declared_size_is_another_launch() {
        let kernel =
            |grid| Candidate::single("k.cu", format!("// hone: grid = {grid}; block = 32"));
        let task = Task {
            baseline: kernel("cdiv(n, 32)"),
            ..vector_task(&[64])
        };
        assert!(launches_like_baseline(&task, &kernel("(n + 31) / 32"), 132));
        assert!(!launches_like_baseline(&task, &kernel("2"), 132));
    }
}
