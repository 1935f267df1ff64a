//! Choosing the hunks of a source that matter, where the whole is too long for its reader.

mod split;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use hone_core::text;

use self::split::Hunk;
use crate::mine::{FileChange, kind_of_file};
use crate::{Entry, Kind, licence, relevance};

/// A hunk matters if it scores at least this share of what the best one does.
const MIN_SHARE: f32 = 0.15;
/// How many files are named among what was left out.
const MAX_NAMED: usize = 3;
const IMPORTS: [&str; 3] = ["import ", "from ", "#include"];

/// A diff, a file or a page, in the order of its text.
pub struct Hunks<'e> {
    entry: &'e Entry,
    hunks: Vec<Hunk>,
}

pub struct Selection {
    pub text: String,
    /// The fingerprints of the hunks in `text`.
    pub shown: Vec<u32>,
    pub total: usize,
    /// As in "12 of its 19 hunks: 7 in a.py, 5 in b.py", unless all are shown.
    pub left_out: Option<String>,
}

impl<'e> Hunks<'e> {
    /// `text` is the entry's code, or a page's own text.
    pub fn of(entry: &'e Entry, text: &str) -> Self {
        let mut files = Vec::new();
        if is_change(entry.kind) {
            files = FileChange::all_in(text);
        }
        let hunks = if !files.is_empty() {
            split::diff(&files)
        } else if entry.kind.is_code() {
            split::file(licence::after_header(text))
        } else {
            split::file(text)
        };
        Self { entry, hunks }
    }

    /// The fingerprints of those that `shown` holds in full.
    pub fn within(&self, shown: &str) -> Vec<u32> {
        let whole = self.hunks.iter();
        let whole = whole.filter(|hunk| shown.contains(hunk.text.trim()));
        whole.map(Hunk::fingerprint).collect()
    }

    /// All of them if they fit in `limit` bytes, and none has been `seen`. Otherwise, the unseen
    /// ones that bear most on the entry and on `words`.
    pub fn select(&self, words: &str, seen: &HashSet<u32>, limit: usize) -> Selection {
        let fingerprints = Vec::from_iter(self.hunks.iter().map(Hunk::fingerprint));
        let is_new = |index: &usize| !seen.contains(&fingerprints[*index]);
        let mut chosen = Vec::from_iter(0..self.hunks.len());
        if !chosen.iter().all(is_new) || self.text_of(&chosen).len() > limit {
            chosen.clear();
            let mut room = limit;
            for index in self.ranked(words).into_iter().filter(is_new) {
                if let Some(rest) = room.checked_sub(self.text_of(&[index]).len()) {
                    chosen.push(index);
                    room = rest;
                }
            }
            chosen.sort_unstable();
        }
        Selection {
            text: self.text_of(&chosen),
            shown: chosen.iter().map(|index| fingerprints[*index]).collect(),
            total: self.hunks.len(),
            left_out: self.left_out(&chosen),
        }
    }

    /// The indices of those that matter, the most relevant first.
    fn ranked(&self, words: &str) -> Vec<usize> {
        let Entry {
            title,
            text,
            symbols,
            mechanisms,
            ..
        } = self.entry;
        let symbols = symbols.join(", ");
        let mechanisms = mechanisms.join(", ");
        let mut wanted = vec![(words, 1.5)];
        let kind = self.entry.kind;
        if kind.is_code() {
            wanted.extend([(&*symbols, 3.0), (title, 2.0), (&mechanisms, 1.5)]);
        }
        // A change's description says what to look for in it. The text of a page or a file comes
        // from the source, and would only match itself.
        if is_change(kind) {
            wanted.push((text, 1.0));
        }
        let texts = Vec::from_iter(self.hunks.iter().map(telling_lines));
        let mut scores = relevance::scores(&texts, &wanted);
        for (score, hunk) in scores.iter_mut().zip(&self.hunks) {
            *score *= self.weight_of(hunk);
        }
        let least = MIN_SHARE * scores.iter().copied().fold(0.0, f32::max);
        let mut ranked = Vec::from_iter((0..scores.len()).filter(|index| scores[*index] >= least));
        ranked.sort_by(|a, b| scores[*b].total_cmp(&scores[*a]));
        ranked
    }

    /// A kernel's lines come before its host code's, and those before tests and documents.
    fn weight_of(&self, hunk: &Hunk) -> f32 {
        let of_file = match &hunk.path {
            Some(path) if kind_of_file(path) != Some(Kind::KernelFile) => 0.05,
            Some(path) if !self.entry.paths.contains(path) => 0.6,
            _ => 1.0,
        };
        if FileChange::new("", &hunk.text).has_device_code {
            1.5 * of_file
        } else {
            of_file
        }
    }

    /// Each file is named once, and `…` marks a gap.
    fn text_of(&self, chosen: &[usize]) -> String {
        let mut text = String::new();
        let mut path = None;
        let mut next = 0;
        for &index in chosen {
            let hunk = &self.hunks[index];
            if let Some(own) = hunk.path.as_ref().filter(|own| path != Some(*own)) {
                text += &format!("+++ {own}\n");
                path = Some(own);
            }
            if index != next && !hunk.text.starts_with("@@") {
                text += "…\n";
            }
            text += &hunk.text;
            next = index + 1;
        }
        text
    }

    fn left_out(&self, chosen: &[usize]) -> Option<String> {
        let total = self.hunks.len();
        if chosen.len() == total {
            return None;
        }
        let omitted = (0..total).filter(|index| chosen.binary_search(index).is_err());
        let paths = Vec::from_iter(omitted.filter_map(|index| self.hunks[index].path.as_ref()));
        let mut files = Vec::from_iter(paths.chunk_by(|a, b| a == b));
        files.sort_by_key(|hunks| std::cmp::Reverse(hunks.len()));
        let mut summary = format!("{} of its {total} hunks", total - chosen.len());
        if !files.is_empty() {
            let named = files.iter().take(MAX_NAMED);
            let named = named.map(|hunks| format!("{} in {}", hunks.len(), hunks[0]));
            summary += &format!(": {}", text::join(named, ", "));
        }
        if files.len() > MAX_NAMED {
            let others = text::count(files.len() - MAX_NAMED, "other file");
            summary += &format!(", and the rest in {others}");
        }
        Some(summary)
    }
}

fn is_change(kind: Kind) -> bool {
    kind.is_code() && !Kind::FILES.contains(&kind)
}

/// The lines by which a hunk is judged. Imports name everything and do nothing, and a diff's
/// context is not what it changed.
fn telling_lines(hunk: &Hunk) -> String {
    let is_telling = |line: &&str| {
        let is_context = hunk.path.is_some() && line.starts_with(' ');
        let code = hunk.bare(line);
        !is_context && !IMPORTS.iter().any(|start| code.starts_with(start))
    };
    text::join(hunk.text.lines().filter(is_telling), "\n")
}
