//! Sources in the form in which a reader is shown them.

use hone_core::{Result, text};
use hone_knowledge::Library;
use hone_ledger::Source;

use super::copying;
use super::researcher::Researcher;

/// The most characters of a change's description that go before its code.
const MAX_DESCRIPTION: usize = 1500;

pub struct Passage {
    pub source: Source,
    pub text: String,
    /// Fingerprints of the source's code, by which a copy of it is recognized.
    pub marks: Vec<u32>,
}

/// Each has about `max_characters`. A source that can no longer be fetched is recorded as skipped.
pub async fn fetch(
    researcher: &Researcher,
    sources: &[Source],
    max_characters: usize,
) -> Result<Vec<Passage>> {
    let run = &researcher.run;
    let library = researcher.library()?;
    let mut passages = Vec::new();
    for source in sources {
        run.working(format!("reading {}", source.key));
        match passage(library, source, max_characters).await {
            Ok(mut passage) => {
                passage.text = run.redactor.source(&passage.text);
                passages.push(passage);
            }
            Err(error) => run.store.pass_over(source.id, &error.message)?,
        }
    }
    Ok(passages)
}

pub fn joined(passages: &[Passage]) -> String {
    text::join(passages.iter().map(|passage| &passage.text), "\n\n")
}

async fn passage(library: &Library, source: &Source, max_characters: usize) -> Result<Passage> {
    let entry = library.get(&source.key)?;
    let heading = format!("# Source {}\n{}", source.key, entry.title);
    let prose = entry.substance();
    if !source.code {
        return Ok(Passage {
            source: source.clone(),
            text: format!("{heading}\n\n{}", text::clip(&prose, max_characters)),
            marks: Vec::new(),
        });
    }
    let code = library.code(&entry).await?;
    let description = text::clip(&prose, MAX_DESCRIPTION.min(max_characters / 4));
    let excerpt = code.excerpt(&entry, max_characters);
    Ok(Passage {
        source: source.clone(),
        text: format!(
            "{heading}\n{description}\n({})\n````\n{}\n````",
            code.terms,
            excerpt.trim_end()
        ),
        marks: copying::marks(&code.text),
    })
}
