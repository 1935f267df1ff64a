//! What a round may hand in, and when it is over.

use hone_core::{Candidate, Error, Result};
use hone_ledger::{Attempt, Ending};

use crate::active_run::ActiveRun;

/// A first try and three repairs.
const MAX_ATTEMPTS: usize = 4;
const MAX_PROBES: usize = 6;

/// How a proposer's round ended.
pub enum RoundEnd {
    Completed,
    /// The run must end. The round stays open, so that resuming goes on with it.
    CutShort(Ending),
    /// The agent, or its model's service, failed before anything was handed in.
    ProposerFailed(Error),
}

/// What a round has handed in so far.
#[derive(Clone, Copy, Default)]
pub struct RoundTally {
    /// Probes are not counted here.
    pub attempts: usize,
    probes: usize,
    has_correct_attempt: bool,
}

impl RoundTally {
    pub fn of(run: &ActiveRun, round: u32) -> Result<Self> {
        let all = run.ledger().attempts_in(round)?.into_iter();
        let (probes, attempts): (Vec<_>, Vec<_>) = all.partition(|attempt| attempt.probe);
        Ok(Self {
            attempts: attempts.len(),
            probes: probes.len(),
            has_correct_attempt: attempts.iter().any(Attempt::is_sound),
        })
    }

    pub fn is_over(self) -> bool {
        self.has_correct_attempt || self.attempts >= MAX_ATTEMPTS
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

    fn tally(attempts: usize, probes: usize, has_correct_attempt: bool) -> RoundTally {
        RoundTally {
            attempts,
            probes,
            has_correct_attempt,
        }
    }

    #[test]
    fn a_round_ends_with_its_first_correct_attempt_or_its_fourth() {
        assert!(tally(3, 0, false).check_room(false).is_ok());
        assert!(tally(4, 0, false).check_room(false).is_err());
        assert!(tally(1, 0, true).check_room(true).is_err());
    }

    #[test]
    fn probes_run_out_without_using_up_attempts() {
        assert!(tally(0, 5, false).check_room(true).is_ok());
        assert!(tally(0, 6, false).check_room(true).is_err());
        assert!(tally(0, 6, false).check_room(false).is_ok());
    }
}
