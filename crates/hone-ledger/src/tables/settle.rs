//! Recording a verdict, which writes judgements, the attempt and perhaps an optimization in one
//! transaction.

use hone_core::verdict::Win;
use hone_core::{Digest, Result};
use rusqlite::params;

use super::judgements::Judgement;
use crate::run::Run;
use crate::status::AttemptStatus;

impl Run {
    /// Gives a pending attempt the verdict of the last of `judgements` that
    /// [decides](Judgement::decides). With a `win`, the attempt becomes the best.
    pub fn settle(&self, attempt: u32, judgements: &[&Judgement], win: Option<Win>) -> Result<()> {
        let promotion = match win {
            Some(win) => Some((win, self.commit_for_main(attempt)?)),
            None => None,
        };
        self.db().transaction(|| {
            for judgement in judgements {
                self.add_judgement(attempt, judgement)?;
            }
            let Some(deciding) = judgements.iter().rfind(|judgement| judgement.decides()) else {
                return Ok(());
            };
            let mut reason = deciding.verdict.reason();
            if let Some(last) = judgements.last()
                && let Some(shortfall) = last.shortfall_against_the_baseline()
            {
                reason += &format!(", but {shortfall}");
            }
            self.set_verdict(attempt, deciding, &reason)?;
            if let Some((win, commit)) = &promotion {
                self.add_optimization(attempt, commit, *win)?;
            }
            Ok(())
        })?;
        if let Some((_, commit)) = &promotion {
            self.repository.set_main(commit)?;
        }
        Ok(())
    }

    fn set_verdict(&self, attempt: u32, judgement: &Judgement, reason: &str) -> Result<()> {
        let verdict = &judgement.verdict;
        let ratio = verdict.ratio();
        let speedup = ratio.map(|ratio| ratio.speedup);
        let seconds = verdict.race().map(|race| race.candidate_seconds());
        let opponent = self.ledger().speedup_of_commit(&judgement.against_commit)?;
        // A pure refactor has a speed-up of 1 without being timed, and is not ranked.
        let over_baseline = seconds.and(speedup).map(|speedup| speedup * opponent);
        let sql = "
            UPDATE attempts
            SET verdict = ?, reason = ?, speed = ?, speedup = ?, speedup_low = ?, speedup_high = ?,
                seconds = ?, over_baseline = ?, environment = ?, code_hash = ?
            WHERE number = ?";
        let row = params![
            AttemptStatus::of(verdict).to_string(),
            reason,
            verdict.speed().map(|speed| speed.to_string()),
            speedup,
            ratio.map(|ratio| ratio.interval[0]),
            ratio.map(|ratio| ratio.interval[1]),
            seconds,
            over_baseline,
            judgement.environment,
            verdict.evidence.code.as_ref().map(Digest::as_str),
            attempt
        ];
        self.db().write(sql, row)
    }
}
