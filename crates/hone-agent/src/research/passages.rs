//! Sources in the form in which a reader is shown them.

use std::collections::HashSet;

use hone_core::{Error, Result, text};
use hone_knowledge::Kind;
use hone_knowledge::hunks::Hunks;
use hone_ledger::Source;

use super::history::History;
use super::researcher::Researcher;
use super::{copying, focus};

/// The most characters that go before a source's code: of a write-up, and of any other description.
const MAX_WRITE_UP: usize = 2500;
const MAX_DESCRIPTION: usize = 1000;

pub struct Passage {
    /// If only a part is shown, its title begins by saying so.
    pub source: Source,
    pub text: String,
    /// Fingerprints of all the source's code, by which a copy of it is recognized, and of the hunks
    /// that are shown.
    pub marks: Vec<u32>,
}

/// Makes the passages of one bout of research.
pub struct Passages<'r> {
    researcher: &'r Researcher,
    history: History,
    words: String,
}

impl<'r> Passages<'r> {
    pub fn new(researcher: &'r Researcher) -> Result<Self> {
        Ok(Self {
            history: History::of(&researcher.run)?,
            words: focus::of(researcher)?.words(),
            researcher,
        })
    }

    /// It has about `max_characters` at most. A source that cannot be shown is recorded as skipped.
    pub async fn fetch(&self, source: &Source, max_characters: usize) -> Result<Option<Passage>> {
        let run = &self.researcher.run;
        run.working(format!("reading {}", source.key));
        match self.passage(source, max_characters).await {
            Ok(mut passage) => {
                passage.text = run.redactor.source(&passage.text);
                Ok(Some(passage))
            }
            Err(error) => {
                run.store.pass_over(source.id, &error.message)?;
                Ok(None)
            }
        }
    }

    async fn passage(&self, source: &Source, max_characters: usize) -> Result<Passage> {
        let library = self.researcher.library()?;
        let key = &source.key;
        let entry = library.part(key)?;
        let prose = entry.substance();
        let mut text = format!("# Source {key}\n{}\n", entry.title);
        let mut marks = Vec::new();
        let selection;
        if source.code {
            let code = library.code(&entry).await?;
            let limit = match entry.kind {
                Kind::Entry => MAX_WRITE_UP,
                _ => MAX_DESCRIPTION,
            };
            let description = text::clip(&prose, limit.min(max_characters / 3));
            let room = max_characters.saturating_sub(description.len());
            let seen = self.history.hunks_shown(key);
            selection = Hunks::of(&entry, &code.text).select(&self.words, &seen, room);
            let hunks = selection.text.trim_end();
            text += &format!("{description}\n({})\n````\n{hunks}\n````", code.terms);
            marks = [copying::marks(&code.text), selection.shown.clone()].concat();
        } else {
            let paragraphs = Hunks::of(&entry, &prose);
            selection = paragraphs.select(&self.words, &HashSet::new(), max_characters);
            text += &format!("\n{}", selection.text.trim_end());
        }
        if selection.shown.is_empty() {
            return Err(Error::input("no hunk of it is short enough to show"));
        }

        let mut source = source.clone();
        if let Some(left_out) = &selection.left_out {
            let flag = if source.code { " --diff" } else { "" };
            let command = format!("hone knowledge show {}{flag}", text::quoted(key));
            text += &format!("\nLeft out: {left_out}. `{command}` has them all.");
            let shown = selection.shown.len();
            source.title = format!("[{shown} of {} hunks] {}", selection.total, source.title);
        }
        Ok(Passage {
            source,
            text,
            marks,
        })
    }
}

pub fn joined(passages: &[Passage]) -> String {
    text::join(passages.iter().map(|passage| &passage.text), "\n\n")
}
