//! What each attempt owes to which source, and whether the result may be shipped.

use std::collections::{BTreeMap, HashMap, HashSet};

use hone_core::{Candidate, Error, Result, licence, text};
use hone_knowledge::{Entry, Key, Kind};
use hone_ledger::{Attempt, Idea, Ledger, Source};
use serde::Serialize;

use super::copying;
use crate::Session;

const MAX_CITED: usize = 20;

/// What a proposer says of where a kernel comes from.
#[derive(Default)]
pub struct Credits {
    /// Keys, with spaces or commas between them.
    pub sources: String,
    pub copied: String,
    /// The hypothesis and the direction. A key in them counts if it is known.
    pub words: String,
}

fn keys(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '\n'])
        .filter(|key| !key.is_empty())
        .take(MAX_CITED)
}

impl Session<'_> {
    /// The inner error is the proposer's: it has copied what may not be.
    pub(crate) async fn ideas_in(
        &self,
        kernel: &Candidate,
        parent: &Candidate,
        credits: &Credits,
    ) -> Result<Result<Vec<Idea>>> {
        let (ledger, mut cited) = (self.run.ledger(), BTreeMap::new());
        let declared = keys(&credits.copied).map(|key| (key, true));
        for (key, is_copied) in keys(&credits.sources)
            .map(|key| (key, false))
            .chain(declared)
        {
            let source = self.cited(key).await?;
            cited.insert(source.id, (source, is_copied));
        }
        for key in Key::all_in(&credits.words)
            .take(MAX_CITED)
            .map(|key| key.to_string())
        {
            if ledger.source(&key)?.is_some()
                || self
                    .shelf()?
                    .library
                    .find(&key)
                    .is_ok_and(|found| found.is_some())
            {
                let source = self.cited(&key).await?;
                cited.entry(source.id).or_insert((source, false));
            }
        }
        let inherited = [parent, &self.task.baseline]
            .into_iter()
            .flat_map(|kernel| kernel.files.values());
        let (inherited, mut found) = (
            Vec::from_iter(inherited.flat_map(|file| copying::marks(file))),
            HashMap::new(),
        );
        for (key, marks) in ledger.marks()? {
            let files = copying::copied(kernel, &marks, &inherited);
            if let Some(source) = ledger.source(&key)?.filter(|_| !files.is_empty()) {
                found.insert(source.id, files);
                cited.insert(source.id, (source, true));
            }
        }
        if let Some((source, _)) = cited
            .values()
            .find(|(source, is_copied)| *is_copied && !source.may_copy)
        {
            let licence = source.licence.as_deref().unwrap_or("unknown");
            let refusal = Error::input(format!(
                "this holds code from {}, whose licence is {licence}, so only its ideas may be \
                 taken",
                source.key
            ));
            return Ok(Err(
                refusal.hint("write that part yourself, and cite it as a source")
            ));
        }
        let changed = kernel
            .files
            .iter()
            .filter(|(path, text)| parent.files.get(*path) != Some(text));
        let idea = |(source, is_copied): (Source, bool)| {
            let (files, delta) = match found.get(&source.id) {
                Some(files) => {
                    let each = files.iter().map(|(path, lines)| {
                        format!(
                            "{lines} of the {} lines of {path}",
                            kernel.files[*path].lines().count()
                        )
                    });
                    (
                        files.iter().map(|(path, _)| (*path).into()).collect(),
                        Some(format!(
                            "{} are as in the source",
                            text::join(each, " and ")
                        )),
                    )
                }
                None if is_copied => (
                    changed.clone().map(|(path, _)| path.clone()).collect(),
                    Some("adapted: no run of lines is as in the source".into()),
                ),
                None => Default::default(),
            };
            Idea {
                source: source.id,
                files,
                delta,
            }
        };
        Ok(Ok(cited.into_values().map(idea).collect()))
    }

    /// Whoever cites a source has read it. One that the library does not know, such as a paper, has
    /// no known licence.
    async fn cited(&self, key: &str) -> Result<Source> {
        let library = &self.shelf()?.library;
        let unknown = |_| Entry {
            title: text::gist(key, 200),
            ..Entry::new(&Key::Page(text::gist(key, 500)), Kind::Page)
        };
        let entry = library.get(key).unwrap_or_else(unknown);
        if let Some(known) = self
            .run
            .ledger()
            .source(&entry.key)?
            .filter(|known| known.read)
        {
            return Ok(known);
        }
        let code = library.code(&entry).await.ok();
        let source = self.row_of(&entry, code.as_ref())?;
        self.run.mark_read(
            &source,
            &copying::marks(code.as_ref().map_or(&entry.text, |code| &code.text)),
        )?;
        Ok(source)
    }
}

/// A row of the source ledger, with what came of it.
#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub source: Source,
    /// The best measured result of its attempts, in words.
    pub result: Option<String>,
    pub attempts: Vec<Attempt>,
}

