//! From text to the terms that are indexed and searched for.
//!
//! A name is split into its words, and each two neighbouring words are also joined. So `rms_norm`,
//! `RMSNorm`, `rms norm` and `rmsnorm` share a term, and words that stand together count for more
//! than the same words apart.

use frostem::{Algorithm, Stemmer};

/// A longer word is a hash, or data.
const MAX_LETTERS: usize = 48;
/// `MoE`, `RoPE` and `TopK` are one word each.
const MAX_UNSPLIT: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Word,
    /// Words that were written as one.
    Compound,
    /// Words that only stood side by side.
    Pair,
}

pub fn terms(text: &str) -> Vec<(String, Form)> {
    let stemmer = Stemmer::new(Algorithm::English);
    let mut terms = Vec::new();
    let mut add = |term: &str, form| terms.push((stemmer.stem(term).into_owned(), form));
    for clause in text
        .split(['\n', ',', ';', '|', '?', '!'])
        .flat_map(|clause| clause.split(". "))
    {
        let mut previous: Option<String> = None;
        let names = clause.split(|letter: char| !letter.is_alphanumeric());
        for name in names.filter(|name| (1..=MAX_LETTERS).contains(&name.len())) {
            let words = words_of(name);
            if words.len() > 2 {
                add(&name.to_lowercase(), Form::Compound);
            }
            for (place, word) in words.iter().map(|word| word.to_lowercase()).enumerate() {
                if is_filler(&word) {
                    continue;
                }
                add(&word, Form::Word);
                if let Some(first) = previous {
                    let form = if place > 0 {
                        Form::Compound
                    } else {
                        Form::Pair
                    };
                    add(&(first + &word), form);
                }
                previous = Some(word);
            }
        }
    }
    terms
}

#[derive(Clone)]
pub struct Phrase {
    /// The terms that a text holds if it holds the phrase, however that is spelt.
    pub key_terms: Vec<String>,
    /// Its other terms.
    pub words: Vec<String>,
}

impl Phrase {
    pub fn new(phrase: &str) -> Self {
        let all = terms(phrase);
        let is_single = all.len() == 1;
        let mut key_terms = Vec::new();
        let mut words = Vec::new();
        for (term, form) in all {
            if is_single || form != Form::Word {
                key_terms.push(term);
            } else {
                words.push(term);
            }
        }
        Self { key_terms, words }
    }
}

/// `RMSNormKernel` has three and `hdim128` two, but `fp8` and `128x64` have one.
fn words_of(name: &str) -> Vec<&str> {
    if name.len() <= MAX_UNSPLIT || !name.is_ascii() {
        return vec![name];
    }
    let bytes = name.as_bytes();
    let mut start = 0;
    let mut words = Vec::new();
    for place in 1..bytes.len() {
        let before = bytes[place - 1];
        let here = bytes[place];
        let after = &bytes[place + 1..];
        let next_two = |test: fn(&u8) -> bool| after.len() >= 2 && after[..2].iter().all(test);
        let begins_a_word = match here {
            b'A'..=b'Z' => before.is_ascii_lowercase() || next_two(u8::is_ascii_lowercase),
            b'0'..=b'9' => {
                let follows_a_word =
                    place - start >= 4 && bytes[start..place].iter().all(u8::is_ascii_alphabetic);
                follows_a_word && after.first().is_some_and(u8::is_ascii_digit)
            }
            _ => {
                bytes[start..place].iter().all(u8::is_ascii_digit)
                    && next_two(u8::is_ascii_lowercase)
            }
        };
        if begins_a_word {
            words.push(&name[start..place]);
            start = place;
        }
    }
    words.push(&name[start..]);
    words
}

fn is_filler(word: &str) -> bool {
    const FILLERS: [&str; 67] = [
        "a", "about", "also", "am", "an", "and", "any", "are", "as", "at", "be", "been", "but",
        "by", "can", "could", "did", "do", "does", "for", "from", "had", "has", "have", "how", "i",
        "if", "in", "into", "is", "it", "its", "just", "me", "my", "of", "on", "or", "our",
        "should", "so", "some", "such", "than", "that", "the", "their", "them", "then", "there",
        "these", "they", "this", "to", "very", "was", "we", "were", "what", "when", "where",
        "which", "while", "why", "will", "with", "would",
    ];
    FILLERS.binary_search(&word).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_name_holds_its_marks() {
        let spellings: [&[&str]; 4] = [
            &[
                "rms norm",
                "rms_norm",
                "RMSNorm",
                "rmsnorm",
                "FusedAddRMSNormKernel",
            ],
            &["cp async", "cp.async.bulk", "cp_async", "CpAsync"],
            &["sm90", "sm_90", "SM90_TMA_LOAD", "Sm90Gemm"],
            &["warp specialized", "warp-specialization", "WarpSpecialized"],
        ];
        for group in spellings {
            for (phrase, text) in group.iter().map(|text| (group[0], text)) {
                let term_set = Vec::from_iter(terms(text).into_iter().map(|(term, _)| term));
                assert!(
                    Phrase::new(phrase)
                        .key_terms
                        .iter()
                        .all(|key_term| term_set.contains(key_term)),
                    "{phrase} in {term_set:?}"
                );
            }
        }
        assert_eq!(terms("rms. Norm, of").len(), 2);
    }
}
