//! Holding a run to `allow_slower` against the baseline. A promotion's races are against the best
//! of its moment, and slowdowns that each pass would otherwise multiply.

use hone_core::Result;
use hone_core::comparison::Comparison;
use hone_core::verdict::{Verdict, Win};
use hone_ledger::{Judgement, Purpose};

use crate::{Event, Session};

impl Session<'_> {
    /// A winner's race against the baseline, if the ladder's steps and its own may add up to too
    /// slow a workload.
    pub(crate) async fn race_baseline_if_near_limit(
        &self,
        attempt: u32,
        win: Win<'_>,
    ) -> Result<Option<Judgement>> {
        let ledger = self.run.ledger();
        let ladder = ledger.optimizations()?;
        if ladder.is_empty() || self.task.workloads.len() < 2 {
            return Ok(None);
        }
        let promotions = ladder
            .iter()
            .map(|rung| ledger.verdict(rung.attempt, Purpose::Promotion));
        let promotions = promotions.collect::<Result<Vec<_>>>()?;
        let steps = promotions
            .iter()
            .flatten()
            .filter_map(Verdict::comparison)
            .chain([win.comparison()]);
        if !Comparison::may_add_up_to_too_slow(&Vec::from_iter(steps)) {
            return Ok(None);
        }
        self.tell(Event::Working(format!(
            "racing attempt {attempt} against the baseline"
        )));
        self.hear(
            &self.run.version(attempt)?.candidate,
            self.run.baseline(),
            Purpose::Final,
        )
        .await
        .map(Some)
    }

    /// The best's last race, if it breaks the rule.
    pub(crate) fn last_race_if_too_slow(&self) -> Result<Option<Comparison>> {
        let Some(best) = self.run.best()?.attempt else {
            return Ok(None);
        };
        let last = self.run.ledger().current_verdict(best, Purpose::Final)?;
        let is_too_slow =
            |race: &&Comparison| race.workloads.len() > 1 && race.slower_names().is_some();
        Ok(last
            .as_ref()
            .and_then(Verdict::comparison)
            .filter(is_too_slow)
            .cloned())
    }
}
