//! What each attempt owes to which source, and whether the result may be shipped.

use std::collections::{BTreeMap, HashMap};

use hone_core::{Candidate, Error, Result, text};
use hone_knowledge::{Entry, Key, Kind};
use hone_ledger::{Idea, Source};

use super::copying;
use crate::Session;

const MAX_CITED: usize = 20;

/// What a proposer says of where a kernel comes from.
#[derive(Default)]
pub struct Credits {
    /// Keys, with spaces or commas between them.
    pub sources: String,
    pub copied: String,
    /// The hypothesis and the direction. A key in them counts if it is known.
    pub words: String,
}

fn keys(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '\n'])
        .filter(|key| !key.is_empty())
        .take(MAX_CITED)
}

impl Session<'_> {
    /// The inner error is the proposer's: it has copied what may not be.
    pub(crate) async fn ideas_in(
        &self,
        kernel: &Candidate,
        parent: &Candidate,
        credits: &Credits,
    ) -> Result<Result<Vec<Idea>>> {
        let (ledger, mut cited) = (self.run.ledger(), BTreeMap::new());
        let declared = keys(&credits.copied).map(|key| (key, true));
        for (key, is_copied) in keys(&credits.sources)
            .map(|key| (key, false))
            .chain(declared)
        {
            let source = self.cited(key).await?;
            cited.insert(source.id, (source, is_copied));
        }
        for key in Key::all_in(&credits.words)
            .take(MAX_CITED)
            .map(|key| key.to_string())
        {
            if ledger.source(&key)?.is_some()
                || self
                    .shelf()?
                    .library
                    .find(&key)
                    .is_ok_and(|found| found.is_some())
            {
                let source = self.cited(&key).await?;
                cited.entry(source.id).or_insert((source, false));
            }
        }
        let inherited = [parent, &self.task.baseline]
            .into_iter()
            .flat_map(|kernel| kernel.files.values());
        let (inherited, mut found) = (
            Vec::from_iter(inherited.flat_map(|file| copying::marks(file))),
            HashMap::new(),
        );
        for (key, marks) in ledger.marks()? {
            let files = copying::copied(kernel, &marks, &inherited);
            if let Some(source) = ledger.source(&key)?.filter(|_| !files.is_empty()) {
                found.insert(source.id, files);
                cited.insert(source.id, (source, true));
            }
        }
        if let Some((source, _)) = cited
            .values()
            .find(|(source, is_copied)| *is_copied && !source.may_copy)
        {
            let licence = source.licence.as_deref().unwrap_or("unknown");
            let refusal = Error::input(format!(
                "this holds code from {}, whose licence is {licence}, so only its ideas may be \
                 taken",
                source.key
            ));
            return Ok(Err(
                refusal.hint("write that part yourself, and cite it as a source")
            ));
        }
        let changed = kernel
            .files
            .iter()
            .filter(|(path, text)| parent.files.get(*path) != Some(text));
        let idea = |(source, is_copied): (Source, bool)| {
            let (files, delta) = match found.get(&source.id) {
                Some(files) => {
                    let each = files.iter().map(|(path, lines)| {
                        format!(
                            "{lines} of the {} lines of {path}",
                            kernel.files[*path].lines().count()
                        )
                    });
                    (
                        files.iter().map(|(path, _)| (*path).into()).collect(),
                        Some(format!(
                            "{} are as in the source",
                            text::join(each, " and ")
                        )),
                    )
                }
                None if is_copied => (
                    changed.clone().map(|(path, _)| path.clone()).collect(),
                    Some("adapted: no run of lines is as in the source".into()),
                ),
                None => Default::default(),
            };
            Idea {
                source: source.id,
                files,
                delta,
            }
        };
        Ok(Ok(cited.into_values().map(idea).collect()))
    }

    /// Whoever cites a source has read it. One that the library does not know, such as a paper, has
    /// no known licence.
    async fn cited(&self, key: &str) -> Result<Source> {
        let library = &self.shelf()?.library;
        let unknown = |_| Entry {
            title: text::gist(key, 200),
            ..Entry::new(&Key::Page(text::gist(key, 500)), Kind::Page)
        };
        let entry = library.get(key).unwrap_or_else(unknown);
        if let Some(known) = self
            .run
            .ledger()
            .source(&entry.key)?
            .filter(|known| known.read)
        {
            return Ok(known);
        }
        let code = library.code(&entry).await.ok();
        let source = self.row_of(&entry, code.as_ref())?;
        self.run.mark_read(
            &source,
            &copying::marks(code.as_ref().map_or(&entry.text, |code| &code.text)),
        )?;
        Ok(source)
    }
}
