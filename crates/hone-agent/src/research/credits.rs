//! Which sources a submission owes an idea or code to, and whether their licences allow that.

use std::collections::BTreeMap;

use hone_core::{Candidate, Error, Result, text};
use hone_knowledge::{Entry, Key, Kind};
use hone_ledger::{Idea, Source};

use super::copying;
use super::researcher::Researcher;
use crate::tools::reply::ToolError;
use crate::tools::request::Submission;

const MAX_CITED: usize = 20;

/// What a kernel takes from one source.
enum Taken {
    Idea,
    /// The proposer says that it copied code, but no lines match.
    Adapted,
    /// The files that hold lines of the source, each with how many.
    Lines(Vec<(String, usize)>),
}

/// The credits of `kernel`, which was made from `parent`. A known key in `prose` counts as cited.
/// Copying from a source whose licence forbids it is the proposer's mistake.
pub async fn ideas_in(
    researcher: &Researcher,
    kernel: &Candidate,
    parent: &Candidate,
    submission: &Submission,
    prose: &str,
) -> Result<Vec<Idea>, ToolError> {
    let ledger = researcher.run.ledger();
    let mut credits = BTreeMap::new();
    for key in keys(&submission.sources) {
        let source = cite(researcher, key).await?;
        credits.insert(source.id, (source, Taken::Idea));
    }
    for key in keys(&submission.copied) {
        let source = cite(researcher, key).await?;
        credits.insert(source.id, (source, Taken::Adapted));
    }
    for key in Key::all_in(prose).take(MAX_CITED) {
        let key = key.to_string();
        if ledger.source(&key)?.is_some() || matches!(researcher.library()?.find(&key), Ok(Some(_)))
        {
            let source = cite(researcher, &key).await?;
            credits.entry(source.id).or_insert((source, Taken::Idea));
        }
    }

    // Code that the kernel inherits was not copied by this submission.
    let baseline = &researcher.run.task.baseline;
    let inherited_files = parent.files.values().chain(baseline.files.values());
    let inherited = Vec::from_iter(inherited_files.flat_map(|file| copying::marks(file)));
    for (key, marks) in ledger.marks()? {
        let files = copying::copied(kernel, &marks, &inherited);
        if !files.is_empty()
            && let Some(source) = ledger.source(&key)?
        {
            let lines = files.into_iter().map(|(path, lines)| (path.into(), lines));
            credits.insert(source.id, (source, Taken::Lines(lines.collect())));
        }
    }

    let mut ideas = Vec::new();
    for (source, taken) in credits.into_values() {
        if !source.may_copy && !matches!(taken, Taken::Idea) {
            return Err(ToolError::Mistake(may_not_copy(&source)));
        }
        ideas.push(idea(source.id, taken, kernel, parent));
    }
    Ok(ideas)
}

fn keys(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '\n'])
        .filter(|key| !key.is_empty())
        .take(MAX_CITED)
}

/// A cited source counts as read. One that the library does not know, such as a paper, has no known
/// licence.
async fn cite(researcher: &Researcher, key: &str) -> Result<Source> {
    let library = researcher.library()?;
    let entry = library.part(key).unwrap_or_else(|_| Entry {
        title: text::gist(key, 200),
        ..Entry::new(&Key::Page(text::gist(key, 500)), Kind::Page)
    });
    if let Some(known) = researcher.run.ledger().source(&entry.key)?
        && known.read
        && (known.code || !entry.kind.is_code())
    {
        return Ok(known);
    }
    let code = library.code(&entry).await.ok();
    researcher.mark_read(&entry, code.as_ref(), "")
}

fn may_not_copy(source: &Source) -> Error {
    let licence = source.licence.as_deref().unwrap_or("unknown");
    Error::input(format!(
        "this holds code from {}, whose licence is {licence}, so only its ideas may be taken",
        source.key
    ))
    .hint("write that part yourself, and cite it as a source")
}

fn idea(source: u32, taken: Taken, kernel: &Candidate, parent: &Candidate) -> Idea {
    let (files, delta) = match taken {
        Taken::Idea => (Vec::new(), None),
        Taken::Adapted => {
            let is_changed = |path: &&String| parent.files.get(*path) != kernel.files.get(*path);
            let changed = kernel.files.keys().filter(is_changed).cloned();
            let delta = "adapted: no run of lines is as in the source";
            (changed.collect(), Some(delta.into()))
        }
        Taken::Lines(files) => {
            let each = files.iter().map(|(path, lines)| {
                let total = kernel.files[path].lines().count();
                format!("{lines} of the {total} lines of {path}")
            });
            let delta = format!("{} are as in the source", text::join(each, " and "));
            let paths = files.into_iter().map(|(path, _)| path);
            (paths.collect(), Some(delta))
        }
    };
    Idea {
        source,
        files,
        delta,
    }
}
