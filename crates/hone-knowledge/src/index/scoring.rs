//! BM25F over tantivy's postings.
//!
//! tantivy's own queries score each field and each term apart, so a word in both title and text
//! counts twice, and a rare alias outweighs the word that was typed. Here all mentions of one
//! notion, in any field and any spelling, are added up first. All parts are one collection, so that
//! their scores compare.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use tantivy::fieldnorm::FieldNormReader;
use tantivy::postings::Postings;
use tantivy::schema::{Field, IndexRecordOption};
use tantivy::{DocAddress, DocId, DocSet, Result, SegmentReader, TERMINATED, Term};

use super::question::Notion;
use super::{LABELS, NAMES, PROSE, Part, Question, TEXT, TITLE, label};

/// What a mention counts in each field, and how far that is set against the field's length.
const FIELDS: [(Field, f32, f32); 3] = [(TEXT, 1.0, 0.75), (TITLE, 3.0, 0.5), (NAMES, 2.0, 0.5)];
/// So many mentions give half of a notion's worth.
const SATURATION: f32 = 0.9;
/// How much it matters whether a word is one that things are named by, or only turns up in passing.
const NAMING: f32 = 0.1;
/// A written page over a change or a file.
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
    names: bool,
}

impl Mention {
    fn add(&mut self, count: f32, names: bool) {
        *self = Self {
            count: self.count + count,
            names: self.names || names,
        };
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
        let (mut segments, mut size, mut terms) = (Vec::new(), 0, [0; 3]);
        for (part, (reader, ordinal)) in parts
            .iter()
            .flat_map(|part| std::iter::repeat(part).zip(part.0.segment_readers().iter().zip(0..)))
        {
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
        Ok(Self {
            segments,
            size,
            mean_lengths: terms.map(|terms| (terms as f32 / size.max(1) as f32).max(1.0)),
        })
    }

    pub fn address(&self, entry: usize) -> (&'a Part, DocAddress) {
        let segment = &self.segments[self
            .segments
            .partition_point(|segment| segment.first <= entry)
            - 1];
        (
            segment.part,
            DocAddress::new(segment.ordinal, (entry - segment.first) as DocId),
        )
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
        FIELDS
            .into_iter()
            .enumerate()
            .try_for_each(|(place, (field, weight, by_length))| {
                self.each_posting(field, term, |segment, doc, times| {
                    let length =
                        segment.lengths[place].fieldnorm(doc) as f32 / self.mean_lengths[place];
                    take(
                        segment.first + doc as usize,
                        weight * times as f32 / (1.0 - by_length + by_length * length),
                        field != TEXT,
                    );
                })
            })
    }

    fn tally(&self, notion: &Notion, mentions: &mut [Mention]) -> Result<()> {
        for (marks, weight) in &notion.ways {
            if let [mark] = &marks[..] {
                self.each_mention(mark, |entry, count, names| {
                    mentions[entry].add(weight * count, names)
                })?;
                continue;
            }
            // A longer phrase is there as often as its rarest part.
            let mut parts: BTreeMap<usize, Vec<Mention>> = BTreeMap::new();
            for (place, mark) in marks.iter().enumerate() {
                self.each_mention(mark, |entry, count, names| {
                    parts
                        .entry(entry)
                        .or_insert_with(|| vec![Mention::default(); marks.len()])[place]
                        .add(count, names);
                })?;
            }
            for (entry, parts) in parts {
                let rarest = parts
                    .into_iter()
                    .min_by(|a, b| a.count.total_cmp(&b.count))
                    .unwrap_or_default();
                mentions[entry].add(weight * rarest.count, rarest.names);
            }
        }
        Ok(())
    }

    pub fn ranking(&self, question: &Question) -> Result<Ranking> {
        let (mut scores, mut mentions) =
            (vec![0.0; self.size], vec![Mention::default(); self.size]);
        for notion in &question.notions {
            mentions.fill(Mention::default());
            self.tally(notion, &mut mentions)?;
            let all = mentions
                .iter()
                .filter(|mention| mention.count > 0.0)
                .count() as f32;
            let naming = mentions.iter().filter(|mention| mention.names).count() as f32;
            let rarity = ((self.size as f32 - all + 0.5) / (all + 0.5)).ln_1p();
            let worth = notion.weight * rarity * ((naming + 0.5) / (all + 3.0)).powf(NAMING);
            for (score, Mention { count, .. }) in scores.iter_mut().zip(&mentions) {
                *score += worth * count / (count + SATURATION);
            }
        }
        self.each_labelled(PROSE, |entry| scores[entry] *= WRITTEN)?;
        self.each_labelled(&label("key", &question.key.to_string()), |entry| {
            scores[entry] += EXACT_KEY
        })?;
        let hits = scores
            .into_iter()
            .zip(0..)
            .filter(|(score, _)| *score > 0.0 || question.lists_all);
        let mut hits = Vec::from_iter(
            hits.map(|(score, entry): (f32, u32)| (score.to_bits(), Reverse(entry))),
        );
        for labels in question.filter.lists() {
            let mut has_one = vec![false; self.size];
            labels
                .iter()
                .try_for_each(|label| self.each_labelled(label, |entry| has_one[entry] = true))?;
            hits.retain(|(_, Reverse(entry))| has_one[*entry as usize]);
        }
        Ok(Ranking(hits.into()))
    }
}