pub fn outcomes(ledger: &Ledger) -> Result<Vec<Outcome>> {
    let mut tried: HashMap<u32, Vec<Attempt>> = HashMap::new();
    for (attempt, idea) in ledger.ideas()? {
        tried
            .entry(idea.source)
            .or_default()
            .extend(ledger.attempt(attempt)?);
    }
    let outcome = |mut source: Source| {
        let attempts = tried.remove(&source.id).unwrap_or_default();
        let worth = |attempt: &Attempt| {
            (
                attempt.promoted,
                attempt.speedup.filter(|_| !attempt.probe).map(f64::to_bits),
            )
        };
        let best = attempts.iter().max_by_key(|attempt| worth(attempt));
        source.hypothesis = best
            .map(|best| best.hypothesis.clone())
            .or(source.hypothesis);
        let result = best.map(|best| {
            format!(
                "attempt {}, {}: {}",
                best.attempt,
                best.verdict,
                text::first_line(best.reason.as_deref().unwrap_or_default())
            )
        });
        Outcome {
            source,
            result,
            attempts,
        }
    };
    Ok(ledger.sources()?.into_iter().map(outcome).collect())
}

/// The baseline, or what an attempt took from one source.
#[derive(Default, Serialize)]
pub struct Debt {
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
    /// Code, and not only an idea.
    pub copied: bool,
    pub licence: Option<String>,
    pub notice: Option<String>,
    pub files: Vec<String>,
    pub delta: Option<String>,
    /// Of the baseline it is not known, unless its licence is permissive: it may be the user's
    /// own.
    pub may_ship: Option<bool>,
}

/// Which attempt was made from which.
struct Tree {
    attempts: HashMap<u32, Attempt>,
    by_commit: HashMap<String, u32>,
    best: Option<u32>,
}

impl Tree {
    fn of(ledger: &Ledger) -> Result<Self> {
        Ok(Self {
            attempts: ledger
                .attempts()?
                .into_iter()
                .map(|attempt| (attempt.attempt, attempt))
                .collect(),
            by_commit: ledger.commits()?,
            best: ledger.optimizations()?.last().map(|top| top.attempt),
        })
    }

    /// `attempt` and its ancestors.
    fn line_of(&self, attempt: Option<u32>) -> HashSet<u32> {
        let parent = |child: &u32| {
            self.by_commit
                .get(&self.attempts.get(child)?.parent_commit)
                .copied()
                .filter(|parent| parent < child)
        };
        std::iter::successors(attempt, parent).collect()
    }
}

/// What a child of the best owes beyond the best's own debts, if it takes these attempts in, each
/// into a folder.
pub(crate) fn ideas_brought_by<'a>(
    ledger: &Ledger,
    parts: impl Iterator<Item = (u32, &'a str)>,
) -> Result<Vec<Idea>> {
    let (tree, ideas, mut brought) = (Tree::of(ledger)?, ledger.ideas()?, BTreeMap::new());
    let owed = tree.line_of(tree.best);
    for (attempt, folder) in parts {
        let line = tree.line_of(Some(attempt));
        for (_, idea) in ideas
            .iter()
            .filter(|(of, _)| line.contains(of) && !owed.contains(of))
        {
            let all = brought.entry(idea.source).or_insert(Idea {
                source: idea.source,
                files: Vec::new(),
                delta: None,
            });
            all.files
                .extend(idea.files.iter().map(|file| format!("{folder}/{file}")));
            all.delta = idea.delta.clone().or(all.delta.take());
        }
    }
    Ok(brought.into_values().collect())
}

pub fn lineage(ledger: &Ledger) -> Result<Vec<Debt>> {
    let (record, task, tree) = (ledger.record()?, ledger.task()?, Tree::of(ledger)?);
    let ancestors = tree.line_of(tree.best);

    let origin = task.origin.unwrap_or_default();
    let baseline = (!record.from_scratch).then(|| Debt {
        commit: record.baseline_commit,
        in_best: true,
        repository: origin.repository,
        source_commit: origin.commit,
        path: origin.path,
        copied: true,
        may_ship: origin
            .licence
            .as_deref()
            .is_some_and(licence::is_permissive)
            .then_some(true),
        licence: origin.licence,
        files: task.baseline.files.into_keys().collect(),
        delta: Some(
            if origin.modified {
                "with changes of the user's"
            } else {
                "unchanged"
            }
            .into(),
        ),
        ..Debt::default()
    });
    let sources: HashMap<u32, Source> = ledger
        .sources()?
        .into_iter()
        .map(|source| (source.id, source))
        .collect();
    let debt = |(
        attempt,
        Idea {
            source,
            files,
            delta,
        },
    ): (u32, Idea)| {
        let (source, attempt) = (sources.get(&source)?.clone(), tree.attempts.get(&attempt)?);
        Some(Debt {
            attempt: Some(attempt.attempt),
            commit: attempt.commit.clone(),
            hypothesis: Some(attempt.hypothesis.clone()),
            in_best: ancestors.contains(&attempt.attempt),
            key: Some(source.key),
            repository: source.repository,
            source_commit: source.commit,
            path: source.path,
            url: source.url,
            copied: !files.is_empty(),
            may_ship: Some(files.is_empty() || source.may_copy),
            licence: source.licence,
            notice: source.notice,
            files,
            delta,
        })
    };
    Ok(baseline
        .into_iter()
        .chain(ledger.ideas()?.into_iter().filter_map(debt))
        .collect())
}
