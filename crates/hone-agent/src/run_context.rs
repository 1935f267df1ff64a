//! All that is known of one attempt, for whoever reviews it.

use std::collections::HashMap;

use hone_core::verdict::Verdict;
use hone_core::{Candidate, Environment, Result, Task};
use hone_judge::job::Audit;
use hone_ledger::{Attempt, Home, Ledger, Source, Versions};
use serde::Serialize;

use crate::Examination;

#[derive(Serialize)]
pub struct RunContext {
    #[serde(flatten)]
    pub attempt: Attempt,
    /// The attempt that it was made from, or 0 for the baseline.
    pub parent: u32,
    pub diff: String,
    /// The last that it was given, the run's last races aside.
    pub judgement: Option<Verdict>,
    pub diagnosis: Option<Examination>,
    pub sources: Vec<Source>,
}

/// What every dossier of a run is made from.
pub struct Archive<'l> {
    ledger: &'l Ledger,
    versions: Versions<'l>,
    task: Task,
    /// As it stands in the repository, so from scratch it has no files.
    baseline: Candidate,
    site: Option<(Environment, Audit)>,
    by_commit: HashMap<String, u32>,
    sources: HashMap<u32, Vec<Source>>,
}

impl<'l> Archive<'l> {
    pub fn open(home: &Home, ledger: &'l Ledger) -> Result<Self> {
        let (task, by_id) = (
            ledger.task()?,
            HashMap::<u32, Source>::from_iter(
                ledger
                    .sources()?
                    .into_iter()
                    .map(|source| (source.id, source)),
            ),
        );
        let mut sources: HashMap<u32, Vec<Source>> = HashMap::new();
        for (attempt, idea) in ledger.ideas()? {
            sources
                .entry(attempt)
                .or_default()
                .extend(by_id.get(&idea.source).cloned());
        }
        let mut baseline = task.baseline.clone();
        if ledger.record()?.from_scratch {
            baseline.files.clear();
        }
        Ok(Self {
            versions: home.versions(ledger)?,
            site: ledger.environment()?,
            by_commit: ledger.commits()?,
            ledger,
            task,
            baseline,
            sources,
        })
    }

    /// 0 is the baseline.
    pub fn kernel(&self, attempt: u32) -> Result<Candidate> {
        if attempt == 0 {
            Ok(self.baseline.clone())
        } else {
            Ok(self.versions.of(attempt)?.candidate)
        }
    }

    pub fn parent_of(&self, attempt: &Attempt) -> u32 {
        self.by_commit
            .get(&attempt.parent_commit)
            .copied()
            .unwrap_or(0)
    }

    pub fn run_context(&self, attempt: Attempt) -> Result<RunContext> {
        let (number, parent) = (attempt.attempt, self.parent_of(&attempt));
        let (before, kernel) = (self.kernel(parent)?, self.kernel(number)?);
        let mut judgements = self.ledger.judgements(number)?;
        judgements.retain(|judgement| !judgement.purpose.is_last_race());
        let examined = self
            .ledger
            .profile(&kernel.digest(), false, None)?
            .zip(self.site.as_ref());
        Ok(RunContext {
            diff: hone_ledger::diff::of(&before.files, &kernel.files)?,
            judgement: judgements.pop().map(|judgement| judgement.verdict),
            diagnosis: examined.map(|(kept, (environment, audit))| {
                Examination::of(
                    kept.profile,
                    &self.task,
                    &environment.device,
                    audit.ceilings,
                )
            }),
            sources: self.sources.get(&number).cloned().unwrap_or_default(),
            attempt,
            parent,
        })
    }
}
