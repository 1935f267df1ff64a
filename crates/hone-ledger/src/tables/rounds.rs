//! Rounds. Several may be open at once, and they count in the order in which they close.

use hone_core::Result;
use hone_core::knobs::Setting;
use rusqlite::Params;

use super::optimizations::read_gain;
use crate::database::{json, now, to_json};
use crate::ledger::Ledger;
use crate::run::Run;

#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    pub number: u32,
    pub proposer: String,
    /// The plan's direction that it follows, once it has one.
    pub direction: Option<String>,
    /// The attempt that it starts from. `None` is the baseline, or nothing in a run from scratch.
    pub parent: Option<u32>,
}

impl Round {
    /// The number of a round that is not recorded, for a tool that is used between rounds.
    pub const NONE: u32 = 0;
}

/// What has come of a round so far.
#[derive(Clone, Debug)]
pub struct RoundResult {
    pub round: Round,
    /// It has been closed, and none of its attempts is pending.
    pub is_closed: bool,
    pub promoted: bool,
    /// The number of its fastest sound attempt, and that attempt's speed-up over the baseline.
    pub fastest: Option<(u32, f64)>,
}

impl Run {
    pub fn open_round(
        &self,
        proposer: &str,
        direction: Option<String>,
        parent: Option<u32>,
    ) -> Result<Round> {
        let sql = "
            INSERT INTO rounds (proposer, direction, parent, opened_at)
            VALUES (?, ?, ?, ?) RETURNING number";
        let row = (proposer, &direction, parent, now());
        Ok(Round {
            number: self.db().insert(sql, row)?,
            proposer: proposer.into(),
            direction,
            parent,
        })
    }

    /// Stores a round's new direction and parent.
    pub fn redirect(&self, round: &Round) -> Result<()> {
        let sql = "UPDATE rounds SET direction = ?, parent = ? WHERE number = ?";
        self.db()
            .write(sql, (&round.direction, round.parent, round.number))
    }

    /// Records what one of a round's calls to the tuner chose, if anything.
    pub fn add_tuning(&self, round: u32, winner: Option<&Setting>) -> Result<()> {
        let sql =
            "UPDATE rounds SET tunings = json_insert(tunings, '$[#]', json(?)) WHERE number = ?";
        self.db().write(sql, (to_json(&winner)?, round))
    }

    pub fn close_round(&self, round: u32) -> Result<()> {
        let sql = "UPDATE rounds SET closed_at = ? WHERE number = ? AND closed_at IS NULL";
        self.db().write(sql, (now(), round))
    }
}

impl Ledger {
    /// The rounds after round `after`, in the order in which they opened.
    pub fn rounds(&self, after: u32) -> Result<Vec<RoundResult>> {
        self.rounds_where("r.number > ?", [after])
    }

    pub fn round(&self, number: u32) -> Result<Option<Round>> {
        let result = self.rounds_where("r.number = ?", [number])?.pop();
        Ok(result.map(|result| result.round))
    }

    pub fn open_rounds(&self) -> Result<Vec<Round>> {
        let condition = "r.number IN (SELECT number FROM rounds WHERE closed_at IS NULL)";
        let open = self.rounds_where(condition, [])?;
        Ok(open.into_iter().map(|result| result.round).collect())
    }

    fn rounds_where(&self, condition: &str, params: impl Params) -> Result<Vec<RoundResult>> {
        // When a query has a single `max`, SQLite takes `a.number` from the row with that maximum.
        let sql = format!(
            "SELECT r.*, a.number AS attempt, max(a.over_baseline) AS over_baseline,
                    EXISTS (SELECT 1 FROM attempts p
                            CROSS JOIN optimizations o ON o.attempt = p.number
                            WHERE p.round = r.number) AS promoted,
                    r.closed_at NOT NULL AND NOT EXISTS (
                        SELECT 1 FROM attempts p INDEXED BY attempts_by_round
                        WHERE p.round = r.number AND p.verdict = 'pending') AS is_closed
             FROM rounds r LEFT JOIN attempts a INDEXED BY attempts_by_round
                  ON a.round = r.number AND a.verdict = 'correct' AND a.objection IS NULL
             WHERE {condition} GROUP BY r.number ORDER BY r.number"
        );
        self.db.rows(&sql, params, |row| {
            let attempt: Option<u32> = row.get("attempt")?;
            Ok(RoundResult {
                round: Round {
                    number: row.get("number")?,
                    proposer: row.get("proposer")?,
                    direction: row.get("direction")?,
                    parent: row.get("parent")?,
                },
                is_closed: row.get("is_closed")?,
                promoted: row.get("promoted")?,
                fastest: attempt.zip(row.get("over_baseline")?),
            })
        })
    }

    /// The number of the last round to open, or 0.
    pub fn last_round(&self) -> Result<u32> {
        let sql = "SELECT coalesce(max(number), 0) FROM rounds";
        self.db.one(sql, [], |row| row.get(0))
    }

    pub fn closed_rounds(&self) -> Result<u32> {
        let sql = "SELECT count(*) FROM rounds WHERE closed_at IS NULL";
        let open: u32 = self.db.one(sql, [], |row| row.get(0))?;
        Ok(self.last_round()?.saturating_sub(open))
    }

    /// Whether every round before this one was the tuner's.
    pub fn is_first_after_tuner(&self, round: u32) -> Result<bool> {
        let sql =
            "SELECT NOT EXISTS (SELECT 1 FROM rounds WHERE number < ? AND proposer != 'tuner')";
        self.db.one(sql, [round], |row| row.get(0))
    }

    /// How many times faster the best became in each of the last `count` rounds to close, in that
    /// order. Rounds up to `after` are left out, and so are rounds with a pending attempt. A step
    /// that lowered the peak in a run that optimizes memory counts by that factor instead.
    pub fn round_speedups(&self, after: u32, count: usize) -> Result<Vec<f64>> {
        let sql = "
            SELECT r.number, o.*
            FROM (SELECT * FROM rounds WHERE closed_at NOT NULL
                  ORDER BY closed_at DESC, number DESC LIMIT ?) r
            LEFT JOIN attempts a ON a.round = r.number
            LEFT JOIN optimizations o ON o.attempt = a.number
            WHERE r.number > ?
              AND r.number NOT IN (SELECT coalesce(round, 0) FROM attempts WHERE verdict = 'pending')
            ORDER BY r.closed_at, r.number";
        let gains: Vec<(u32, Option<f64>)> = self.db.rows(sql, (count, after), |row| {
            Ok((row.get(0)?, read_gain(row)?))
        })?;
        Ok(gains
            .chunk_by(|a, b| a.0 == b.0)
            .map(|round| round.iter().filter_map(|(_, gain)| *gain).product())
            .collect())
    }

    /// What each of a round's calls to the tuner chose, if anything.
    pub fn tunings(&self, round: u32) -> Result<Vec<Option<Setting>>> {
        let sql = "SELECT tunings FROM rounds WHERE number = ?";
        self.db.one(sql, [round], |row| json(row, 0))
    }
}
