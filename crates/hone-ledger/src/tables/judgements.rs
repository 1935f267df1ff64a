//! Judgements: every verdict on an attempt or a rival, with its raw samples.

use hone_core::verdict::Verdict;
use hone_core::{Digest, Result};
use serde::Deserialize;

use crate::database::{json, now, parsed, to_json};
use crate::ledger::Ledger;
use crate::run::Run;

/// Why a judgement was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Deserialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Purpose {
    Rival,
    Probe,
    Verdict,
    /// The second win that an optimization needs.
    Promotion,
    /// At the end of a run, the best against the baseline.
    Final,
    /// At the end of a run, the best against the task's `start`.
    FinalOverStart,
    /// At the end of a run, the best against a rival that is the fastest on some workload.
    FinalOverRival,
}

impl Purpose {
    pub fn is_last_race(self) -> bool {
        matches!(
            self,
            Self::Final | Self::FinalOverStart | Self::FinalOverRival
        )
    }
}

#[derive(Clone, Debug)]
pub struct Judgement {
    pub purpose: Purpose,
    /// A rival has no commit, so its name stands here.
    pub against_commit: String,
    pub job: Digest,
    /// The row that [`Run::add_environment`] returned.
    pub environment: u32,
    pub verdict: Verdict,
}

impl Judgement {
    /// Whether it can be the attempt's own verdict. A last race can only reject, because an
    /// attempt's speed is against the best and not against the baseline.
    /// A race against a rival only measures.
    pub fn decides(&self) -> bool {
        if self.purpose == Purpose::FinalOverRival {
            return false;
        }
        !self.purpose.is_last_race() || self.verdict.rejection().is_some()
    }

    /// For a race against the baseline, what in it forbids a promotion, if anything.
    pub fn shortfall_against_the_baseline(&self) -> Option<String> {
        if self.purpose != Purpose::Final {
            return None;
        }
        let race = self.verdict.comparison()?;
        if race.memory.is_some() && !race.is_win() {
            return Some(format!("against the baseline: {}", self.verdict.reason()));
        }
        let workloads = race.slower_names()?;
        Some(format!("slower than the baseline on {workloads}"))
    }
}

impl Run {
    pub fn add_judgement(&self, attempt: u32, judgement: &Judgement) -> Result<()> {
        let sql = "
            INSERT INTO judgements (attempt, purpose, against_commit, environment, job_hash,
                                    judged_at, verdict)
            VALUES (?, ?, ?, ?, ?, ?, ?)";
        let row = (
            attempt,
            judgement.purpose.to_string(),
            &judgement.against_commit,
            judgement.environment,
            judgement.job.as_str(),
            now(),
            to_json(&judgement.verdict)?,
        );
        self.db().write(sql, row)
    }

    /// Records a rival's verdict against the baseline.
    pub fn add_rival(&self, name: &str, judgement: &Judgement) -> Result<()> {
        let row = (name, judgement.environment, to_json(&judgement.verdict)?);
        self.db().write("INSERT INTO rivals VALUES (?, ?, ?)", row)
    }
}

impl Ledger {
    /// Every judgement of `attempt`, oldest first.
    pub fn judgements(&self, attempt: u32) -> Result<Vec<Judgement>> {
        let sql = "
            SELECT purpose, against_commit, job_hash, environment, verdict
            FROM judgements WHERE attempt = ? ORDER BY id";
        self.db.rows(sql, [attempt], |row| {
            Ok(Judgement {
                purpose: parsed(row, 0)?,
                against_commit: row.get(1)?,
                job: parsed(row, 2)?,
                environment: row.get(3)?,
                verdict: json(row, 4)?,
            })
        })
    }

    /// The latest verdict on `attempt` for this purpose.
    pub fn verdict(&self, attempt: u32, purpose: Purpose) -> Result<Option<Verdict>> {
        let sql = "
            SELECT verdict FROM judgements WHERE attempt = ? AND purpose = ?
            ORDER BY id DESC LIMIT 1";
        self.db
            .last(sql, (attempt, purpose.to_string()), |row| json(row, 0))
    }

    /// As [`Self::verdict`], but only from the current kind of device, driver and tools.
    pub fn current_verdict(&self, attempt: u32, purpose: Purpose) -> Result<Option<Verdict>> {
        let sql = "
            SELECT verdict FROM judgements
            WHERE attempt = ? AND purpose = ? AND environment IN current_environments
            ORDER BY id DESC LIMIT 1";
        self.db
            .last(sql, (attempt, purpose.to_string()), |row| json(row, 0))
    }

    /// Each rival that `attempt` has raced in the current environment, with the latest verdict.
    pub fn races_with_rivals(&self, attempt: u32) -> Result<Vec<(String, Verdict)>> {
        let sql = "
            SELECT against_commit, verdict, max(id) FROM judgements
            WHERE attempt = ? AND purpose = ? AND environment IN current_environments
            GROUP BY against_commit";
        let wanted = (attempt, Purpose::FinalOverRival.to_string());
        self.db
            .rows(sql, wanted, |row| Ok((row.get(0)?, json(row, 1)?)))
    }

    /// The seconds that the judge has spent on all verdicts, the rivals' included.
    pub fn judging_seconds(&self) -> Result<f64> {
        let sql = "
            SELECT total(verdict ->> 'seconds')
            FROM (SELECT verdict FROM judgements UNION ALL SELECT verdict FROM rivals)";
        self.db.one(sql, [], |row| row.get(0))
    }

    /// What `triton.autotune` chose when `attempt` was promoted.
    pub fn pins(&self, attempt: u32) -> Result<Option<serde_json::Value>> {
        let promotion = self.verdict(attempt, Purpose::Promotion)?;
        Ok(promotion.and_then(|verdict| verdict.evidence.pins))
    }

    /// Each rival's name, and its verdict against the baseline in the current environment.
    pub fn rivals(&self) -> Result<Vec<(String, Verdict)>> {
        let sql = "
            SELECT name, verdict FROM rivals WHERE environment IN current_environments
            ORDER BY rowid";
        self.db
            .rows(sql, [], |row| Ok((row.get(0)?, json(row, 1)?)))
    }
}
