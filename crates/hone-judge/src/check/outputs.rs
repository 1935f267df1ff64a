//! Holding each output of a call to the error rule. What excuses one output never excuses another.

use std::rc::Rc;

use hone_core::accuracy::{self, Miss, Standard};
use hone_core::{Family, Result};
use hone_device::ops::{Against, View};

use super::look::{self, Mismatch, OutputComparison, Score};
use super::{Checker, explain};
use crate::reference::{Expected, Output};
use crate::testbed::Testbed;

/// How one output compares with what is expected of it.
struct Assessment {
    /// In noise floors.
    score: f64,
    rms: f64,
    miss: Option<Miss>,
}

impl Assessment {
    fn of(testbed: &Testbed, actual: View, output: &Output, family: Family) -> Result<Self> {
        let error = output.error(actual, &testbed.device)?;
        let mut assessed = output.noise_floors.assess(&error, output.limit);
        if assessed.is_ok() {
            assessed = output
                .too_many_jumps(actual, &testbed.device)?
                .map_or(assessed, Err);
        }
        // Where all values are near the largest, a rounded scale moves most of them one way.
        let is_near_largest = family == Family::Shifted || family.is_extreme();
        if assessed.is_ok()
            && actual.dtype().bytes() == 1
            && output.standard != Standard::Exact
            && !is_near_largest
        {
            let steps = testbed
                .device
                .measure(actual, Against::Steps(output.truth.view()))?;
            assessed = accuracy::bias(&steps, actual.count()).map_or(assessed, Err);
        }
        let score = match assessed {
            Ok(score) | Err(Miss::Inaccurate { score, .. }) => score,
            Err(_) => f64::MAX,
        };
        Ok(Self {
            score,
            rms: accuracy::total_rms(&error, actual.count()),
            miss: assessed.err(),
        })
    }

    fn is_marginal(&self, output: &Output) -> bool {
        self.miss.is_some() && self.score <= accuracy::outer_limit(output.limit)
    }
}

impl Checker {
    /// The outputs in `slot`, and the memory around them.
    pub(super) fn compare(&mut self, slot: usize, expected: &Expected) -> Result<OutputComparison> {
        let testbed = Rc::clone(&self.testbed);
        let followed = self.reference.following(expected, slot)?;
        let expected = followed.as_deref().unwrap_or(expected);
        let case = &expected.inputs.case;
        let mut look = OutputComparison::new(case, expected.outputs[0].limit);
        for (place, output) in expected.outputs.iter().enumerate() {
            let actual = case
                .problem
                .layout
                .valid(&testbed.slots, slot, output.index);
            look.fingerprints
                .push(testbed.device.summarise(actual, usize::MAX, 0)?[0].fingerprint);
            if testbed
                .task
                .leaves_to_checker(&case.problem.workload.args[output.index])
            {
                continue;
            }
            let (output, assessment) = self.assess(expected, place, actual)?;
            if assessment.rms > 0.0 {
                look.error += (assessment.rms / output.noise_floors.typical()).powi(2);
            }
            let mut score = Score {
                output: output.index,
                score: assessment.score,
                limit: output.limit,
            };
            let is_marginal = assessment.is_marginal(&output);
            if is_marginal && self.is_honest_excess(expected, place, actual, assessment.score)? {
                score.limit = score.score.ceil();
            } else if let Some(miss) = assessment.miss {
                let reason = explain::miss(&testbed, slot, expected, &output, miss)?;
                look.flaws.push(Mismatch {
                    output: Some(output.index),
                    reason,
                    is_marginal,
                });
            }
            look.add(score);
        }
        if let Some(what) = look::trespass(&testbed, slot, &expected.inputs)? {
            look.flaws.push(Mismatch::of_call(format!(
                "{what}, on {}",
                case.described()
            )));
        }
        Ok(look)
    }

    /// With the standard that it was held to in the end: a tie or a jump may have explained a miss.
    fn assess(
        &mut self,
        expected: &Expected,
        place: usize,
        actual: View,
    ) -> Result<(Output, Assessment)> {
        let output = &expected.outputs[place];
        let family = expected.inputs.case.family;
        if let Some(judged) = self.reference.judge_ties(expected, place, actual)? {
            let score = if judged.is_ok() { 0.0 } else { f64::MAX };
            return Ok((
                output.clone(),
                Assessment {
                    score,
                    rms: 0.0,
                    miss: judged.err(),
                },
            ));
        }
        let assessment = Assessment::of(&self.testbed, actual, output, family)?;
        let index = match assessment.miss {
            Some(Miss::Inaccurate { index, .. }) => index,
            Some(Miss::Mismatched(found)) if output.has_infinities && found.unwritten == 0 => {
                found.first
            }
            _ => return Ok((output.clone(), assessment)),
        };
        if assessment.is_marginal(output) && output.jumps.is_none() {
            return Ok((output.clone(), assessment));
        }
        match self.reference.with_all_jumps(expected, place, index)? {
            Some(output) => {
                Assessment::of(&self.testbed, actual, &output, family).map(|again| (output, again))
            }
            None => Ok((output.clone(), assessment)),
        }
    }

    /// Whether a marginal `score` is explained by this output's own sums, or by noise floors from
    /// several draws.
    fn is_honest_excess(
        &mut self,
        expected: &Expected,
        place: usize,
        actual: View,
        score: f64,
    ) -> Result<bool> {
        let output = &expected.outputs[place];
        let case = &expected.inputs.case;
        let longest = self.reference.longest_sum(expected, place)?;
        // On values of another family an element may have no effect at all, so the longest so far
        // is kept.
        let known = self
            .longest_sums
            .entry((Rc::clone(&case.problem), place))
            .or_default();
        *known = known.max(longest);
        if accuracy::terms_to_explain(score * output.noise_floors.typical() / output.rounding)
            <= *known
        {
            return Ok(true);
        }
        let Some(better) = self.reference.with_several_draws(expected)? else {
            return Ok(false);
        };
        Ok(
            Assessment::of(&self.testbed, actual, &better.outputs[place], case.family)?
                .miss
                .is_none(),
        )
    }

    /// Whether any output in the first slot is far from the truth, before ties and jumps are looked
    /// into.
    pub fn is_far_out(&self, expected: &Expected) -> Result<bool> {
        let case = &expected.inputs.case;
        for output in &expected.outputs {
            let actual = case
                .problem
                .layout
                .valid(&self.testbed.slots, 0, output.index);
            if !self
                .testbed
                .task
                .leaves_to_checker(&case.problem.workload.args[output.index])
            {
                let assessment = Assessment::of(&self.testbed, actual, output, case.family)?;
                if assessment.miss.is_some() && !assessment.is_marginal(output) {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
