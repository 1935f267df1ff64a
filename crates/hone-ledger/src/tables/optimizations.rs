//! Optimizations: the attempts that were twice measured to beat the best before them.

use hone_core::comparison::{Ratio, Speed};
use hone_core::memory::{PeakChange, Peaks};
use hone_core::verdict::Win;
use hone_core::{Error, Result};
use rusqlite::{Row, params};
use serde::Serialize;

use crate::database::parsed;
use crate::ledger::Ledger;
use crate::run::Run;
use crate::status::AttemptStatus;

/// When the best is withdrawn, at most this many of the attempts that lost to it are judged again.
const MAX_RECONSIDERED: u32 = 4;

#[derive(Clone, Debug, Serialize)]
pub struct Optimization {
    /// Its place among the run's optimizations, from 1.
    pub rung: u32,
    pub attempt: u32,
    /// Its commit on `main`.
    pub commit: String,
    pub proposer: String,
    pub hypothesis: String,
    /// Its speed-up over the optimization before it.
    #[serde(flatten)]
    pub ratio: Ratio,
    pub seconds: f64,
    /// Its peak and that of the best before it, in a run that optimizes memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Peaks>,
}

impl Optimization {
    /// How it compares with the optimization before it, in words.
    pub fn step(&self) -> String {
        match self.memory {
            Some(peaks) => format!("{peaks}; time: {}, {}", self.ratio.speed, self.ratio),
            None => self.ratio.to_string(),
        }
    }
}

/// The peaks in a row of `optimizations`. Only a run that optimizes memory has their columns.
fn read_peaks(row: &Row) -> rusqlite::Result<Option<Peaks>> {
    if row.as_ref().column_index("peak_bytes").is_err() {
        return Ok(None);
    }
    let previous: Option<u64> = row.get("previous_peak_bytes")?;
    let both = previous.zip(row.get("peak_bytes")?);
    Ok(both.map(|(best_bytes, candidate_bytes)| Peaks {
        best_bytes,
        candidate_bytes,
    }))
}

/// The factor that a row of `optimizations` gained: in memory if it lowered the peak, and otherwise
/// in speed. A row of nulls has none.
pub(super) fn read_gain(row: &Row) -> rusqlite::Result<Option<f64>> {
    match read_peaks(row)? {
        Some(peaks) if peaks.change() == PeakChange::Lower => Ok(Some(peaks.reduction())),
        _ => row.get("speedup"),
    }
}

impl Run {
    /// The commit with which `attempt` goes on `main`: its own, or a copy on top of the best if it
    /// was made from another kernel.
    pub(super) fn commit_for_main(&self, attempt: u32) -> Result<String> {
        let missing = || Error::machine(format!("there is no attempt {attempt}"));
        let row = self.ledger().attempt(attempt)?.ok_or_else(missing)?;
        let best = self.best()?.commit;
        if row.parent_commit == best {
            return Ok(row.commit);
        }
        let files = self.version(attempt)?.candidate.files;
        self.repository
            .commit(&files, Some(&best), &row.proposer, &row.hypothesis)
    }

    pub(super) fn add_optimization(&self, attempt: u32, commit: &str, win: Win) -> Result<()> {
        let ratio = win.comparison().ratio;
        let [low, high] = ratio.interval;
        let seconds = win.comparison().candidate_seconds();
        let Some(memory) = win.comparison().memory else {
            let sql = "
                INSERT INTO optimizations (attempt, commit_id, speedup, speedup_low, speedup_high,
                                           seconds)
                VALUES (?, ?, ?, ?, ?, ?)";
            let row = (attempt, commit, ratio.speedup, low, high, seconds);
            return self.db().write(sql, row);
        };
        let sql = "
            INSERT INTO optimizations (attempt, commit_id, speedup, speedup_low, speedup_high,
                                       seconds, speed, peak_bytes, previous_peak_bytes)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let row = params![
            attempt,
            commit,
            ratio.speedup,
            low,
            high,
            seconds,
            ratio.speed.to_string(),
            memory.peaks.candidate_bytes,
            memory.peaks.best_bytes
        ];
        self.db().write(sql, row)
    }

    /// Removes the latest optimization, when a race against the baseline has shown that it is wrong
    /// or breaks `allow_slower`. Its attempt gets `status`, and `why` is added to its reason.
    ///
    /// The fastest attempts that lost to it, and may beat the new best, become pending again.
    pub fn withdraw_best(&self, status: AttemptStatus, why: &str) -> Result<()> {
        let optimizations = self.ledger().optimizations()?;
        let Some((best, earlier)) = optimizations.split_last() else {
            return Ok(());
        };
        // With a lower peak, an attempt may beat the new best however slow it is.
        let to_beat: f64 = match best.memory {
            Some(_) => 0.0,
            None => earlier.iter().map(|it| it.ratio.speedup).product(),
        };
        let remove = "DELETE FROM optimizations WHERE rung = ?";
        let explain = "
            UPDATE attempts SET verdict = ?, reason = reason || ', but withdrawn: ' || ?
            WHERE number = ?";
        let reconsider = "
            UPDATE attempts SET verdict = 'pending' WHERE number IN (
                SELECT number FROM attempts a
                WHERE verdict = 'correct' AND objection IS NULL AND over_baseline > ?
                  AND (SELECT against_commit FROM judgements WHERE attempt = a.number
                       ORDER BY id DESC LIMIT 1) = ?
                ORDER BY over_baseline DESC LIMIT ?)";
        let db = self.db();
        db.transaction(|| {
            db.write(remove, [best.rung])?;
            db.write(explain, (status.to_string(), why, best.attempt))?;
            db.write(reconsider, (to_beat, &best.commit, MAX_RECONSIDERED))
        })?;
        self.repository.set_main(&self.best()?.commit)
    }
}

impl Ledger {
    /// Oldest first.
    pub fn optimizations(&self) -> Result<Vec<Optimization>> {
        let sql = "
            SELECT o.*, a.proposer, a.hypothesis
            FROM optimizations o JOIN attempts a ON a.number = o.attempt ORDER BY rung";
        self.db.rows(sql, [], |row| {
            let memory = read_peaks(row)?;
            let speed = match memory {
                Some(_) => parsed(row, "speed")?,
                None => Speed::Faster,
            };
            Ok(Optimization {
                rung: row.get("rung")?,
                attempt: row.get("attempt")?,
                commit: row.get("commit_id")?,
                proposer: row.get("proposer")?,
                hypothesis: row.get("hypothesis")?,
                ratio: Ratio {
                    speed,
                    speedup: row.get("speedup")?,
                    interval: [row.get("speedup_low")?, row.get("speedup_high")?],
                },
                seconds: row.get("seconds")?,
                memory,
            })
        })
    }

    /// How much faster than the baseline a commit on `main` is. For any other commit it is 1.
    pub(super) fn speedup_of_commit(&self, commit: &str) -> Result<f64> {
        let sql = "
            SELECT speedup FROM optimizations
            WHERE rung <= (SELECT rung FROM optimizations WHERE commit_id = ?)";
        let speedups: Vec<f64> = self.db.rows(sql, [commit], |row| row.get(0))?;
        Ok(speedups.iter().product())
    }
}
