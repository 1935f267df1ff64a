//! Turning a reader's notes on sources into ideas for the plan.

use std::collections::HashSet;

use hone_core::{Result, text};
use hone_knowledge::{Entry, Kind, Library};
use hone_ledger::Source;

use crate::planning::plan::Direction;

pub const MAX_NOTE: usize = 600;
const MAX_EXPERIMENTS: usize = 3;

/// `source` with what a reader's `answer` says of it. If the reader was given only this source, the
/// answer need not name its key.
pub fn with_note(source: &Source, answer: &str, is_only_source: bool) -> Source {
    let line = match line_about(&source.key, answer) {
        Some(line) => line,
        None if is_only_source => likeliest_line(answer),
        None => "",
    };
    let idea = Direction::list(line)
        .pop()
        .map(|idea| idea.clipped())
        .filter(|idea| idea.gain > Some(1.0));
    let note = idea.as_ref().map_or(line, |idea| &idea.why);
    Source {
        note: Some(text::gist(note, MAX_NOTE)),
        gain: idea.as_ref().and_then(|idea| idea.gain),
        hypothesis: idea.map(|idea| idea.title),
        ..source.clone()
    }
}

/// The text after `key` on the first line that says something about it.
fn line_about<'a>(key: &str, answer: &'a str) -> Option<&'a str> {
    answer
        .lines()
        .filter_map(|line| Some(line.split_once(key)?.1))
        // `a/b#1` must not match a line about `a/b#12`.
        .filter(|rest| !rest.starts_with(char::is_alphanumeric))
        .map(|rest| rest.trim_start_matches([':', '`', '*', '>', ' ']))
        .find(|rest| !rest.is_empty())
}

/// The first line that predicts a gain, or else the first line.
fn likeliest_line(answer: &str) -> &str {
    let has_gain = |line: &&str| Direction::list(line).iter().any(|idea| idea.gain.is_some());
    let line = answer.lines().find(has_gain);
    // Some models copy the prompt's placeholder.
    line.unwrap_or(text::first_line(answer))
        .trim_start_matches("KEY:")
}

/// The readers' ideas, the most promising first. Each names its source, so that a round which
/// follows it credits that source.
pub fn ranked_ideas(sources: &[Source]) -> Vec<Direction> {
    let idea = |source: &Source| {
        let note = source.note.as_deref().unwrap_or_default();
        let why = format!("From {}: {note}", source.key);
        let title = source.hypothesis.as_ref()?;
        Some(Direction::new(title, source.gain?, &why))
    };
    let mut ideas: Vec<Direction> = sources.iter().filter_map(idea).collect();
    ideas.sort_by(|a, b| b.gain.unwrap_or(1.0).total_cmp(&a.gain.unwrap_or(1.0)));
    let mut seen = HashSet::new();
    ideas.retain(|idea| seen.insert(idea.title.to_lowercase()));
    ideas
}

/// The first experiments of the leading write-ups on which no reader has left a note, as when
/// `hone next` handed them over. They predict no gain, so they go last in the plan.
pub fn experiments(library: &Library, sources: &[Source]) -> Result<Vec<Direction>> {
    let is_unassessed = |source: &&Source| {
        source.read && source.note.is_none() && source.kind == Kind::Entry.to_string()
    };
    let mut directions = Vec::new();
    for source in sources.iter().filter(is_unassessed).take(MAX_EXPERIMENTS) {
        directions.extend(library.find(&source.key)?.as_ref().and_then(experiment));
    }
    Ok(directions)
}

fn experiment(write_up: &Entry) -> Option<Direction> {
    let (_, rest) = write_up.text.split_once("**First experiment.**")?;
    let paragraph = rest.split("\n\n").next()?;
    let words = text::join(paragraph.split_whitespace(), " ");
    Some(Direction {
        title: write_up.title.clone(),
        gain: None,
        why: format!("From {}: {words}", write_up.key),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn noted(key: &str, answer: &str, is_only_source: bool) -> Source {
        let source = Source {
            key: key.into(),
            ..Source::default()
        };
        with_note(&source, answer, is_only_source)
    }

    #[test]
    fn each_source_gets_the_line_that_names_it() {
        let answer =
            "a/b#12: Fuse (2x): one pass\n**a/b#1**: Widen (1.2x): fewer loads\nc: nothing";
        let source = noted("a/b#1", answer, false);
        assert_eq!(source.hypothesis.as_deref(), Some("Widen"));
        assert_eq!(source.note.as_deref(), Some("fewer loads"));
        assert_eq!(noted("c", answer, false).hypothesis, None);
        assert_eq!(noted("x/y#3", answer, false).hypothesis, None);
    }

    #[test]
    fn a_lone_source_need_not_be_named_and_a_loss_is_no_idea() {
        let idea = noted("a/b#1", "Well.\nKEY: Fuse (2x): one pass", true);
        assert_eq!(idea.hypothesis.as_deref(), Some("Fuse"));
        assert_eq!(noted("a/b#1", "Fuse (0.9x): no", true).hypothesis, None);
    }

    #[test]
    fn a_write_up_gives_its_first_experiment() {
        let write_up = Entry {
            key: "a/b#1".into(),
            title: "Prefetch".into(),
            text: "**Code.** k\n\n**First experiment.** Add a\nbuffer.\n\n## More".into(),
            ..Entry::default()
        };
        let direction = experiment(&write_up).unwrap();
        assert_eq!(direction.title, "Prefetch");
        assert_eq!(direction.why, "From a/b#1: Add a buffer.");
    }

    #[test]
    fn ideas_are_ranked_by_gain_and_each_is_kept_once() {
        let answers = ["Fuse (1.5x): a", "Widen (3x): b", "fuse (2x): c", "nothing"];
        let sources = answers.map(|answer| noted("x/y#1", answer, true));
        let expected = [
            Direction::new("Widen", 3.0, "From x/y#1: b"),
            Direction::new("fuse", 2.0, "From x/y#1: c"),
        ];
        assert_eq!(ranked_ideas(&sources), expected);
    }
}
