//! What every part of the loop shares: the task, the settings, the ledger and the judge.

use std::sync::Arc;

use hone_core::rivals::to_beat_on;
use hone_core::task::Rival;
use hone_core::{Candidate, DeviceFacts, Error, Language, Result, Stack, Task};
use hone_judge::job::Audit;
use hone_ledger::{Attempt, Ending, Home, Ledger, Round, Run, Version};
use hone_remote::Judge;

use crate::event::{Event, Watcher};
use crate::redactor::Redactor;
use crate::report::headroom::Headroom;
use crate::settings::Settings;

/// A run that this process is driving. It has no state of its own that changes.
pub struct ActiveRun {
    pub task: Arc<Task>,
    pub settings: Settings,
    pub home: Home,
    /// Writes the ledger and the repository.
    pub store: Run,
    pub judge: Judge,
    pub redactor: Redactor,
    /// First verdicts share this seed, so that the judge server computes each expected output
    /// once. Promotions get fresh seeds.
    pub seed: u64,
    pub watcher: Watcher,
}

/// A run that waits for its caller will get another command soon.
impl Drop for ActiveRun {
    fn drop(&mut self) {
        let record = self.ledger().record();
        if record.is_ok_and(|record| record.stopped == Some(Ending::Manual)) {
            let ledger = self.home.ledger_file(self.store.id());
            self.judge.keep_warm(&ledger);
        }
    }
}

impl ActiveRun {
    pub fn ledger(&self) -> &Ledger {
        self.store.ledger()
    }

    /// The first device. Any others are of the same kind.
    pub fn device(&self) -> &DeviceFacts {
        &self.judge.site().environment.device
    }

    pub fn audit(&self) -> &Audit {
        &self.judge.site().audit
    }

    pub fn headroom(&self) -> Result<Headroom> {
        let rivals = self.ledger().rivals()?;
        Ok(Headroom::of(&self.task, self.audit(), &rivals))
    }

    /// The rivals that are the fastest on some workload, where they have beaten the baseline too.
    pub fn rivals_to_beat(&self) -> Result<Vec<&Rival>> {
        let raced = self.ledger().rivals()?;
        let workloads = 0..self.task.workloads.len();
        let names =
            Vec::from_iter(workloads.filter_map(|index| Some(to_beat_on(&raced, index)?.0)));
        let mut rivals = Vec::from_iter(&self.task.rivals);
        rivals.retain(|rival| names.contains(&rival.name.as_str()));
        Ok(rivals)
    }

    /// A sweep chooses the fastest setting, which could undo what its author saved in memory.
    pub fn sweeps_proposals(&self) -> bool {
        self.settings.sweep && !self.task.rules.optimizes_memory()
    }

    /// How many rounds may be open at once.
    pub fn parallel(&self) -> u32 {
        self.settings.parallel_rounds(self.judge.devices())
    }

    /// What is left of the cap on attempts, if there is one. A kernel that waits for its sweep counts.
    pub fn attempts_left(&self) -> Result<Option<u32>> {
        let Some(cap) = self.settings.budget.attempts else {
            return Ok(None);
        };
        let used = self.ledger().attempts_in_rounds()? + self.store.held()?.len() as u32;
        Ok(Some(cap.saturating_sub(used)))
    }

    pub fn emit(&self, event: Event) {
        (self.watcher.on_event)(event);
    }

    pub fn working(&self, what: impl Into<String>) {
        self.emit(Event::Working(what.into()));
    }

    pub fn note(&self, note: impl Into<String>) {
        self.emit(Event::Note(note.into()));
    }

    /// An attempt that is known to exist.
    pub fn attempt(&self, number: u32) -> Result<Attempt> {
        let attempt = self.ledger().attempt(number)?;
        attempt.ok_or_else(|| Error::machine(format!("attempt {number} has left the ledger")))
    }

    /// How many times as fast as the baseline a version has raced.
    pub fn speedup_of(&self, version: &Version) -> Result<f64> {
        match version.attempt {
            Some(attempt) => Ok(self.attempt(attempt)?.over_baseline.unwrap_or(1.0)),
            None => Ok(1.0),
        }
    }

    /// The round in which an attempt was made, if any.
    pub fn round_of(&self, attempt: &Attempt) -> Result<Option<Round>> {
        match attempt.round {
            Some(round) => self.ledger().round(round),
            None => Ok(None),
        }
    }

    /// Whether a proposer may see this version. A run from scratch hides the baseline.
    pub fn may_show(&self, version: &Version) -> bool {
        version.attempt.is_some() || !self.settings.from_scratch
    }

    /// Whether a proposer may see this version, and it is in the run's language.
    pub fn may_build_on(&self, version: &Version) -> bool {
        self.may_show(version) && self.settings.admits(&version.candidate)
    }

    /// The fastest version that a proposer may build on, which is usually the best.
    pub fn leader(&self) -> Result<Version> {
        let best = self.store.best()?;
        if self.may_build_on(&best) {
            return Ok(best);
        }
        let fastest = self.ledger().fastest_attempt()?;
        self.parent(fastest.map(|attempt| attempt.attempt))
    }

    /// The version that a round begins from. With no attempt, that is the baseline, or an empty
    /// file if the proposer may not build on the baseline.
    pub fn parent(&self, attempt: Option<u32>) -> Result<Version> {
        if let Some(attempt) = attempt {
            return self.store.version(attempt);
        }
        let mut version = self.store.baseline().clone();
        if !self.may_build_on(&version) {
            version.candidate = blank_kernel(&version.candidate, &self.settings)?;
        }
        Ok(version)
    }
}

/// An empty main file in the run's language.
fn blank_kernel(baseline: &Candidate, settings: &Settings) -> Result<Candidate> {
    let follows_baseline =
        settings.language.is_none() || baseline.language() == Ok(Language::Other);
    let extension = match settings.language.and_then(Stack::extension) {
        Some(extension) => extension,
        None if follows_baseline => baseline.main.rsplit('.').next().unwrap_or_default(),
        None => {
            return Err(
                Error::input("nothing shows what the task's build command takes")
                    .hint("give such a file as `--start FILE`"),
            );
        }
    };
    let blank = Candidate::single(&format!("kernel.{extension}"), "");
    if blank.language() != baseline.language() {
        return Ok(blank);
    }
    // The baseline's place in a package, and its other files, serve any kernel in its language.
    if settings.from_scratch {
        Ok(Candidate::single(&baseline.main, ""))
    } else {
        Ok(baseline.with_source(String::new()))
    }
}
