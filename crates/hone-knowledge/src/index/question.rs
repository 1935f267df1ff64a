//! From what a user typed to what is looked for. There is no syntax: every text is just words.

use std::collections::BTreeMap;

use hone_core::{Result, text};
use strum::VariantArray;

use super::label;
use crate::vocabulary::{ARCHITECTURE, DTYPE, Group, Held, Labels, TOPIC};
use crate::words::{self, Form};
use crate::{Key, Kind};

/// Words after so many terms are not looked for.
const MAX_TERMS: usize = 256;
/// Two words side by side, on top of what each counts alone.
const PAIR: f32 = 0.3;
/// A phrase of the trade, against any other word.
const PHRASE: f32 = 1.4;
/// Each of its words apart, so that a long name does not count for several things.
const WORD_OF_A_PHRASE: f32 = 0.4;
/// Another way of saying it, against the way that was typed.
const ALIAS: f32 = 0.7;

/// What entries are filtered by.
#[derive(Clone, Copy, Debug, strum::Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Facet {
    Topic,
    Repository,
    Architecture,
    Dtype,
    Kind,
}

impl Facet {
    pub const ALL: &[Self] = Self::VARIANTS;
}

/// An entry must have one of each list that is not empty.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub topics: Vec<String>,
    pub repositories: Vec<String>,
    pub architectures: Vec<String>,
    pub dtypes: Vec<String>,
    pub kinds: Vec<Kind>,
}

impl Filter {
    /// Adds one as a user spells it, such as `H100` for the architecture `sm90`.
    pub fn add(&mut self, facet: Facet, word: &str) -> Result<()> {
        let name = &facet.to_string();
        let meant = |labels: &Labels| {
            labels
                .meant_by(word)
                .ok_or_else(|| text::unknown(name, word, labels.names()))
        };
        match facet {
            Facet::Topic => self.topics.push(meant(&TOPIC)?),
            Facet::Architecture => self.architectures.push(meant(&ARCHITECTURE)?),
            Facet::Dtype => self.dtypes.push(meant(&DTYPE)?),
            Facet::Kind => self.kinds.push(
                word.parse()
                    .map_err(|_| text::unknown(name, word, Kind::VARIANTS))?,
            ),
            Facet::Repository => self.repositories.push(
                crate::catalog::BUILT_IN
                    .repository_meant_by(word)
                    .unwrap_or(word)
                    .into(),
            ),
        }
        Ok(())
    }

    pub(super) fn lists(&self) -> impl Iterator<Item = Vec<String>> {
        let kinds = Vec::from_iter(self.kinds.iter().map(Kind::to_string));
        let lists = [
            (Facet::Topic, &self.topics),
            (Facet::Repository, &self.repositories),
            (Facet::Architecture, &self.architectures),
            (Facet::Dtype, &self.dtypes),
            (Facet::Kind, &kinds),
        ];
        let labels = lists
            .map(|(name, values)| Vec::from_iter(values.iter().map(|value| label(name, value))));
        labels.into_iter().filter(|labels| !labels.is_empty())
    }
}

/// One thing that is asked for.
pub(super) struct Notion {
    pub weight: f32,
    /// Each way of saying it, as terms that must all be there, with what a mention counts.
    pub ways: Vec<(Vec<String>, f32)>,
}

pub struct Question<'a> {
    pub(super) notions: Vec<Notion>,
    pub(super) key: Key,
    pub(super) filter: &'a Filter,
    /// Whether an entry that passes the filter is a hit, though it has none of the words.
    pub(super) lists_all: bool,
}

impl<'a> Question<'a> {
    pub fn new(typed: &str, filter: &'a Filter, aliases: &[Group]) -> Self {
        let (typed, mut weights) = (text::clip(typed, 16 * MAX_TERMS), BTreeMap::new());
        for (term, form) in words::terms(&typed).into_iter().take(MAX_TERMS) {
            let weight: &mut f32 = weights.entry(term).or_default();
            *weight = weight.max(if form == Form::Pair { PAIR } else { 1.0 });
        }
        // An alias adds to the words that were typed, and never takes their place.
        let (held, mut notions) = (Held::in_text(&typed), Vec::<Notion>::new());
        for group in aliases {
            let said = Vec::from_iter(group.iter().filter(|phrase| held.has(&phrase.marks)));
            for phrase in &said {
                weights.retain(|term, _| !phrase.marks.contains(term));
                let words = weights
                    .iter_mut()
                    .filter(|(term, _)| phrase.words.contains(term));
                words.for_each(|(_, weight)| *weight = weight.min(WORD_OF_A_PHRASE));
            }
            let Some(first) = said.first() else { continue };
            // A pack's own group may say again what one of ours does.
            let known = notions
                .iter()
                .position(|notion| notion.ways.contains(&(first.marks.clone(), 1.0)));
            let place = known.unwrap_or_else(|| {
                notions.push(Notion {
                    weight: PHRASE,
                    ways: Vec::new(),
                });
                notions.len() - 1
            });
            for marks in group.iter().map(|phrase| &phrase.marks) {
                if notions[place].ways.iter().all(|(known, _)| known != marks) {
                    notions[place]
                        .ways
                        .push((marks.clone(), if held.has(marks) { 1.0 } else { ALIAS }));
                }
            }
        }
        notions.extend(weights.into_iter().map(|(term, weight)| Notion {
            weight,
            ways: vec![(vec![term], 1.0)],
        }));
        Self {
            notions,
            key: Key::parse(&typed),
            filter,
            lists_all: typed.trim().is_empty(),
        }
    }

    /// The words then only rank what the filter lets through.
    #[must_use]
    pub fn listing_all(self) -> Self {
        Self {
            lists_all: true,
            ..self
        }
    }
}
