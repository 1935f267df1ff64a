//! The tools `search` and `read_source`, which need no run.

use hone_core::{Result, text};
use hone_knowledge::{Code, Entry, Facet, Filter, Hit, Library};
use serde_json::{Value, json};

use crate::tools::reply::{ReplyKind, ToolReply};
use crate::tools::request::{SearchQuery, SourcePart, SourceQuery};

/// The most hits that a model gets from one search.
pub const MAX_HITS: usize = 20;
const DEFAULT_HITS: usize = 8;
/// The most characters that one read of a source gives.
const MAX_READ: usize = 20_000;

pub fn search(
    library: &Library,
    query: &SearchQuery,
    max_hits: usize,
    admits: &dyn Fn(&Entry) -> bool,
) -> Result<ToolReply> {
    let limit = query.limit.unwrap_or(DEFAULT_HITS).min(max_hits);
    let hits = library.search(&query.words, &filter_of(query)?, limit, admits)?;
    let text = if hits.is_empty() {
        "Nothing was found.".into()
    } else {
        text::join(hits.iter().map(hit_as_text), "\n")
    };
    Ok(ToolReply {
        json: json!({ "text": text, "hits": Value::from_iter(hits.iter().map(hit_as_json)) }),
        text,
        kind: ReplyKind::Prose,
    })
}

fn filter_of(query: &SearchQuery) -> Result<Filter> {
    let lists = [
        (Facet::Topic, &query.topics),
        (Facet::Repository, &query.repositories),
        (Facet::Architecture, &query.architectures),
        (Facet::Dtype, &query.dtypes),
        (Facet::Kind, &query.kinds),
    ];
    let mut filter = Filter::default();
    for (facet, words) in lists {
        for word in words.iter().map(|word| word.trim()) {
            if !word.is_empty() {
                filter.add(facet, word)?;
            }
        }
    }
    Ok(filter)
}

fn hit_as_text(Hit { entry, snippet, .. }: &Hit) -> String {
    let mut key = entry.key.clone();
    if let Some(heading) = &entry.section {
        let anchor = hone_knowledge::anchor(heading);
        if !anchor.is_empty() {
            key = format!("{key}#{anchor}");
        }
    }
    let about = text::join([entry.kind.to_string()].iter().chain(&entry.date), ", ");
    format!("{key} ({about})\n  {}\n  {snippet}\n", entry.title)
}

fn hit_as_json(hit: &Hit) -> Value {
    let mut listed = json!(hit);
    if let Some(fields) = listed.as_object_mut() {
        fields.retain(|name, _| !["text", "tags", "diff_file"].contains(&name.as_str()));
    }
    listed["url"] = json!(hit.entry.address());
    listed["section"] = json!(hit.entry.section);
    listed
}

pub struct OpenedSource {
    pub entry: Entry,
    pub code: Option<Code>,
    /// The part that was asked for.
    pub text: String,
}

pub async fn open(library: &Library, query: &SourceQuery) -> Result<OpenedSource> {
    let entry = library.part(&query.key)?;
    // The library has no notes on a source that it does not list.
    let needs_code = query.part == Some(SourcePart::Code) || library.find(&query.key)?.is_none();
    let mut whole = entry.to_string();
    let mut code = None;
    if needs_code || (query.part.is_none() && entry.kind.is_code()) {
        match library.code(&entry).await {
            Ok(fetched) => {
                let shown = fetched.for_reading(&entry);
                whole += &format!("\n\n## Its code ({})\n\n{shown}", fetched.terms);
                code = Some(fetched);
            }
            Err(error) if needs_code => return Err(error),
            Err(error) => whole += &format!("\n\nIts code cannot be shown: {error}."),
        }
    }
    let mut rest = whole.chars().skip(query.from);
    let mut text = String::from_iter(rest.by_ref().take(MAX_READ));
    if rest.next().is_some() {
        let next = query.from + MAX_READ;
        text += &format!("\n\n[There is more: ask again with `from` = {next}.]");
    }
    Ok(OpenedSource { entry, code, text })
}
