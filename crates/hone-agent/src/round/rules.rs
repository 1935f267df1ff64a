//! What a round may hand in, and when it is over.

use hone_core::{Candidate, Error, Result};
use hone_ledger::{Attempt, Ending};

use crate::active_run::ActiveRun;
use crate::planning::lineage::MIN_PROGRESS;

/// However well a round goes, its conversation must stay short.
const MAX_ATTEMPTS: usize = 8;
/// A first try and three repairs.
const MAX_REJECTIONS: usize = 4;
const MAX_PROBES: usize = 6;

/// How a proposer's round ended.
pub enum RoundEnd {
    Completed,
    /// The run must end. The round stays open, so that resuming goes on with it.
    CutShort(Ending),
    /// The agent, or its model's service, failed before anything was handed in.
    ProposerFailed(Error),
}

/// What became of one submission.
#[derive(Clone, Copy)]
enum Outcome {
    Probe,
    Pending,
    /// By the judge, or by the reviewer.
    Rejected,
    /// With its speed-up over the baseline, if it was timed.
    Correct(Option<f64>),
    Promoted(Option<f64>),
}

impl Outcome {
    fn of(attempt: &Attempt) -> Self {
        if attempt.probe {
            Self::Probe
        } else if attempt.is_pending() {
            Self::Pending
        } else if attempt.promoted {
            Self::Promoted(attempt.over_baseline)
        } else if attempt.is_sound() {
            Self::Correct(attempt.over_baseline)
        } else {
            Self::Rejected
        }
    }
}

/// What a round has handed in so far, and what it still may.
#[derive(Clone, Copy, Default)]
pub struct RoundTally {
    /// Probes are not counted here.
    pub attempts: usize,
    probes: usize,
    pub has_correct_attempt: bool,
    rejections_in_a_row: usize,
    /// The correct attempts since the last that gained. A round's first is never one of them.
    misses: u32,
    max_misses: u32,
    /// The speed-up of the round's fastest attempt over the baseline.
    fastest: f64,
    /// What is left of the run's cap on attempts, if it has one.
    pub left_in_run: Option<u32>,
}

impl RoundTally {
    pub fn of(run: &ActiveRun, round: u32) -> Result<Self> {
        let mut tally = Self {
            max_misses: run.settings.round_misses,
            left_in_run: run.attempts_left()?,
            ..Self::default()
        };
        for attempt in run.ledger().attempts_in(round)? {
            tally.count(Outcome::of(&attempt));
        }
        Ok(tally)
    }

    fn count(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Probe => return self.probes += 1,
            Outcome::Pending => {}
            Outcome::Rejected => self.rejections_in_a_row += 1,
            Outcome::Promoted(speedup) => self.count_correct(speedup, true),
            Outcome::Correct(speedup) => {
                let is_faster = speedup.is_some_and(|it| it > MIN_PROGRESS * self.fastest);
                self.count_correct(speedup, is_faster || !self.has_correct_attempt);
            }
        }
        self.attempts += 1;
    }

    fn count_correct(&mut self, speedup: Option<f64>, is_gain: bool) {
        self.has_correct_attempt = true;
        self.rejections_in_a_row = 0;
        self.misses = if is_gain { 0 } else { self.misses + 1 };
        self.fastest = self.fastest.max(speedup.unwrap_or(0.0));
    }

    pub fn is_over(self) -> bool {
        let has_stalled = self.has_correct_attempt && self.misses >= self.max_misses;
        has_stalled
            || self.rejections_in_a_row >= MAX_REJECTIONS
            || self.attempts >= MAX_ATTEMPTS
            || self.left_in_run == Some(0)
    }

    /// Fails if the round has no room for another submission.
    pub fn check_room(self, is_probe: bool) -> Result<()> {
        if self.is_over() {
            let hint = "stop here: the next one begins afresh";
            return Err(Error::input("this round is over").hint(hint));
        }
        if is_probe && self.probes >= MAX_PROBES {
            return Err(Error::input("this round has had its probes").hint("submit a whole kernel"));
        }
        Ok(())
    }
}

/// Fails if `kernel` is unchanged, empty, or not in the run's language.
pub fn check_kernel(run: &ActiveRun, kernel: &Candidate) -> Result<()> {
    if *kernel == run.task.baseline || kernel.source().trim().is_empty() {
        let hint = format!("edit `{}` first", kernel.main);
        return Err(Error::input("nothing has been changed").hint(hint));
    }
    if let Some(language) = run.settings.language
        && !run.settings.admits(kernel)
    {
        return Err(Error::input(format!(
            "this run's kernels are written in {}, and that one is not",
            language.title()
        ))
        .hint("write it anew"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    use super::Outcome::*;

    fn tally(max_misses: u32, outcomes: &[Outcome]) -> RoundTally {
        let mut tally = RoundTally {
            max_misses,
            ..RoundTally::default()
        };
        for outcome in outcomes {
            assert!(!tally.is_over(), "it was over before its last attempt");
            tally.count(*outcome);
        }
        tally
    }

    fn is_over(outcomes: &[Outcome]) -> bool {
        tally(2, outcomes).is_over()
    }

    #[test]
    fn a_round_goes_on_until_two_correct_attempts_in_a_row_gain_nothing() {
        let slower = Correct(Some(0.5));
        assert!(!is_over(&[slower, slower]));
        assert!(is_over(&[slower, Correct(Some(0.51)), Correct(None)]));
        assert!(is_over(&[Promoted(Some(2.0)), slower, Rejected, slower]));
        // It gains on itself, though it is not yet the best.
        assert!(!is_over(&[slower, slower, Correct(Some(0.6)), slower]));
        // A confirmed win counts, however small it is.
        let small_win = Promoted(Some(2.02));
        assert!(!is_over(&[Promoted(Some(2.0)), slower, small_win, slower]));
    }

    #[test]
    fn with_no_misses_allowed_the_first_correct_attempt_is_the_last() {
        assert!(tally(0, &[Rejected, Pending, Correct(None)]).is_over());
    }

    #[test]
    fn a_round_ends_with_four_rejections_in_a_row_or_eight_attempts() {
        assert!(is_over(&[Rejected; 4]));
        let mended = [Rejected, Rejected, Rejected, Correct(None), Rejected];
        assert!(!is_over(&mended));
        assert!(is_over(&[Promoted(Some(2.0)); 8]));
        assert!(is_over(&[Pending; 8]));
    }

    #[test]
    fn a_round_ends_with_the_runs_last_attempt() {
        let has_room = |left| {
            let tally = RoundTally {
                left_in_run: Some(left),
                ..tally(2, &[Promoted(Some(2.0))])
            };
            tally.check_room(false).is_ok()
        };
        assert!(has_room(1) && !has_room(0));
    }

    #[test]
    fn probes_run_out_without_using_up_attempts() {
        assert!(tally(2, &[Probe; 5]).check_room(true).is_ok());
        assert!(tally(2, &[Probe; 6]).check_room(true).is_err());
        assert!(tally(2, &[Probe; 6]).check_room(false).is_ok());
    }
}
