//! Decides whether a failed call counts against a kernel. What the baseline cannot do is not asked
//! of a candidate.

use hone_core::verdict::{Failure, Rejection};

use super::comparison::{Mismatch, OutputComparison};
use crate::inputs::TestCase;

/// A marginal error passes if it is within this many times the baseline's.
const MAX_ERROR_TO_BASELINES: f64 = 2.0;

#[derive(Debug, PartialEq)]
pub enum Decision {
    Rejected(Rejection),
    /// The case says nothing about the kernel, because the baseline fails on it too.
    Skipped,
    /// The call passes, because the baseline has the same layout and about as large an error.
    Excused,
}

/// Decides on a call that crashed or has mismatches. `baseline` is `None` if the baseline crashes
/// on the same case.
pub fn decide(
    call: &Result<OutputComparison, Rejection>,
    baseline: Option<&OutputComparison>,
    case: &TestCase,
) -> Decision {
    let Some(baseline) = baseline else {
        return Decision::Skipped;
    };
    // If the baseline gets any output wrong at hidden sizes, it was not written for those sizes.
    // A crash belongs to no one output, so any failure of the baseline excuses that too.
    if baseline.has_gross_mismatch() && (case.problem.hidden || call.is_err()) {
        return Decision::Skipped;
    }
    let rejection = match call {
        Err(rejection) => rejection.clone(),
        Ok(call) => match first_unexcused(call, baseline, case) {
            Some(reason) => Failure::Wrong.because(reason),
            None if call.has_gross_mismatch() => return Decision::Skipped,
            None => return Decision::Excused,
        },
    };
    if rejection.failure == Failure::Wrong && case.problem.workload.is_random() {
        return Decision::Rejected(Failure::Undecidable.because(format!(
            "the task is random, so only a kernel that draws the very numbers that torch does can \
             be told right: {}",
            rejection.reason
        )));
    }
    Decision::Rejected(rejection)
}

/// The reason of the first mismatch that the baseline does not have too, in the same output. Gross
/// mismatches come first.
fn first_unexcused(
    call: &OutputComparison,
    baseline: &OutputComparison,
    case: &TestCase,
) -> Option<String> {
    let is_excused = |mismatch: &Mismatch| {
        let output = mismatch.output;
        let is_shared = baseline
            .gross_mismatches()
            .any(|other| other.output == output);
        let is_comparable =
            call.score_of(output) <= MAX_ERROR_TO_BASELINES * baseline.score_of(output);
        is_shared || (mismatch.is_marginal && is_comparable)
    };
    let mut mismatches = call.gross_mismatches().chain(&call.mismatches);
    if let Some(mismatch) = mismatches.find(|mismatch| !is_excused(mismatch)) {
        return Some(mismatch.reason.clone());
    }
    if call.layout_mismatch == baseline.layout_mismatch {
        return None;
    }
    let layout = call.layout_mismatch.as_ref()?;
    Some(format!(
        "{layout} as the reference's is, on {}",
        case.description()
    ))
}

#[cfg(test)]
mod tests {
    use hone_core::task::Scripted;

    use super::super::comparison::OutputScore;
    use super::*;
    use crate::problem::Problem;
    use crate::sample::vector_task;

    fn case(hidden: bool) -> TestCase {
        let workload = vector_task(&[8]).workloads.remove(0);
        let problem = if hidden {
            Problem::hidden(workload)
        } else {
            Problem::declared(workload)
        };
        TestCase::own(&problem, 0)
    }

    /// A call whose outputs have these scores. Over 16 is a mismatch, and over 256 a gross one.
    fn scoring(scores: &[f64]) -> OutputComparison {
        let limit = 16.0;
        let mut comparison = OutputComparison::new(&case(false), limit);
        for (output, &score) in scores.iter().enumerate() {
            comparison.add_score(OutputScore {
                output,
                score,
                limit,
            });
            if score > limit {
                comparison.mismatches.push(Mismatch {
                    output: Some(output),
                    reason: format!("output {output}"),
                    is_marginal: score <= 256.0,
                });
            }
        }
        comparison
    }

    fn wrong(reason: &str) -> Decision {
        Decision::Rejected(Failure::Wrong.because(reason))
    }

    fn between(call: &[f64], baseline: &[f64]) -> Decision {
        decide(&Ok(scoring(call)), Some(&scoring(baseline)), &case(false))
    }

    #[test]
    fn a_marginal_error_passes_within_twice_the_baselines_and_a_gross_one_never() {
        assert_eq!(between(&[30.0], &[15.0]), Decision::Excused);
        assert_eq!(between(&[31.0], &[15.0]), wrong("output 0"));
        assert_eq!(between(&[300.0], &[200.0]), wrong("output 0"));
    }

    #[test]
    fn what_excuses_one_output_does_not_excuse_another() {
        assert_eq!(between(&[1e6, 1.0], &[1e6, 1.0]), Decision::Skipped);
        assert_eq!(between(&[1e6, 1e6], &[1e6, 1.0]), wrong("output 1"));
        assert_eq!(between(&[1.0, 30.0], &[15.0, 1.0]), wrong("output 1"));
    }

    #[test]
    fn a_gross_mismatch_is_reported_before_a_marginal_one() {
        assert_eq!(between(&[30.0, 1e6], &[1.0, 1.0]), wrong("output 1"));
    }

    #[test]
    fn hidden_sizes_on_which_the_baseline_gets_any_output_wrong_are_skipped() {
        let call = Ok(scoring(&[1.0, 1e6]));
        let baseline = scoring(&[1e6, 1.0]);
        assert_eq!(
            decide(&call, Some(&baseline), &case(true)),
            Decision::Skipped
        );
    }

    #[test]
    fn a_crash_counts_only_where_the_baseline_is_right() {
        let crash = Failure::Crashed.because("a segfault");
        let beside = |baseline| decide(&Err(crash.clone()), baseline, &case(false));
        let right = scoring(&[1.0]);
        let wrong = scoring(&[1e6]);
        assert_eq!(beside(Some(&right)), Decision::Rejected(crash.clone()));
        assert_eq!(beside(Some(&wrong)), Decision::Skipped);
        assert_eq!(beside(None), Decision::Skipped);
    }

    #[test]
    fn a_layout_may_differ_from_the_references_only_as_the_baselines_does() {
        let mut strided = scoring(&[1.0]);
        strided.layout_mismatch = Some("`y` is not contiguous".into());
        let beside = |baseline| decide(&Ok(strided.clone()), Some(baseline), &case(false));
        let contiguous = scoring(&[1.0]);
        assert_eq!(beside(&strided), Decision::Excused);
        assert!(matches!(beside(&contiguous), Decision::Rejected(_)));
    }

    #[test]
    fn a_mismatch_on_a_random_task_is_undecidable() {
        let mut scripted = Scripted::default();
        scripted.random = true;
        let mut workload = vector_task(&[8]).workloads.remove(0);
        workload.scripted = Some(scripted);
        let case = TestCase::own(&Problem::declared(workload), 0);
        let Decision::Rejected(rejection) =
            decide(&Ok(scoring(&[1e6])), Some(&scoring(&[0.0])), &case)
        else {
            panic!("it must be rejected");
        };
        assert_eq!(rejection.failure, Failure::Undecidable);
    }
}
