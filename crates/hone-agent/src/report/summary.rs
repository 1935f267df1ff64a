//! A run's result, derived from its ledger.

use std::path::PathBuf;

use hone_core::comparison::Ratio;
use hone_core::rivals::{NotRaced, OverRival, PeakMemory};
use hone_core::task::Objective;
use hone_core::verdict::{Numerics, Verdict};
use hone_core::{Environment, Result, Task, text};
use hone_export::Findings;
use hone_judge::job::Audit;
use hone_ledger::{Attempt, Cost, Expansion, Home, Ledger, PLAN, Purpose, RunRecord};
use serde::Serialize;

use super::headroom::Headroom;
use super::memory::peak_memory;
use crate::settings::Settings;

#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub record: RunRecord,
    pub repo: PathBuf,
    pub ledger: PathBuf,
    pub plan: Option<PathBuf>,
    /// The best's speed-up over the baseline in the final race, or 1 if nothing beat the baseline.
    /// A run that has not ended has none.
    pub speedup: Option<f64>,
    pub interval: Option<[f64; 2]>,
    /// Whether the final race found the best correct and faster, and on no workload slower than
    /// the task allows. Where memory is optimized, a lower peak stands in for being faster.
    pub confirmed: bool,
    pub baseline: KernelResult,
    pub start: Option<KernelResult>,
    pub best: Option<KernelResult>,
    /// The best's speed-up over the task's `start`, which is the proposers' own gain.
    pub over_start: Option<Ratio>,
    /// The headroom before the first round.
    pub headroom: Option<Headroom>,
    /// How the best's outputs compare with the baseline's.
    pub numerics: Option<Numerics>,
    pub rounds: u32,
    pub settings_swept: u32,
    /// The time of all verdicts and races, with their builds and their waits for the device.
    pub judging_seconds: f64,
    /// With bundles, the run's share of the machine's time on each trip.
    pub trip_seconds: Vec<f64>,
    pub expansions: Vec<Expansion>,
    /// The keys of the sources that are suggested to the user when the tuner reaches a plateau.
    pub reading_list: Vec<String>,
    #[serde(flatten)]
    pub cost: Cost,
    pub environment: Option<Environment>,
    /// The files that the settings came from, each overriding those before it.
    pub settings_files: Vec<PathBuf>,
    /// The user's files that `--in-place` has just written.
    pub applied: Vec<PathBuf>,
    pub notes: Vec<String>,
    /// The best's speed-up over the best rival, or the baseline's if nothing beat it. There is one
    /// if there is a `speedup`, and a rival has raced.
    pub over_rival: Option<OverRival>,
    pub rivals_not_raced: Vec<NotRaced>,
    #[serde(skip_serializing_if = "Objective::is_time")]
    pub optimize: Objective,
    /// Where memory is optimized, the best's peak, or the baseline's if nothing beat it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<PeakMemory>,
}

#[derive(Clone, Debug, Serialize)]
pub struct KernelResult {
    pub commit: String,
    pub attempt: Option<u32>,
    /// The weighted mean time of a call.
    pub seconds: Option<f64>,
    pub over_baseline: Option<Ratio>,
}

/// The attempt that was the task's `start`, if it was correct.
pub fn start_attempt(ledger: &Ledger, task: &Task) -> Result<Option<Attempt>> {
    let Some(start) = &task.start else {
        return Ok(None);
    };
    let attempt = ledger.attempt_of(&start.digest())?;
    Ok(attempt.filter(|attempt| attempt.speedup.is_some()))
}

