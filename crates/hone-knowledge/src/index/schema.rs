//! The fields of an index, and how an entry fills them.

use std::collections::HashSet;

use hone_core::text;
use strum::VariantArray;
use tantivy::TantivyDocument;
use tantivy::schema::{
    Field, IndexRecordOption, STORED, STRING, Schema, TextFieldIndexing, TextOptions,
};

use super::standing::Standing;
use crate::pack::blocks;
use crate::{Entry, Kind, words};

/// The fields, in the order in which [`schema`] adds them.
pub const TITLE: Field = Field::from_field_id(0);
pub const TEXT: Field = Field::from_field_id(1);
pub const NAMES: Field = Field::from_field_id(2);
pub const LABELS: Field = Field::from_field_id(3);
pub const WHOLE: Field = Field::from_field_id(4);

/// The label of a part of a written page. Passages follow their page in the index.
pub const PASSAGE: &str = "passage";

/// What entries are filtered by.
#[derive(Clone, Copy, Debug, strum::Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Facet {
    Topic,
    Repository,
    Architecture,
    Dtype,
    Kind,
}

impl Facet {
    pub const ALL: &[Self] = Self::VARIANTS;
}

pub fn schema() -> Schema {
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

pub fn label(name: impl std::fmt::Display, value: &str) -> String {
    format!("{name}:{}", value.to_lowercase())
}

/// An entry's document, and after it those of its passages.
pub fn documents(entry: &Entry) -> Vec<TantivyDocument> {
    let mut documents = vec![document(entry)];
    if entry.kind.is_code() {
        return documents;
    }
    let passages = blocks::passages(&entry.text);
    if passages.len() == 1 {
        return documents;
    }
    for (heading, text) in passages {
        let mut document = TantivyDocument::new();
        document.add_text(TITLE, terms(heading).join(" "));
        document.add_text(NAMES, terms(&entry.title).join(" "));
        document.add_text(TEXT, terms(&without_keys(text)).join(" "));
        document.add_text(LABELS, PASSAGE);
        let stored = serde_json::json!({
            "section": Some(heading).filter(|heading| !heading.is_empty()),
            "text": text,
        });
        document.add_bytes(WHOLE, stored.to_string().as_bytes());
        documents.push(document);
    }
    documents
}

fn terms(text: &str) -> Vec<String> {
    let terms = words::terms(text).into_iter();
    terms.map(|(term, _)| term).collect()
}

/// The words of a link's key, such as `<references/manuals/sm90.md>`, are not the page's own.
fn without_keys(text: &str) -> String {
    let is_key = |word: &&str| word.starts_with('<') && word.contains('/');
    let words = text.split_inclusive([' ', '\n']);
    words.filter(|word| !is_key(word)).collect()
}

fn document(entry: &Entry) -> TantivyDocument {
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
    document.add_text(TITLE, terms(&entry.title).join(" "));
    document.add_text(TEXT, terms(&without_keys(&entry.text)).join(" "));
    document.add_text(NAMES, text::join(names, " "));

    let mut kinds = vec![entry.kind.to_string()];
    // A written entry is about a change, so a filter for changes finds it too.
    if entry.kind == Kind::Entry {
        kinds.push(Kind::Pr.to_string());
    }
    let repositories = entry
        .repository
        .iter()
        .flat_map(|name| [name.clone(), crate::catalog::own_name(name).into()]);
    for key in std::iter::once(&entry.key).chain(&entry.page) {
        document.add_text(LABELS, label("key", key));
    }
    let labels = [
        (Facet::Kind, kinds),
        (Facet::Repository, repositories.collect()),
        (Facet::Topic, entry.topics.clone()),
        (Facet::Architecture, entry.architectures.clone()),
        (Facet::Dtype, entry.dtypes.clone()),
    ];
    for (name, values) in labels {
        for value in values {
            document.add_text(LABELS, label(name, &value));
        }
    }
    document.add_text(LABELS, Standing::of(entry).label());
    document.add_bytes(WHOLE, &serde_json::to_vec(entry).unwrap_or_default());
    document
}
