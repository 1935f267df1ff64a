//! When research is due, and which sources it reads. One bout of research at a plateau is an
//! *expansion* in the ledger.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use hone_core::{Error, Result, text};
use hone_knowledge::reading::{Search, Stage};
use hone_knowledge::{Code, Entry};
use hone_ledger::{Expansion, Source};

use super::researcher::Researcher;
use crate::active_run::ActiveRun;
use crate::report::profile::ProfileReport;

const MAX_PROSE: usize = 3;
const FETCHES_AT_ONCE: usize = 6;
/// This many sources are ranked for each that is wanted, since some cannot be fetched.
const SPARES: usize = 4;
const HOW_TO_GET_MORE: &str =
    "`hone knowledge sync` clones the catalog's repositories, or reads your own clones";

/// Whether an expansion must be done before a new round begins.
pub fn is_due(run: &ActiveRun) -> Result<bool> {
    if run.settings.sources == 0 {
        return Ok(false);
    }
    let after_round = match run.ledger().last_expansion()? {
        Some(last) if last.closed_at.is_none() => return Ok(true),
        Some(last) => last.after_round,
        None => 0,
    };
    let plateau = run.settings.plateau;
    let speedups = run.ledger().round_speedups(after_round, plateau.rounds)?;
    Ok(plateau.is_reached(&speedups))
}

/// The expansion that is open, or else a new one.
pub async fn open(researcher: &Researcher) -> Result<Expansion> {
    let run = &researcher.run;
    if let Some(last) = run.ledger().last_expansion()?
        && last.closed_at.is_none()
    {
        return Ok(last);
    }
    let library = researcher.library()?;
    let was_online = library.offline().is_none();
    let mut list = choose_code(researcher, Fetch::Code).await?;
    // If the network has just proved to be down, the choice is made again among synced sources.
    if list.shortfall.is_some() && was_online && library.offline().is_some() {
        list = choose_code(researcher, Fetch::Code).await?;
    }
    if list.shortfall.is_none() {
        let read = keys_read(run)?;
        for page in ranked(researcher, Stage::Prose, &read, &|_| true, MAX_PROSE)? {
            list.sources
                .push(row(researcher, Stage::Prose, &page, None)?);
        }
    }
    list.record(run, Fetch::Code)?;
    latest(run)
}

/// The last expansion as it stands now, in a run that is known to have one.
pub fn latest(run: &ActiveRun) -> Result<Expansion> {
    let last = run.ledger().last_expansion()?;
    last.ok_or_else(|| Error::machine("an expansion has left the ledger"))
}

/// The expansion's sources that have been neither read nor skipped.
pub fn unread(run: &ActiveRun, expansion: &Expansion) -> Result<Vec<Source>> {
    let mut sources = run.ledger().sources_of(expansion.expansion)?;
    sources.retain(|source| !source.read && source.note.is_none());
    Ok(sources)
}

/// Lists sources for the user to read, since the tuner cannot. Nothing is fetched.
pub async fn suggest_reading(researcher: &Researcher) -> Result<()> {
    let run = &researcher.run;
    let last_round = run.ledger().last_round()?;
    let last = run.ledger().expansions()?.pop();
    if run.settings.sources == 0 || last.is_some_and(|last| last.after_round >= last_round) {
        return Ok(());
    }
    let list = choose_code(researcher, Fetch::Nothing).await?;
    list.record(run, Fetch::Nothing)
}

#[derive(Clone, Copy, PartialEq)]
enum Fetch {
    /// Only sources whose code can be fetched are chosen.
    Code,
    Nothing,
}

struct ReadingList {
    sources: Vec<Source>,
    /// Why there are fewer code sources than were wanted.
    shortfall: Option<String>,
}

impl ReadingList {
    fn record(&self, run: &ActiveRun, fetch: Fetch) -> Result<()> {
        let only_listed = fetch == Fetch::Nothing;
        let shortfall = self.shortfall.as_deref();
        run.store
            .open_expansion(run.settings.sources, only_listed, &self.sources, shortfall)
    }
}

/// One stage's candidates, the most relevant first.
struct Queue {
    stage: Stage,
    share: usize,
    entries: std::vec::IntoIter<Entry>,
}

struct Choice<'r> {
    researcher: &'r Researcher,
    fetch: Fetch,
    chosen: Vec<(Stage, Source)>,
    /// The first reason why code could not be fetched.
    unavailable: Option<Error>,
}

