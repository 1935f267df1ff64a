//! BM25F over tantivy's postings.
//!
//! tantivy's own queries score each field and each term apart, so a word in both title and text
//! counts twice, and a rare alias outweighs the word that was typed. Here all mentions of one
//! concept, in any field and any spelling, are added up first. All parts are one collection, so
//! that their scores compare.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use tantivy::fieldnorm::FieldNormReader;
use tantivy::postings::Postings;
use tantivy::schema::{Field, IndexRecordOption};
use tantivy::{DocAddress, DocId, DocSet, Result, SegmentReader, TERMINATED, Term};

use super::part::Part;
use super::query::{Concept, Query};
use super::schema::{LABELS, NAMES, PROSE, TEXT, TITLE, label};

/// Each field with its weight, and its length normalization (BM25's `b`).
const FIELDS: [(Field, f32, f32); 3] = [(TEXT, 1.0, 0.75), (TITLE, 3.0, 0.5), (NAMES, 2.0, 0.5)];
/// BM25's `k1`: this many mentions give half of a concept's full score.
const SATURATION: f32 = 0.9;
/// The exponent that favours words found in titles and names over words found only in text.
const NAMING: f32 = 0.1;
/// The boost of a written page over a mined change or file.
const WRITTEN: f32 = 1.1;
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
pub struct Ranking(BinaryHeap<(u32, Reverse<u32>)>);

impl Iterator for Ranking {
    type Item = (usize, f32);

    fn next(&mut self) -> Option<Self::Item> {
        // The bits of floats that are not negative are in the floats' order.
        self.0
            .pop()
            .map(|(score, Reverse(entry))| (entry as usize, f32::from_bits(score)))
    }
}

impl<'a> Collection<'a> {
    pub fn of(parts: &'a [Part]) -> Result<Self> {
        let mut segments = Vec::new();
        let mut size = 0;
        let mut terms = [0; 3];
        for part in parts {
            for (reader, ordinal) in part.0.segment_readers().iter().zip(0..) {
                let mut lengths = Vec::new();
                for ((field, ..), terms) in FIELDS.iter().zip(&mut terms) {
                    *terms += reader.inverted_index(*field)?.total_num_tokens();
                    lengths.push(reader.get_fieldnorms_reader(*field)?);
                }
                segments.push(Segment {
                    part,
                    ordinal,
                    reader,
                    first: size,
                    lengths,
                });
                size += reader.max_doc() as usize;
            }
        }
        Ok(Self {
            segments,
            size,
            mean_lengths: terms.map(|terms| (terms as f32 / size.max(1) as f32).max(1.0)),
        })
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

    fn each_mention(&self, term: &str, mut take: impl FnMut(usize, f32, bool)) -> Result<()> {
        for (place, (field, weight, by_length)) in FIELDS.into_iter().enumerate() {
            self.each_posting(field, term, |segment, doc, times| {
                let length =
                    segment.lengths[place].fieldnorm(doc) as f32 / self.mean_lengths[place];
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

    pub fn ranking(&self, query: &Query) -> Result<Ranking> {
        let mut scores = vec![0.0; self.size];
        let mut mentions = vec![Mention::default(); self.size];
        for concept in &query.concepts {
            mentions.fill(Mention::default());
            self.tally(concept, &mut mentions)?;
            let all = mentions
                .iter()
                .filter(|mention| mention.count > 0.0)
                .count() as f32;
            let naming = mentions.iter().filter(|mention| mention.is_in_name).count() as f32;
            let rarity = ((self.size as f32 - all + 0.5) / (all + 0.5)).ln_1p();
            let worth = concept.weight * rarity * ((naming + 0.5) / (all + 3.0)).powf(NAMING);
            for (score, Mention { count, .. }) in scores.iter_mut().zip(&mentions) {
                *score += worth * count / (count + SATURATION);
            }
        }
        self.each_labelled(PROSE, |entry| scores[entry] *= WRITTEN)?;
        self.each_labelled(&label("key", &query.key.to_string()), |entry| {
            scores[entry] += EXACT_KEY
        })?;
        let hits = scores
            .into_iter()
            .zip(0..)
            .filter(|(score, _)| *score > 0.0 || query.lists_all);
        let mut hits = Vec::from_iter(
            hits.map(|(score, entry): (f32, u32)| (score.to_bits(), Reverse(entry))),
        );
        for labels in query.filter.lists() {
            let mut has_one = vec![false; self.size];
            for label in &labels {
                self.each_labelled(label, |entry| has_one[entry] = true)?;
            }
            hits.retain(|(_, Reverse(entry))| has_one[*entry as usize]);
        }
        Ok(Ranking(hits.into()))
    }
}
