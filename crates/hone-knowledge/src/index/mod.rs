//! One part's index: making it when it is missing, and searching several as one.

mod question;
mod scoring;
mod snippet;

use std::collections::HashSet;
use std::path::Path;

use hone_core::{Context, Digest, Result, text};
use rayon::prelude::*;
use serde::Serialize;
use tantivy::collector::DocSetCollector;
use tantivy::directory::{Directory, MmapDirectory, RamDirectory};
use tantivy::query::TermQuery;
use tantivy::schema::{
    Field, IndexRecordOption, STORED, STRING, Schema, TextFieldIndexing, TextOptions, Value,
};
use tantivy::{DocAddress, Index, ReloadPolicy, Searcher, TantivyDocument, Term};

pub use self::question::{Facet, Filter, Question};
use self::scoring::Collection;
use crate::pack::Contents;
use crate::{Entry, Kind, words};

/// The fields, in the order in which [`schema`] adds them.
const TITLE: Field = Field::from_field_id(0);
const TEXT: Field = Field::from_field_id(1);
const NAMES: Field = Field::from_field_id(2);
const LABELS: Field = Field::from_field_id(3);
const WHOLE: Field = Field::from_field_id(4);

/// The label of what has been written, and not mined.
const PROSE: &str = "prose";

const WRITER_BYTES: usize = 256 << 20;
const BATCH: usize = 2048;

#[derive(Clone, Debug, Serialize)]
pub struct Hit {
    #[serde(flatten)]
    pub entry: Entry,
    pub snippet: String,
    pub score: f32,
}

pub struct Part(Searcher);

fn schema() -> Schema {
    // Terms are made by `words`, and handed over with spaces between them.
    let terms = TextFieldIndexing::default()
        .set_tokenizer("whitespace")
        .set_index_option(IndexRecordOption::WithFreqs);
    let mut schema = Schema::builder();
    for name in ["title", "text", "names"] {
        schema.add_text_field(
            name,
            TextOptions::default().set_indexing_options(terms.clone()),
        );
    }
    schema.add_text_field("labels", STRING);
    schema.add_bytes_field("whole", STORED);
    schema.build()
}

fn label(name: impl std::fmt::Display, value: &str) -> String {
    format!("{name}:{}", value.to_lowercase())
}

fn document(entry: &Entry) -> TantivyDocument {
    let terms = |text: &str| Vec::from_iter(words::terms(text).into_iter().map(|(term, _)| term));
    let title = terms(&format!(
        "{}\n{}",
        entry.title,
        entry.section.as_ref().map_or("", |(_, heading)| heading)
    ));
    let names = [
        &entry.paths,
        &entry.symbols,
        &entry.mechanisms,
        &entry.tags,
        &entry.architectures,
        &entry.dtypes,
    ];
    let named_too = names.into_iter().flatten().chain([&entry.key]);
    // A name counts once, however many paths share it.
    let names: HashSet<String> = named_too.flat_map(|name| terms(name)).collect();
    let mut document = TantivyDocument::new();
    document.add_text(TITLE, title.join(" "));
    document.add_text(TEXT, terms(&entry.text).join(" "));
    document.add_text(NAMES, text::join(names, " "));

    let kinds = [entry.kind]
        .into_iter()
        .chain((entry.kind == Kind::Entry).then_some(Kind::Pr));
    let repositories = entry
        .repository
        .iter()
        .flat_map(|name| [name.clone(), crate::catalog::own_name(name).into()]);
    [&entry.key]
        .into_iter()
        .chain(&entry.page)
        .for_each(|key| document.add_text(LABELS, label("key", key)));
    let labels = [
        (Facet::Kind, kinds.map(|kind| kind.to_string()).collect()),
        (Facet::Repository, repositories.collect()),
        (Facet::Topic, entry.topics.clone()),
        (Facet::Architecture, entry.architectures.clone()),
        (Facet::Dtype, entry.dtypes.clone()),
    ];
    for (name, values) in labels {
        values
            .iter()
            .for_each(|value| document.add_text(LABELS, label(name, value)));
    }
    if entry.kind <= Kind::Entry {
        document.add_text(LABELS, PROSE);
    }
    document.add_bytes(WHOLE, &serde_json::to_vec(entry).unwrap_or_default());
    document
}

