//! Verdicts that come in later than the command that asked for them: after a trip in a bundle, or
//! an interruption.

use hone_core::Result;
use hone_ledger::Round;

use crate::tools::Said;
use crate::workbench::{Refusal, Workbench};
use crate::{Agent, Session};

impl Session<'_> {
    /// Settles whatever was left waiting and can be settled now.
    pub(crate) async fn catch_up(&self) -> Result<()> {
        let ledger = self.run.ledger();
        for held in self.run.held()? {
            let Some(round) = ledger.round(held.round)? else {
                continue;
            };
            match Workbench::new(self, round)?.take_up(&held).await {
                Ok(()) => self.run.release(&held.candidate)?,
                Err(Refusal::Fault(error)) if error.is_waiting() => {}
                Err(Refusal::Fault(error)) => return Err(error),
                Err(Refusal::Mistake(error)) => {
                    self.note(format!("a kernel cannot be taken up: {error}"))
                }
            }
        }
        let before = self.run.best()?.attempt;
        self.settle_pending().await?;
        let best = self.run.best()?.attempt;
        // A person's round that was begun meanwhile goes on from the new best.
        for round in ledger.open_rounds()? {
            let is_outdated = round.proposer == Agent::Manual.proposer()
                && round.parent == before
                && best != before;
            if is_outdated && !self.has_submissions(round.number)? {
                self.run.redirect(&Round {
                    parent: best,
                    ..round
                })?;
            }
        }
        Ok(())
    }

    pub(crate) fn has_submissions(&self, round: u32) -> Result<bool> {
        Ok(!self.run.ledger().attempts_in(round)?.is_empty()
            || self.run.held()?.iter().any(|held| held.round == round))
    }

    /// How many kernels have no verdict yet.
    pub(crate) fn kernels_waiting(&self) -> Result<usize> {
        Ok(self.run.ledger().pending_attempts()?.len() + self.run.held()?.len())
    }

    /// What `hone submit` would have said of each of a person's attempts that has been settled
    /// late. Each is given once.
    pub(crate) fn take_arrivals(&self) -> Result<Vec<Said>> {
        let ledger = self.run.ledger();
        let mut numbers = self.arrivals.take();
        numbers.sort_unstable();
        let mut reports = Vec::new();
        for number in numbers {
            let Some(attempt) = ledger.attempt(number)? else {
                continue;
            };
            let round = attempt
                .round
                .map(|round| ledger.round(round))
                .transpose()?
                .flatten();
            if let Some(round) = round.filter(|round| round.proposer == Agent::Manual.proposer()) {
                let mut said = Workbench::new(self, round)?.report(number)?;
                said.text = format!("Attempt {number}: {}\n{}", attempt.hypothesis, said.text);
                reports.push(said);
            }
        }
        Ok(reports)
    }
}
