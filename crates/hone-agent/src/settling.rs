//! From a proposal to its row in the ledger: commit, verdict, review, and a second race.

use futures_util::future::join_all;
use hone_core::verdict::{Verdict, Win};
use hone_core::{Error, Result};
use hone_ledger::{Attempt, Judgement, Proposal, Purpose, Review};

use crate::{Event, Session, review};

/// An attempt with its verdict.
pub struct Settled {
    pub attempt: Attempt,
    pub first: Verdict,
    /// If the first was a win, and no reviewer objected.
    pub second: Option<Verdict>,
}

impl Session<'_> {
    /// Commits a proposal, has it judged against the best, and promotes it if it wins twice.
    pub async fn submit(&self, proposal: &Proposal) -> Result<Settled> {
        self.run.ledger().check_task()?;
        let attempt = self.row(self.run.propose(proposal)?)?;
        self.settle(attempt.attempt, self.first_evaluation(&attempt).await?)
            .await
    }

    /// Those that were cut off, or whose results a bundle has brought. Any whose results are still
    /// to come stay pending.
    pub(crate) async fn settle_pending(&self) -> Result<()> {
        let first = async |attempt: Attempt| {
            Ok::<_, Error>((attempt.attempt, self.first_evaluation(&attempt).await?))
        };
        let heard = join_all(self.run.ledger().pending_attempts()?.into_iter().map(first)).await;
        let mut heard = heard
            .into_iter()
            .filter(|heard| !heard.as_ref().is_err_and(Error::is_waiting))
            .collect::<Result<Vec<_>>>()?;
        // The fastest goes first, since every promotion makes the other winners race again.
        let speedup = |first: &Judgement| first.verdict.ratio().map_or(0.0, |ratio| ratio.speedup);
        heard.sort_by(|a, b| speedup(&b.1).total_cmp(&speedup(&a.1)));
        for (number, first) in heard {
            match self.settle(number, first).await {
                Err(error) if error.is_waiting() => {}
                settled => self.arrivals.borrow_mut().push(settled?.attempt.attempt),
            }
        }
        Ok(())
    }

    fn row(&self, number: u32) -> Result<Attempt> {
        self.run
            .ledger()
            .attempt(number)?
            .ok_or_else(|| Error::machine("an attempt has left the ledger"))
    }

    /// Against the best of this moment.
    async fn first_evaluation(&self, attempt: &Attempt) -> Result<Judgement> {
        let (candidate, best) = (
            self.run.version(attempt.attempt)?.candidate,
            self.run.best()?,
        );
        self.tell(Event::Working(format!(
            "judging attempt {}",
            attempt.attempt
        )));
        if !attempt.probe {
            self.foresee_verdict(&candidate, &best)?;
        }
        self.hear(
            &candidate,
            &best,
            if attempt.probe {
                Purpose::Probe
            } else {
                Purpose::Verdict
            },
        )
        .await
    }

    async fn settle(&self, number: u32, mut first: Judgement) -> Result<Settled> {
        let attempt = self.row(number)?;
        let mut outdated = None;
        let mut second = None;
        // Once taken, it is held until the verdict stands in the ledger.
        let _promoting;
        // What did not beat an earlier best would not beat this one.
        if first.verdict.is_win() && !self.is_objected(&attempt, &first.verdict).await? {
            _promoting = self.promoting.lock().await;
            let best = self.run.best()?;
            if best.commit != first.against_commit {
                outdated = Some(std::mem::replace(
                    &mut first,
                    self.first_evaluation(&attempt).await?,
                ));
            }
            if first.verdict.is_win() {
                self.tell(Event::Working(format!(
                    "confirming attempt {number} on fresh inputs, in fresh processes"
                )));
                second = Some(
                    self.hear(
                        &self.run.version(number)?.candidate,
                        &best,
                        Purpose::Promotion,
                    )
                    .await?,
                );
            }
        }
        let win = second
            .as_ref()
            .and_then(|second| Win::confirmed(&first.verdict, &second.verdict));
        let third = match win {
            Some(win) => self.race_baseline_if_near_limit(number, win).await?,
            None => None,
        };
        let fails = |third: &Judgement| {
            third.verdict.rejection().is_some() || third.too_slow_for_the_baseline().is_some()
        };
        let win = win.filter(|_| !third.as_ref().is_some_and(fails));
        self.run.settle(
            number,
            &Vec::from_iter(outdated.iter().chain([&first]).chain(&second).chain(&third)),
            win,
        )?;
        let attempt = self.row(number)?;
        self.tell(Event::Attempt(&attempt));
        if let Some(speedup) = attempt.speedup.filter(|_| attempt.promoted) {
            self.revise_plan("Drop the directions that have been overtaken", |plan| {
                plan.drop_overtaken(speedup)
            })?;
        }
        Ok(Settled {
            attempt,
            first: first.verdict,
            second: second.map(|second| second.verdict),
        })
    }

    async fn is_objected(&self, attempt: &Attempt, verdict: &Verdict) -> Result<bool> {
        // A dispatcher's kernels never won alone, so the reviewer has not seen them.
        let is_due = attempt.review.is_none()
            && (!attempt.is_by_the_harness() || attempt.proposer == Attempt::DISPATCHER);
        let Some(reviewer) = self.reviewer.as_ref().filter(|_| is_due) else {
            return Ok(attempt.objection.is_some());
        };
        let (candidate, best) = (
            self.run.version(attempt.attempt)?.candidate,
            self.run.best()?,
        );
        let review = review::ask(self, reviewer, attempt, (&candidate, &best), verdict).await?;
        self.run.add_review(attempt.attempt, &review)?;
        Ok(matches!(review, Review::Objected(_)))
    }
}
