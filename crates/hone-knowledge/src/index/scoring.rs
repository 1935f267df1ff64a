//! BM25F over tantivy's postings.
//!
//! tantivy's own queries score each field and each term apart, so a word in both title and text
//! counts twice, and a rare alias outweighs the word that was typed. Here all mentions of one
//! concept, in any field and any spelling, are added up first. All parts are one collection, so
//! that their scores compare.
//!
//! A written page is scored whole and by its best passage, so that a long page is found by one row
//! of a table that holds all the words.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use strum::VariantArray;
use tantivy::fieldnorm::FieldNormReader;
use tantivy::postings::Postings;
use tantivy::schema::{Field, IndexRecordOption};
use tantivy::{DocAddress, DocId, DocSet, Result, SegmentReader, TERMINATED, Term};

use super::part::Part;
use super::query::{Concept, Query};
use super::schema::{LABELS, NAMES, PASSAGE, TEXT, TITLE, label};
use super::standing::Standing;

/// Each field with its weight, and its length normalization (BM25's `b`).
const FIELDS: [(Field, f32, f32); 3] = [(TEXT, 1.0, 0.75), (TITLE, 4.0, 0.5), (NAMES, 1.5, 0.5)];
/// BM25's `k1`: this many mentions give half of a concept's full score.
const SATURATION: f32 = 1.4;
/// The exponent that favours words found in titles and names over words found only in text.
const NAMING: f32 = 0.25;
/// The share of a page's score that comes from its best passage.
const BY_PASSAGE: f32 = 0.7;
/// A passage counts as at least this share of an entry's mean length, or a short row would win by
/// one word.
const MIN_PASSAGE_LENGTH: f32 = 0.5;
/// What a listing counts for in a word's rarity, where any other entry counts 1.
const LISTING_SHARE: f32 = 0.1;
const EXACT_KEY: f32 = 1000.0;

struct Segment<'a> {
    part: &'a Part,
    ordinal: u32,
    reader: &'a SegmentReader,
    /// The number of its first entry in the collection.
    first: usize,
    lengths: Vec<FieldNormReader>,
}

pub struct Collection<'a> {
    segments: Vec<Segment<'a>>,
    size: usize,
    is_passage: Vec<bool>,
    mean_lengths: [f32; 3],
}

/// How often an entry mentions something, and whether in a title or a name.
#[derive(Clone, Copy, Default)]
struct Mention {
    count: f32,
    is_in_name: bool,
}

impl Mention {
    fn add(&mut self, count: f32, is_in_name: bool) {
        self.count += count;
        self.is_in_name |= is_in_name;
    }
}

/// Entries with their scores, the best first, and among equals the earliest. Few are ever asked
/// for, so they are not sorted.
pub struct Ranking(BinaryHeap<(u32, Reverse<usize>, Option<usize>)>);

/// The numbers of an entry and of its best passage.
pub struct Ranked {
    pub entry: usize,
    pub passage: Option<usize>,
    pub score: f32,
}

impl Iterator for Ranking {
    type Item = Ranked;

    fn next(&mut self) -> Option<Ranked> {
        // The bits of floats that are not negative are in the floats' order.
        let (score, Reverse(entry), passage) = self.0.pop()?;
        Some(Ranked {
            entry,
            passage,
            score: f32::from_bits(score),
        })
    }
}

impl<'a> Collection<'a> {
    pub fn of(parts: &'a [Part]) -> Result<Self> {
        let mut segments = Vec::new();
        let mut size = 0;
        for part in parts {
            for (reader, ordinal) in part.0.segment_readers().iter().zip(0..) {
                let lengths = FIELDS.map(|(field, ..)| reader.get_fieldnorms_reader(field));
                segments.push(Segment {
                    part,
                    ordinal,
                    reader,
                    first: size,
                    lengths: lengths.into_iter().collect::<Result<_>>()?,
                });
                size += reader.max_doc() as usize;
            }
        }
        let mut collection = Self {
            segments,
            size,
            is_passage: Vec::new(),
            mean_lengths: [1.0; 3],
        };
        collection.is_passage = collection.labelled(&[PASSAGE.into()])?;
        collection.mean_lengths = [0, 1, 2].map(|place| collection.mean_length(place));
        Ok(collection)
    }

    /// Of the entries that have the field. Most mined rows have no text, and beside them every
    /// page would seem too long to be about anything.
    fn mean_length(&self, place: usize) -> f32 {
        let mut terms = 0_u64;
        let mut entries = 0_u64;
        for segment in &self.segments {
            for doc in 0..segment.reader.max_doc() {
                let length = segment.lengths[place].fieldnorm(doc);
                if length > 0 && !self.is_passage[segment.first + doc as usize] {
                    terms += u64::from(length);
                    entries += 1;
                }
            }
        }
        (terms as f32 / entries.max(1) as f32).max(1.0)
    }

    pub fn address(&self, entry: usize) -> (&'a Part, DocAddress) {
        let after = self
            .segments
            .partition_point(|segment| segment.first <= entry);
        let segment = &self.segments[after - 1];
        let doc = (entry - segment.first) as DocId;
        (segment.part, DocAddress::new(segment.ordinal, doc))
    }

