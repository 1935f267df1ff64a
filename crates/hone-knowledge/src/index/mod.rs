//! Searching the indexes of several parts as one.

mod part;
mod query;
mod schema;
mod scoring;
mod snippet;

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

/// The best `limit` entries that `admits` lets through, one for each key.
pub fn search(
    parts: &[Part],
    query: &Query,
    limit: usize,
    admits: &dyn Fn(&Entry) -> bool,
) -> Result<Vec<Hit>> {
    let collection = Collection::of(parts).map_err(damaged)?;
    let mut hits = Vec::new();
    let mut seen = HashSet::new();
    for (number, score) in collection.ranking(query).map_err(damaged)? {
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
