//! The pack, synced repositories, notes and lessons, searched as one.

use std::path::PathBuf;
use std::sync::OnceLock;

use hone_core::{Error, Result, text};
use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::index::{self, Part, Question};
use crate::pack::{Layout, Pack, Shelf, page};
use crate::sync::Store;
use crate::upstream::Upstream;
use crate::vocabulary::{self, Group};
use crate::{Entry, Filter, Hit, Key, Kind, Terms};

/// Where a user keeps knowledge of their own.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct KnowledgePaths {
    /// In place of ours.
    pub pack: Option<PathBuf>,
    pub notes: Vec<PathBuf>,
}

impl KnowledgePaths {
    /// Fails if the pack is none.
    pub fn checked(self) -> Result<Self> {
        self.pack().map(|_| self)
    }

    pub(crate) fn pack(&self) -> Result<Pack> {
        self.pack.as_deref().map_or(Ok(Pack::BUILT_IN), Pack::open)
    }
}

pub struct Library {
    pack: Pack,
    parts: Vec<Part>,
    aliases: OnceLock<Vec<Group>>,
    pub(crate) catalog: Catalog,
    pub(crate) upstream: Upstream,
    /// Pages that could not be read, if an index was made just now.
    pub warnings: Vec<String>,
}

impl Library {
    /// `lessons` is the folder in which runs leave theirs.
    pub fn open(shelves: &KnowledgePaths, lessons: Option<PathBuf>) -> Result<Self> {
        let (pack, store, mut parts, mut warnings) =
            (shelves.pack()?, Store::users(), Vec::new(), Vec::new());
        let name = |pack: &Pack| format!("{pack:?}");
        parts.push(Part::open(
            &name(&pack),
            pack.stamp()?,
            || pack.contents(),
            &mut warnings,
        )?);
        if let Some(stamp) = store.stamp() {
            parts.push(Part::open(
                &format!("{store:?}"),
                stamp,
                || Ok(store.contents()),
                &mut warnings,
            )?);
        }
        let notes = shelves
            .notes
            .iter()
            .cloned()
            .chain([store.notes()])
            .map(|folder| Pack::loose(&folder, Kind::Note));
        for loose in notes.chain(lessons.map(|folder| Pack::loose(&folder, Kind::Lesson))) {
            match loose.stamp()? {
                0 => {}
                stamp => parts.push(Part::open(
                    &name(&loose),
                    stamp,
                    || loose.contents(),
                    &mut warnings,
                )?),
            }
        }
        let catalog = Catalog::read(&pack.shelf)?;
        Ok(Self {
            pack,
            parts,
            aliases: OnceLock::new(),
            catalog,
            upstream: Upstream::new(store),
            warnings,
        })
    }

