//! The files that a pack's pages cite. Each becomes an entry, which holds what the pages say of it.

use std::collections::BTreeMap;

use super::page::{Link, Page, links_in, spans};
use crate::vocabulary::TOPIC;
use crate::{Entry, Key, Kind, mine};

/// A link to a file or a folder in a repository.
pub struct Citation<'a> {
    pub key: Key,
    pub path: String,
    /// None, if it is not pinned to one.
    pub commit: Option<String>,
    pub symbol: Option<&'a str>,
    is_folder: bool,
    line: &'a str,
}

impl<'a> Citation<'a> {
    pub fn of(link: &Link<'a>) -> Option<Self> {
        let (key, commit) = Key::of_address(link.target)?;
        let Key::File(_, path) = key.clone() else {
            return None;
        };
        let symbol = spans(link.label)
            .next()
            .filter(|name| !path.ends_with(name.trim_end_matches('/')));
        Some(Self {
            key,
            path,
            commit,
            symbol,
            is_folder: link.target.contains("/tree/"),
            line: link.line,
        })
    }
}

/// `pages` holds each page with its topics.
pub fn entries<'a>(pages: impl Iterator<Item = (&'a Page, &'a [String])>) -> Vec<Entry> {
    let mut files: BTreeMap<String, Entry> = BTreeMap::new();
    for (page, topics) in pages {
        let citations = page.links().filter_map(|link| Citation::of(&link));
        for citation in citations.filter(|citation| !citation.is_folder) {
            let Some(kind) =
                mine::kind_of_file(&citation.path).filter(|_| citation.commit.is_some())
            else {
                continue;
            };
            let file = files
                .entry(citation.key.to_string())
                .or_insert_with(|| Entry {
                    title: citation.path.clone(),
                    paths: vec![citation.path.clone()],
                    commit: citation.commit.clone(),
                    ..Entry::new(&citation.key, kind)
                });
            // A symbol may be in one commit and not in another.
            let symbol = citation
                .symbol
                .filter(|_| file.commit == citation.commit)
                .map(str::to_owned);
            file.symbols
                .extend(symbol.filter(|symbol| !file.symbols.contains(symbol)));
            let cells = citation
                .line
                .strip_prefix('|')
                .map(|row| row.split('|').map(str::trim));
            let of_row = cells
                .clone()
                .and_then(|mut cells| cells.next())
                .and_then(|first| TOPIC.names().find(|name| *name == first));
            for topic in of_row.map(str::to_owned).iter().chain(topics) {
                if !file.topics.contains(topic) {
                    file.topics.push(topic.clone());
                }
            }
            if let Some(cells) = cells.filter(|_| kind == Kind::KernelFile) {
                let said = cells.filter(|cell| {
                    !cell.is_empty() && Some(*cell) != of_row && links_in(cell).next().is_none()
                });
                file.text += &format!("- {} <{}>\n", hone_core::text::join(said, "; "), page.path);
            }
        }
    }
    files.into_values().collect()
}
