//! The one way into a ledger and its repository.

use std::cell::Cell;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use hone_core::knobs::Setting;
use hone_core::verdict::{Rejection, Win};
use hone_core::{Candidate, Context, Digest, Environment, Error, Files, Result, Task, text};
use rusqlite::params;
use serde::Serialize;

use crate::repository::Repository;
use crate::transactions::WRITING;
use crate::{Ending, Home, Idea, Judgement, Ledger, Version, now, schema};

const MAX_HYPOTHESIS_CHARACTERS: usize = 2000;

/// A version of the kernel, and why it should be faster.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub candidate: Candidate,
    pub hypothesis: String,
    pub proposer: String,
    pub round: Option<u32>,
    /// The commit that it was made from. With none, the best.
    pub parent: Option<String>,
    /// Of its files as they were handed in, if the tuner has changed them since.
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

/// What a second model made of a would-be promotion.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Review {
    Approved,
    Objected(String),
    /// It gave no answer.
    Unreviewed,
}

/// A run that this process alone may write.
pub struct Run {
    id: String,
    ledger: Ledger,
    pub(crate) repository: Repository,
    folder: PathBuf,
    baseline: Version,
    pub(crate) is_deferring: Cell<bool>,
    _lock: File,
}

impl Run {
    pub(crate) fn create(
        home: &Home,
        id: &str,
        task: &Task,
        settings: &serde_json::Value,
        seed: u64,
        from_scratch: bool,
    ) -> Result<Self> {
        let repository = Repository::create(&home.repository(id))?;
        let origin = task
            .origin
            .as_ref()
            .map(|origin| format!("\n\nFrom {origin}."))
            .unwrap_or_default();
        let commit = match from_scratch {
            true => repository.commit(&Files::new(), None, "hone", "Begin from nothing")?,
            false => repository.commit(
                &task.baseline.files,
                None,
                "hone",
                &format!("Baseline{origin}").replace('\0', ""),
            )?,
        };
        // The ledger takes its name only when it is whole, so a reader never meets one without its
        // run.
        let (unfinished, path) = (
            home.ledger_file(id).with_extension("new"),
            home.ledger_file(id),
        );
        let connection = schema::open(&unfinished, true)?;
        let (target, hash) = (task.target.to_string(), task.digest());
        let sql = "INSERT INTO run (id, name, target, task_hash, baseline_commit, from_scratch, \
                   seed, started_at, settings, task)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let row = params![
            id,
            task.name,
            target,
            hash.as_str(),
            commit,
            from_scratch,
            seed,
            now(),
            json(settings)?,
            json(task)?
        ];
        connection.execute(sql, row).doing(WRITING)?;
        drop(connection);
        fs_err::rename(unfinished, &path)?;
        Self::resume(home, Ledger::open(&path)?)
    }

    /// Takes a run over, and brings its repository into line with its ledger, wherever the last to
    /// have it was cut off.
    pub fn resume(home: &Home, ledger: Ledger) -> Result<Self> {
        let record = ledger.record()?;
        let folder = home.repository(&record.run);
        let repository = home.open_repository(&record.run)?;
        let baseline = Version {
            attempt: None,
            commit: record.baseline_commit,
            candidate: ledger.task()?.baseline,
        };
        let (_lock, is_deferring) = (lock(&folder, &record.run)?, Cell::new(false));
        let run = Self {
            id: record.run,
            ledger,
            repository,
            folder,
            baseline,
            is_deferring,
            _lock,
        };
        run.repository.drop_locks()?;
        // The count is read again, since only now can it not change.
        run.repository
            .untag_attempt(run.ledger.record()?.attempts + 1)?;
        run.write(
            "UPDATE model_calls SET state = 'lost' WHERE state = 'open'",
            [],
        )?;
        run.repository.set_main(&run.best()?.commit)?;
        Ok(run)
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn baseline(&self) -> &Version {
        &self.baseline
    }

    /// The top of the ladder.
    pub fn best(&self) -> Result<Version> {
        let top = self
            .ledger
            .rows(
                "SELECT attempt FROM optimizations ORDER BY rung DESC LIMIT 1",
                [],
                |row| row.get(0),
            )?
            .pop();
        top.map_or_else(
            || Ok(self.baseline.clone()),
            |attempt| self.version(attempt),
        )
    }

    pub fn version(&self, attempt: u32) -> Result<Version> {
        version(&self.ledger, &self.repository, attempt)
    }

    pub fn set_settings(&self, settings: &impl Serialize) -> Result<()> {
        self.write("UPDATE run SET settings = ?", [json(settings)?])
    }

    /// A device on which the task has been audited. Returns its row, for measurements to refer to.
    pub fn add_environment(
        &self,
        environment: &Environment,
        audit: &impl Serialize,
    ) -> Result<u32> {
        let sql = "INSERT INTO environments (opened_at, setup, environment, audit) VALUES (?, ?, \
                   ?, ?) RETURNING id";
        self.insert(
            sql,
            (
                now(),
                environment.setup().as_str(),
                json(environment)?,
                json(audit)?,
            ),
        )
    }

    /// Commits a proposal as a pending attempt, and returns its number. Its round's model calls
    /// since the last attempt are its cost.
    pub fn propose(&self, proposal: &Proposal) -> Result<u32> {
        let Proposal {
            candidate,
            proposer,
            round,
            ..
        } = proposal;
        let hypothesis = proposal
            .hypothesis
            .replace(|letter: char| letter.is_control() && letter != '\n', " ");
        let hypothesis = text::clip(hypothesis.trim(), MAX_HYPOTHESIS_CHARACTERS);
        let number = self.ledger.record()?.attempts + 1;
        let parent = proposal
            .parent
            .clone()
            .map_or_else(|| self.best().map(|best| best.commit), Ok)?;
        let commit =
            self.repository
                .commit(&candidate.files, Some(&parent), proposer, &hypothesis)?;
        self.repository.tag_attempt(number, &commit)?;
        self.together(|| {
            let sql = "INSERT INTO attempts (number, round, proposer, hypothesis, commit_id, \
                       parent_commit, main_file,
                                             source_hash, untuned_hash, probe, created_at) VALUES \
                       (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
            let (source, untuned) = (
                candidate.digest(),
                proposal.untuned.as_ref().map(Digest::as_str),
            );
            self.write(
                sql,
                params![
                    number,
                    round,
                    proposer,
                    hypothesis,
                    commit,
                    parent,
                    candidate.main,
                    source.as_str(),
                    untuned,
                    proposal.is_probe,
                    now()
                ],
            )?;
            self.add_ideas(number, &proposal.ideas)?;
            self.write(
                "UPDATE model_calls SET attempt = ? WHERE +attempt IS NULL AND round = ?",
                (number, round),
            )
        })?;
        Ok(number)
    }

    /// Gives a pending attempt its verdict, which is that of the last of `judgements` to
    /// [decide](Judgement::decides). With a `win`, it becomes the best.
    pub fn settle(&self, attempt: u32, judgements: &[&Judgement], win: Option<Win>) -> Result<()> {
        let rung = win
            .map(|win| Ok::<_, Error>((win.comparison(), self.commit_for_ladder(attempt)?)))
            .transpose()?;
        self.together(|| {
            for judgement in judgements {
                self.add_judgement(attempt, judgement)?;
            }
            let deciding = judgements.iter().rfind(|judgement| judgement.decides());
            let Some(Judgement {
                verdict,
                against_commit,
                environment,
                ..
            }) = deciding
            else {
                return Ok(());
            };
            let reason = match judgements
                .last()
                .and_then(|last| last.too_slow_for_the_baseline())
            {
                Some(workloads) => format!(
                    "{}, but slower than the baseline on {workloads}",
                    verdict.reason()
                ),
                None => verdict.reason(),
            };
            let (ratio, seconds) = (
                verdict.ratio(),
                verdict.race().map(|race| race.candidate_seconds()),
            );
            let (speed, speedup) = (
                verdict.speed().map(|speed| speed.to_string()),
                ratio.map(|ratio| ratio.speedup),
            );
            let code = verdict.evidence.code.as_ref().map(Digest::as_str);
            let (low, high) = ratio
                .map(|ratio| (ratio.interval[0], ratio.interval[1]))
                .unzip();
            let below = "SELECT speedup FROM optimizations WHERE rung <= (SELECT rung FROM \
                         optimizations WHERE commit_id = ?)";
            let opponent: f64 = self
                .ledger
                .rows(below, [against_commit], |row| row.get::<_, f64>(0))?
                .iter()
                .product();
            let over_baseline = seconds.and(speedup).map(|speedup| speedup * opponent);
            let sql = "UPDATE attempts SET verdict = ?, reason = ?, speed = ?, speedup = ?, \
                       speedup_low = ?, speedup_high = ?,
                                           seconds = ?, over_baseline = ?, environment = ?, \
                       code_hash = ? WHERE number = ?";
            self.write(
                sql,
                params![
                    verdict.word(),
                    reason,
                    speed,
                    speedup,
                    low,
                    high,
                    seconds,
                    over_baseline,
                    environment,
                    code,
                    attempt
                ],
            )?;
            let Some((won, commit)) = &rung else {
                return Ok(());
            };
            let sql = "INSERT INTO optimizations (attempt, commit_id, speedup, speedup_low, \
                       speedup_high, seconds) VALUES (?, ?, ?, ?, ?, ?)";
            let [low, high] = won.ratio.interval;
            self.write(
                sql,
                params![
                    attempt,
                    commit,
                    won.ratio.speedup,
                    low,
                    high,
                    won.candidate_seconds()
                ],
            )
        })?;
        rung.map_or(Ok(()), |(_, commit)| self.repository.set_main(&commit))
    }

    /// The attempt's own commit, unless the ladder has grown since it was made.
    fn commit_for_ladder(&self, attempt: u32) -> Result<String> {
        let row = self
            .ledger
            .attempt(attempt)?
            .ok_or_else(|| Error::machine(format!("there is no attempt {attempt}")))?;
        let top = self.best()?.commit;
        if row.parent_commit == top {
            return Ok(row.commit);
        }
        self.repository.commit(
            &self.version(attempt)?.candidate.files,
            Some(&top),
            &row.proposer,
            &row.hypothesis,
        )
    }

    pub fn add_judgement(&self, attempt: u32, judgement: &Judgement) -> Result<()> {
        let Judgement {
            purpose,
            against_commit,
            job,
            environment,
            verdict,
        } = judgement;
        let sql = "INSERT INTO judgements (attempt, purpose, against_commit, environment, \
                   job_hash, judged_at, verdict)
                   VALUES (?, ?, ?, ?, ?, ?, ?)";
        self.write(
            sql,
            (
                attempt,
                purpose.to_string(),
                against_commit,
                environment,
                job.as_str(),
                now(),
                json(verdict)?,
            ),
        )
    }

    /// A rival's verdict against the baseline.
    pub fn add_rival(&self, name: &str, judgement: &Judgement) -> Result<()> {
        self.write(
            "INSERT INTO rivals VALUES (?, ?, ?)",
            (name, judgement.environment, json(&judgement.verdict)?),
        )
    }

    /// Each trial is a setting, the blocks that it was timed over, and its seconds.
    pub fn add_trials<'a>(
        &self,
        (round, environment): (Option<u32>, u32),
        kernel: &Digest,
        trials: impl IntoIterator<Item = (&'a Setting, usize, &'a Result<f64, Rejection>)>,
    ) -> Result<()> {
        let sql = "INSERT INTO trials (round, environment, kernel_hash, setting, blocks, seconds, \
                   failure, reason)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        self.together(|| {
            trials
                .into_iter()
                .try_for_each(|(setting, blocks, outcome)| {
                    let (failure, reason) = outcome
                        .as_ref()
                        .err()
                        .map(|rejection| (rejection.failure.to_string(), &rejection.reason))
                        .unzip();
                    self.write(
                        sql,
                        (
                            round,
                            environment,
                            kernel.as_str(),
                            json(setting)?,
                            blocks,
                            outcome.as_ref().ok(),
                            failure,
                            reason,
                        ),
                    )
                })
        })
    }

    pub fn add_review(&self, attempt: u32, review: &Review) -> Result<()> {
        let (word, objection) = match review {
            Review::Approved => ("approved", None),
            Review::Objected(why) => ("objected", Some(why)),
            Review::Unreviewed => ("unreviewed", None),
        };
        self.write(
            "UPDATE attempts SET review = ?, objection = ? WHERE number = ?",
            (word, objection, attempt),
        )
    }

    /// Takes back the run's ending.
    pub fn go_on(&self) -> Result<()> {
        self.write("UPDATE run SET ended_at = NULL, stopped = NULL", [])
    }

    pub fn end(&self, stopped: Ending) -> Result<()> {
        self.write(
            "UPDATE run SET ended_at = ?, stopped = ?",
            (now(), stopped.to_string()),
        )
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.drop_ballast();
    }
}

pub(crate) fn version(ledger: &Ledger, repository: &Repository, attempt: u32) -> Result<Version> {
    // A promoted one is known by its commit on the ladder.
    let sql = "SELECT coalesce(o.commit_id, a.commit_id), main_file FROM attempts a
               LEFT JOIN optimizations o ON o.attempt = a.number WHERE number = ?";
    let (commit, main): (String, String) =
        ledger.one(sql, [attempt], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(Version {
        attempt: Some(attempt),
        candidate: repository.candidate(&commit, main)?,
        commit,
    })
}

fn lock(repository: &Path, id: &str) -> Result<File> {
    let file = fs_err::File::create(repository.join(".git/hone-run"))?.into_file();
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            Err(Error::input(format!("another process is driving {id}"))
                .hint("wait for it, or stop it"))
        }
        // A file system without locks must not stop the only process there is.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(file),
    }
}

pub(crate) fn json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value).doing(WRITING)
}
