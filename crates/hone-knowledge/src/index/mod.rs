//! Searching the indexes of several parts as one.

mod part;
mod query;
mod schema;
mod scoring;
mod snippet;
mod standing;

use std::collections::HashSet;

use hone_core::Result;
use serde::Serialize;

pub use self::part::Part;
use self::part::damaged;
pub use self::query::{Filter, Query};
pub use self::schema::Facet;
use self::scoring::Collection;
use crate::Entry;

#[derive(Clone, Debug, Serialize)]
pub struct Hit {
    #[serde(flatten)]
    pub entry: Entry,
    pub snippet: String,
    pub score: f32,
}

pub struct Found {
    pub entry: Entry,
    /// The text of the passage that matched best, if the entry has passages.
    passage: Option<String>,
    score: f32,
}

impl Found {
    pub fn hit(self, query: &Query) -> Hit {
        let text = self.passage.unwrap_or_else(|| self.entry.substance());
        Hit {
            snippet: query.snippet(&text),
            entry: self.entry,
            score: self.score,
        }
    }
}

/// The best `limit` entries that `admits` lets through, one for each key.
pub fn search(
    parts: &[Part],
    query: &Query,
    limit: usize,
    admits: &dyn Fn(&Entry) -> bool,
) -> Result<Vec<Found>> {
    let collection = Collection::of(parts).map_err(damaged)?;
    let stored = |number| {
        let (part, address) = collection.address(number);
        part.entry(address)
    };
    let mut found = Vec::new();
    let mut seen = HashSet::new();
    for ranked in collection.ranking(query).map_err(damaged)? {
        if found.len() == limit {
            break;
        }
        let mut entry = stored(ranked.entry)?;
        if !admits(&entry) || !seen.insert(entry.key.to_lowercase()) {
            continue;
        }
        let passage = ranked.passage.map(stored).transpose()?;
        entry.section = passage.as_ref().and_then(|it| it.section.clone());
        found.push(Found {
            entry,
            passage: passage.map(|it| it.text),
            score: ranked.score,
        });
    }
    Ok(found)
}
