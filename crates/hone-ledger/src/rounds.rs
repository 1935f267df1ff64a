//! Rounds. Several may be open at once, and they count in the order in which they close.

use hone_core::Result;
use hone_core::knobs::Setting;
use rusqlite::ToSql;

use crate::{Ledger, Run, now};

#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    pub number: u32,
    pub proposer: String,
    /// The plan's direction that it follows, once it has one.
    pub direction: Option<String>,
    /// The attempt that it begins from. With none, that is the baseline, or nothing.
    pub parent: Option<u32>,
}

impl Round {
    /// The number of one that is in no ledger, for a tool that is used between rounds.
    pub const NONE: u32 = 0;
}

/// What has come of a round so far.
#[derive(Clone, Debug)]
pub struct RoundResult {
    pub round: Round,
    /// And its verdicts are in.
    pub is_closed: bool,
    pub promoted: bool,
    /// The number, and the speed-up over the baseline, of its fastest attempt that was correct,
    /// and met no objection.
    pub fastest: Option<(u32, f64)>,
}

impl Run {
    pub fn open_round(
        &self,
        proposer: &str,
        direction: Option<String>,
        parent: Option<u32>,
    ) -> Result<Round> {
        let sql = "INSERT INTO rounds (proposer, direction, parent, opened_at) VALUES (?, ?, ?, \
                   ?) RETURNING number";
        let number = self.insert(sql, (proposer, &direction, parent, now()))?;
        Ok(Round {
            number,
            proposer: proposer.into(),
            direction,
            parent,
        })
    }

    pub fn redirect(&self, round: &Round) -> Result<()> {
        self.write(
            "UPDATE rounds SET direction = ?, parent = ? WHERE number = ?",
            (&round.direction, round.parent, round.number),
        )
    }

    pub fn add_tuning(&self, round: u32, winner: Option<&Setting>) -> Result<()> {
        let sql =
            "UPDATE rounds SET tunings = json_insert(tunings, '$[#]', json(?)) WHERE number = ?";
        self.write(sql, (crate::run::json(&winner)?, round))
    }

    pub fn close_round(&self, round: u32) -> Result<()> {
        self.write(
            "UPDATE rounds SET closed_at = ? WHERE number = ? AND closed_at IS NULL",
            (now(), round),
        )
    }
}

impl Ledger {
    /// Those after round `after`, in the order in which they opened.
    pub fn rounds(&self, after: u32) -> Result<Vec<RoundResult>> {
        self.rounds_where("r.number > ?", after)
    }

    pub fn round(&self, number: u32) -> Result<Option<Round>> {
        Ok(self
            .rounds_where("r.number = ?", number)?
            .pop()
            .map(|result| result.round))
    }

    pub fn open_rounds(&self) -> Result<Vec<Round>> {
        let open = self.rounds_where(
            "r.number IN (SELECT number FROM rounds WHERE closed_at IS ?)",
            None::<u32>,
        )?;
        Ok(open.into_iter().map(|result| result.round).collect())
    }

    fn rounds_where(&self, condition: &str, value: impl ToSql) -> Result<Vec<RoundResult>> {
        // Beside a lone `max`, SQLite takes plain columns from the row that has it.
        let sql = format!(
            "SELECT r.*, a.number AS attempt, max(a.over_baseline) AS over_baseline,
                    EXISTS (SELECT 1 FROM attempts p CROSS JOIN optimizations o ON o.attempt = \
             p.number WHERE p.round = r.number) AS promoted,
                    EXISTS (SELECT 1 FROM attempts p INDEXED BY attempts_by_round WHERE p.round = \
             r.number AND p.verdict = 'pending') AS pending
             FROM rounds r LEFT JOIN attempts a INDEXED BY attempts_by_round ON a.round = r.number \
             AND a.verdict = 'correct' AND a.objection IS NULL
             WHERE {condition} GROUP BY r.number ORDER BY r.number"
        );
        self.rows(&sql, [value], |row| {
            let (attempt, over_baseline): (Option<u32>, Option<f64>) =
                (row.get("attempt")?, row.get("over_baseline")?);
            Ok(RoundResult {
                round: Round {
                    number: row.get("number")?,
                    proposer: row.get("proposer")?,
                    direction: row.get("direction")?,
                    parent: row.get("parent")?,
                },
                is_closed: row.get::<_, Option<String>>("closed_at")?.is_some()
                    && !row.get::<_, bool>("pending")?,
                promoted: row.get("promoted")?,
                fastest: attempt.zip(over_baseline),
            })
        })
    }

    /// The number of the last to open, or 0.
    pub fn last_round(&self) -> Result<u32> {
        self.one("SELECT coalesce(max(number), 0) FROM rounds", [], |row| {
            row.get(0)
        })
    }

    pub fn closed_rounds(&self) -> Result<u32> {
        let open: u32 = self.one(
            "SELECT count(*) FROM rounds WHERE closed_at IS NULL",
            [],
            |row| row.get(0),
        )?;
        Ok(self.last_round()?.saturating_sub(open))
    }

    /// Whether every round before this one was the tuner's.
    pub fn is_first_after_tuner(&self, round: u32) -> Result<bool> {
        self.one(
            "SELECT NOT EXISTS (SELECT 1 FROM rounds WHERE number < ? AND proposer != 'tuner')",
            [round],
            |row| row.get(0),
        )
    }

    /// For the last `count` rounds to close, in that order, how many times faster the best became
    /// in each. Those up to round `after` are left out, and so are any whose verdicts are not
    /// in yet.
    pub fn round_speedups(&self, after: u32, count: usize) -> Result<Vec<f64>> {
        let sql = "SELECT r.number, o.speedup
                   FROM (SELECT * FROM rounds WHERE closed_at NOT NULL ORDER BY closed_at DESC, \
                   number DESC LIMIT ?) r
                   LEFT JOIN attempts a ON a.round = r.number LEFT JOIN optimizations o ON \
                   o.attempt = a.number
                   WHERE r.number > ? AND r.number NOT IN (SELECT coalesce(round, 0) FROM attempts \
                   WHERE verdict = 'pending')
                   ORDER BY r.closed_at, r.number";
        let gains: Vec<(u32, Option<f64>)> =
            self.rows(sql, (count, after), |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(gains
            .chunk_by(|a, b| a.0 == b.0)
            .map(|round| round.iter().filter_map(|(_, gain)| *gain).product())
            .collect())
    }

    /// What each of a round's calls of the tuner chose, if anything.
    pub fn tunings(&self, round: u32) -> Result<Vec<Option<Setting>>> {
        self.one(
            "SELECT tunings FROM rounds WHERE number = ?",
            [round],
            |row| crate::ledger::json(row, 0),
        )
    }
}
