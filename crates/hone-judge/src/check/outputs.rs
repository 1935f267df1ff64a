//! Applies the error rule to each output of a call. What excuses one output never excuses another.

use hone_core::Result;
use hone_core::accuracy::{self, Criterion, Violation};
use hone_device::ops::{Against, View};

use super::comparison::{Mismatch, OutputComparison, OutputScore};
use super::explain::FailedOutput;
use super::stray_writes;
use crate::inputs::{Inputs, TieChoice, Tolerance};
use crate::reference::ties::{self, TieFinding};
use crate::reference::{Expected, ExpectedOutput, GroundTruth, RunReference, jumps};
use crate::snapshot::Snapshot;
use crate::testbed::Testbed;

/// Compares the outputs in `slot` with `expected`, and looks for stray writes around them.
pub fn compare(
    truth: &mut GroundTruth<impl RunReference>,
    testbed: &Testbed,
    slot: usize,
    expected: &Expected,
) -> Result<OutputComparison> {
    let case = &expected.inputs.case;
    let actual = Vec::from_iter(
        expected
            .outputs
            .iter()
            .map(|output| testbed.output(&case.problem, slot, output.index)),
    );

    let mut differing = differing_indices(expected, &actual)?;
    let mut followed = None;
    if !differing.is_empty() {
        followed = follow_kernels_ties(truth, expected, &actual)?;
    }
    if let Some(followed) = &followed {
        differing = differing_indices(followed, &actual)?;
    }
    let expected = followed.as_ref().unwrap_or(expected);

    let mut comparison = OutputComparison::new(case, expected.outputs[0].limit);
    for (nth, &actual) in actual.iter().enumerate() {
        if case.is_declared() {
            let summary = testbed.device.summarise(actual, usize::MAX, 0)?[0];
            comparison.fingerprints.push(summary.fingerprint);
        }
        if expected.is_compared(&expected.outputs[nth]) {
            let mut output = ActualOutput {
                truth,
                expected,
                nth,
                actual,
            };
            output.add_to(&mut comparison, differing.contains(&nth))?;
        }
    }
    if let Some(write) = stray_writes::find(testbed, slot, &expected.inputs)? {
        let reason = format!("{write}, on {}", case.description());
        comparison.mismatches.push(Mismatch::of_call(reason));
    }
    Ok(comparison)
}

