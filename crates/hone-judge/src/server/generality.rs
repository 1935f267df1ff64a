//! Whether a C or CUDA kernel is right wherever the baseline is, and not only where the task asks.
//! That decides whether a patch may replace the user's function.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hone_build::{Judged, Program, Stop};
use hone_core::task::Variation;
use hone_core::verdict::{Depth, Evidence, Generality};
use hone_core::{Candidate, Family, Result, Task, text};

use super::JudgeServer;
use crate::check::Checker;
use crate::inputs::{Inputs, TestCase};
use crate::pool::Side;
use crate::testbed::{Problem, Testbed};

/// After this, the kernel is taken not to be general.
const MAX_TIME: Duration = Duration::from_secs(60);
/// A baseline may well hang on sizes that it was not written for, so a call gets this part of its
/// usual time.
const PATIENCE_DIVISOR: u32 = 4;
/// Up to this size, a variation is tried on negative values too, over which a lane that reads as 0
/// wins a maximum.
const MAX_BYTES_FOR_TWO_FAMILIES: u64 = 1 << 20;

#[derive(PartialEq)]
enum Outcome {
    Passed,
    BaselineFails,
    /// The reference has no answer.
    Unknown,
}

impl JudgeServer {
    /// Adds the answer to `evidence`, for a kernel that could take the baseline's place in its
    /// file.
    pub(super) fn test_generality(
        &mut self,
        candidate: &Candidate,
        program: &Arc<Program>,
        seed: u64,
        evidence: &mut Evidence,
    ) {
        let task = Arc::clone(&self.checker.testbed.task);
        let is_replacement = task.script.is_none()
            && !candidate.is_python()
            && candidate.language() == task.baseline.language()
            && program.branches.is_empty()
            && task.launches_like_baseline(candidate, self.setup.sm_count);
        if !is_replacement {
            return;
        }
        // The last race is of a kernel that was promoted before.
        if !self.generalities.contains_key(&program.id) {
            let generality = match self.try_variations(&task, program, seed) {
                Ok(generality) => generality,
                Err(Stop::Rejected(rejection)) => {
                    Generality::Specialized(text::gist(&rejection.reason, 300))
                }
                Err(Stop::Error(error)) => Generality::Unknown(text::gist(&error.message, 300)),
            };
            self.generalities.insert(program.id.clone(), generality);
        }
        let generality = self.generalities[&program.id].clone();
        evidence.notes.extend(generality.advice());
        if let Generality::Unknown(why) = &generality {
            evidence
                .unchecked
                .push(format!("at other sizes and scalars: {why}"));
        }
        evidence.generality = Some(generality);
    }

    /// In a checker of their own, since they need more room, and may crash any worker.
    fn try_variations(&self, task: &Task, program: &Arc<Program>, seed: u64) -> Judged<Generality> {
        let start = Instant::now();
        let variations = task.variations();
        let mut outcomes: Vec<(&Variation, Outcome)> = Vec::new();
        if !variations.is_empty() {
            let mut checker = self.rig_for(task, &variations)?;
            let mut side = checker.pool.side(program)?;
            for variation in &variations {
                let is_ruled_out = |(earlier, outcome): &(&Variation, Outcome)| {
                    *outcome == Outcome::BaselineFails
                        && variation.changes.len() > 1
                        && earlier
                            .changes
                            .iter()
                            .all(|change| variation.changes.contains(change))
                };
                if outcomes.iter().any(is_ruled_out) {
                    continue;
                }
                if start.elapsed() > MAX_TIME {
                    return Ok(Generality::Unknown(format!(
                        "trying them took over {MAX_TIME:?}"
                    )));
                }
                outcomes.push((
                    variation,
                    checker.try_variation(&mut side, variation, seed)?,
                ));
                checker.forget(seed);
            }
        }
        for variable in task.variables() {
            let changes_it = |variation: &Variation| {
                variation
                    .changes
                    .iter()
                    .any(|(name, _)| *name == variable.name)
            };
            let own = Vec::from_iter(
                outcomes
                    .iter()
                    .filter(|(tried, _)| changes_it(tried))
                    .map(|(_, outcome)| outcome),
            );
            let is_fixed_in_baseline = !variable.is_redundant
                && !own.is_empty()
                && own.iter().all(|it| **it == Outcome::BaselineFails);
            if !own.contains(&&Outcome::Passed) && !is_fixed_in_baseline {
                return Ok(Generality::Unknown(format!(
                    "no other value of `{}` could be judged",
                    variable.name
                )));
            }
        }
        Ok(Generality::General)
    }

    fn rig_for(&self, task: &Task, variations: &[Variation]) -> Result<Checker> {
        let workloads = variations
            .iter()
            .map(|variation| variation.workload.clone())
            .collect();
        let task = Task {
            workloads,
            ranges: Default::default(),
            ..task.clone()
        };
        let device = &self.checker.testbed.device;
        Testbed::check_room(&task, device.facts())?;
        let mut setup = self.setup.clone();
        setup.limits.call /= PATIENCE_DIVISOR;
        Checker::new(
            Testbed::new(Arc::new(task), Rc::clone(device), true)?,
            self.checker.programs.clone(),
            setup,
        )
    }
}

impl Checker {
    /// A kernel that fails where the baseline does not is rejected.
    fn try_variation(
        &mut self,
        side: &mut Side,
        variation: &Variation,
        seed: u64,
    ) -> Judged<Outcome> {
        let case = TestCase::own(&Problem::new(variation.workload.clone(), true), seed);
        // A baseline that crashes then costs one worker, and no reference. Without its generator,
        // it might crash anywhere.
        if self.testbed.task.generator.is_none() {
            let inputs = Inputs::draw(&self.testbed, case.clone())?;
            if Stop::split(self.with_baseline(|checker, baseline| checker.run(baseline, &inputs)))?
                .is_err()
            {
                return Ok(Outcome::BaselineFails);
            }
        }
        let mut evidence = Evidence::default();
        if self.usable(&case, &mut evidence)?.is_none() {
            return Ok(if self.testbed.task.reference.is_some() {
                Outcome::Unknown
            } else {
                Outcome::BaselineFails
            });
        }
        self.check_case(side, &case, Depth::Verdict, &mut evidence)?;
        if evidence.checks.is_empty() {
            return Ok(Outcome::BaselineFails);
        }
        if variation.workload.bytes() <= MAX_BYTES_FOR_TWO_FAMILIES {
            self.check_case(
                side,
                &TestCase {
                    family: Family::Centred,
                    ..case
                },
                Depth::Verdict,
                &mut evidence,
            )?;
        }
        Ok(Outcome::Passed)
    }
}