impl Part {
    /// The index of the part called `name` as it is at `stamp`. `read` is called only if that is
    /// yet to be made.
    pub fn open(
        name: &str,
        stamp: u64,
        read: impl FnOnce() -> Result<Contents>,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        // Each edition of hone has indexes of its own, so that two can be used side by side.
        let edition = env!("HONE_KNOWLEDGE_EDITION");
        let versions = hone_fs::folders::cache().map(|cache| {
            cache
                .join("indexes")
                .join(Digest::of(&(edition, name)).as_str())
        });
        let kept = versions
            .as_ref()
            .map(|versions| versions.join(format!("{stamp:016x}")));
        if let Some(part) = kept.as_ref().and_then(|kept| Self::in_folder(kept).ok()) {
            return Ok(part);
        }
        let Contents {
            entries,
            warnings: more,
        } = read()?;
        warnings.extend(more);
        // Where the cache cannot be written, it is made anew each time.
        let on_disk = versions
            .zip(kept)
            .and_then(|(versions, kept)| Self::keep(&entries, &versions, &kept).ok());
        on_disk
            .map_or_else(|| Self::of(&write(RamDirectory::create(), &entries)?), Ok)
            .doing("indexing")
    }

    fn in_folder(folder: &Path) -> tantivy::Result<Self> {
        Self::of(&Index::open_in_dir(folder)?)
    }

    fn of(index: &Index) -> tantivy::Result<Self> {
        Ok(Self(
            index
                .reader_builder()
                .reload_policy(ReloadPolicy::Manual)
                .try_into()?
                .searcher(),
        ))
    }

    fn keep(entries: &[Entry], versions: &Path, kept: &Path) -> tantivy::Result<Self> {
        std::fs::create_dir_all(versions)?;
        let unfinished = tempfile::tempdir_in(versions)?;
        let part = Self::of(&write(MmapDirectory::open(unfinished.path())?, entries)?)?;
        // Whoever has an old version open keeps its files, and whoever is making one has a hidden
        // folder.
        let finished = std::fs::read_dir(versions)?.flatten();
        for old in
            finished.filter(|version| !version.file_name().as_encoded_bytes().starts_with(b"."))
        {
            let _ = std::fs::remove_dir_all(old.path());
        }
        // It fails if another process has just done the same.
        let _ = std::fs::rename(unfinished.path(), kept);
        Ok(part)
    }

    fn entry(&self, address: DocAddress) -> Result<Entry> {
        let document: TantivyDocument = self.0.doc(address).map_err(damaged)?;
        let whole = document.get_first(WHOLE).and_then(|value| value.as_bytes());
        serde_json::from_slice(whole.unwrap_or_default()).map_err(damaged)
    }

    /// Those with this key, or on this page.
    pub fn get(&self, key: &str) -> Result<Vec<Entry>> {
        let query = TermQuery::new(
            Term::from_field_text(LABELS, &label("key", key)),
            IndexRecordOption::Basic,
        );
        let mut found = Vec::from_iter(self.0.search(&query, &DocSetCollector).map_err(damaged)?);
        found.sort();
        found
            .into_iter()
            .map(|address| self.entry(address))
            .collect()
    }
}

fn damaged(error: impl std::fmt::Display) -> hone_core::Error {
    hone_core::Error::machine(format!("the search index cannot be read: {error}"))
        .hint("delete `indexes` in hone's cache (HONE_CACHE, or ~/.cache/hone); it is made anew")
}

/// On one thread, so that the same pages always give the same order among equals.
fn write(directory: impl Directory, entries: &[Entry]) -> tantivy::Result<Index> {
    let index = Index::create(directory, schema(), Default::default())?;
    let mut writer = index.writer_with_num_threads(1, WRITER_BYTES)?;
    writer.set_merge_policy(Box::new(tantivy::indexer::NoMergePolicy));
    for batch in entries.chunks(BATCH) {
        for document in batch.par_iter().map(document).collect::<Vec<_>>() {
            writer.add_document(document)?;
        }
    }
    writer.commit()?;
    writer.wait_merging_threads()?;
    Ok(index)
}

/// The best `limit` entries that `admits` lets through, one for each key.
pub fn search(
    parts: &[Part],
    question: &Question,
    limit: usize,
    admits: &dyn Fn(&Entry) -> bool,
) -> Result<Vec<Hit>> {
    let (collection, mut hits, mut seen) = (
        Collection::of(parts).map_err(damaged)?,
        Vec::new(),
        HashSet::new(),
    );
    for (number, score) in collection.ranking(question).map_err(damaged)? {
        if hits.len() == limit {
            break;
        }
        let (part, address) = collection.address(number);
        let entry = part.entry(address)?;
        if admits(&entry) && seen.insert(entry.key.to_lowercase()) {
            hits.push(Hit {
                snippet: String::new(),
                entry,
                score,
            });
        }
    }
    Ok(hits)
}
