//! Which sources each attempt drew on, and whether the result may be shipped.

use std::collections::{BTreeMap, HashMap, HashSet};

use hone_core::{Result, licence, text};
use serde::Serialize;

use crate::ledger::Ledger;
use crate::tables::attempts::Attempt;
use crate::tables::sources::{Idea, Source};

/// A source, with the attempts that cited it.
#[derive(Serialize)]
pub struct SourceOutcome {
    #[serde(flatten)]
    pub source: Source,
    /// The best measured result of its attempts, in words.
    pub result: Option<String>,
    pub attempts: Vec<Attempt>,
}

pub fn outcomes(ledger: &Ledger) -> Result<Vec<SourceOutcome>> {
    let mut by_source: HashMap<u32, Vec<Attempt>> = HashMap::new();
    for (attempt, idea) in ledger.ideas()? {
        by_source
            .entry(idea.source)
            .or_default()
            .extend(ledger.attempt(attempt)?);
    }
    let mut outcomes = Vec::new();
    for mut source in ledger.sources()? {
        let attempts = by_source.remove(&source.id).unwrap_or_default();
        let mut result = None;
        if let Some(best) = attempts.iter().max_by_key(|attempt| rank(attempt)) {
            let reason = text::first_line(best.reason.as_deref().unwrap_or_default());
            result = Some(format!(
                "attempt {}, {}: {reason}",
                best.attempt, best.verdict
            ));
            source.hypothesis = Some(best.hypothesis.clone());
        }
        outcomes.push(SourceOutcome {
            source,
            result,
            attempts,
        });
    }
    Ok(outcomes)
}

/// Promoted attempts rank highest, then faster ones. Positive floats are ordered as their bits are.
fn rank(attempt: &Attempt) -> (bool, Option<u64>) {
    let speedup = attempt.speedup.filter(|_| !attempt.probe);
    (attempt.promoted, speedup.map(f64::to_bits))
}

/// The baseline, or what one attempt took from one source.
#[derive(Default, Serialize)]
pub struct LineageEntry {
    /// The baseline has none.
    pub attempt: Option<u32>,
    pub commit: String,
    pub hypothesis: Option<String>,
    /// Whether the best kernel descends from it.
    pub in_best: bool,
    pub key: Option<String>,
    pub repository: Option<String>,
    pub source_commit: Option<String>,
    pub path: Option<String>,
    pub url: Option<String>,
    /// Whether code was taken, and not only an idea.
    pub copied: bool,
    pub licence: Option<String>,
    pub notice: Option<String>,
    pub files: Vec<String>,
    pub delta: Option<String>,
    /// Unknown for a baseline without a permissive licence, since it may be the user's own.
    pub may_ship: Option<bool>,
}

pub fn lineage(ledger: &Ledger) -> Result<Vec<LineageEntry>> {
    let tree = AttemptTree::of(ledger)?;
    let in_best = tree.ancestry(tree.best);
    let sources: HashMap<u32, Source> = ledger
        .sources()?
        .into_iter()
        .map(|source| (source.id, source))
        .collect();
    let mut entries = Vec::from_iter(baseline_entry(ledger)?);
    for (number, idea) in ledger.ideas()? {
        let Some(source) = sources.get(&idea.source).cloned() else {
            continue;
        };
        let Some(attempt) = tree.attempts.get(&number) else {
            continue;
        };
        entries.push(LineageEntry {
            attempt: Some(number),
            commit: attempt.commit.clone(),
            hypothesis: Some(attempt.hypothesis.clone()),
            in_best: in_best.contains(&number),
            key: Some(source.key),
            repository: source.repository,
            source_commit: source.commit,
            path: source.path,
            url: source.url,
            copied: !idea.files.is_empty(),
            may_ship: Some(idea.files.is_empty() || source.may_copy),
            licence: source.licence,
            notice: source.notice,
            files: idea.files,
            delta: idea.delta,
        });
    }
    Ok(entries)
}

/// A run from scratch takes nothing from its baseline.
fn baseline_entry(ledger: &Ledger) -> Result<Option<LineageEntry>> {
    let record = ledger.record()?;
    if record.from_scratch {
        return Ok(None);
    }
    let task = ledger.task()?;
    let origin = task.origin.unwrap_or_default();
    let is_permissive = origin
        .licence
        .as_deref()
        .is_some_and(licence::is_permissive);
    let delta = if origin.modified {
        "with changes of the user's"
    } else {
        "unchanged"
    };
    Ok(Some(LineageEntry {
        commit: record.baseline_commit,
        in_best: true,
        repository: origin.repository,
        source_commit: origin.commit,
        path: origin.path,
        copied: true,
        may_ship: is_permissive.then_some(true),
        licence: origin.licence,
        files: task.baseline.files.into_keys().collect(),
        delta: Some(delta.into()),
        ..LineageEntry::default()
    }))
}

/// The ideas that a dispatcher adds to those of the best kernel, by holding each of `parts`: an
/// attempt, and the folder that its files go into.
pub fn ideas_brought_by<'a>(
    ledger: &Ledger,
    parts: impl Iterator<Item = (u32, &'a str)>,
) -> Result<Vec<Idea>> {
    let tree = AttemptTree::of(ledger)?;
    let in_best = tree.ancestry(tree.best);
    let ideas = ledger.ideas()?;
    let mut by_source = BTreeMap::new();
    for (part, folder) in parts {
        let in_part = tree.ancestry(Some(part));
        for (attempt, idea) in &ideas {
            if !in_part.contains(attempt) || in_best.contains(attempt) {
                continue;
            }
            let empty = Idea {
                source: idea.source,
                files: Vec::new(),
                delta: None,
            };
            let merged = by_source.entry(idea.source).or_insert(empty);
            merged
                .files
                .extend(idea.files.iter().map(|file| format!("{folder}/{file}")));
            if idea.delta.is_some() {
                merged.delta = idea.delta.clone();
            }
        }
    }
    Ok(by_source.into_values().collect())
}

/// Which attempt was made from which.
struct AttemptTree {
    attempts: HashMap<u32, Attempt>,
    by_commit: HashMap<String, u32>,
    best: Option<u32>,
}

impl AttemptTree {
    fn of(ledger: &Ledger) -> Result<Self> {
        let attempts = ledger.attempts()?.into_iter();
        Ok(Self {
            attempts: attempts.map(|attempt| (attempt.attempt, attempt)).collect(),
            by_commit: ledger.commits()?,
            best: ledger.optimizations()?.last().map(|best| best.attempt),
        })
    }

    /// `attempt` and its ancestors.
    fn ancestry(&self, attempt: Option<u32>) -> HashSet<u32> {
        let parent_of = |child: &u32| {
            let parent = *self
                .by_commit
                .get(&self.attempts.get(child)?.parent_commit)?;
            (parent < *child).then_some(parent)
        };
        std::iter::successors(attempt, parent_of).collect()
    }
}
