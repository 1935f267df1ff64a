//! The KernelWiki layout: pages with front matter, and for each pull request a bundle with its
//! description and its diff.

use std::collections::{BTreeMap, HashMap, HashSet};

use hone_core::text;
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use super::Storage;
use super::page::{Page, prose};
use super::routing::{items, listed_pull};
use crate::key::{is_plain_path, short_commit};
use crate::vocabulary::{self, Group};
use crate::{Entry, Key, Kind, mine};

pub const WATCHLIST: &str = "data/open-pr-watchlist.yaml";
pub const FOLDERS: [&str; 2] = ["sources", "wiki"];
const MAX_DESCRIPTION: usize = 6000;
/// A line that this many descriptions have is from a template.
const MIN_BOILERPLATE: usize = 12;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Bundle {
    pull: Option<Pull>,
    body_excerpt: Option<String>,
}

#[derive(Deserialize)]
struct Pull {
    body: Option<String>,
}

pub fn entries(storage: &Storage, pages: &[Page]) -> Vec<Entry> {
    let of_page = |page: &Page| {
        let kind = if page.path.starts_with("sources/blogs/") {
            Kind::Blog
        } else {
            Kind::Page
        };
        pull_request(storage, page).unwrap_or_else(|| page.entry(kind))
    };
    let mut entries: Vec<Entry> = pages.par_iter().map(of_page).collect();
    let pulls = entries.iter_mut().filter(|entry| entry.kind == Kind::Pr);
    drop_boilerplate(pulls.map(|entry| &mut entry.text).collect());
    let watchlist = yaml::<Value>(storage, WATCHLIST).unwrap_or_default();
    let merged: HashSet<String> = entries.iter().map(|entry| entry.key.clone()).collect();
    let open = items(&watchlist["entries"]).filter_map(|pull| listed_pull(pull, Kind::OpenPr));
    entries.extend(open.filter(|open| !merged.contains(&open.key)));
    entries
}

fn pull_request(storage: &Storage, page: &Page) -> Option<Entry> {
    let key = Key::parse(&format!("{}#{}", page.field("repo")?, page.field("pr")?));
    let bundle = page
        .field("artifact_dir")
        .filter(|folder| is_plain_path(folder.trim_end_matches('/')));
    let read = |bundle| {
        serde_json::from_str(&storage.read(&format!("{bundle}/upstream.json")).ok()??).ok()
    };
    let Bundle { pull, body_excerpt } = bundle.as_ref().and_then(read).unwrap_or_default();
    let description = pull.and_then(|pull| pull.body).or(body_excerpt);
    let description = plain_description(&description.unwrap_or_default());
    let mut paths = page.list("changed_paths");
    let own = page.entry(Kind::Pr);
    // What the generated pages say only repeats their front matter.
    let own_text = own.text.split("- Repository: ").next().unwrap_or_default();
    paths.sort_by_key(|path| mine::kind_of_file(path) != Some(Kind::KernelFile));
    paths.truncate(mine::MAX_PATHS);
    Some(Entry {
        key: key.to_string(),
        page: Some(page.path.clone()),
        repository: Some(key.repository()?.into()),
        commit: page
            .field("merge_sha")
            .and_then(|commit| short_commit(&commit)),
        diff_file: bundle.map(|bundle| storage.place(&format!("{bundle}/review.diff")).into()),
        text: format!("{own_text}\n{description}").trim().into(),
        paths,
        ..own
    })
}

/// A pull request's description, without comments, folded parts, checklists, logs and addresses.
pub fn plain_description(description: &str) -> String {
    let mut text = description.replace('\r', "");
    for (opening, closing) in [("<!--", "-->"), ("<details", "</details>"), ("<img", ">")] {
        let mut parts = text.split(opening);
        let first = parts.next();
        text = first
            .into_iter()
            .chain(parts.map(|part| part.split_once(closing).map_or(part, |(_, rest)| rest)))
            .collect();
    }
    let is_checklist = |line: &str| {
        ["- [ ]", "- [x]", "- [X]", "* [ ]", "* [x]"]
            .iter()
            .any(|mark| line.starts_with(mark))
    };
    let lines = prose(&text)
        .map(str::trim)
        .filter(|line| !line.is_empty() && !is_checklist(line));
    let lines = lines.map(|line| {
        text::join(
            line.split_whitespace().filter(|word| !word.contains("://")),
            " ",
        )
    });
    text::clip(&text::join(lines, "\n"), MAX_DESCRIPTION).into_owned()
}

pub fn drop_boilerplate(mut descriptions: Vec<&mut String>) {
    let mut counts: HashMap<&str, usize> = HashMap::new();
    // Copies of one description are not a template.
    let distinct: HashSet<&str> = descriptions.iter().map(|text| text.as_str()).collect();
    for description in distinct {
        let lines: HashSet<&str> = description.lines().collect();
        for line in lines {
            *counts.entry(line).or_default() += 1;
        }
    }
    let common = counts
        .into_iter()
        .filter(|(_, count)| *count >= MIN_BOILERPLATE);
    let common: HashSet<String> = common.map(|(line, _)| line.to_owned()).collect();
    for description in &mut descriptions {
        **description = text::join(
            description.lines().filter(|line| !common.contains(*line)),
            "\n",
        );
    }
}

pub fn aliases(storage: &Storage) -> Vec<Group> {
    let all: BTreeMap<String, Vec<String>> = yaml(storage, "data/aliases.yaml").unwrap_or_default();
    all.iter()
        .map(|(name, others)| vocabulary::group(others.iter().chain([name]).map(String::as_str)))
        .collect()
}

/// These files only add to a pack, which is read as well without them.
fn yaml<T: serde::de::DeserializeOwned>(storage: &Storage, path: &str) -> Option<T> {
    serde_saphyr::from_str(&storage.read(path).ok()??).ok()
}
