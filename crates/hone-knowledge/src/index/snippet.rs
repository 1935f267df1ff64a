//! The passage of an entry that best answers a query.

use hone_core::text;

use super::Query;
use super::query::Concept;

const MAX_CHARACTERS: usize = 280;

impl Query<'_> {
    pub fn snippet(&self, passage: &str) -> String {
        // A line's end ends a sentence only where it ends a row, a heading, an item or a paragraph.
        let unbolded = passage.replace("\n**", "\n\n").replace("**", "");
        let flowing = ["\n|", "\n#", "\n-", "\n*", "\n\n"]
            .iter()
            .fold(unbolded, |text, end| text.replace(end, "\u{1}"));
        let sentences = flowing
            .split('\u{1}')
            .flat_map(|part| part.split_inclusive(". "));
        let sentences =
            Vec::from_iter(sentences.filter(|sentence| sentence.contains(char::is_alphanumeric)));
        let worths = self.worths(&sentences);
        let best = (0..sentences.len())
            .rev()
            .max_by(|a, b| worths[*a].total_cmp(&worths[*b]))
            .unwrap_or(0);
        let words = sentences[best..]
            .iter()
            .flat_map(|sentence| sentence.split_whitespace());
        let words = words
            .map(|word| word.trim_matches('#'))
            .skip_while(|word| ["|", "-"].contains(word))
            .filter(|word| !word.is_empty());
        let passage = text::join(words.take(MAX_CHARACTERS / 2), " ");
        text::clip(&passage, MAX_CHARACTERS).into_owned()
    }

    /// How well each of a few texts answers the query. A word that most of them have counts little.
    pub fn worths(&self, texts: &[&str]) -> Vec<f32> {
        // Making terms of every text would take longer than the search. A stem begins its word, but
        // for a last `y`.
        let letters = Vec::from_iter(texts.iter().copied().map(letters_and_digits));
        let holds = |letters: &str, key_terms: &[String]| {
            key_terms.iter().all(|key_term| {
                key_term.len() > 2 && letters.contains(key_term.trim_end_matches('i'))
            })
        };
        let whole = letters.concat();
        let mut worths = vec![0.0; texts.len()];
        for Concept { weight, spellings } in &self.concepts {
            let spellings = Vec::from_iter(
                spellings
                    .iter()
                    .filter(|(key_terms, _)| holds(&whole, key_terms)),
            );
            let is_in = |place: &usize| spellings.iter().any(|(it, _)| holds(&letters[*place], it));
            let places = Vec::from_iter((0..texts.len()).filter(is_in));
            for place in &places {
                worths[*place] += weight * (texts.len() as f32 / places.len() as f32).ln_1p();
            }
        }
        worths
    }
}

fn letters_and_digits(sentence: &str) -> String {
    let kept = sentence.chars().filter(char::is_ascii_alphanumeric);
    kept.map(|letter| letter.to_ascii_lowercase()).collect()
}
