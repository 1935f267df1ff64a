//! Attempts: each is one commit, and its verdict.

use std::collections::HashMap;

use hone_core::comparison::Speed;
use hone_core::{Candidate, Cost, Digest, Result, text};
use rusqlite::{Params, Row, params};
use serde::Serialize;

use super::sources::Idea;
use crate::database::{now, parsed};
use crate::ledger::Ledger;
use crate::run::Run;
use crate::status::{AttemptStatus, Review, ReviewStatus};

const MAX_HYPOTHESIS_CHARACTERS: usize = 2000;

/// A version of the kernel, and why it should be faster.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub candidate: Candidate,
    pub hypothesis: String,
    pub proposer: String,
    pub round: Option<u32>,
    /// The commit that it was made from. `None` stands for the best.
    pub parent: Option<String>,
    /// The hash of its files as they were submitted, if the tuner has changed them since.
    pub untuned: Option<Digest>,
    /// It leaves a part out on purpose, and is only to be timed.
    pub is_probe: bool,
    pub ideas: Vec<Idea>,
}

impl Proposal {
    pub fn new(
        candidate: Candidate,
        hypothesis: String,
        proposer: &str,
        round: Option<u32>,
    ) -> Self {
        Self {
            candidate,
            hypothesis,
            proposer: proposer.into(),
            round,
            parent: None,
            untuned: None,
            is_probe: false,
            ideas: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Attempt {
    pub attempt: u32,
    pub round: Option<u32>,
    pub commit: String,
    pub parent_commit: String,
    pub proposer: String,
    pub hypothesis: String,
    pub verdict: AttemptStatus,
    pub reason: Option<String>,
    /// How it compared with the kernel that was the best when it was judged.
    pub speed: Option<Speed>,
    pub speedup: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// The weighted mean time of a call.
    pub seconds: Option<f64>,
    /// Its own speed-up, times those of the optimizations up to its opponent. Unlike times, these
    /// can be compared from one device to another.
    pub over_baseline: Option<f64>,
    /// It was judged on another kind of device, or with other tools, than the run has now.
    pub outdated: bool,
    /// It was only to be timed.
    pub probe: bool,
    pub promoted: bool,
    /// Only an attempt that is about to be promoted is reviewed.
    pub review: Option<ReviewStatus>,
    pub objection: Option<String>,
    #[serde(flatten)]
    pub cost: Cost,
    pub created_at: String,
}

impl Attempt {
    /// The attempt that it was made from, or 0 for the baseline. `by_commit` is the ledger's
    /// `commits`.
    pub fn parent_among(&self, by_commit: &HashMap<String, u32>) -> u32 {
        by_commit.get(&self.parent_commit).copied().unwrap_or(0)
    }

    /// The proposer of a kernel that chooses among earlier ones by size.
    pub const DISPATCHER: &str = "dispatcher";

    pub fn is_pending(&self) -> bool {
        self.verdict == AttemptStatus::Pending
    }

    /// Whether it is correct, and no reviewer has objected.
    pub fn is_sound(&self) -> bool {
        self.verdict == AttemptStatus::Correct && self.objection.is_none()
    }

    /// Whether hone derived it from earlier kernels, with nothing new from a model or a person.
    pub fn is_by_the_harness(&self) -> bool {
        ["task", "tuner", Self::DISPATCHER].contains(&self.proposer.as_str())
    }

    const COLUMNS: &str = "
        number, round, commit_id, parent_commit, proposer, hypothesis, verdict, reason,
        speed, speedup, speedup_low, speedup_high, seconds, over_baseline,
        coalesce(environment NOT IN current_environments, false), probe,
        number IN (SELECT attempt FROM optimizations), review, objection,
        usd, input_tokens, output_tokens, created_at";

    /// Reads [`Self::COLUMNS`] by index. Finding them by name would be most of a long listing's
    /// time.
    fn read(row: &Row) -> rusqlite::Result<Self> {
        let low: Option<f64> = row.get(10)?;
        let high: Option<f64> = row.get(11)?;
        Ok(Self {
            attempt: row.get(0)?,
            round: row.get(1)?,
            commit: row.get(2)?,
            parent_commit: row.get(3)?,
            proposer: row.get(4)?,
            hypothesis: row.get(5)?,
            verdict: parsed(row, 6)?,
            reason: row.get(7)?,
            speed: parsed(row, 8)?,
            speedup: row.get(9)?,
            interval: low.zip(high).map(Into::into),
            seconds: row.get(12)?,
            over_baseline: row.get(13)?,
            outdated: row.get(14)?,
            probe: row.get(15)?,
            promoted: row.get(16)?,
            review: parsed(row, 17)?,
            objection: row.get(18)?,
            cost: Cost {
                usd: row.get(19)?,
                input_tokens: row.get(20)?,
                output_tokens: row.get(21)?,
            },
            created_at: row.get(22)?,
        })
    }
}

impl Run {
    /// Commits a proposal as a pending attempt, and returns its number. The attempt is charged with
    /// the model calls that its round has made since the round's last attempt.
    pub fn propose(&self, proposal: &Proposal) -> Result<u32> {
        let Proposal {
            candidate,
            proposer,
            round,
            ..
        } = proposal;
        let is_control = |letter: char| letter.is_control() && letter != '\n';
        let hypothesis = proposal.hypothesis.replace(is_control, " ");
        let hypothesis = text::clip(hypothesis.trim(), MAX_HYPOTHESIS_CHARACTERS);
        let number = self.ledger().record()?.attempts + 1;
        let parent = match &proposal.parent {
            Some(parent) => parent.clone(),
            None => self.best()?.commit,
        };
        let repository = &self.repository;
        let commit = repository.commit(&candidate.files, Some(&parent), proposer, &hypothesis)?;
        repository.tag_attempt(number, &commit)?;

        let source = candidate.digest();
        let insert = "
            INSERT INTO attempts (number, round, proposer, hypothesis, commit_id, parent_commit,
                                  main_file, source_hash, untuned_hash, probe, created_at)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let row = params![
            number,
            round,
            proposer,
            hypothesis,
            commit,
            parent,
            candidate.main,
            source.as_str(),
            proposal.untuned.as_ref().map(Digest::as_str),
            proposal.is_probe,
            now()
        ];
        // The `+` makes SQLite use the index on `round`, and not the one on `attempt`.
        let charge = "UPDATE model_calls SET attempt = ? WHERE +attempt IS NULL AND round = ?";
        self.db().transaction(|| {
            self.db().write(insert, row)?;
            self.add_ideas(number, &proposal.ideas)?;
            self.db().write(charge, (number, round))
        })?;
        Ok(number)
    }

    pub fn add_review(&self, attempt: u32, review: &Review) -> Result<()> {
        let (status, objection) = match review {
            Review::Approved => (ReviewStatus::Approved, None),
            Review::Objected(why) => (ReviewStatus::Objected, Some(why)),
            Review::Unreviewed => (ReviewStatus::Unreviewed, None),
        };
        let sql = "UPDATE attempts SET review = ?, objection = ? WHERE number = ?";
        self.db()
            .write(sql, (status.to_string(), objection, attempt))
    }
}

/// Every list of attempts is oldest first.
impl Ledger {
    pub fn attempts(&self) -> Result<Vec<Attempt>> {
        self.attempts_where("true", [])
    }

    pub fn attempt(&self, number: u32) -> Result<Option<Attempt>> {
        Ok(self.attempts_where("a.number = ?", [number])?.pop())
    }

    pub fn latest_attempts(&self, count: u32) -> Result<Vec<Attempt>> {
        self.attempts_where("a.number > (SELECT max(number) FROM attempts) - ?", [count])
    }

    pub fn pending_attempts(&self) -> Result<Vec<Attempt>> {
        self.attempts_where("a.verdict = 'pending'", [])
    }

    pub fn attempts_in(&self, round: u32) -> Result<Vec<Attempt>> {
        self.attempts_where("a.round = ?", [round])
    }

    /// How many attempts have been made in any round.
    pub fn attempts_in_rounds(&self) -> Result<u32> {
        let sql = "SELECT count(round) FROM attempts";
        self.db.one(sql, [], |row| row.get(0))
    }

    /// The latest `count` attempts of the rounds that followed `direction`.
    pub fn attempts_towards(&self, direction: &str, count: u32) -> Result<Vec<Attempt>> {
        let condition = "a.number IN (
            SELECT t.number FROM attempts t JOIN rounds r ON r.number = t.round
            WHERE direction = ? ORDER BY r.number DESC, t.number DESC LIMIT ?)";
        self.attempts_where(condition, (direction, count))
    }

    /// The fastest of the [sound](Attempt::is_sound) attempts.
    pub fn fastest_attempt(&self) -> Result<Option<Attempt>> {
        let condition = "a.number = (
            SELECT number FROM attempts
            WHERE verdict = 'correct' AND objection IS NULL AND over_baseline NOT NULL
            ORDER BY over_baseline DESC LIMIT 1)";
        Ok(self.attempts_where(condition, [])?.pop())
    }

    /// The attempts whose files hash to `source`, or did before they were tuned.
    pub fn attempts_of(&self, source: &Digest) -> Result<Vec<Attempt>> {
        let condition =
            "a.number IN (SELECT number FROM attempts WHERE source_hash = ?1 OR untuned_hash = ?1)";
        self.attempts_where(condition, [source.as_str()])
    }

    /// The first of [`Self::attempts_of`] that was not a probe.
    pub fn attempt_of(&self, source: &Digest) -> Result<Option<Attempt>> {
        let attempts = self.attempts_of(source)?;
        Ok(attempts.into_iter().find(|attempt| !attempt.probe))
    }

    /// The attempt that each commit belongs to. A promoted attempt may have two commits.
    pub fn commits(&self) -> Result<HashMap<String, u32>> {
        let sql = "
            SELECT commit_id, number FROM attempts
            UNION ALL SELECT commit_id, attempt FROM optimizations";
        let commits: Vec<(String, u32)> = self.db.rows(sql, [], |row| row.try_into())?;
        Ok(commits.into_iter().collect())
    }

    /// The attempts that were promoted without an answer from the reviewer.
    pub fn unreviewed(&self) -> Result<Vec<u32>> {
        let sql = "
            SELECT number FROM attempts JOIN optimizations ON attempt = number
            WHERE review = 'unreviewed'";
        self.db.rows(sql, [], |row| row.get(0))
    }

    /// The latest sound attempts that were timed in the current environment, each with the hash of
    /// its built code.
    pub fn timed_codes(&self) -> Result<Vec<(u32, Digest)>> {
        let sql = "
            SELECT number, code_hash
            FROM (SELECT * FROM attempts WHERE verdict = 'correct' AND seconds NOT NULL
                  ORDER BY number DESC LIMIT 256)
            WHERE objection IS NULL AND code_hash NOT NULL AND environment IN current_environments
            ORDER BY number";
        self.db
            .rows(sql, [], |row| Ok((row.get(0)?, parsed(row, 1)?)))
    }

    pub(crate) fn attempts_where(
        &self,
        condition: &str,
        params: impl Params,
    ) -> Result<Vec<Attempt>> {
        let columns = Attempt::COLUMNS;
        let sql = format!("SELECT {columns} FROM attempts a WHERE {condition} ORDER BY number");
        self.db.rows(&sql, params, Attempt::read)
    }
}
