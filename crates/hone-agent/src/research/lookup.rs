//! The tools `search` and `read_source`, which need no run.

use hone_core::{Error, Result, text};
use hone_knowledge::{Code, Entry, Facet, Filter, Hit, Library};
use serde_json::{Value, json};

use crate::tools::{Input, Said};

/// The most that a model gets of a search.
pub const MAX_HITS: usize = 20;
const DEFAULT_HITS: usize = 8;
/// And of a source, at one asking.
const MAX_READ: usize = 20_000;

fn number(input: Input, name: &str) -> Result<Option<usize>> {
    let mistake = |_| {
        Error::input(format!("`{name}` is not a whole number")).hint("give one, or leave it out")
    };
    input
        .optional(name)
        .map(|number| number.parse().map_err(mistake))
        .transpose()
}

/// `query` is taken as it is, and each filter as a list with commas.
pub fn search(
    library: &Library,
    input: &Value,
    most: usize,
    admits: &dyn Fn(&Entry) -> bool,
) -> Result<Said> {
    let (input, mut filter) = (Input(input), Filter::default());
    for &facet in Facet::ALL {
        let list = input.optional(&facet.to_string()).unwrap_or_default();
        list.split(',')
            .map(str::trim)
            .filter(|word| !word.is_empty())
            .try_for_each(|word| filter.add(facet, word))?;
    }
    let hits = library.search(
        input.text("query")?,
        &filter,
        number(input, "limit")?.unwrap_or(DEFAULT_HITS).min(most),
        admits,
    )?;
    let shown = |Hit { entry, snippet, .. }: &Hit| {
        let about = text::join([entry.kind.to_string()].iter().chain(&entry.date), ", ");
        format!(
            "{} ({about})\n  {}\n  {snippet}\n",
            key_of(entry),
            entry.title
        )
    };
    let listed = |hit: &Hit| {
        let mut listed = json!(hit);
        listed.as_object_mut().into_iter().for_each(|fields| {
            fields.retain(|name, _| !["text", "tags", "diff_file"].contains(&name.as_str()))
        });
        (listed["url"], listed["section"]) = (
            json!(hit.entry.address()),
            json!(hit.entry.section.as_ref().map(|(_, heading)| heading)),
        );
        listed
    };
    let text = if hits.is_empty() {
        "Nothing was found.".into()
    } else {
        text::join(hits.iter().map(shown), "\n")
    };
    Ok(Said {
        json: json!({ "text": text, "hits": Value::from_iter(hits.iter().map(listed)) }),
        text,
    })
}

/// With the section that it is, if it is one.
fn key_of(entry: &Entry) -> String {
    let anchor = entry
        .section
        .as_ref()
        .map(|(_, heading)| hone_knowledge::anchor(heading))
        .filter(|anchor| !anchor.is_empty());
    format!(
        "{}{}",
        entry.key,
        anchor
            .map(|anchor| format!("#{anchor}"))
            .unwrap_or_default()
    )
}

/// A source as it was asked for.
pub struct Opened {
    pub entry: Entry,
    pub code: Option<Code>,
    pub text: String,
}

/// A change or a file comes with its code, if that can be had, unless `part` is `notes`.
pub async fn open(library: &Library, input: &Value) -> Result<Opened> {
    let input = Input(input);
    let (key, part, from) = (
        input.text("key")?,
        input.optional("part"),
        number(input, "from")?.unwrap_or(0),
    );
    let (entry, is_listed) = (library.get(key)?, library.find(key)?.is_some());
    let wants_code = part.as_deref() == Some("code") || !is_listed;
    let (code, lack) = match () {
        _ if !wants_code && (part.is_some() || !entry.kind.is_code()) => (None, String::new()),
        _ => match library.code(&entry).await {
            Ok(code) => (Some(code), String::new()),
            Err(error) if wants_code => return Err(error),
            Err(error) => (None, format!("\n\nIts code cannot be shown: {error}.")),
        },
    };
    let whole = format!(
        "{entry}{lack}{}",
        code.as_ref()
            .map(|code| format!(
                "\n\n## Its code ({})\n\n{}",
                code.terms,
                code.for_reading(&entry)
            ))
            .unwrap_or_default()
    );
    let mut rest = whole.chars().skip(from);
    let mut text = String::from_iter(rest.by_ref().take(MAX_READ));
    text.extend(rest.next().map(|_| {
        format!(
            "\n\n[There is more: ask again with `from` = {}.]",
            from + MAX_READ
        )
    }));
    Ok(Opened { entry, code, text })
}
