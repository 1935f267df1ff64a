//! Tests whether a C or CUDA kernel is right wherever the baseline is, and not only where the task
//! asks. That decides whether a patch may replace the user's function.

use std::sync::Arc;
use std::time::Duration;

use hone_build::Program;
use hone_core::variations::{self, Variable, Variation};
use hone_core::verdict::{Depth, Evidence, Generality};
use hone_core::{Candidate, JudgeError, JudgeResult, JudgeResultExt, text};

use super::cases;
use super::checker::Checker;
use super::plan::CheckPlan;
use crate::inputs::{Family, Inputs, TestCase};
use crate::pool::KernelRunner;
use crate::problem::Problem;

/// After this long, the kernel's generality is left unknown.
const MAX_TIME: Duration = Duration::from_secs(60);
/// A baseline may well hang on sizes that it was not written for, so a call's timeout is divided
/// by this.
const TIMEOUT_DIVISOR: u32 = 4;
/// Up to this size a variation is tried on negative values too, because a lane that reads 0 past
/// the end wins a maximum only over those.
const MAX_BYTES_FOR_TWO_FAMILIES: u64 = 1 << 20;
const MAX_REASON_CHARS: usize = 300;

#[derive(Clone, Copy, PartialEq)]
enum VariationResult {
    Passed,
    BaselineFails,
    ReferenceFails,
}

/// Whether the kernel could take the baseline's place in its file.
pub fn could_replace_baseline(checker: &Checker, source: &Candidate, program: &Program) -> bool {
    let task = &checker.testbed.task;
    task.script.is_none()
        && !source.is_python()
        && source.language() == task.baseline.language()
        && program.branches.is_empty()
        && variations::launches_like_baseline(task, source, checker.config.sm_count)
}

pub fn test(checker: &Checker, program: &Arc<Program>, seed: u64) -> Generality {
    match try_variations(checker, program, seed) {
        Ok(generality) => generality,
        Err(JudgeError::Rejected(rejection)) => {
            Generality::Specialized(text::gist(&rejection.reason, MAX_REASON_CHARS))
        }
        Err(JudgeError::Error(error)) => {
            Generality::Unknown(text::gist(&error.message, MAX_REASON_CHARS))
        }
    }
}

fn try_variations(checker: &Checker, program: &Arc<Program>, seed: u64) -> JudgeResult<Generality> {
    let start = checker.config.lock.stopwatch();
    let task = &checker.testbed.task;
    let variations = variations::of(task);
    let mut results = Vec::new();
    if !variations.is_empty() {
        // They get a checker of their own, since they need more memory and may crash any worker.
        let workloads = variations
            .iter()
            .map(|variation| variation.workload.clone());
        let mut config = checker.config.clone();
        config.limits.call /= TIMEOUT_DIVISOR;
        let mut checker = checker.for_workloads(workloads.collect(), config)?;
        let mut runner = checker.pool.runner(program)?;
        for variation in &variations {
            if is_ruled_out(variation, &results) {
                continue;
            }
            if start.elapsed() > MAX_TIME {
                return Ok(Generality::Unknown(format!(
                    "trying them took over {MAX_TIME:?}"
                )));
            }
            let result = try_variation(&mut checker, &mut runner, variation, seed)?;
            results.push((variation, result));
            checker.forget(seed);
        }
    }
    let variables = variations::variables(task);
    Ok(
        match variables
            .iter()
            .find(|variable| !is_covered(variable, &results))
        {
            Some(Variable { name, .. }) => {
                Generality::Unknown(format!("no other value of `{name}` could be judged"))
            }
            None => Generality::General,
        },
    )
}

/// Whether `variation` combines several changes, and the baseline has failed on some of them.
fn is_ruled_out(variation: &Variation, results: &[(&Variation, VariationResult)]) -> bool {
    let includes = |earlier: &Variation| {
        earlier
            .changes
            .iter()
            .all(|change| variation.changes.contains(change))
    };
    let mut failed = results
        .iter()
        .filter(|(_, result)| *result == VariationResult::BaselineFails);
    variation.changes.len() > 1 && failed.any(|(earlier, _)| includes(earlier))
}

/// Whether the kernel has passed at another value of `variable`, or the baseline accepts no other.
fn is_covered(variable: &Variable, results: &[(&Variation, VariationResult)]) -> bool {
    let mut when_changed = Vec::new();
    for (variation, result) in results {
        if variation
            .changes
            .iter()
            .any(|(name, _)| *name == variable.name)
        {
            when_changed.push(*result);
        }
    }
    let is_fixed_in_baseline = !variable.is_redundant
        && !when_changed.is_empty()
        && when_changed
            .iter()
            .all(|result| *result == VariationResult::BaselineFails);
    when_changed.contains(&VariationResult::Passed) || is_fixed_in_baseline
}

/// Rejects a kernel that fails where the baseline does not.
fn try_variation(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    variation: &Variation,
    seed: u64,
) -> JudgeResult<VariationResult> {
    let task = Arc::clone(&checker.testbed.task);
    let problem = Problem::hidden(variation.workload.clone());
    let case = TestCase::own(&problem, seed);
    // The baseline goes first, so that its crash costs one worker and no run of the reference. That
    // cannot be done with a generator, without whose values the baseline might crash anywhere.
    if task.generator.is_none() {
        let inputs = Inputs::draw(&task, &checker.testbed.device, case.clone())?;
        let call = checker.with_baseline(|checker, baseline| checker.call(baseline, &inputs));
        if call.accepted()?.is_none() {
            return Ok(VariationResult::BaselineFails);
        }
    }
    let mut evidence = Evidence::default();
    if checker.expected(&case, &mut evidence)?.is_none() {
        return Ok(match task.reference {
            Some(_) => VariationResult::ReferenceFails,
            None => VariationResult::BaselineFails,
        });
    }
    let plan = CheckPlan::of(Depth::Verdict);
    cases::check(checker, runner, &case, &plan, &mut evidence)?;
    if evidence.checks.is_empty() {
        return Ok(VariationResult::BaselineFails);
    }
    if variation.workload.bytes() <= MAX_BYTES_FOR_TWO_FAMILIES {
        let centred = TestCase::new(&problem, &Family::CENTRED, seed);
        cases::check(checker, runner, &centred, &plan, &mut evidence)?;
    }
    Ok(VariationResult::Passed)
}
