//! From what a user typed to what is looked for. There is no syntax: every text is just words.

use std::collections::BTreeMap;

use hone_core::{Result, text};
use strum::VariantArray;

use super::schema::{Facet, label};
use crate::vocabulary::{self, ARCHITECTURE, DTYPE, Group, Labels, TOPIC, TermSet};
use crate::words::{self, Form};
use crate::{Key, Kind};

/// Terms after this many are ignored.
const MAX_TERMS: usize = 256;
/// The weight of two words side by side, on top of what each counts alone.
const PAIR: f32 = 0.15;
/// The weight of a known technical phrase, where an ordinary word has 1.
const PHRASE: f32 = 1.4;
/// The weight of each word of such a phrase, so that a long name does not count several times.
const WORD_OF_A_PHRASE: f32 = 0.4;
/// The weight of a bare number, or of a word that questions have whatever they are about.
const VAGUE: f32 = 0.3;
/// The weight of a synonym, where the spelling that was typed has 1.
const ALIAS: f32 = 0.7;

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
            Facet::Kind => {
                let unknown = |_| text::unknown(name, word, Kind::VARIANTS);
                self.kinds.push(word.parse().map_err(unknown)?);
            }
            Facet::Repository => {
                let listed = crate::catalog::BUILT_IN.repository_meant_by(word);
                self.repositories.push(listed.unwrap_or(word).into());
            }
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
pub(super) struct Concept {
    pub weight: f32,
    /// Each spelling, as terms that must all be present, with the weight of a mention.
    pub spellings: Vec<(Vec<String>, f32)>,
}

pub struct Query<'a> {
    pub(super) concepts: Vec<Concept>,
    pub(super) key: Key,
    pub(super) filter: &'a Filter,
    /// Whether an entry that passes the filter is a hit, though it has none of the words.
    pub(super) lists_all: bool,
}

impl<'a> Query<'a> {
    pub fn new(typed: &str, filter: &'a Filter, aliases: &[Group]) -> Self {
        let typed = text::clip(typed, 16 * MAX_TERMS);
        let vague = vocabulary::vague_terms();
        let mut weights = BTreeMap::new();
        for (term, form) in words::terms(&typed).into_iter().take(MAX_TERMS) {
            let is_vague = vague.contains(&term) || term.bytes().all(|it| it.is_ascii_digit());
            let weight: &mut f32 = weights.entry(term).or_default();
            *weight = weight.max(match form {
                Form::Pair => PAIR,
                _ if is_vague => VAGUE,
                _ => 1.0,
            });
        }
        // An alias adds to the words that were typed, and never takes their place.
        let term_set = TermSet::in_text(&typed);
        let mut concepts = Vec::<Concept>::new();
        for group in aliases {
            let said = Vec::from_iter(
                group
                    .iter()
                    .filter(|phrase| term_set.has(&phrase.key_terms)),
            );
            for phrase in &said {
                weights.retain(|term, _| !phrase.key_terms.contains(term));
                for (term, weight) in &mut weights {
                    if phrase.words.contains(term) {
                        *weight = weight.min(WORD_OF_A_PHRASE);
                    }
                }
            }
            let Some(first) = said.first() else { continue };
            // A pack's own group may say again what one of ours does.
            let known = concepts
                .iter()
                .position(|concept| concept.spellings.contains(&(first.key_terms.clone(), 1.0)));
            let place = known.unwrap_or_else(|| {
                concepts.push(Concept {
                    weight: PHRASE,
                    spellings: Vec::new(),
                });
                concepts.len() - 1
            });
            for key_terms in group.iter().map(|phrase| &phrase.key_terms) {
                let spellings = &mut concepts[place].spellings;
                if spellings.iter().all(|(known, _)| known != key_terms) {
                    let weight = if term_set.has(key_terms) { 1.0 } else { ALIAS };
                    spellings.push((key_terms.clone(), weight));
                }
            }
        }
        concepts.extend(weights.into_iter().map(|(term, weight)| Concept {
            weight,
            spellings: vec![(vec![term], 1.0)],
        }));
        Self {
            concepts,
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
