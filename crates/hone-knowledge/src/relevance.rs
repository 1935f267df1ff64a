//! Ranking a few texts that are in no index, such as the hunks of one diff.

use std::collections::{BTreeMap, HashMap};

use crate::words;

/// BM25's constants: how soon a repeated term stops counting, and how much length counts against.
const SATURATION: f32 = 1.2;
const LENGTH_PENALTY: f32 = 0.5;

/// Each text's BM25 score. `wanted` gives words, each lot with its weight. A term that all the
/// texts have tells little, and counts for little.
pub fn scores(texts: &[String], wanted: &[(&str, f32)]) -> Vec<f32> {
    let mut weights = HashMap::new();
    for (words, weight) in wanted {
        for (term, _) in words::terms(words) {
            let known: &mut f32 = weights.entry(term).or_default();
            *known = known.max(*weight);
        }
    }
    let counts = Vec::from_iter(texts.iter().map(|text| {
        // Ordered, so that the sum of a text's terms is the same on every run.
        let mut counts = BTreeMap::<String, f32>::new();
        for (term, _) in words::terms(text) {
            if weights.contains_key(&term) {
                *counts.entry(term).or_default() += 1.0;
            }
        }
        counts
    }));
    let mut texts_with = HashMap::<&String, f32>::new();
    for term in counts.iter().flat_map(|counts| counts.keys()) {
        *texts_with.entry(term).or_default() += 1.0;
    }

    let total = texts.len() as f32;
    let mean_length = texts.iter().map(String::len).sum::<usize>().max(1) as f32 / total;
    let mut scores = Vec::new();
    for (text, counts) in texts.iter().zip(&counts) {
        let length = 1.0 - LENGTH_PENALTY + LENGTH_PENALTY * text.len() as f32 / mean_length;
        let of_term = |(term, count): (&String, &f32)| {
            let rarity = (1.0 + total / texts_with[term]).ln();
            weights[term] * rarity * count / (count + SATURATION * length)
        };
        scores.push(counts.iter().map(of_term).sum());
    }
    scores
}
