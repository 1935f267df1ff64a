//! Choosing what an expansion reads.

use std::collections::HashSet;

use futures_util::{StreamExt, stream};
use hone_core::{Error, Result, text};
use hone_knowledge::hunks::Hunks;
use hone_knowledge::reading::{Focus, Search, Stage};
use hone_knowledge::{Code, Entry};
use hone_ledger::Source;

use super::focus;
use super::history::History;
use super::researcher::Researcher;

const MAX_WRITE_UPS: usize = 12;
const FETCHES_AT_ONCE: usize = 6;
/// This many sources are ranked for each that is wanted, since some cannot be fetched.
const SPARES: usize = 4;
const HOW_TO_GET_MORE: &str =
    "`hone knowledge sync` clones the catalog's repositories, or reads your own clones";

pub struct ReadingList {
    /// In the order of reading.
    pub sources: Vec<Source>,
    /// Why there are fewer code sources than were wanted.
    pub shortfall: Option<String>,
}

impl ReadingList {
    /// Code that can be fetched, then the write-ups of changes whose code cannot, and then pages.
    pub async fn to_read(researcher: &Researcher) -> Result<Self> {
        let library = researcher.library()?;
        let was_online = library.offline().is_none();
        let mut choice = Choice::new(researcher, Fetch::Code)?;
        choice.add_code().await?;
        // If the network has just proved to be down, the choice is made again among synced sources.
        if choice.is_short() && was_online && library.offline().is_some() {
            choice = Choice::new(researcher, Fetch::Code)?;
            choice.add_code().await?;
        }
        let mut list = choice.code_list();
        list.sources.extend(choice.prose()?);
        Ok(list)
    }

    /// Code for a person to look up. Nothing is fetched.
    pub async fn to_suggest(researcher: &Researcher) -> Result<Self> {
        let mut choice = Choice::new(researcher, Fetch::Nothing)?;
        choice.add_code().await?;
        Ok(choice.code_list())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fetch {
    /// Only sources whose code can be fetched are chosen.
    Code,
    Nothing,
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
    focus: Focus,
    history: History,
    wanted: usize,
    is_offline: bool,
    chosen: Vec<(Stage, Source)>,
    /// The keys whose code could not be fetched, and the first reason why.
    unfetched: HashSet<String>,
    why_unfetched: Option<Error>,
}

impl<'r> Choice<'r> {
    fn new(researcher: &'r Researcher, fetch: Fetch) -> Result<Self> {
        researcher.run.working("choosing what to read");
        let offline = researcher.library()?.offline();
        let offline = offline.filter(|_| fetch == Fetch::Code);
        Ok(Self {
            researcher,
            fetch,
            focus: focus::of(researcher)?,
            history: History::of(&researcher.run)?,
            wanted: researcher.run.settings.sources as usize,
            is_offline: offline.is_some(),
            chosen: Vec::new(),
            unfetched: HashSet::new(),
            why_unfetched: offline,
        })
    }

    fn is_short(&self) -> bool {
        self.chosen.len() < self.wanted
    }

    /// Each stage has its share of new sources, and what one cannot fill goes to the others. What
    /// is still missing comes from the hunks that were left out of earlier readings.
    async fn add_code(&mut self) -> Result<()> {
        let mut queues = self.queues(&|key| !self.history.has_read_code(key))?;
        for queue in &mut queues {
            self.fill(queue, self.chosen.len() + queue.share).await?;
        }
        for queue in &mut queues {
            self.fill(queue, self.wanted).await?;
        }
        if self.is_short() && self.fetch == Fetch::Code {
            for mut queue in self.queues(&|key| self.history.has_read_code(key))? {
                self.fill(&mut queue, self.wanted).await?;
            }
        }
        self.chosen.sort_by_key(|(stage, _)| *stage);
        Ok(())
    }

    /// Offline, only synced sources are ranked, so that the others do not crowd them out.
    fn queues(&self, admits_key: &dyn Fn(&str) -> bool) -> Result<Vec<Queue>> {
        let routed = self.researcher.routed()?;
        let synced = routed.library.available_offline();
        if self.is_offline && synced.is_none() {
            return Ok(Vec::new());
        }
        let admits = |entry: &Entry| {
            let is_synced = synced.as_ref().is_some_and(|is_synced| is_synced(entry));
            (is_synced || !self.is_offline)
                && admits_key(&entry.key)
                && self.researcher.may_show(entry)
        };
        let search = Search {
            route: &routed.route,
            focus: &self.focus,
            admits: &admits,
        };
        let mut queues = Vec::new();
        for (stage, tenths) in Stage::SHARES {
            let entries = routed
                .library
                .sources(stage, &search, SPARES * self.wanted)?;
            queues.push(Queue {
                stage,
                share: self.wanted * tenths / 10,
                entries: entries.into_iter(),
            });
        }
        Ok(queues)
    }

    /// Takes from `queue` until `goal` sources are chosen in all, or the queue is empty.
    async fn fill(&mut self, queue: &mut Queue, goal: usize) -> Result<()> {
        let library = self.researcher.library()?;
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
                    Ok(Some(code)) if !self.has_more_to_show(&entry, &code) => {}
                    Ok(code) => {
                        let source = Source {
                            stage: Some(queue.stage.to_string()),
                            ..self.researcher.describe(&entry, code.as_ref())?
                        };
                        self.chosen.push((queue.stage, source));
                    }
                    Err(error) => {
                        self.unfetched.insert(entry.key);
                        self.why_unfetched.get_or_insert(error);
                    }
                }
            }
        }
        Ok(())
    }

    fn has_more_to_show(&self, entry: &Entry, code: &Code) -> bool {
        if !self.researcher.may_show_code(&code.text) {
            return false;
        }
        let seen = self.history.hunks_shown(&entry.key);
        let rest = Hunks::of(entry, &code.text).select(&self.focus.words(), &seen, usize::MAX);
        !rest.shown.is_empty()
    }

    fn code_list(&self) -> ReadingList {
        let why = match &self.why_unfetched {
            Some(error) => text::gist(&error.message, 300),
            None => "no more are known on its topic".into(),
        };
        ReadingList {
            shortfall: self.is_short().then(|| format!("{why}; {HOW_TO_GET_MORE}")),
            sources: self.chosen.iter().map(|(_, row)| row.clone()).collect(),
        }
    }

    fn prose(&self) -> Result<Vec<Source>> {
        let researcher = self.researcher;
        let routed = researcher.routed()?;
        let synced = routed.library.available_offline();
        let lacks_code = |entry: &Entry| {
            let is_synced = synced.as_ref().is_some_and(|is_synced| is_synced(entry));
            (self.is_offline && !is_synced) || self.unfetched.contains(&entry.key)
        };
        let admits = |entry: &Entry| {
            (!entry.kind.is_code() || lacks_code(entry))
                && !self.history.has_read(&entry.key)
                && researcher.may_show(entry)
        };
        let search = Search {
            route: &routed.route,
            focus: &self.focus,
            admits: &admits,
        };
        let write_ups = routed
            .library
            .write_ups(&search, MAX_WRITE_UPS.min(self.wanted))?;
        let pages = routed.library.pages_to_read(&search)?;
        let mut sources = Vec::new();
        for (stage, entries) in [(Stage::WriteUp, write_ups), (Stage::Prose, pages)] {
            for entry in entries {
                sources.push(Source {
                    stage: Some(stage.to_string()),
                    code: false,
                    ..researcher.describe(&entry, None)?
                });
            }
        }
        Ok(sources)
    }
}