    fn each_posting(
        &self,
        field: Field,
        term: &str,
        mut take: impl FnMut(&Segment, DocId, u32),
    ) -> Result<()> {
        let term = Term::from_field_text(field, term);
        for segment in &self.segments {
            let postings = segment
                .reader
                .inverted_index(field)?
                .read_postings(&term, IndexRecordOption::WithFreqs)?;
            let Some(mut postings) = postings else {
                continue;
            };
            while postings.doc() != TERMINATED {
                take(segment, postings.doc(), postings.term_freq());
                postings.advance();
            }
        }
        Ok(())
    }

    fn each_labelled(&self, label: &str, mut take: impl FnMut(usize)) -> Result<()> {
        self.each_posting(LABELS, label, |segment, doc, _| {
            take(segment.first + doc as usize)
        })
    }

    /// Whether each entry has one of the labels.
    fn labelled(&self, labels: &[String]) -> Result<Vec<bool>> {
        let mut has_one = vec![false; self.size];
        for label in labels {
            self.each_labelled(label, |entry| has_one[entry] = true)?;
        }
        Ok(has_one)
    }

    fn each_mention(&self, term: &str, mut take: impl FnMut(usize, f32, bool)) -> Result<()> {
        for (place, (field, weight, by_length)) in FIELDS.into_iter().enumerate() {
            self.each_posting(field, term, |segment, doc, times| {
                let mut length =
                    segment.lengths[place].fieldnorm(doc) as f32 / self.mean_lengths[place];
                if self.is_passage[segment.first + doc as usize] {
                    length = length.max(MIN_PASSAGE_LENGTH);
                }
                let count = weight * times as f32 / (1.0 - by_length + by_length * length);
                take(segment.first + doc as usize, count, field != TEXT);
            })?;
        }
        Ok(())
    }

    fn tally(&self, concept: &Concept, mentions: &mut [Mention]) -> Result<()> {
        for (key_terms, weight) in &concept.spellings {
            if let [key_term] = &key_terms[..] {
                self.each_mention(key_term, |entry, count, is_in_name| {
                    mentions[entry].add(weight * count, is_in_name)
                })?;
                continue;
            }
            // A longer phrase is there as often as its rarest part.
            let mut parts: BTreeMap<usize, Vec<Mention>> = BTreeMap::new();
            for (place, key_term) in key_terms.iter().enumerate() {
                self.each_mention(key_term, |entry, count, is_in_name| {
                    let none = || vec![Mention::default(); key_terms.len()];
                    parts.entry(entry).or_insert_with(none)[place].add(count, is_in_name);
                })?;
            }
            for (entry, parts) in parts {
                let rarest = parts
                    .into_iter()
                    .min_by(|a, b| a.count.total_cmp(&b.count))
                    .unwrap_or_default();
                mentions[entry].add(weight * rarest.count, rarest.is_in_name);
            }
        }
        Ok(())
    }

    /// The score of each entry and of each passage, taken alone.
    fn scores(&self, query: &Query) -> Result<Vec<f32>> {
        // How rare a word is depends little on mined rows. They are many and have no prose, so
        // beside them `attention` would seem common, and `slightly` rare.
        let mut shares = Vec::from_iter(self.is_passage.iter().map(|is| f32::from(!is)));
        self.each_labelled(&Standing::Listing.label(), |entry| {
            shares[entry] = LISTING_SHARE
        })?;
        let entries: f32 = shares.iter().sum();
        let mut scores = vec![0.0; self.size];
        let mut mentions = vec![Mention::default(); self.size];
        for concept in &query.concepts {
            mentions.fill(Mention::default());
            self.tally(concept, &mut mentions)?;
            let mut all = 0.0;
            let mut naming = 0.0;
            for (mention, share) in mentions.iter().zip(&shares) {
                if mention.count > 0.0 {
                    all += share;
                    naming += share * f32::from(mention.is_in_name);
                }
            }
            let rarity = ((entries - all + 0.5) / (all + 0.5)).ln_1p();
            let worth = concept.weight * rarity * ((naming + 0.5) / (all + 3.0)).powf(NAMING);
            for (score, Mention { count, .. }) in scores.iter_mut().zip(&mentions) {
                *score += worth * count / (count + SATURATION);
            }
        }
        Ok(scores)
    }

    pub fn ranking(&self, query: &Query) -> Result<Ranking> {
        let mut scores = self.scores(query)?;
        let mut best_passages = vec![None; self.size];
        let mut page = 0;
        for number in 0..self.size {
            if !self.is_passage[number] {
                page = number;
            } else if scores[number] > best_passages[page].map_or(0.0, |best| scores[best]) {
                best_passages[page] = Some(number);
            }
        }
        for (page, best) in best_passages.iter().enumerate() {
            if let Some(best) = best {
                scores[page] += BY_PASSAGE * (scores[*best] - scores[page]);
            }
        }
        for standing in Standing::VARIANTS {
            self.each_labelled(&standing.label(), |entry| {
                scores[entry] *= standing.weight()
            })?;
        }
        self.each_labelled(&label("key", &query.key.to_string()), |entry| {
            scores[entry] += EXACT_KEY;
            best_passages[entry] = None;
        })?;
        let mut hits = Vec::from_iter(0..self.size);
        hits.retain(|it| !self.is_passage[*it] && (scores[*it] > 0.0 || query.lists_all));
        for labels in query.filter.lists() {
            let has_one = self.labelled(&labels)?;
            hits.retain(|entry| has_one[*entry]);
        }
        let ranked = |entry: usize| {
            (
                scores[entry].to_bits(),
                Reverse(entry),
                best_passages[entry],
            )
        };
        Ok(Ranking(hits.into_iter().map(ranked).collect()))
    }
}
