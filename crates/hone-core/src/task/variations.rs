//! Other values of a task's sizes and scalars than those that it declares. A kernel may fail on
//! these and be correct, but then it cannot take the place of the user's own function.

use super::{ArgKind, Number, ParamKind, Task, Workload};
use crate::header::SM_COUNT;
use crate::{Candidate, Dtype, Scope};

/// So many workloads besides the representative one get odd sizes too.
const MAX_OTHER_WORKLOADS: usize = 3;
/// Pairs of sizes are taken among so many.
const MAX_PAIRED_SIZES: usize = 6;
/// Fewer elements than a vector or a tile has, and a multiple of neither.
const SMALL_AND_ODD: i64 = 7;
/// A variation of this size is cheap, however small the workloads are.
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
    /// It follows from other arguments in the task, as a stride may, so that a kernel could ignore
    /// it.
    pub is_redundant: bool,
}

impl Task {
    /// The sizes that are not worked out from others, and then the scalars that are not merely one
    /// of them.
    pub fn variables(&self) -> Vec<Variable> {
        let sizes = free_sizes(&self.workloads[self.representative()]);
        let mut variables = Vec::from_iter(sizes.iter().map(|name| Variable {
            name: name.clone(),
            is_redundant: false,
        }));
        let mut passed = Vec::new();
        let mut others = Vec::new();
        for param in &self.params {
            let ParamKind::Scalar(value) = &param.kind else {
                continue;
            };
            let spelling = value.to_string();
            if sizes.contains(&spelling) && !passed.contains(&spelling) {
                passed.push(spelling);
            } else {
                others.push((&param.name, value.names()));
            }
        }
        let is_known = |name: &String| passed.contains(name) || !sizes.contains(name);
        variables.extend(others.into_iter().map(|(name, sources)| Variable {
            name: name.clone(),
            is_redundant: !sources.is_empty() && sources.iter().all(is_known),
        }));
        variables
    }

    /// Single changes come first, and the cheapest first among them. A script's workloads have
    /// none.
    pub fn variations(&self) -> Vec<Variation> {
        if self.script.is_some() {
            return Vec::new();
        }
        let usual = &self.workloads[self.representative()];
        let sizes = free_sizes(usual);
        let mut found = Vec::new();
        for name in &sizes {
            let now = usual.sizes[name];
            let larger = [4, 8, 32, 128]
                .into_iter()
                .filter(|step| *step < now)
                .map(|step| now.saturating_add(step));
            let multiples = [2, 4, 33].map(|factor| now.saturating_mul(factor));
            for value in [1, now / 8, now / 2]
                .into_iter()
                .chain(larger)
                .chain(multiples)
            {
                found.extend(self.with_size(usual, name, value));
            }
        }
        for variable in &self.variables()[sizes.len()..] {
            found.extend(with_other_scalars(usual, &variable.name));
        }
        let others = self
            .workloads
            .iter()
            .filter(|workload| *workload != usual)
            .take(MAX_OTHER_WORKLOADS);
        for like in others.chain([usual]) {
            found.extend(self.with_odd_sizes(like));
        }
        found.sort_by_key(|variation| (variation.changes.len() > 1, variation.workload.bytes()));
        let mut seen = Vec::from_iter(self.workloads.iter().cloned());
        found.retain(|Variation { workload, .. }| {
            let is_new = seen
                .iter()
                .all(|old| old.sizes != workload.sizes || old.args != workload.args);
            seen.push(workload.clone());
            is_new
        });
        found
    }

    /// Whether the user's own launch of the baseline will do for `kernel`, at any size.
    pub fn launches_like_baseline(&self, kernel: &Candidate, sm_count: u32) -> bool {
        let variations = self.variations();
        let launches = |kernel: &Candidate| {
            let header = kernel.header().ok()?;
            let launch = |workload: &Workload| {
                let mut scope = workload.scope();
                scope.insert(SM_COUNT.to_owned(), sm_count.into());
                scope.extend(header.knobs.current().0);
                (
                    header
                        .declares_launch()
                        .then(|| header.geometry(&scope).ok()),
                    header.workspace_bytes(&scope).ok(),
                )
            };
            let all = self
                .workloads
                .iter()
                .chain(variations.iter().map(|variation| &variation.workload));
            Some(Vec::from_iter(all.map(launch)))
        };
        launches(kernel) == launches(&self.baseline)
    }

