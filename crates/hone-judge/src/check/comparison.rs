//! The result of comparing one call's outputs with what is expected.

use hone_core::verdict::Check;

use crate::inputs::TestCase;

#[derive(Clone, Debug)]
pub struct OutputComparison {
    /// What the verdict records. It has the score that is nearest its limit.
    pub check: Check,
    scores: Vec<OutputScore>,
    /// A hash of each output's bits, if the task declares the case.
    pub fingerprints: Vec<u64>,
    /// The sum over the outputs of their squared RMS errors, each in its own noise floors.
    pub squared_error: f64,
    pub mismatches: Vec<Mismatch>,
    /// How a returned tensor's layout differs from the reference's.
    pub layout_mismatch: Option<String>,
}

/// One output's error, in noise floors.
#[derive(Clone, Copy, Debug)]
pub struct OutputScore {
    /// The output's index among the arguments.
    pub output: usize,
    pub score: f64,
    pub limit: f64,
}

#[derive(Clone, Debug)]
pub struct Mismatch {
    /// The index among the arguments of the output that is wrong. It is `None` if the call as a
    /// whole is at fault, as with a stray write.
    pub output: Option<usize>,
    pub reason: String,
    /// Whether the score is so little over the limit that an inaccurate baseline could excuse it.
    pub is_marginal: bool,
}

impl Mismatch {
    pub fn of_call(reason: String) -> Self {
        Self {
            output: None,
            reason,
            is_marginal: false,
        }
    }
}

impl OutputComparison {
    /// A comparison that has found nothing yet.
    pub fn new(case: &TestCase, limit: f64) -> Self {
        let check = Check {
            workload: case.problem.workload.name.clone(),
            hidden: case.problem.hidden,
            family: case.family.name.into(),
            score: 0.0,
            limit,
        };
        Self {
            check,
            scores: Vec::new(),
            fingerprints: Vec::new(),
            squared_error: 0.0,
            mismatches: Vec::new(),
            layout_mismatch: None,
        }
    }

    pub fn add_score(&mut self, score: OutputScore) {
        if score.score / score.limit > self.check.score / self.check.limit {
            self.check.score = score.score;
            self.check.limit = score.limit;
        }
        self.scores.push(score);
    }

    pub fn score_of(&self, output: Option<usize>) -> f64 {
        let found = self
            .scores
            .iter()
            .find(|score| Some(score.output) == output);
        found.map_or(0.0, |score| score.score)
    }

    pub fn is_clean(&self) -> bool {
        self.mismatches.is_empty() && self.layout_mismatch.is_none()
    }

    /// The mismatches that are more than marginal.
    pub fn gross_mismatches(&self) -> impl Iterator<Item = &Mismatch> {
        self.mismatches
            .iter()
            .filter(|mismatch| !mismatch.is_marginal)
    }

    pub fn has_gross_mismatch(&self) -> bool {
        self.gross_mismatches().next().is_some()
    }
}
