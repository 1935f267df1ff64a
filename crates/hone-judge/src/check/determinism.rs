//! Checks that a kernel's results hold when it is called again, and when the batch changes size.

use std::rc::Rc;
use std::sync::Arc;

use hone_core::task::Workload;
use hone_core::verdict::{Evidence, Failure};
use hone_core::{JudgeResult, Result, Scope, hidden_sizes};

use super::bits::SavedOutputs;
use super::checker::Checker;
use crate::inputs::Inputs;
use crate::pool::KernelRunner;
use crate::problem::Problem;
use crate::reference::unless_task_fails;

/// Another order of summation leaves about half of all rows as they were, so a few prove nothing.
const MIN_ROWS_TO_COMPARE: u64 = 32;

/// Makes more `calls` on inputs that the kernel has passed already. If the task demands
/// determinism, all of them must give the same bits.
pub fn check_repeats(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    calls: usize,
    seed: u64,
    evidence: &mut Evidence,
) -> JudgeResult<()> {
    let testbed = Rc::clone(&checker.testbed);
    let expected = checker.expected_on_representative(seed)?;
    let mut first: Option<SavedOutputs> = None;
    for _ in 0..calls {
        let mut call = checker.call_and_compare(runner, &expected);
        if let Ok(comparison) = &mut call {
            for mismatch in &mut comparison.mismatches {
                mismatch.reason += "\nit was right on these inputs before: look for a race, or for \
                                    state kept between calls";
            }
            if testbed.task.rules.deterministic && !comparison.has_gross_mismatch() {
                match &first {
                    Some(first) => require_same_bits(first)?,
                    None => first = Some(SavedOutputs::of(&testbed, testbed.representative(), 0)?),
                }
            }
        }
        checker.decide(call, &expected, evidence)?;
    }
    evidence.passed.push("repeats".into());
    Ok(())
}

fn require_same_bits(first: &SavedOutputs) -> JudgeResult<()> {
    let Some(change) = first.change_in_latest_call()? else {
        return Ok(());
    };
    let reason = format!("the task demands the same bits on every call, and on a repeat {change}");
    Err(Failure::Wrong.because(reason).into())
}

/// If the task demands it, checks that the leading rows keep their bits in smaller batches.
pub fn check_batch_invariance(
    checker: &mut Checker,
    runner: &mut KernelRunner,
    seed: u64,
    evidence: &mut Evidence,
) -> JudgeResult<()> {
    let task = Arc::clone(&checker.testbed.task);
    let Some(size) = &task.rules.batch_invariant else {
        return Ok(());
    };
    let inputs = Rc::clone(&checker.expected_on_representative(seed)?.inputs);
    let full = inputs.workload();
    let full_rows = full.sizes[size];
    let mut has_compared = false;
    for smaller in hidden_sizes::smaller(&task, full) {
        let rows = smaller.sizes[size];
        if rows >= full_rows {
            continue;
        }
        let Some(batch) = smaller_batch(checker, full, size, rows)? else {
            continue;
        };
        if let Some(change) = change_in_batch(checker, runner, &inputs, &batch, rows)? {
            let reason = format!(
                "a row's bits must not depend on `{size}`, and with {rows} in place of \
                 {full_rows}, {change}"
            );
            return Err(Failure::Wrong.because(reason).into());
        }
        has_compared = true;
    }
    if has_compared {
        evidence.passed.push("batch invariance".into());
    } else {
        evidence
            .unchecked
            .push(format!("for batch invariance: `{size}` can be no smaller"));
    }
    Ok(())
}

/// `full` with `size` set to `rows`, if each tensor is then a leading corner of what it was.
fn smaller_batch(
    checker: &mut Checker,
    full: &Workload,
    size: &str,
    rows: i64,
) -> Result<Option<Rc<Problem>>> {
    let changes = Scope::from([(size.to_owned(), rows)]);
    let Some(workload) = checker.testbed.task.resized(full, &changes) else {
        return Ok(None);
    };
    let batch = unless_task_fails(checker.truth.reference.hidden_problem(workload))?;
    Ok(batch.filter(|batch| is_corner(&batch.workload, full)))
}

fn is_corner(part: &Workload, whole: &Workload) -> bool {
    let mut tensors = part.tensors().zip(whole.tensors());
    part.args.len() == whole.args.len()
        && tensors.all(|((_, _, part), (_, _, whole))| {
            let mut extents = part.shape.iter().zip(&whole.shape);
            part.shape.len() == whole.shape.len() && extents.all(|(part, whole)| part <= whole)
        })
}

/// Describes the first element whose bits differ between a call on `inputs` and a call on their
/// leading corner, which is a `batch` of so many `rows`.
fn change_in_batch(
    checker: &Checker,
    runner: &mut KernelRunner,
    inputs: &Inputs,
    batch: &Rc<Problem>,
    rows: i64,
) -> JudgeResult<Option<String>> {
    for draw in 0..MIN_ROWS_TO_COMPARE.div_ceil(rows.max(1) as u64) {
        let full = if draw == 0 {
            inputs.clone()
        } else {
            inputs.redraw(draw)?
        };
        let corner = full.corner(batch)?;
        checker.call(runner, &full)?;
        let in_full_batch = SavedOutputs::corners(&checker.testbed, &full.case.problem, 0, batch)?;
        checker.call(runner, &corner)?;
        if let Some(change) = in_full_batch.change_in_latest_call()? {
            return Ok(Some(change));
        }
    }
    Ok(None)
}
