//! Taking the top rung off the ladder, when a race against the baseline shows that it is wrong or
//! breaks `allow_slower`.

use hone_core::Result;

use crate::Run;

/// So many of the attempts that lost to a withdrawn kernel are judged again.
const MAX_RECONSIDERED: u32 = 4;

impl Run {
    /// The rung below becomes the best. The fastest attempts that lost to the withdrawn one, and
    /// may beat that, become pending. The withdrawn one gets this `verdict`, and `why` is added
    /// to its reason.
    pub fn withdraw_best(&self, verdict: &str, why: &str) -> Result<()> {
        let mut ladder = self.ledger().optimizations()?;
        let Some(top) = ladder.pop() else {
            return Ok(());
        };
        let to_beat: f64 = ladder.iter().map(|rung| rung.ratio.speedup).product();
        self.together(|| {
            self.write("DELETE FROM optimizations WHERE rung = ?", [top.rung])?;
            let sql = "UPDATE attempts SET verdict = ?, reason = reason || ', but withdrawn: ' || \
                       ? WHERE number = ?";
            self.write(sql, (verdict, why, top.attempt))?;
            let sql = "UPDATE attempts SET verdict = 'pending' WHERE number IN
                       (SELECT number FROM attempts a WHERE verdict = 'correct' AND objection IS \
                       NULL AND over_baseline > ?
                        AND (SELECT against_commit FROM judgements WHERE attempt = a.number ORDER \
                       BY id DESC LIMIT 1) = ?
                        ORDER BY over_baseline DESC LIMIT ?)";
            self.write(sql, (to_beat, &top.commit, MAX_RECONSIDERED))
        })?;
        self.repository.set_main(&self.best()?.commit)
    }
}