/// Whether some output in the first slot is far from the truth, before ties and jumps are looked
/// into.
pub fn is_grossly_wrong(testbed: &Testbed, expected: &Expected) -> Result<bool> {
    let inputs = &expected.inputs;
    for output in expected
        .outputs
        .iter()
        .filter(|output| expected.is_compared(output))
    {
        let actual = testbed.output(&inputs.case.problem, 0, output.index);
        let accuracy = Accuracy::measure(actual, output, inputs)?;
        if accuracy.violation.is_some() && !accuracy.is_marginal(output) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The compared outputs that may hold indices, each with its position among the outputs.
fn index_outputs(expected: &Expected) -> impl Iterator<Item = (usize, &ExpectedOutput)> {
    let outputs = expected.outputs.iter().enumerate();
    outputs.filter(|(_, output)| output.may_hold_indices() && expected.is_compared(output))
}

/// The positions of the outputs that may hold indices, and differ from the truth.
fn differing_indices(expected: &Expected, actual: &[View]) -> Result<Vec<usize>> {
    let mut differing = Vec::new();
    for (nth, output) in index_outputs(expected) {
        let truth = Against::Bits(output.truth.view());
        if expected
            .inputs
            .device
            .mismatches(actual[nth], truth)?
            .is_some()
        {
            differing.push(nth);
        }
    }
    Ok(differing)
}

/// What is expected if the reference breaks its ties as the kernel did, if it can be told to.
fn follow_kernels_ties(
    truth: &mut GroundTruth<impl RunReference>,
    expected: &Expected,
    actual: &[View],
) -> Result<Option<Expected>> {
    let inputs = &expected.inputs;
    if !truth.reference.takes_tie_choices(inputs)? {
        return Ok(None);
    }
    let mut choices = Vec::new();
    for (nth, output) in index_outputs(expected) {
        let indices = Snapshot::of(actual[nth], &inputs.device)?;
        choices.push(TieChoice {
            output: output.index,
            indices,
        });
    }
    truth.with_tie_choices(inputs, choices)
}

/// How close one output is to the truth.
struct Accuracy {
    /// The worst error, in noise floors.
    score: f64,
    rms_error: f64,
    violation: Option<Violation>,
}

impl Accuracy {
    fn measure(actual: View, output: &ExpectedOutput, inputs: &Inputs) -> Result<Self> {
        let device = &inputs.device;
        let error = output.error(actual, device)?;
        let rms_error = accuracy::total_rms(&error, actual.count());
        let score = match output.noise_floors.score(&error, output.limit) {
            Ok(score) => score,
            Err(violation) => return Ok(Self::violating(violation, rms_error)),
        };
        if let Some(violation) = output.too_many_jumps(actual, device)? {
            return Ok(Self::violating(violation, rms_error));
        }
        let is_quantised = actual.dtype().bytes() == 1 && output.criterion != Criterion::Exact;
        if is_quantised && inputs.case.family.tolerance == Tolerance::Rounding {
            let steps = device.measure(actual, Against::Steps(output.truth.view()))?;
            if accuracy::is_biased(&steps, actual.count()) {
                return Ok(Self::violating(Violation::Biased, rms_error));
            }
        }
        Ok(Self {
            score,
            rms_error,
            violation: None,
        })
    }

    fn violating(violation: Violation, rms_error: f64) -> Self {
        let score = match violation {
            Violation::Inaccurate { score, .. } => score,
            _ => f64::MAX,
        };
        Self {
            score,
            rms_error,
            violation: Some(violation),
        }
    }

    /// Whether it is over the limit, but by little enough to be excused.
    fn is_marginal(&self, output: &ExpectedOutput) -> bool {
        self.violation.is_some() && self.score <= accuracy::excusable_limit(output.limit)
    }
}

/// The `nth` output of a call. If it seems wrong, the reference is run again to find out whether a
/// tie, a jump or a long sum explains that.
struct ActualOutput<'a, R> {
    truth: &'a mut GroundTruth<R>,
    expected: &'a Expected,
    nth: usize,
    actual: View<'a>,
}

impl<R: RunReference> ActualOutput<'_, R> {
    fn add_to(&mut self, comparison: &mut OutputComparison, has_other_indices: bool) -> Result<()> {
        let mut output = &self.expected.outputs[self.nth];
        let by_ties = if has_other_indices {
            self.accuracy_by_ties()?
        } else {
            None
        };
        let with_jumps;
        let accuracy = if let Some(accuracy) = by_ties {
            accuracy
        } else {
            let accuracy = self.measure(output)?;
            with_jumps = self.search_for_jumps(&accuracy)?;
            match &with_jumps {
                Some(with_jumps) => {
                    output = with_jumps;
                    self.measure(output)?
                }
                None => accuracy,
            }
        };

        if accuracy.rms_error > 0.0 {
            comparison.squared_error +=
                (accuracy.rms_error / output.noise_floors.typical()).powi(2);
        }
        let mut limit = output.limit;
        let is_marginal = accuracy.is_marginal(output);
        if is_marginal && self.is_explained_by_rounding(accuracy.score)? {
            limit = accuracy.score.ceil();
        } else if let Some(violation) = accuracy.violation {
            let failed = FailedOutput {
                expected: self.expected,
                output,
                actual: self.actual,
                violation,
            };
            comparison.mismatches.push(Mismatch {
                output: Some(output.index),
                reason: failed.reason()?,
                is_marginal,
            });
        }
        comparison.add_score(OutputScore {
            output: output.index,
            score: accuracy.score,
            limit,
        });
        Ok(())
    }

    fn measure(&self, output: &ExpectedOutput) -> Result<Accuracy> {
        Accuracy::measure(self.actual, output, &self.expected.inputs)
    }

    /// For indices that differ from the truth. It is `None` if they cannot have ties.
    fn accuracy_by_ties(&mut self) -> Result<Option<Accuracy>> {
        let finding = ties::explain(
            &mut self.truth.reference,
            self.expected,
            self.nth,
            self.actual,
        )?;
        Ok(match finding {
            TieFinding::NoTies => None,
            TieFinding::Explained => Some(Accuracy {
                score: 0.0,
                rms_error: 0.0,
                violation: None,
            }),
            TieFinding::Unexplained(violation) => Some(Accuracy::violating(violation, 0.0)),
        })
    }

    /// The expected output with slack for its jumps, if one lies where it fails.
    fn search_for_jumps(&mut self, accuracy: &Accuracy) -> Result<Option<ExpectedOutput>> {
        let output = &self.expected.outputs[self.nth];
        let failed_at = match accuracy.violation {
            Some(Violation::Inaccurate { index, .. }) => index,
            // An element may jump between a number and an infinity, as a top-k's mask does.
            Some(Violation::Mismatched(found)) if output.has_infinities && found.unwritten == 0 => {
                found.first
            }
            _ => return Ok(None),
        };
        if accuracy.is_marginal(output) && output.jumps.is_none() {
            return Ok(None);
        }
        jumps::search_exhaustively(
            &mut self.truth.reference,
            self.expected,
            self.nth,
            failed_at,
        )
    }

    /// Whether a marginal `score` is what this output's long sums can cause, or passes under noise
    /// floors from several draws.
    fn is_explained_by_rounding(&mut self, score: f64) -> Result<bool> {
        let output = &self.expected.outputs[self.nth];
        let roundings = score * output.noise_floors.typical() / output.one_rounding;
        if accuracy::terms_to_explain(roundings)
            <= self.truth.longest_sum(self.expected, self.nth)?
        {
            return Ok(true);
        }
        let Some(redrawn) = self.truth.with_several_draws(self.expected)? else {
            return Ok(false);
        };
        Ok(self
            .measure(&redrawn.outputs[self.nth])?
            .violation
            .is_none())
    }
}