    /// Each size alone, each pair, and all of them.
    fn with_odd_sizes(&self, like: &Workload) -> Vec<Variation> {
        let sizes = free_sizes(like);
        let mut groups = Vec::from_iter(sizes.iter().map(|name| vec![name]));
        let paired = &sizes[..sizes.len().min(MAX_PAIRED_SIZES)];
        for (place, first) in paired.iter().enumerate() {
            groups.extend(paired[place + 1..].iter().map(|second| vec![first, second]));
        }
        groups.push(sizes.iter().collect());
        let mut found = Vec::new();
        for group in groups {
            let small = Scope::from_iter(group.iter().map(|&name| (name.clone(), SMALL_AND_ODD)));
            let near = Scope::from_iter(
                group
                    .iter()
                    .map(|&name| (name.clone(), (like.sizes[name] - 2).max(2) | 1)),
            );
            for changes in [small, near] {
                let workload = self
                    .resized(like, &changes)
                    .filter(|workload| workload.bytes() <= max_bytes(like));
                let changes = changes
                    .into_iter()
                    .map(|(name, size)| (name, Number::Integer(size)))
                    .collect();
                found.extend(workload.map(|workload| Variation { workload, changes }));
            }
        }
        found
    }

    /// Where that would be costly, the other sizes are halved, the largest first.
    fn with_size(&self, like: &Workload, name: &str, value: i64) -> Option<Variation> {
        let mut changes = Scope::from([(name.to_owned(), value.max(1))]);
        let mut workload = self.resized(like, &changes)?;
        while workload.bytes() > CHEAP_BYTES.max(2 * like.bytes()) {
            let halved = free_sizes(like)
                .into_iter()
                .filter(|other| other != name)
                .filter_map(|other| {
                    let half = workload.sizes[&other] / 2;
                    let smaller = self.resized(&workload, &Scope::from([(other.clone(), half)]))?;
                    (half > 0 && smaller.bytes() < workload.bytes()).then_some((other, half))
                });
            let Some((other, half)) = halved.max_by_key(|(_, half)| *half) else {
                break;
            };
            changes.insert(other, half);
            workload = self.resized(like, &changes)?;
        }
        let changes = vec![(name.to_owned(), Number::Integer(value.max(1)))];
        (workload.bytes() <= max_bytes(like)).then_some(Variation { workload, changes })
    }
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
    let Some(place) = like.args.iter().position(|arg| arg.name == name) else {
        return Vec::new();
    };
    let dtype = like.args[place].dtype;
    let values = match like.args[place].kind {
        ArgKind::Tensor(_) => Vec::new(),
        ArgKind::Scalar(Number::Real(now)) => {
            let as_passed = |value: f64| {
                if dtype == Dtype::Fp32 {
                    f64::from(value as f32)
                } else {
                    value
                }
            };
            let values = [now + 0.75, now * 10.0, -now, 0.0].map(as_passed);
            values
                .into_iter()
                .filter(|value| value.is_finite())
                .map(Number::Real)
                .collect()
        }
        ArgKind::Scalar(Number::Integer(now)) => {
            let fits = |value: &i64| {
                dtype
                    .integer_range()
                    .is_some_and(|range| range.contains(value))
            };
            let larger = [
                now.saturating_add(1),
                now.saturating_mul(2),
                now.saturating_mul(4),
            ];
            let values = [0, 1, now / 8, now / 2, now.saturating_sub(1)]
                .into_iter()
                .chain(larger);
            values.filter(fits).map(Number::Integer).collect()
        }
    };
    let variation = |value: Number| {
        let mut workload = like.clone();
        workload.name = format!("{} with {name}={value}", like.name);
        workload.args[place].kind = ArgKind::Scalar(value);
        // A launch reads a size before a scalar of the same name.
        if let (Some(size), Number::Integer(value)) = (workload.sizes.get_mut(name), value) {
            *size = value;
        }
        Variation {
            workload,
            changes: vec![(name.to_owned(), value)],
        }
    };
    values.into_iter().map(variation).collect()
}
