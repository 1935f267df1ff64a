//! Everything that a run knows of one attempt: its diff, verdict, profile and sources.

use std::collections::HashMap;

use hone_core::verdict::Verdict;
use hone_core::{Candidate, Environment, Result, Task};
use hone_judge::job::Audit;
use hone_knowledge::fixes::Fixes;
use hone_ledger::{Attempt, Home, Ledger, Source, Versions};
use serde::Serialize;

use super::profile::ProfileReport;

#[derive(Serialize)]
pub struct AttemptReport {
    #[serde(flatten)]
    pub attempt: Attempt,
    /// The attempt that it was made from, or 0 for the baseline.
    pub parent: u32,
    pub diff: String,
    /// Its latest verdict, not counting the run's final races.
    pub judgement: Option<Verdict>,
    pub fixes: Fixes,
    pub diagnosis: Option<ProfileReport>,
    pub sources: Vec<Source>,
}

/// Makes the reports of a run's attempts. What they share is read from the ledger once.
pub struct AttemptReader<'l> {
    ledger: &'l Ledger,
    versions: Versions<'l>,
    task: Task,
    /// The baseline as the repository has it. In a run from scratch it has no files.
    baseline: Candidate,
    site: Option<(Environment, Audit)>,
    attempts_by_commit: HashMap<String, u32>,
    sources_by_attempt: HashMap<u32, Vec<Source>>,
}

impl<'l> AttemptReader<'l> {
    pub fn open(home: &Home, ledger: &'l Ledger) -> Result<Self> {
        let task = ledger.task()?;
        let mut baseline = task.baseline.clone();
        if ledger.record()?.from_scratch {
            baseline.files.clear();
        }
        Ok(Self {
            versions: home.versions(ledger)?,
            site: ledger.environment()?,
            attempts_by_commit: ledger.commits()?,
            sources_by_attempt: sources_by_attempt(ledger)?,
            ledger,
            task,
            baseline,
        })
    }

    /// An attempt's files. Attempt 0 is the baseline.
    pub fn kernel(&self, attempt: u32) -> Result<Candidate> {
        if attempt == 0 {
            Ok(self.baseline.clone())
        } else {
            Ok(self.versions.of(attempt)?.candidate)
        }
    }

    pub fn parent_of(&self, attempt: &Attempt) -> u32 {
        attempt.parent_among(&self.attempts_by_commit)
    }

    pub fn report(&self, attempt: Attempt) -> Result<AttemptReport> {
        let number = attempt.attempt;
        let parent = self.parent_of(&attempt);
        let kernel = self.kernel(number)?;
        let judgements = self.ledger.judgements(number)?;
        let latest = judgements
            .into_iter()
            .rfind(|judgement| !judgement.purpose.is_last_race());
        let sources = self.sources_by_attempt.get(&number);
        let reason = attempt.reason.as_deref().unwrap_or_default();
        Ok(AttemptReport {
            fixes: Fixes::of(reason, self.task.target),
            diff: hone_ledger::diff::of(&self.kernel(parent)?.files, &kernel.files)?,
            judgement: latest.map(|judgement| judgement.verdict),
            diagnosis: self.profile_of(&kernel)?,
            sources: sources.cloned().unwrap_or_default(),
            attempt,
            parent,
        })
    }

    fn profile_of(&self, kernel: &Candidate) -> Result<Option<ProfileReport>> {
        let stored = self.ledger.profile(&kernel.digest(), false, None)?;
        let (Some(stored), Some((environment, audit))) = (stored, &self.site) else {
            return Ok(None);
        };
        let device = &environment.device;
        let report = ProfileReport::of(stored.profile, &self.task, device, audit.ceilings);
        Ok(Some(report))
    }
}

fn sources_by_attempt(ledger: &Ledger) -> Result<HashMap<u32, Vec<Source>>> {
    let sources = ledger.sources()?.into_iter();
    let by_id: HashMap<u32, Source> = sources.map(|source| (source.id, source)).collect();
    let mut by_attempt: HashMap<u32, Vec<Source>> = HashMap::new();
    for (attempt, idea) in ledger.ideas()? {
        let source = by_id.get(&idea.source).cloned();
        by_attempt.entry(attempt).or_default().extend(source);
    }
    Ok(by_attempt)
}
