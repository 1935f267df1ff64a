//! Sizes that no proposer is shown, within the ranges that the task declares.

use indexmap::IndexMap;
use rand::prelude::*;

use super::{DtypeSpec, SizeRange, Task, Values, Workload};
use crate::{Scope, text};

/// How many of its multiples a size moves by, at most.
const REACH: i64 = 67;

impl SizeRange {
    /// The first and last multiples, counted in multiples. An empty tensor would show nothing.
    fn steps(self) -> (i64, i64) {
        let most = self.max / self.multiple_of;
        ((self.min.max(1) - 1) / self.multiple_of + 1, most)
    }

    fn at_step(self, step: i64) -> i64 {
        let (least, most) = self.steps();
        step.max(least).min(most) * self.multiple_of
    }
}

/// Where in their ranges sizes are taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whereabouts {
    /// A little under the workload's, at odd multiples: every tile has a tail.
    Below,
    Above,
    /// Odd multiples near the least: fewer elements than a tile has.
    Small,
    Least,
    /// One size at its most, and the others small.
    Most(usize),
}

impl Task {
    /// `like`, with the sizes that may vary taken elsewhere.
    pub fn hidden(
        &self,
        like: &Workload,
        whereabouts: Whereabouts,
        rng: &mut impl Rng,
    ) -> Option<Workload> {
        let chosen = self
            .ranges
            .iter()
            .enumerate()
            .map(|(place, (name, range))| {
                let (now, (least, most)) = (
                    like.sizes
                        .get(name)
                        .map_or(1, |size| size / range.multiple_of),
                    range.steps(),
                );
                let step = match whereabouts {
                    Whereabouts::Below => (now - 2 - rng.random_range(0..=REACH.min(now / 4))) | 1,
                    Whereabouts::Above => (now + 1) | 1,
                    Whereabouts::Most(which) if which == place => most,
                    Whereabouts::Most(_) => (least + 2) | 1,
                    Whereabouts::Small => (least + 2 + rng.random_range(0..REACH)) | 1,
                    Whereabouts::Least => least,
                };
                (name.clone(), range.at_step(step))
            });
        self.resized(like, &chosen.collect())
    }

    /// The first sizes, on the way from `like`'s to the largest, at which a tensor spans over
    /// `elements`.
    pub fn spanning(&self, like: &Workload, elements: usize) -> Option<Workload> {
        const STAGES: u32 = 256;
        let at_stage = |stage: u32| {
            let towards_most = |(name, range): (&String, &SizeRange)| {
                let now = (like
                    .sizes
                    .get(name)
                    .map_or(1, |size| size / range.multiple_of) as f64)
                    .max(1.0);
                let step =
                    now * (range.steps().1 as f64 / now).powf(f64::from(stage) / f64::from(STAGES));
                (name.clone(), range.at_step(step.round() as i64))
            };
            self.resized(like, &self.ranges.iter().map(towards_most).collect())
        };
        (1..=STAGES).filter_map(at_stage).find(|found| {
            found
                .tensors()
                .any(|(_, _, tensor)| tensor.span() > elements)
        })
    }

    /// `like` with one size nearer its least, for each that can be: first the least itself, then
    /// ever nearer to where it is.
    pub fn smaller(&self, like: &Workload) -> Vec<Workload> {
        let mut found: Vec<Workload> = Vec::new();
        for shrink in [
            |_| 0,
            |step| step / 16,
            |step| step / 2,
            |step| (step / 2) | 1,
            |step| step - 1,
        ] {
            for (name, range) in &self.ranges {
                let now = like.sizes.get(name).copied().unwrap_or_default();
                let size = range.at_step(shrink(now / range.multiple_of));
                let resized = self
                    .resized(like, &Scope::from([(name.clone(), size)]))
                    .filter(|_| size < now);
                let is_new = |new: &Workload| found.iter().all(|old| old.sizes != new.sizes);
                found.extend(resized.filter(is_new));
            }
        }
        found
    }

    /// `like` with other sizes, if the task makes sense there. A script's workload is left to be
    /// described.
    pub fn resized(&self, like: &Workload, changes: &Scope) -> Option<Workload> {
        let mut sizes = like.declared_sizes();
        sizes.extend(changes.clone());
        for (name, expr) in &like.derived {
            if !changes.contains_key(name) {
                sizes.insert(name.clone(), expr.integer(&sizes).ok()?);
            }
        }
        let name = text::join(
            sizes.iter().map(|(name, size)| format!("{name}={size}")),
            " ",
        );
        if let Some(scripted) = &like.scripted {
            let case = scripted.case_with(&sizes);
            return Some(Workload {
                derived: like.derived.clone(),
                ..Workload::scripted(name, 1.0, sizes, case)
            });
        }
        let variables = self
            .params
            .iter()
            .zip(&like.args)
            .filter_map(|(param, arg)| match &param.dtype {
                DtypeSpec::Variable(name) => Some((name.clone(), arg.dtype)),
                DtypeSpec::Fixed(_) => None,
            });
        let dtypes = IndexMap::from_iter(variables);
        let args = self
            .params
            .iter()
            .map(|param| param.resolve(&sizes, &dtypes).ok())
            .collect::<Option<Vec<_>>>()?;
        let flops = self
            .flops
            .as_ref()
            .and_then(|flops| flops.real(&sizes).ok());
        let resized = Workload {
            name,
            sizes,
            args,
            flops,
            ..like.clone()
        };
        let keeps_its_files =
            resized
                .tensors()
                .zip(like.tensors())
                .all(|((_, _, new), (_, _, old))| {
                    new.shape == old.shape || !matches!(new.values, Some(Values::Data(_)))
                });
        let has_outputs = resized
            .outputs()
            .any(|(_, _, tensor)| !tensor.valid.contains(&0));
        (keeps_its_files && has_outputs).then_some(resized)
    }
}
