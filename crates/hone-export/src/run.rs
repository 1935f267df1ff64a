//! What the formats of `hone export` are told about a finished run.

use std::path::PathBuf;

use hone_core::comparison::Comparison;
use hone_core::rivals::{NotRaced, OverRival, PeakMemory};
use hone_core::verdict::Verdict;
use hone_core::{Candidate, DeviceFacts, Environment, Error, Result, Task};
use hone_ledger::{Home, Ledger, Purpose, RunRecord};
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::errors::nothing_confirmed;

/// What the run's summary says of the result, for the reports to repeat.
#[derive(Clone, Copy)]
pub struct Findings<'a> {
    pub over_rival: Option<&'a OverRival>,
    pub rivals_not_raced: &'a [NotRaced],
    /// Only if the run optimized memory.
    pub memory: Option<&'a PeakMemory>,
    /// Caveats for whoever reads the result.
    pub notes: &'a [String],
}

/// A run whose best kernel beat the baseline in the final race.
pub struct FinishedRun<'a> {
    pub ledger: &'a Ledger,
    pub record: RunRecord,
    pub task: Task,
    pub best: Candidate,
    pub device: DeviceFacts,
    /// Whether its calls were timed between neighbours, and not back to back.
    pub in_context: bool,
    /// The best kernel's final verdict against the baseline.
    pub verdict: Verdict,
    /// The race of that verdict.
    pub race: Comparison,
    pub findings: Findings<'a>,
    /// Folders of this machine whose paths must not appear in a report.
    pub private_folders: Vec<PathBuf>,
}

impl<'a> FinishedRun<'a> {
    pub fn read(home: &Home, ledger: &'a Ledger, findings: Findings<'a>) -> Result<Self> {
        let task = ledger.task()?.with_printable_names();
        let nothing_confirmed = || nothing_confirmed(task.rules.optimize);
        let best = ledger
            .optimizations()?
            .pop()
            .ok_or_else(nothing_confirmed)?;
        let (environment, _): (Environment, IgnoredAny) =
            ledger.environment()?.ok_or_else(nothing_confirmed)?;
        let Some(verdict) = ledger.current_verdict(best.attempt, Purpose::Final)? else {
            return Err(Error::input(
                "the best kernel has yet to meet the baseline in a last race",
            )
            .hint("`hone finish` runs it"));
        };
        let race = match verdict.comparison() {
            Some(race) if verdict.is_win() => race.clone(),
            _ => return Err(nothing_confirmed()),
        };
        let mut private_folders = task.include.clone();
        private_folders.push(home.path().to_owned());
        Ok(Self {
            ledger,
            record: ledger.record()?,
            task,
            best: home.version(ledger, best.attempt)?.candidate,
            in_context: environment.in_context,
            device: environment.device,
            verdict,
            race,
            findings,
            private_folders,
        })
    }

    /// Whether the proposers never saw the baseline. The export then holds nothing of it either.
    pub fn is_from_scratch(&self) -> bool {
        self.record.from_scratch
    }

    /// The configurations that `triton.autotune` chose when `kernel` was last judged.
    pub fn pins(&self, kernel: &Candidate) -> Result<Option<Value>> {
        let Some(attempt) = self.ledger.attempt_of(&kernel.digest())? else {
            return Ok(None);
        };
        let judgements = self.ledger.judgements(attempt.attempt)?;
        Ok(judgements
            .into_iter()
            .rev()
            .find_map(|judgement| judgement.verdict.evidence.pins))
    }
}