impl Summary {
    pub fn of(home: &Home, ledger: &Ledger) -> Result<Self> {
        let record = ledger.record()?;
        let task = ledger.task()?;
        let (environment, audit) = ledger.environment::<Audit>()?.unzip();
        let audit = audit.as_ref();
        let top = ledger.optimizations()?.pop();
        let verdict_of_best = |purpose| match &top {
            Some(top) => ledger.current_verdict(top.attempt, purpose),
            None => Ok(None),
        };
        let over_start = verdict_of_best(Purpose::FinalOverStart)?;
        let final_verdict = verdict_of_best(Purpose::Final)?;
        let final_verdict = final_verdict.as_ref();
        let race = final_verdict.and_then(Verdict::comparison);
        let ratio = final_verdict.and_then(Verdict::ratio);

        let direct = match &top {
            Some(top) => ledger.races_with_rivals(top.attempt)?,
            None => Vec::new(),
        };

        let audited_seconds = audit.map(|audit| task.weighted_mean(&audit.baseline_seconds));
        let baseline = KernelResult {
            commit: record.baseline_commit.clone(),
            attempt: None,
            seconds: race.map(|race| race.best_seconds()).or(audited_seconds),
            over_baseline: None,
        };
        let memory = peak_memory(ledger, &task, top.as_ref().map(|top| top.attempt))?;
        let best = top.map(|top| KernelResult {
            commit: top.commit,
            attempt: Some(top.attempt),
            seconds: Some(race.map_or(top.seconds, |race| race.candidate_seconds())),
            over_baseline: ratio,
        });
        let is_unbeaten = best.is_none() && record.stopped.is_some();
        let rivals = ledger.rivals()?;
        let mut over_rival = None;
        if race.is_some() || is_unbeaten {
            over_rival = OverRival::of(race, &rivals, &direct);
        }
        let settings: Settings = ledger.settings()?;
        let rival_names = task.rivals.iter().map(|rival| rival.name.as_str());
        let expansions = ledger.expansions()?;
        let mut notes = notes(ledger, final_verdict, audit, &expansions)?;
        notes.extend(over_rival.as_ref().and_then(OverRival::caveat));
        if task.is_timed_in_context() && environment.as_ref().is_some_and(|it| !it.in_context) {
            notes.push(
                "its calls were timed back to back, which overstates what short kernels gain in a \
                 model; resuming the run times them again, in context"
                    .into(),
            );
        }
        for (rival, verdict) in &direct {
            if let Some(rejection) = verdict.rejection() {
                let why = text::first_line(&rejection.reason);
                notes.push(format!("the best kernel failed against {rival}: {why}"));
            }
            let fresh = verdict.evidence.notes.iter();
            let fresh = Vec::from_iter(fresh.filter(|note| !notes.contains(note)));
            notes.extend(fresh.iter().map(|note| format!("against {rival}, {note}")));
        }
        let repo = home.repository(&record.run);
        Ok(Self {
            ledger: home.ledger_file(&record.run),
            plan: Some(repo.join(PLAN)).filter(|plan| plan.is_file()),
            repo,
            speedup: ratio
                .map(|ratio| ratio.speedup)
                .or(is_unbeaten.then_some(1.0)),
            interval: ratio.map(|ratio| ratio.interval),
            confirmed: final_verdict.is_some_and(Verdict::is_win),
            baseline,
            start: start_result(ledger, &task)?,
            best,
            over_start: over_start.as_ref().and_then(Verdict::ratio),
            headroom: audit.map(|audit| Headroom::of(&task, audit, &rivals)),
            numerics: final_verdict.and_then(|verdict| verdict.evidence.numerics),
            rounds: ledger.closed_rounds()?,
            settings_swept: ledger.settings_swept()?,
            judging_seconds: ledger.judging_seconds()?,
            trip_seconds: ledger.trip_seconds()?,
            reading_list: reading_list(ledger, &expansions)?,
            notes,
            over_rival,
            rivals_not_raced: NotRaced::among(rival_names, &rivals, settings.chosen_rivals()),
            optimize: task.rules.optimize,
            memory,
            expansions,
            cost: ledger.cost()?,
            environment,
            settings_files: settings.files,
            applied: Vec::new(),
            record,
        })
    }

    /// What the user must hear before any figure: that a rival does as well in what is optimized.
    pub fn warning(&self) -> Option<String> {
        match self.optimize {
            Objective::Time => self.over_rival.as_ref()?.warning(),
            Objective::Memory => self.memory.as_ref()?.warning(),
        }
    }

    /// What an export tells its reader about the result.
    pub fn findings(&self) -> Findings<'_> {
        Findings {
            over_rival: self.over_rival.as_ref(),
            rivals_not_raced: &self.rivals_not_raced,
            memory: self.memory.as_ref(),
            notes: &self.notes,
        }
    }
}

fn start_result(ledger: &Ledger, task: &Task) -> Result<Option<KernelResult>> {
    let Some(start) = start_attempt(ledger, task)? else {
        return Ok(None);
    };
    let promotion = ledger.verdict(start.attempt, Purpose::Promotion)?;
    let verdict = promotion.or(ledger.verdict(start.attempt, Purpose::Verdict)?);
    Ok(Some(KernelResult {
        commit: start.commit,
        attempt: Some(start.attempt),
        seconds: start.seconds,
        over_baseline: verdict.as_ref().and_then(Verdict::ratio),
    }))
}

fn reading_list(ledger: &Ledger, expansions: &[Expansion]) -> Result<Vec<String>> {
    let Some(listed) = expansions.last().filter(|last| last.only_listed) else {
        return Ok(Vec::new());
    };
    let sources = ledger.sources_of(listed.expansion)?;
    Ok(sources.into_iter().map(|source| source.key).collect())
}

fn notes(
    ledger: &Ledger,
    final_verdict: Option<&Verdict>,
    audit: Option<&Audit>,
    expansions: &[Expansion],
) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    if let Some(verdict) = final_verdict {
        if !verdict.is_win() {
            notes.push(format!(
                "the last race did not bear the best kernel out: {}, {}",
                verdict.word(),
                verdict.reason()
            ));
        }
        notes.extend(verdict.evidence.remarks());
    } else if let Some(audit) = audit {
        notes.extend(audit.evidence.remarks());
    }
    let unreviewed = ledger.unreviewed()?;
    if !unreviewed.is_empty() {
        notes.push(format!(
            "the reviewer gave no answer on these promoted attempts: {}",
            text::join(unreviewed, ", ")
        ));
    }
    let shortfalls: Vec<&String> = expansions
        .iter()
        .filter(|expansion| !expansion.only_listed)
        .filter_map(|expansion| expansion.shortfall.as_ref())
        .collect();
    if let Some(why) = shortfalls.last() {
        let plateaus = text::count(shortfalls.len(), "plateau");
        notes.push(format!("research fell short at {plateaus}: {why}"));
    }
    Ok(notes)
}
