//! Reading a run's ledger.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use hone_core::comparison::{Ratio, Speed};
use hone_core::verdict::Verdict;
use hone_core::{Context, Digest, Environment, Error, Result, Task};
use rusqlite::{Connection, Params, Row};
use serde::de::DeserializeOwned;

use crate::{Attempt, Cost, Judgement, Optimization, Purpose, RunRecord, TrialRecord, schema};

pub struct Ledger {
    pub(crate) connection: Connection,
    pub(crate) path: PathBuf,
    /// The version of its data at which the task was last checked.
    checked: Cell<Option<i64>>,
}

impl Ledger {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let ledger = Self {
            connection: schema::open(path, false)?,
            path: path.into(),
            checked: Cell::default(),
        };
        ledger.record().map_err(|error| error.at(path.display()))?;
        Ok(ledger)
    }

    pub(crate) fn rows<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let query = || {
            self.connection
                .prepare_cached(sql)?
                .query_map(params, read)?
                .collect::<Result<_, _>>()
        };
        query().doing("reading the ledger")
    }

    pub(crate) fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.rows(sql, params, read)?
            .pop()
            .ok_or_else(|| Error::machine("the ledger lacks a row that it must have"))
    }

    pub fn record(&self) -> Result<RunRecord> {
        let sql = "SELECT id, name, target, task_hash, baseline_commit, from_scratch, seed, \
                   started_at, ended_at, json_quote(stopped),
                          (SELECT coalesce(max(number), 0) FROM attempts) AS attempts,
                          (SELECT count(*) FROM optimizations) AS optimizations FROM run";
        self.one(sql, [], |row| {
            Ok(RunRecord {
                run: row.get("id")?,
                task: row.get("name")?,
                target: row.get("target")?,
                task_hash: row.get("task_hash")?,
                baseline_commit: row.get("baseline_commit")?,
                from_scratch: row.get("from_scratch")?,
                seed: row.get("seed")?,
                started_at: row.get("started_at")?,
                ended_at: row.get("ended_at")?,
                stopped: json(row, 9)?,
                attempts: row.get("attempts")?,
                optimizations: row.get("optimizations")?,
            })
        })
    }

    /// The task as it was frozen when the run began.
    pub fn task(&self) -> Result<Task> {
        self.one("SELECT task FROM run", [], |row| json(row, 0))
    }

    /// Refuses a task that is not the one that the run began with.
    pub fn check_task(&self) -> Result<()> {
        // It changes only when another connection writes.
        let version = Some(self.one("PRAGMA data_version", [], |row| row.get(0))?);
        if self.checked.get() != version
            && !self.task().is_ok_and(|task| {
                self.record()
                    .is_ok_and(|run| run.task_hash == task.digest().as_str())
            })
        {
            return Err(Error::input(
                "the task in the ledger no longer has the hash that the run began with",
            )
            .hint("a run's task cannot be changed: start another run"));
        }
        self.checked.set(version);
        Ok(())
    }

    pub fn settings<T: DeserializeOwned>(&self) -> Result<T> {
        self.one("SELECT settings FROM run", [], |row| json(row, 0))
    }

    /// Where the run last went on, and the audit there.
    pub fn environment<Audit: DeserializeOwned>(&self) -> Result<Option<(Environment, Audit)>> {
        let sql = "SELECT environment, audit FROM environments ORDER BY id DESC LIMIT 1";
        Ok(self
            .rows(sql, [], |row| Ok((json(row, 0)?, json(row, 1)?)))?
            .pop())
    }

    pub fn attempts(&self) -> Result<Vec<Attempt>> {
        self.attempts_where("true", [])
    }

    pub fn attempt(&self, number: u32) -> Result<Option<Attempt>> {
        Ok(self.attempts_where("a.number = ?", [number])?.pop())
    }

    /// Oldest first.
    pub fn latest_attempts(&self, count: u32) -> Result<Vec<Attempt>> {
        self.attempts_where("a.number > (SELECT max(number) FROM attempts) - ?", [count])
    }

    pub fn pending_attempts(&self) -> Result<Vec<Attempt>> {
        self.attempts_where("a.verdict = 'pending'", [])
    }

    pub fn attempts_in(&self, round: u32) -> Result<Vec<Attempt>> {
        self.attempts_where("a.round = ?", [round])
    }

    /// Those of the rounds that followed `direction`, the latest `count` of them, oldest first.
    pub fn attempts_towards(&self, direction: &str, count: u32) -> Result<Vec<Attempt>> {
        let latest = "SELECT t.number FROM attempts t JOIN rounds r ON r.number = t.round WHERE \
                      direction = ? ORDER BY r.number DESC, t.number DESC LIMIT ?";
        self.attempts_where(&format!("a.number IN ({latest})"), (direction, count))
    }

    /// The attempt that each commit is, on the ladder or off it.
    pub fn commits(&self) -> Result<std::collections::HashMap<String, u32>> {
        let sql = "SELECT commit_id, number FROM attempts UNION ALL SELECT commit_id, attempt \
                   FROM optimizations";
        Ok(self
            .rows(sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?
            .into_iter()
            .collect())
    }

    /// The quickest that was correct, and met no objection.
    pub fn fastest_attempt(&self) -> Result<Option<Attempt>> {
        let sql = "a.number = (SELECT number FROM attempts WHERE verdict = 'correct' AND \
                   objection IS NULL AND over_baseline NOT NULL ORDER BY over_baseline DESC LIMIT \
                   1)";
        Ok(self.attempts_where(sql, [])?.pop())
    }

    /// Those whose files hash to `source`, or did before they were tuned.
    pub fn attempts_of(&self, source: &Digest) -> Result<Vec<Attempt>> {
        let those =
            "a.number IN (SELECT number FROM attempts WHERE source_hash = ?1 OR untuned_hash = ?1)";
        self.attempts_where(those, [source.as_str()])
    }

    /// The first of [`Self::attempts_of`] that was no probe.
    pub fn attempt_of(&self, source: &Digest) -> Result<Option<Attempt>> {
        Ok(self
            .attempts_of(source)?
            .into_iter()
            .find(|attempt| !attempt.probe))
    }

    /// Would-be promotions on which the reviewer gave no answer.
    pub fn unreviewed(&self) -> Result<Vec<u32>> {
        let sql = "SELECT number FROM attempts JOIN optimizations ON attempt = number WHERE \
                   review = 'unreviewed'";
        self.rows(sql, [], |row| row.get(0))
    }

    /// The number and the code of the latest correct attempts that were timed here, oldest first.
    pub fn timed_codes(&self) -> Result<Vec<(u32, Digest)>> {
        let sql = "SELECT number, json_quote(code_hash) FROM
                   (SELECT * FROM attempts WHERE verdict = 'correct' AND seconds NOT NULL ORDER BY \
                   number DESC LIMIT 256)
                   WHERE objection IS NULL AND code_hash NOT NULL AND environment IN \
                   current_environments ORDER BY number";
        self.rows(sql, [], |row| Ok((row.get(0)?, json(row, 1)?)))
    }

    /// What `triton.autotune` chose when `attempt` was promoted.
    pub fn pins(&self, attempt: u32) -> Result<Option<serde_json::Value>> {
        Ok(self
            .verdict(attempt, Purpose::Promotion)?
            .and_then(|verdict| verdict.evidence.pins))
    }

    pub(crate) fn attempts_where(
        &self,
        condition: &str,
        params: impl Params,
    ) -> Result<Vec<Attempt>> {
        let sql = format!(
            "SELECT number, round, commit_id, parent_commit, proposer, hypothesis, verdict, \
             reason, speed, speedup, speedup_low, speedup_high,
                    seconds, over_baseline, coalesce(environment NOT IN current_environments, \
             false), probe,
                    number IN (SELECT attempt FROM optimizations), review, objection, usd, \
             input_tokens, output_tokens, created_at
             FROM attempts a WHERE {condition} ORDER BY number"
        );
        // By place, since finding a column by its name would be most of a long listing.
        self.rows(&sql, params, |row| {
            let (low, high): (Option<f64>, Option<f64>) = (row.get(10)?, row.get(11)?);
            Ok(Attempt {
                attempt: row.get(0)?,
                round: row.get(1)?,
                commit: row.get(2)?,
                parent_commit: row.get(3)?,
                proposer: row.get(4)?,
                hypothesis: row.get(5)?,
                verdict: row.get(6)?,
                reason: row.get(7)?,
                speed: row.get(8)?,
                speedup: row.get(9)?,
                interval: low.zip(high).map(Into::into),
                seconds: row.get(12)?,
                over_baseline: row.get(13)?,
                outdated: row.get(14)?,
                probe: row.get(15)?,
                promoted: row.get(16)?,
                review: row.get(17)?,
                objection: row.get(18)?,
                cost: Cost {
                    usd: row.get(19)?,
                    input_tokens: row.get(20)?,
                    output_tokens: row.get(21)?,
                },
                created_at: row.get(22)?,
            })
        })
    }

    pub fn optimizations(&self) -> Result<Vec<Optimization>> {
        let sql = "SELECT o.*, a.proposer, a.hypothesis FROM optimizations o JOIN attempts a ON \
                   a.number = o.attempt ORDER BY rung";
        self.rows(sql, [], |row| {
            let interval = [row.get("speedup_low")?, row.get("speedup_high")?];
            Ok(Optimization {
                rung: row.get("rung")?,
                attempt: row.get("attempt")?,
                commit: row.get("commit_id")?,
                proposer: row.get("proposer")?,
                hypothesis: row.get("hypothesis")?,
                ratio: Ratio {
                    speed: Speed::Faster,
                    speedup: row.get("speedup")?,
                    interval,
                },
                seconds: row.get("seconds")?,
            })
        })
    }

    /// The latest verdict on `attempt` for this purpose, with its raw samples.
    pub fn verdict(&self, attempt: u32, purpose: Purpose) -> Result<Option<Verdict>> {
        let sql = "SELECT verdict FROM judgements WHERE attempt = ? AND purpose = ? ORDER BY id \
                   DESC LIMIT 1";
        Ok(self
            .rows(sql, (attempt, purpose.to_string()), |row| json(row, 0))?
            .pop())
    }

    /// All that were given on `attempt`, oldest first.
    pub fn judgements(&self, attempt: u32) -> Result<Vec<Judgement>> {
        let sql = "SELECT json_quote(purpose), against_commit, json_quote(job_hash), environment, \
                   verdict FROM judgements WHERE attempt = ? ORDER BY id";
        self.rows(sql, [attempt], |row| {
            Ok(Judgement {
                purpose: json(row, 0)?,
                against_commit: row.get(1)?,
                job: json(row, 2)?,
                environment: row.get(3)?,
                verdict: json(row, 4)?,
            })
        })
    }

    /// As [`Self::verdict`], unless the device, its driver or the tools have changed since.
    pub fn current_verdict(&self, attempt: u32, purpose: Purpose) -> Result<Option<Verdict>> {
        let sql = "SELECT verdict FROM judgements WHERE attempt = ? AND purpose = ? AND \
                   environment IN current_environments ORDER BY id";
        Ok(self
            .rows(sql, (attempt, purpose.to_string()), |row| json(row, 0))?
            .pop())
    }

    /// Each rival's name, and its verdict against the baseline here.
    pub fn rivals(&self) -> Result<Vec<(String, Verdict)>> {
        self.rows(
            "SELECT name, verdict FROM rivals WHERE environment IN current_environments ORDER BY \
             rowid",
            [],
            |row| Ok((row.get(0)?, json(row, 1)?)),
        )
    }

    /// Every trial here of the kernel that hashes to `kernel` whatever its knobs' values, oldest
    /// first.
    pub fn trials(&self, kernel: &Digest) -> Result<Vec<TrialRecord>> {
        let sql = "SELECT setting, seconds FROM trials WHERE kernel_hash = ? AND environment IN \
                   current_environments ORDER BY id";
        self.rows(sql, [kernel.as_str()], |row| {
            Ok(TrialRecord {
                setting: json(row, 0)?,
                seconds: row.get(1)?,
            })
        })
    }

    pub fn settings_screened(&self) -> Result<u32> {
        self.one(
            "SELECT count(*) FROM (SELECT DISTINCT kernel_hash, setting FROM trials)",
            [],
            |row| row.get(0),
        )
    }

    /// What the calls of known price have cost.
    pub fn known_usd(&self) -> Result<f64> {
        self.one("SELECT usd FROM spend", [], |row| row.get(0))
    }

    /// Without the calls in flight, which [`Self::cost`] counts at their worst.
    pub fn settled_cost(&self) -> Result<Cost> {
        let sql = "SELECT iif(unpriced, NULL, max(spend.usd - open.usd, 0.0)) AS usd,
                          input_tokens - open.input AS input_tokens, output_tokens - open.output \
                   AS output_tokens
                   FROM spend, (SELECT total(usd) AS usd, coalesce(sum(input_tokens), 0) AS input,
                                       coalesce(sum(output_tokens), 0) AS output FROM model_calls \
                   WHERE state = 'open') open";
        self.one(sql, [], cost)
    }

    pub fn cost(&self) -> Result<Cost> {
        self.one(
            "SELECT iif(unpriced, NULL, usd) AS usd, input_tokens, output_tokens FROM spend",
            [],
            cost,
        )
    }
}

pub(crate) fn cost(row: &Row) -> rusqlite::Result<Cost> {
    Ok(Cost {
        usd: row.get("usd")?,
        input_tokens: row.get("input_tokens")?,
        output_tokens: row.get("output_tokens")?,
    })
}

pub(crate) fn json<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into())
    })
}
