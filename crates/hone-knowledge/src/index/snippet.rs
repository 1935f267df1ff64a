//! The passage of an entry that best answers a question.

use hone_core::text;

use super::Question;
use super::question::Notion;
use crate::Entry;

const MAX_CHARACTERS: usize = 280;

impl Question<'_> {
    pub fn snippet(&self, entry: &Entry) -> String {
        // A line's end ends a sentence only where it ends a row, a heading, an item or a paragraph.
        let unbolded = entry.substance().replace("\n**", "\n\n").replace("**", "");
        let flowing = ["\n|", "\n#", "\n-", "\n*", "\n\n"]
            .iter()
            .fold(unbolded, |text, end| text.replace(end, "\u{1}"));
        let sentences = flowing
            .split('\u{1}')
            .flat_map(|part| part.split_inclusive(". "));
        let sentences =
            Vec::from_iter(sentences.filter(|sentence| sentence.contains(char::is_alphanumeric)));
        // Making terms of every sentence would take longer than the search. A stem begins its word,
        // but for a last `y`.
        let letters = Vec::from_iter(sentences.iter().map(|sentence| {
            String::from_iter(
                sentence
                    .bytes()
                    .filter(u8::is_ascii_alphanumeric)
                    .map(|letter| char::from(letter.to_ascii_lowercase())),
            )
        }));
        let holds = |letters: &str, marks: &[String]| {
            marks
                .iter()
                .all(|mark| mark.len() > 2 && letters.contains(mark.trim_end_matches('i')))
        };
        let (whole, mut worths) = (letters.concat(), vec![0; sentences.len()]);
        for Notion { weight, ways } in &self.notions {
            let ways = Vec::from_iter(ways.iter().filter(|(marks, _)| holds(&whole, marks)));
            let said = worths
                .iter_mut()
                .zip(&letters)
                .filter(|(_, letters)| ways.iter().any(|(marks, _)| holds(letters, marks)));
            said.for_each(|(worth, _)| *worth += (100.0 * weight) as u32);
        }
        let best = (0..sentences.len())
            .rev()
            .max_by_key(|place| worths[*place])
            .unwrap_or(0);
        let words = sentences[best..]
            .iter()
            .flat_map(|sentence| sentence.split_whitespace());
        let words = words
            .map(|word| word.trim_matches('#'))
            .filter(|word| !word.is_empty());
        text::clip(
            &text::join(words.take(MAX_CHARACTERS / 2), " "),
            MAX_CHARACTERS,
        )
        .into_owned()
    }
}