    fn question<'a>(&self, words: &str, filter: &'a Filter) -> Question<'a> {
        Question::new(
            words,
            filter,
            self.aliases
                .get_or_init(|| [vocabulary::aliases(), self.pack.aliases()].concat()),
        )
    }

    /// The best `limit` of those that `admits` lets through. With no words, the filter alone
    /// chooses.
    pub fn search(
        &self,
        words: &str,
        filter: &Filter,
        limit: usize,
        admits: &dyn Fn(&Entry) -> bool,
    ) -> Result<Vec<Hit>> {
        let question = self.question(words, filter);
        let mut hits = index::search(&self.parts, &question, limit, admits)?;
        hits.iter_mut()
            .for_each(|hit| hit.snippet = question.snippet(&hit.entry));
        Ok(hits)
    }

    /// As [`Self::search`], but an entry that is on the filter's topic need have none of the words.
    pub fn rank(
        &self,
        words: &str,
        filter: &Filter,
        limit: usize,
        admits: &dyn Fn(&Entry) -> bool,
    ) -> Result<Vec<Entry>> {
        let question = self.question(words, filter);
        let question = if filter.topics.is_empty() {
            question
        } else {
            question.listing_all()
        };
        Ok(index::search(&self.parts, &question, limit, admits)?
            .into_iter()
            .map(|hit| hit.entry)
            .collect())
    }

    /// All that the parts know of a key, as one entry. `PAGE#ANCHOR` gives one section.
    pub fn find(&self, key: &str) -> Result<Option<Entry>> {
        let key = Key::parse(key);
        let (name, anchor) = match (&key, key.to_string()) {
            (Key::Page(_), name) => {
                let (page, anchor) = name.split_once('#').unwrap_or((&name, ""));
                (
                    page.trim_start_matches("./")
                        .trim_start_matches("knowledge/")
                        .trim_start_matches("../")
                        .into(),
                    anchor.into(),
                )
            }
            (_, name) => (name, String::new()),
        };
        let mut found = self
            .parts
            .iter()
            .map(|part| part.get(&name))
            .collect::<Result<Vec<_>>>()?
            .concat();
        found.sort_by_key(|entry| (entry.kind, entry.section.clone()));
        // A diagnosis links our manuals, whichever pack is searched.
        if found.is_empty() && name.starts_with("references/manuals/") {
            found.extend(
                Shelf::BuiltIn
                    .read(&name)?
                    .map(|text| page::Page::parse(&name, &text).entry(Kind::Manual)),
            );
        }
        let Some((first, others)) = found.split_first() else {
            return Ok(None);
        };
        let mut whole = Entry {
            section: None,
            ..first.clone()
        };
        for other in others {
            whole.absorb(other);
            match (whole.text.is_empty(), other.section.is_some()) {
                (_, true) => whole.text += &other.text,
                (true, _) if !other.text.is_empty() || other.kind == Kind::Pr => {
                    (whole.title, whole.text) = (other.title.clone(), other.text.clone())
                }
                _ if other.text.is_empty() || other.text == whole.text => {}
                _ => {
                    whole.text += &format!(
                        "\n\n## From the repository: {}\n\n{}",
                        other.title, other.text
                    )
                }
            }
        }
        if let Some(text) = self.table(&whole)? {
            whole.text = text;
        }
        if !anchor.is_empty() {
            let sections = page::sections(&whole.text);
            let section = sections
                .iter()
                .find(|(heading, _)| page::anchor(heading) == page::anchor(&anchor));
            let anchors = sections
                .iter()
                .skip(1)
                .map(|(heading, _)| page::anchor(heading));
            whole.text = section
                .ok_or_else(|| text::unknown("section", &anchor, anchors))?
                .1
                .into();
        }
        Ok(Some(whole))
    }

    pub(crate) fn has_bundles(&self) -> bool {
        matches!(self.pack.layout, Layout::Wiki)
    }

    /// Ours are under hone's licence, and a user's are their own. Nothing is known of another's
    /// pack.
    pub(crate) fn terms_of_page(&self, page: &Entry) -> Terms {
        let is_ours = matches!(self.pack.shelf, Shelf::BuiltIn) && !page.text.is_empty();
        let licence = if matches!(page.kind, Kind::Note | Kind::Lesson) {
            Some(crate::licence::OWN)
        } else {
            is_ours.then_some(env!("CARGO_PKG_LICENSE"))
        };
        Terms {
            licence: licence.map(str::to_owned),
            notice: None,
        }
    }

    /// A PR page is indexed without its rows.
    fn table(&self, entry: &Entry) -> Result<Option<String>> {
        let is_table =
            entry.kind == Kind::Page && entry.key.starts_with(crate::pack::tables::FOLDER);
        let text = is_table
            .then(|| self.pack.shelf.read(&entry.key))
            .transpose()?
            .flatten();
        Ok(text.map(|text| page::Page::parse(&entry.key, &text).body))
    }

    /// As [`Self::find`], but a change or a file that no part lists can still be asked for.
    pub fn get(&self, key: &str) -> Result<Entry> {
        let parsed = Key::parse(key);
        let unlisted = |kind, paths| Entry {
            title: parsed.to_string(),
            paths,
            ..Entry::new(&parsed, kind)
        };
        Ok(match (self.find(key)?, &parsed) {
            (Some(entry), _) => entry,
            (None, Key::Pull(..)) => unlisted(Kind::Pr, Vec::new()),
            (None, Key::Commit(_, commit)) => Entry {
                commit: Some(commit.clone()),
                ..unlisted(Kind::Pr, Vec::new())
            },
            (None, Key::File(_, path)) => unlisted(
                crate::mine::kind_of_file(path).unwrap_or(Kind::KernelFile),
                vec![path.clone()],
            ),
            (None, Key::Page(_)) => return Err(self.unknown(key)),
        })
    }

    pub fn unknown(&self, key: &str) -> Error {
        let nearest = self
            .search(key, &Filter::default(), 1, &|_| true)
            .unwrap_or_default()
            .pop();
        let nearest = nearest
            .map(|hit| format!("; the nearest is `{}`", hit.entry.key))
            .unwrap_or_default();
        Error::input(format!("nothing has the key `{}`", text::clip(key, 200)))
            .hint(format!("a search gives keys{nearest}"))
    }
}
