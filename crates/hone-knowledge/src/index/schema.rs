//! The fields of an index, and how an entry fills them.

use std::collections::HashSet;

use hone_core::text;
use strum::VariantArray;
use tantivy::TantivyDocument;
use tantivy::schema::{
    Field, IndexRecordOption, STORED, STRING, Schema, TextFieldIndexing, TextOptions,
};

use crate::{Entry, Kind, words};

/// The fields, in the order in which [`schema`] adds them.
pub const TITLE: Field = Field::from_field_id(0);
pub const TEXT: Field = Field::from_field_id(1);
pub const NAMES: Field = Field::from_field_id(2);
pub const LABELS: Field = Field::from_field_id(3);
pub const WHOLE: Field = Field::from_field_id(4);

/// The label of entries that a person wrote, as opposed to mined ones.
pub const PROSE: &str = "prose";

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

pub fn document(entry: &Entry) -> TantivyDocument {
    let terms = |text: &str| Vec::from_iter(words::terms(text).into_iter().map(|(term, _)| term));
    let heading = entry.section.as_ref().map_or("", |(_, heading)| heading);
    let title = terms(&format!("{}\n{heading}", entry.title));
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
    if entry.kind <= Kind::Entry {
        document.add_text(LABELS, PROSE);
    }
    document.add_bytes(WHOLE, &serde_json::to_vec(entry).unwrap_or_default());
    document
}
