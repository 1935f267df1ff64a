//! Telling that a kernel holds a source's code. Single lines are often the same by chance, so runs
//! of them are compared.

use std::collections::{BTreeSet, HashSet};

use hone_core::Candidate;

/// So many lines in a row make one mark.
const RUN: usize = 4;
/// A shorter line, such as a brace, is passed over.
const MIN_LINE: usize = 12;
/// Fewer lines in common are an idiom.
const MIN_COPIED: usize = 6;
const MAX_MARKS: usize = 20_000;

/// One for each run of lines, whatever their spacing, in a file or on either side of a diff.
pub fn marks(code: &str) -> Vec<u32> {
    let bare =
        |line: &str| String::from_iter(line.trim_start_matches(['+', '-']).split_whitespace());
    let is_telling = |line: &String| {
        line.len() >= MIN_LINE
            && !["//", "*", "#include", "import", "@@"]
                .iter()
                .any(|start| line.starts_with(start))
    };
    let side = |other| {
        Vec::from_iter(
            code.lines()
                .filter(|line| !line.starts_with(other))
                .map(bare)
                .filter(is_telling),
        )
    };
    // FNV-1a, since marks are stored, and must not change with the compiler.
    let mark = |run: &[String]| {
        run.concat().bytes().fold(0x811c_9dc5_u32, |hash, byte| {
            (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
        })
    };
    let (after, before) = (side('-'), side('+'));
    let before = if code.contains("\n@@ ") {
        &before[..]
    } else {
        &[]
    };
    after
        .windows(RUN)
        .chain(before.windows(RUN))
        .map(mark)
        .take(MAX_MARKS)
        .collect()
}

/// Each of `kernel`'s files that has lines of `source` which are not `inherited`, with how many.
pub fn copied<'k>(
    kernel: &'k Candidate,
    source: &[u32],
    inherited: &[u32],
) -> Vec<(&'k str, usize)> {
    let mut source = HashSet::<&u32>::from_iter(source);
    inherited.iter().for_each(|mark| _ = source.remove(mark));
    let in_file = |(path, text): (&'k String, &String)| {
        let runs = marks(text)
            .into_iter()
            .enumerate()
            .filter(|(_, mark)| source.contains(mark));
        let lines = BTreeSet::from_iter(runs.flat_map(|(first, _)| first..first + RUN)).len();
        (lines >= MIN_COPIED).then_some((path.as_str(), lines))
    };
    kernel.files.iter().filter_map(in_file).collect()
}
