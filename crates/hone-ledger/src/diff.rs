//! Differences between texts, as git shows them.

use std::collections::BTreeSet;

use hone_core::{Context, Files, Result};

/// A unified diff of each file that differs.
pub fn of(before: &Files, after: &Files) -> Result<String> {
    let paths = BTreeSet::from_iter(before.keys().chain(after.keys()));
    paths
        .into_iter()
        .map(|path| of_file(path, before.get(path), after.get(path)))
        .collect::<Result<String, git2::Error>>()
        .doing("comparing two versions")
}

fn of_file(path: &str, old: Option<&String>, new: Option<&String>) -> Result<String, git2::Error> {
    let [old_bytes, new_bytes] = [old, new].map(|text| text.map_or(&[][..], String::as_bytes));
    let name = Some(path.as_ref());
    let patch = git2::Patch::from_buffers(old_bytes, name, new_bytes, name, None)?.to_buf()?;
    let patch = String::from_utf8_lossy(&patch).into_owned();
    // libgit2 shows a new file as an empty one that has grown, which `git apply` would look for.
    if old.is_none()
        && let Some((_, hunk)) = patch.split_once("\n@@")
    {
        let heading = format!("diff --git a/{path} b/{path}\nnew file mode 100644");
        return Ok(format!("{heading}\n--- /dev/null\n+++ b/{path}\n@@{hunk}"));
    }
    Ok(patch)
}

/// Gives `edited`, whose lines end in `\n`, the line endings of the file `saved`.
///
/// A line that both have keeps its bytes, and a new one ends as the line before it does. A
/// byte-order mark stays, and so does the lack of a last line ending.
pub fn as_saved(saved: &str, edited: &str) -> Result<String> {
    let body = saved.trim_start_matches('\u{feff}');
    let old = lines_and_endings(body);
    let new = Vec::from_iter(edited.lines());
    let before: String = old.iter().flat_map(|(line, _)| [line, "\n"]).collect();
    let after: String = new.iter().flat_map(|line| [line, "\n"]).collect();
    let changed = changed_lines(&before, &after).doing("comparing two versions")?;

    let kept = old
        .iter()
        .enumerate()
        .filter(|(index, _)| !changed.removed.contains(index));
    let mut kept_endings = kept.map(|(_, (_, ending))| *ending);
    let mut ending = old
        .first()
        .map(|(_, ending)| *ending)
        .filter(|ending| !ending.is_empty())
        .unwrap_or("\n");
    let mut text = saved[..saved.len() - body.len()].to_owned();
    for (index, line) in new.iter().enumerate() {
        if !changed.added.contains(&index) {
            ending = kept_endings
                .next()
                .filter(|own| !own.is_empty())
                .unwrap_or(ending);
        }
        text += line;
        if index + 1 < new.len() || old.last().is_none_or(|(_, ending)| !ending.is_empty()) {
            text += ending;
        }
    }
    Ok(text)
}

fn lines_and_endings(mut rest: &str) -> Vec<(&str, &str)> {
    let mut lines = Vec::new();
    while !rest.is_empty() {
        let (line, after) = rest.split_at(rest.find(['\r', '\n']).unwrap_or(rest.len()));
        let (ending, after) = after.split_at(if after.starts_with("\r\n") {
            2
        } else {
            after.len().min(1)
        });
        lines.push((line, ending));
        rest = after;
    }
    lines
}

/// Lines, counted from 0.
#[derive(Default)]
struct ChangedLines {
    removed: BTreeSet<usize>,
    added: BTreeSet<usize>,
}

fn changed_lines(before: &str, after: &str) -> Result<ChangedLines, git2::Error> {
    let mut options = git2::DiffOptions::new();
    options.context_lines(0).force_text(true);
    let patch = git2::Patch::from_buffers(
        before.as_bytes(),
        None,
        after.as_bytes(),
        None,
        Some(&mut options),
    )?;
    let indices = |start: u32, count: u32| (start..start + count).map(|number| number as usize - 1);
    let mut changed = ChangedLines::default();
    for place in 0..patch.num_hunks() {
        let (hunk, _) = patch.hunk(place)?;
        changed
            .removed
            .extend(indices(hunk.old_start(), hunk.old_lines()));
        changed
            .added
            .extend(indices(hunk.new_start(), hunk.new_lines()));
    }
    Ok(changed)
}

#[cfg(test)]
mod tests {
    use super::as_saved;

    #[test]
    fn untouched_lines_keep_their_bytes() {
        let edited = as_saved(
            "\u{feff}a\r\nb\nc\r\nd\re",
            "top\na\nb\nnew\nc\nd\ne\nlast\n",
        )
        .unwrap();
        assert_eq!(edited, "\u{feff}top\r\na\r\nb\nnew\nc\r\nd\re\rlast");
        assert_eq!(as_saved("", "a\n").unwrap(), "a\n");
    }
}
