//! Knowledge in the loop: the first pass, looking things up, research at a plateau, provenance, and
//! lessons for later runs.

mod copying;
mod expansion;
pub(crate) mod lessons;
pub mod lookup;
pub mod provenance;
mod readers;

use std::cell::RefCell;
use std::collections::HashMap;

use hone_core::{Error, Result, Stack, text};
use hone_knowledge::{Code, Entry, Key, Kind, Library, Route, Subject};
use hone_ledger::Source;
use serde_json::Value;

pub(crate) use self::readers::{Reader, deliver, research};
use crate::tools::Said;
use crate::{Session, redactor};

const MAX_PAGE: usize = 7000;
const MAX_CHANGES: usize = 8;
const MAX_LEADS: usize = 4;
const MAX_LINE: usize = 240;

/// A run's library, and where its task is routed to.
pub(crate) struct Shelf {
    library: Library,
    route: Route,
    words: String,
    /// A direction has many rounds, and the library does not change. By what was asked about, and
    /// how many entries were wanted.
    leads: RefCell<HashMap<(String, usize), Vec<String>>>,
}

impl Session<'_> {
    /// It is opened when it is first needed, which a run of the tuner's may never.
    fn shelf(&self) -> Result<&Shelf> {
        if let Some(shelf) = self.shelf.get() {
            return Ok(shelf);
        }
        let (task, settings) = (&self.task, &self.settings);
        let library = Library::open(&settings.shelves, Some(self.home.lessons()))?;
        library
            .warnings
            .iter()
            .take(5)
            .for_each(|warning| self.note(warning));
        let code = if settings.from_scratch {
            redactor::separate_reference(task).map(|reference| &reference.code)
        } else {
            Some(&task.baseline)
        };
        let stack = settings.language.or_else(|| Stack::of(&task.baseline).ok());
        let device = self.environment.device.architecture.clone();
        let subject = Subject {
            device,
            ..Subject::of(task, stack, code.map_or("", |code| code.source()))
        };
        let shelf = Shelf {
            route: library.route(&subject)?,
            words: subject.words(),
            library,
            leads: RefCell::default(),
        };
        Ok(self.shelf.get_or_init(|| shelf))
    }

    /// From scratch, the baseline's own file and its history are not shown, and nor are runs that
    /// may have seen it.
    fn may_show(&self, entry: &Entry) -> bool {
        let name = |path: &str| path.rsplit('/').next().map(str::to_owned);
        let is_baselines = |path: &String| {
            self.task
                .baseline
                .files
                .keys()
                .any(|own| name(own) == name(path))
        };
        let is_own_lesson =
            entry.kind == Kind::Lesson && name(&entry.key) == Some(format!("{}.md", self.run.id()));
        !is_own_lesson
            && !(self.settings.from_scratch
                && (entry.kind == Kind::Lesson || entry.paths.iter().any(is_baselines)))
    }

    fn may_show_code(&self, code: &str) -> bool {
        !self.settings.from_scratch
            || copying::copied(&self.task.baseline, &copying::marks(code), &[]).is_empty()
    }

    pub(crate) fn first_pass_keys(&self) -> Result<Vec<String>> {
        Ok(self.shelf()?.route.pages().cloned().collect())
    }

    /// The routed pages. Of the PR page, only the rows that bear most on the task.
    pub(crate) fn first_pass(&self) -> Result<Vec<String>> {
        let Shelf {
            library,
            route,
            words,
            ..
        } = self.shelf()?;
        let mut pages = Vec::new();
        for key in route.pages() {
            let Some(mut page) = library.find(key)? else {
                continue;
            };
            if route.pr_page.as_ref() == Some(key) {
                let filter = hone_knowledge::Filter {
                    repositories: Vec::from_iter(route.repository.clone()),
                    ..route.filter(&[Kind::Pr])
                };
                let changes =
                    library.rank(words, &filter, MAX_CHANGES, &|entry| self.may_show(entry))?;
                page.text = text::join(
                    changes.iter().map(|change| format!("- {}", lead(change))),
                    "\n",
                );
            }
            let demoted = format!("\n{}", text::clip(&page.text, MAX_PAGE)).replace("\n#", "\n##");
            pages.push(
                self.redactor
                    .source(&format!("## {} <{key}>{demoted}", page.title)),
            );
        }
        Ok(pages)
    }

    /// A few lines for a brief: the best of the last expansion's hypotheses, earlier runs, and
    /// changes that bear on `about`.
    pub(crate) fn leads(&self, about: &str) -> Result<Vec<String>> {
        let ledger = self.run.ledger();
        let read = ledger
            .last_expansion()?
            .map(|last| ledger.sources_of(last.expansion))
            .transpose()?
            .unwrap_or_default();
        let mut leads = Vec::from_iter(
            readers::ranked(&read)
                .iter()
                .take(MAX_LEADS)
                .map(|idea| text::gist(&format!("{idea}. {}", idea.why), MAX_LINE)),
        );
        leads.extend(self.leads_from_the_shelf(about, MAX_LEADS.saturating_sub(leads.len()))?);
        Ok(leads)
    }

    fn leads_from_the_shelf(&self, about: &str, entries: usize) -> Result<Vec<String>> {
        let (
            Shelf {
                library,
                route,
                words,
                leads: known,
            },
            key,
        ) = (self.shelf()?, (about.to_owned(), entries));
        if let Some(leads) = known.borrow().get(&key) {
            return Ok(leads.clone());
        }
        let (words, mut leads) = (format!("{words}\n{about}"), Vec::new());
        for (kind, most) in [(Kind::Lesson, 2), (Kind::Entry, entries)] {
            let found = library.rank(&words, &route.filter(&[kind]), most, &|entry| {
                self.may_show(entry)
            })?;
            leads.extend(found.iter().map(|entry| self.redactor.source(&lead(entry))));
        }
        known.borrow_mut().insert(key, leads.clone());
        Ok(leads)
    }

    /// The tools `search` and `read_source`. The inner error is the proposer's to mend.
    pub(crate) async fn look_up(&self, tool: &str, input: &Value) -> Result<Result<Said>> {
        let library = &self.shelf()?.library;
        if tool == "search" {
            let said = lookup::search(library, input, lookup::MAX_HITS, &|entry| {
                self.may_show(entry)
            });
            return Ok(said.map(|said| Said {
                text: self.redactor.source(&said.text),
                json: self.redactor.source_value(said.json),
            }));
        }
        let lookup::Opened { entry, code, text } = match lookup::open(library, input).await {
            Ok(opened) => opened,
            Err(error) => return Ok(Err(error)),
        };
        if !self.may_show(&entry)
            || !self.may_show_code(code.as_ref().map_or(&entry.text, |code| &code.text))
        {
            return Ok(Err(Error::input(
                "this run is from scratch, and that source shows the baseline",
            )
            .hint("read another")));
        }
        // Notes on a change are not its code, which research may still read.
        if code.is_some() || !entry.kind.is_code() {
            self.run.mark_read(
                &self.row_of(&entry, code.as_ref())?,
                &copying::marks(code.as_ref().map_or(&entry.text, |code| &code.text)),
            )?;
        }
        Ok(Ok(Said::plain(self.redactor.source(&text))))
    }

    /// Its row, which is added if it has none.
    fn row_of(&self, entry: &Entry, code: Option<&Code>) -> Result<Source> {
        if let Some(known) = self.run.ledger().source(&entry.key)? {
            return Ok(known);
        }
        let source = described(&self.shelf()?.library, entry, code);
        Ok(Source {
            id: self.run.add_source(&source)?,
            ..source
        })
    }
}

fn lead(entry: &Entry) -> String {
    text::gist(&format!("{}: {}", entry.key, entry.title), MAX_LINE)
}

fn described(library: &Library, entry: &Entry, code: Option<&Code>) -> Source {
    let terms = code.map_or_else(|| library.terms(entry), |code| code.terms.clone());
    let (key, commit) = (
        entry.parsed_key(),
        code.map_or(&entry.commit, |code| &code.commit),
    );
    Source {
        key: entry.key.clone(),
        kind: entry.kind.to_string(),
        code: entry.kind.is_code(),
        title: entry.title.clone(),
        repository: key.repository().map(str::to_owned),
        pr: if let Key::Pull(_, number) = key {
            Some(number)
        } else {
            None
        },
        path: if let Key::Page(page) = &key {
            Some(page.clone())
        } else {
            entry.paths.first().cloned()
        },
        symbol: entry.symbols.first().cloned(),
        url: key.address(commit.as_deref()),
        commit: commit.clone(),
        may_copy: terms.allow_copying(),
        licence: terms.licence,
        notice: terms.notice,
        ..Source::default()
    }
}
