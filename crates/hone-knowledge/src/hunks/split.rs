//! Cutting a source into hunks, each of which is shown whole or not at all.

use hone_core::Digest;

use crate::mine::FileChange;

/// A diff's hunk stays whole up to this many bytes. A longer one is usually a new file.
const MAX_WHOLE: usize = 4000;
/// A file, or a longer hunk, is cut into pieces of at most this many.
const MAX_PIECE: usize = 2000;

pub struct Hunk {
    /// The file that it changes, if it is of a diff.
    pub path: Option<String>,
    pub text: String,
}

impl Hunk {
    /// Identifies it by its text. These are stored.
    pub fn fingerprint(&self) -> u32 {
        let digest = Digest::of(&self.text);
        u32::from_str_radix(&digest.as_str()[..8], 16).expect("a digest is hexadecimal")
    }

    /// A line without a diff's `+`, `-` or space.
    pub fn bare<'t>(&self, line: &'t str) -> &'t str {
        bare(line, self.path.is_some())
    }
}

fn bare(line: &str, is_diff: bool) -> &str {
    let unmarked = line.strip_prefix(['+', '-', ' ']).filter(|_| is_diff);
    unmarked.unwrap_or(line)
}

pub fn diff(files: &[FileChange]) -> Vec<Hunk> {
    let mut hunks = Vec::new();
    for file in files {
        let starts = file.patch.match_indices("\n@@").map(|(end, _)| end + 1);
        let starts = Vec::from_iter(starts.chain([file.patch.len()]));
        for bounds in starts.windows(2) {
            let whole = &file.patch[bounds[0]..bounds[1]];
            let limit = if whole.len() <= MAX_WHOLE {
                MAX_WHOLE
            } else {
                MAX_PIECE
            };
            hunks.extend(pieces(whole, limit, true).into_iter().map(|text| Hunk {
                path: Some(file.path.clone()),
                text,
            }));
        }
    }
    hunks
}

pub fn file(text: &str) -> Vec<Hunk> {
    let pieces = pieces(text, MAX_PIECE, false).into_iter();
    pieces.map(|text| Hunk { path: None, text }).collect()
}

/// Halves `text` until each piece is within `limit` or is one line.
fn pieces(text: &str, limit: usize, is_diff: bool) -> Vec<String> {
    let lines = Vec::from_iter(text.split_inclusive('\n'));
    let mut pieces = Vec::new();
    let mut waiting = vec![&lines[..]];
    while let Some(lines) = waiting.pop() {
        let length: usize = lines.iter().map(|line| line.len()).sum();
        match best_cut(lines, is_diff).filter(|_| length > limit) {
            Some(cut) => waiting.extend([&lines[cut..], &lines[..cut]]),
            None => pieces.push(lines.concat()),
        }
    }
    pieces.retain(|piece| !piece.trim().is_empty());
    pieces
}

/// The least indented line that follows a blank one, so that a function is cut only if it is too
/// long by itself. Of equals, the nearest to the middle.
fn best_cut(lines: &[&str], is_diff: bool) -> Option<usize> {
    let is_blank = |index: usize| bare(lines[index], is_diff).trim().is_empty();
    (1..lines.len()).min_by_key(|&index| {
        let line = bare(lines[index], is_diff);
        let begins_paragraph = is_blank(index - 1) && !is_blank(index);
        let indent = line.len() - line.trim_start().len();
        let depth = if begins_paragraph { indent } else { usize::MAX };
        (depth, index.abs_diff(lines.len() / 2))
    })
}
