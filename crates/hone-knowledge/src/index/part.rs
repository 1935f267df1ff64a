//! The index of one part of the library, which is built when it is missing from the cache.

use std::path::Path;

use hone_core::{Context, Digest, Result};
use rayon::prelude::*;
use tantivy::collector::DocSetCollector;
use tantivy::directory::{Directory, MmapDirectory, RamDirectory};
use tantivy::query::TermQuery;
use tantivy::schema::{IndexRecordOption, Value};
use tantivy::{DocAddress, Index, ReloadPolicy, Searcher, TantivyDocument, Term};

use super::schema::{LABELS, WHOLE, documents, label, schema};
use crate::Entry;
use crate::pack::Contents;

const WRITER_BYTES: usize = 256 << 20;
const BATCH: usize = 2048;

pub struct Part(pub(super) Searcher);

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
        let digest = Digest::of(&(edition, name));
        let versions =
            hone_fs::folders::cache().map(|cache| cache.join("indexes").join(digest.as_str()));
        let version = format!("{stamp:016x}");
        if let Some(versions) = &versions
            && let Ok(part) = Self::in_folder(&versions.join(&version))
        {
            return Ok(part);
        }
        let contents = read()?;
        warnings.extend(contents.warnings);
        if let Some(versions) = &versions
            && let Ok(part) = Self::build_on_disk(&contents.entries, versions, &version)
        {
            return Ok(part);
        }
        // Where the cache cannot be written, the index is built in memory each time.
        let index = write(RamDirectory::create(), &contents.entries).doing("indexing")?;
        Self::of(&index).doing("indexing")
    }

    fn in_folder(folder: &Path) -> tantivy::Result<Self> {
        Self::of(&Index::open_in_dir(folder)?)
    }

    fn of(index: &Index) -> tantivy::Result<Self> {
        let builder = index.reader_builder().reload_policy(ReloadPolicy::Manual);
        Ok(Self(builder.try_into()?.searcher()))
    }

    /// Builds the index as `versions/version`, and removes the older versions.
    fn build_on_disk(entries: &[Entry], versions: &Path, version: &str) -> tantivy::Result<Self> {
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
        let _ = std::fs::rename(unfinished.path(), versions.join(version));
        Ok(part)
    }

    pub(super) fn entry(&self, address: DocAddress) -> Result<Entry> {
        let document: TantivyDocument = self.0.doc(address).map_err(damaged)?;
        let whole = document.get_first(WHOLE).and_then(|value| value.as_bytes());
        serde_json::from_slice(whole.unwrap_or_default()).map_err(damaged)
    }

    /// The entries with this key, or on this page.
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

pub(super) fn damaged(error: impl std::fmt::Display) -> hone_core::Error {
    hone_core::Error::machine(format!("the search index cannot be read: {error}"))
        .hint("delete `indexes` in hone's cache (HONE_CACHE, or ~/.cache/hone); it is made anew")
}

/// On one thread, so that the same pages always give the same order among equals.
fn write(directory: impl Directory, entries: &[Entry]) -> tantivy::Result<Index> {
    let index = Index::create(directory, schema(), Default::default())?;
    let mut writer = index.writer_with_num_threads(1, WRITER_BYTES)?;
    writer.set_merge_policy(Box::new(tantivy::indexer::NoMergePolicy));
    for batch in entries.chunks(BATCH) {
        for document in batch
            .par_iter()
            .flat_map_iter(documents)
            .collect::<Vec<_>>()
        {
            writer.add_document(document)?;
        }
    }
    writer.commit()?;
    writer.wait_merging_threads()?;
    Ok(index)
}
