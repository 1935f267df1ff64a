//! What a run came to, derived from its ledger.

use std::path::PathBuf;

use hone_core::comparison::Ratio;
use hone_core::verdict::{Evidence, Numerics, Verdict};
use hone_core::{Environment, Result, Task, text};
use hone_judge::job::Audit;
use hone_ledger::{Attempt, Cost, Expansion, Home, Ledger, Purpose, RunRecord};
use serde::Serialize;

use crate::Headroom;
use crate::tools::Said;

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub record: RunRecord,
    pub repo: PathBuf,
    pub ledger: PathBuf,
    pub plan: Option<PathBuf>,
    /// The best over the baseline, from a race at the end of the run; 1 if nothing beat the
    /// baseline. A run that has not ended has none.
    pub speedup: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// Whether that race found the best correct and faster, and on no workload slower than the
    /// task allows.
    pub confirmed: bool,
    pub baseline: Rung,
    pub start: Option<Rung>,
    pub best: Option<Rung>,
    /// The best over the task's `start`: what the proposers found.
    pub over_start: Option<Ratio>,
    /// As it was before the first round.
    pub headroom: Option<Headroom>,
    /// The best's outputs beside the baseline's.
    pub numerics: Option<Numerics>,
    pub rounds: u32,
    pub settings_screened: u32,
    pub expansions: Vec<Expansion>,
    /// The keys of the sources that a plateau of the tuner's has left unread.
    pub reading_list: Vec<String>,
    #[serde(flatten)]
    pub cost: Cost,
    pub environment: Option<Environment>,
    /// The files that its settings came from, each overriding those before it.
    pub settings_files: Vec<PathBuf>,
    /// The user's files that `--in-place` has just written.
    pub applied: Vec<PathBuf>,
    /// Of a person's attempts, those that this command has found waiting and settled.
    #[serde(skip)]
    pub verdicts: Vec<Said>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Rung {
    pub commit: String,
    pub attempt: Option<u32>,
    /// The weighted mean time of a call.
    pub seconds: Option<f64>,
    pub over_baseline: Option<Ratio>,
}

/// The attempt that was the task's `start`, if that was correct.
pub fn start_of(ledger: &Ledger, task: &Task) -> Result<Option<Attempt>> {
    let attempt = task
        .start
        .as_ref()
        .map(|start| ledger.attempt_of(&start.digest()))
        .transpose()?;
    Ok(attempt
        .flatten()
        .filter(|attempt| attempt.speedup.is_some()))
}

impl Summary {
    pub fn of(home: &Home, ledger: &Ledger) -> Result<Self> {
        let (record, task) = (ledger.record()?, ledger.task()?);
        let (environment, audit) = ledger.environment::<Audit>()?.unzip();
        let top = ledger.optimizations()?.pop();
        let of_best = |purpose| {
            top.as_ref()
                .map_or(Ok(None), |top| ledger.current_verdict(top.attempt, purpose))
        };
        let (last, over_start) = (of_best(Purpose::Final)?, of_best(Purpose::FinalOverStart)?);
        let (race, ratio) = (
            last.as_ref().and_then(Verdict::comparison),
            last.as_ref().and_then(Verdict::ratio),
        );

        let audited = audit
            .as_ref()
            .map(|audit| task.weighted_mean(&audit.baseline_seconds));
        let rivals = ledger.rivals()?;
        let headroom = audit
            .as_ref()
            .map(|audit| Headroom::of(&task, audit, &rivals));
        let baseline = Rung {
            commit: record.baseline_commit.clone(),
            attempt: None,
            seconds: race.map(|race| race.best_seconds()).or(audited),
            over_baseline: None,
        };
        let start = start_of(ledger, &task)?.map(|start| {
            let judged = ledger
                .verdict(start.attempt, Purpose::Promotion)?
                .or(ledger.verdict(start.attempt, Purpose::Verdict)?);
            let over_baseline = judged.as_ref().and_then(Verdict::ratio);
            Ok::<_, hone_core::Error>(Rung {
                commit: start.commit,
                attempt: Some(start.attempt),
                seconds: start.seconds,
                over_baseline,
            })
        });
        let best = top.map(|top| Rung {
            commit: top.commit,
            attempt: Some(top.attempt),
            seconds: Some(race.map_or(top.seconds, |race| race.candidate_seconds())),
            over_baseline: ratio,
        });
        let mut notes = last
            .as_ref()
            .map(|last| &last.evidence)
            .or(audit.as_ref().map(|audit| &audit.evidence))
            .map(Evidence::remarks)
            .unwrap_or_default();
        if let Some(last) = last.as_ref().filter(|last| !last.is_win()) {
            notes.insert(
                0,
                format!(
                    "the last race did not bear the best kernel out: {}, {}",
                    last.word(),
                    last.reason()
                ),
            );
        }
        let unreviewed = ledger.unreviewed()?;
        notes.extend((!unreviewed.is_empty()).then(|| {
            format!(
                "the reviewer gave no answer on these promoted attempts: {}",
                text::join(unreviewed, ", ")
            )
        }));
        let expansions = ledger.expansions()?;
        let short = Vec::from_iter(
            expansions
                .iter()
                .filter(|expansion| !expansion.only_listed)
                .filter_map(|expansion| expansion.shortfall.as_ref()),
        );
        notes.extend(short.last().map(|why| {
            format!(
                "research fell short at {}: {why}",
                text::count(short.len(), "plateau")
            )
        }));
        let listed = expansions
            .last()
            .filter(|last| last.only_listed)
            .map(|last| ledger.sources_of(last.expansion));
        let reading_list = listed
            .transpose()?
            .into_iter()
            .flatten()
            .map(|source| source.key)
            .collect();
        let unbeaten = best.is_none() && record.stopped.is_some();
        Ok(Self {
            repo: home.repository(&record.run),
            ledger: home.ledger_file(&record.run),
            plan: Some(home.repository(&record.run).join(hone_ledger::PLAN))
                .filter(|plan| plan.is_file()),
            speedup: ratio.map(|ratio| ratio.speedup).or(unbeaten.then_some(1.0)),
            interval: ratio.map(|ratio| ratio.interval),
            confirmed: last.as_ref().is_some_and(Verdict::is_win),
            baseline,
            start: start.transpose()?,
            best,
            over_start: over_start.as_ref().and_then(Verdict::ratio),
            headroom,
            numerics: last.as_ref().and_then(|last| last.evidence.numerics),
            rounds: ledger.closed_rounds()?,
            settings_screened: ledger.settings_screened()?,
            expansions,
            reading_list,
            cost: ledger.cost()?,
            environment,
            settings_files: ledger.settings::<crate::Settings>()?.files,
            applied: Vec::new(),
            verdicts: Vec::new(),
            notes,
            record,
        })
    }
}
