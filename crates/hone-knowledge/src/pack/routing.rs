//! The routing layout: pages for topics and frameworks, and references behind them.

use std::collections::HashMap;

use hone_core::{Error, Result};
use serde_json::Value;

use super::page::{Page, stem};
use super::tables::{self, Table};
use super::{Citation, Storage, citations};
use crate::catalog::Catalog;
use crate::key::short_commit;
use crate::{Entry, Key, Kind};

/// In kernel-pilot's pack, the PR pages as data.
const PR_INDEX: &str = "references/prs/pr-index.json";

pub fn entries(storage: &Storage, pages: &[Page]) -> Result<Vec<Entry>> {
    let catalog = Catalog::read(storage)?;
    let mut entries = Vec::from_iter(pages.iter().map(|page| of_page(page, &catalog)));
    // The source guides come first, since they pin the commits that the rest should agree with.
    let mut citing = Vec::from_iter(
        pages
            .iter()
            .zip(&entries)
            .filter(|(_, entry)| entry.kind != Kind::Page),
    );
    citing.sort_by_key(|(_, entry)| entry.kind != Kind::SourceGuide);
    let files = citations::entries(
        citing
            .into_iter()
            .map(|(page, entry)| (page, &entry.topics[..])),
    );

    let mut mined = Vec::from_iter(
        pages
            .iter()
            .filter_map(Table::read)
            .flat_map(|table| table.rows),
    );
    mined.extend(of_pr_index(storage)?);
    let written: HashMap<String, usize> = entries
        .iter()
        .map(|entry| entry.key.clone())
        .zip(0..)
        .collect();
    for change in mined {
        match written.get(&change.key) {
            Some(place) => entries[*place].absorb(&change),
            None => entries.push(change),
        }
    }
    Ok(entries.into_iter().chain(files).collect())
}

fn of_page(page: &Page, catalog: &Catalog) -> Entry {
    let folders = [
        ("routing/topics/", Kind::Topic),
        ("routing/frameworks/", Kind::Framework),
        ("references/source-guides/", Kind::SourceGuide),
        ("references/manuals/", Kind::Manual),
        ("references/ako4all/", Kind::Manual),
        ("references/blogs/", Kind::Blog),
    ];
    let name = stem(&page.path);
    let in_folder = folders
        .iter()
        .find(|(folder, _)| page.path.starts_with(folder));
    let kind = in_folder
        .filter(|_| name != "index")
        .map_or(Kind::Page, |(_, kind)| *kind);
    match (page.field("key").map(|key| Key::parse(&key)), kind) {
        (Some(key), _) if key.repository().is_some() => written_entry(page, &key),
        // Its rows are entries of their own.
        _ if page.path.starts_with(tables::FOLDER) && name != "index" => {
            let introduction = page
                .body
                .split("\n|")
                .next()
                .unwrap_or_default()
                .split("\n## ")
                .next();
            Entry {
                title: page.title.clone(),
                text: introduction.unwrap_or_default().into(),
                ..Entry::new(&Key::Page(page.path.clone()), kind)
            }
        }
        (_, Kind::Topic) => Entry {
            topics: vec![name.into()],
            ..page.entry(kind)
        },
        (_, Kind::Framework | Kind::SourceGuide) => Entry {
            repository: catalog
                .framework(name)
                .map(|framework| framework.repo.clone()),
            ..page.entry(kind)
        },
        _ => page.entry(kind),
    }
}

fn written_entry(page: &Page, key: &Key) -> Entry {
    let mut entry = Entry {
        key: key.to_string(),
        page: Some(page.path.clone()),
        repository: key.repository().map(str::to_owned),
        commit: page
            .field("commit")
            .and_then(|commit| short_commit(&commit)),
        ..page.entry(Kind::Entry)
    };
    for Citation { path, symbol, .. } in page.links().filter_map(|link| Citation::of(&link)) {
        entry.absorb(&Entry {
            paths: vec![path],
            symbols: Vec::from_iter(symbol.map(str::to_owned)),
            ..Entry::default()
        });
    }
    entry
}

fn of_pr_index(storage: &Storage) -> Result<Vec<Entry>> {
    let Some(json) = storage.read(PR_INDEX)? else {
        return Ok(Vec::new());
    };
    let index: Value = serde_json::from_str(&json).map_err(|error| {
        Error::input(error)
            .at(storage.place(PR_INDEX))
            .hint("check the pack out again")
    })?;
    let merged =
        items(&index["repositories"]).flat_map(|repository| items(&repository["pull_requests"]));
    let all = merged
        .map(|pull| (pull, Kind::Pr))
        .chain(items(&index["open_watchlist"]).map(|pull| (pull, Kind::OpenPr)));
    Ok(all
        .filter_map(|(pull, kind)| listed_pull(pull, kind))
        .collect())
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A pull request as kernel-pilot lists it, in either layout.
pub fn listed_pull(pull: &Value, kind: Kind) -> Option<Entry> {
    let text = |field: &str| pull[field].as_str().map(str::to_owned);
    let texts = |list| items(list).filter_map(Value::as_str).map(str::to_owned);
    let key =
        text("source_key").or_else(|| Some(format!("{}#{}", text("repo")?, pull["number"])))?;
    let key = Some(Key::parse(&key)).filter(|key| key.repository().is_some())?;
    Some(Entry {
        title: text("title").unwrap_or_else(|| key.to_string()),
        date: text("merged_at")
            .or_else(|| text("updated_at"))
            .map(|time| format!("{time:.10}")),
        paths: texts(&pull["key_paths"])
            .chain(texts(&pull["path_buckets"]["kernel"]))
            .take(crate::mine::MAX_PATHS)
            .collect(),
        text: text("what_changed").unwrap_or_default(),
        ..Entry::new(&key, kind)
    })
}