/// Chooses new code sources, in the order of reading. Each stage has its share, and what one
/// cannot fill goes to the others.
async fn choose_code(researcher: &Researcher, fetch: Fetch) -> Result<ReadingList> {
    let wanted = researcher.run.settings.sources as usize;
    let offline = researcher.library()?.offline();
    let mut choice = Choice {
        researcher,
        fetch,
        chosen: Vec::new(),
        unavailable: offline.filter(|_| fetch == Fetch::Code),
    };
    let mut queues = queues(researcher, wanted, choice.unavailable.is_none())?;
    for queue in &mut queues {
        let goal = choice.chosen.len() + queue.share;
        choice.fill(queue, goal).await?;
    }
    for queue in &mut queues {
        choice.fill(queue, wanted).await?;
    }

    choice.chosen.sort_by_key(|(stage, _)| *stage);
    let why = match choice.unavailable {
        Some(error) => text::gist(&error.message, 300),
        None => "no more are known on its topic".into(),
    };
    Ok(ReadingList {
        shortfall: (choice.chosen.len() < wanted).then(|| format!("{why}; {HOW_TO_GET_MORE}")),
        sources: choice.chosen.into_iter().map(|(_, row)| row).collect(),
    })
}

/// Offline, only synced sources are ranked, so that the others do not crowd them out.
fn queues(researcher: &Researcher, wanted: usize, is_online: bool) -> Result<Vec<Queue>> {
    let synced = researcher.library()?.available_offline();
    if !is_online && synced.is_none() {
        return Ok(Vec::new());
    }
    researcher.run.working("choosing what to read");
    let is_available =
        |entry: &Entry| is_online || synced.as_ref().is_some_and(|is_synced| is_synced(entry));
    let read = keys_read(&researcher.run)?;
    let mut queues = Vec::new();
    for (stage, tenths) in Stage::SHARES {
        let entries = ranked(researcher, stage, &read, &is_available, SPARES * wanted)?;
        queues.push(Queue {
            stage,
            share: wanted * tenths / 10,
            entries: entries.into_iter(),
        });
    }
    Ok(queues)
}

impl Choice<'_> {
    /// Takes from `queue` until `goal` sources are chosen in all, or the queue is empty.
    async fn fill(&mut self, queue: &mut Queue, goal: usize) -> Result<()> {
        let researcher = self.researcher;
        let library = researcher.library()?;
        let fetch = self.fetch;
        let with_code = async |entry: Entry| {
            let code = match fetch {
                Fetch::Code => library.code(&entry).await.map(Some),
                Fetch::Nothing => Ok(None),
            };
            (entry, code)
        };
        while self.chosen.len() < goal && queue.entries.len() > 0 {
            let batch = queue.entries.by_ref().take(goal - self.chosen.len());
            let fetched = stream::iter(batch).map(with_code).buffered(FETCHES_AT_ONCE);
            for (entry, code) in fetched.collect::<Vec<_>>().await {
                match code {
                    Ok(Some(code)) if !researcher.may_show_code(&code.text) => {}
                    Ok(code) => {
                        let source = row(researcher, queue.stage, &entry, code.as_ref())?;
                        self.chosen.push((queue.stage, source));
                    }
                    Err(error) => _ = self.unavailable.get_or_insert(error),
                }
            }
        }
        Ok(())
    }
}

/// The keys, in lower case, that any run of this task in this home has read.
fn keys_read(run: &ActiveRun) -> Result<HashSet<String>> {
    let mut keys = run.ledger().keys_read()?;
    for ledger in run.home.ledgers()?.0 {
        if ledger.record()?.task == run.task.name {
            keys.extend(ledger.keys_read()?);
        }
    }
    Ok(keys.iter().map(|key| key.to_lowercase()).collect())
}

/// Unread sources, ranked for the task and for the edit that the best kernel's profile suggests.
fn ranked(
    researcher: &Researcher,
    stage: Stage,
    read: &HashSet<String>,
    is_available: &dyn Fn(&Entry) -> bool,
    limit: usize,
) -> Result<Vec<Entry>> {
    let run = &researcher.run;
    let routed = researcher.routed()?;
    let mut words = format!("{}\n", routed.words);
    let best = run.store.best()?.candidate.digest();
    if let Some(stored) = run.ledger().profile(&best, false, None)? {
        let ceilings = run.audit().ceilings;
        let report = ProfileReport::of(stored.profile, &run.task, run.device(), ceilings);
        words += &report.diagnosis.first.next_edit;
    }
    let admits = |entry: &Entry| {
        is_available(entry)
            && !read.contains(&entry.key.to_lowercase())
            && researcher.may_show(entry)
    };
    let search = Search {
        route: &routed.route,
        words: &words,
        admits: &admits,
    };
    routed.library.sources(stage, &search, limit)
}

fn row(
    researcher: &Researcher,
    stage: Stage,
    entry: &Entry,
    code: Option<&Code>,
) -> Result<Source> {
    Ok(Source {
        stage: Some(stage.to_string()),
        ..researcher.describe(entry, code)?
    })
}
