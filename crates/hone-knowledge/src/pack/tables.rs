//! The PR pages. They hold mined facts as tables, which are both what a person reads and what is
//! indexed.
//!
//! The pages of repositories and the watchlist are the data; the rest is made from them.

use std::collections::{BTreeMap, HashMap};

use hone_core::text;

use super::page::{Page, links_in, spans, stem};
use crate::catalog::Catalog;
use crate::vocabulary::{self, ARCHITECTURE, TOPIC};
use crate::{Entry, Key, Kind};

pub const FOLDER: &str = "references/prs/";
pub const WATCHLIST: &str = "references/prs/open-watchlist.md";
/// A repository with fewer selected changes in its whole history is source-only.
pub const MIN_ROWS: usize = 10;
const COLUMNS: &str = "| Change | Commit | Date | Topics | For | Mechanisms | Paths | Symbols \
                       |\n|---|---|---|---|---|---|---|---|\n";
const MAX_IN_A_CELL: usize = 4;
const MINED: &str = "Mined from the diffs by `hone knowledge sync --pages`, newest first. A \
                     mechanism is one that the change adds or tunes.";

const VOLATILE: &str = "**Volatile.** These were open when the repositories were last read. Look \
                        at one again before you trust its code or its figures; `hone knowledge \
                        sync --github` refreshes the list.";

pub struct Table {
    pub path: String,
    /// The commit up to which the whole history was mined. With none, the page is partial.
    pub through: Option<String>,
    pub rows: Vec<Entry>,
}

impl Table {
    pub fn read(page: &Page) -> Option<Self> {
        let (introduction, rows) = page
            .body
            .split_once(COLUMNS.trim_end())
            .filter(|_| page.path.starts_with(FOLDER))?;
        let through = introduction
            .split_once("up to `")
            .and_then(|(_, rest)| rest.split('`').next());
        let kind = if page.path == WATCHLIST {
            Kind::OpenPr
        } else {
            Kind::Pr
        };
        let rows = rows.lines().filter_map(|row| read_row(row, kind)).collect();
        Some(Self {
            path: page.path.clone(),
            through: through.map(str::to_owned),
            rows,
        })
    }
}

fn read_row(row: &str, kind: Kind) -> Option<Entry> {
    let cells = Vec::from_iter(row.trim().strip_prefix('|')?.split('|').map(str::trim));
    let [
        change,
        commit,
        date,
        topics,
        targets,
        mechanisms,
        paths,
        symbols,
        ..,
    ] = cells[..]
    else {
        return None;
    };
    let list = |cell: &str| {
        Vec::from_iter(
            cell.split(", ")
                .filter(|item| !item.is_empty())
                .map(str::to_owned),
        )
    };
    let (architectures, dtypes) = list(targets)
        .into_iter()
        .partition(|label| ARCHITECTURE.names().any(|name| name == label));
    let entry = Entry {
        commit: spans(commit).next().map(str::to_owned),
        date: list(date).pop(),
        topics: list(topics),
        architectures,
        dtypes,
        mechanisms: list(mechanisms),
        paths: spans(paths).map(str::to_owned).collect(),
        symbols: spans(symbols).map(str::to_owned).collect(),
        ..Entry::new(&Key::of_address(links_in(change).next()?.target)?.0, kind)
    };
    Some(Entry {
        title: title(&entry),
        ..entry
    })
}

/// A row has no words of its own, so it tells a reader something only if it says which kind of
/// kernel gained which mechanism, and in which function.
pub fn is_telling(row: &Entry) -> bool {
    !row.topics.is_empty() && !row.mechanisms.is_empty() && !row.symbols.is_empty()
}

/// As in "TMA and pipelining for attention on sm90, in `load_kv` (mainloop.hpp)".
fn title(row: &Entry) -> String {
    let mut title = text::join(row.mechanisms.iter().take(2), " and ");
    let is_instruction = title.starts_with("wgmma") || title.starts_with("tcgen05");
    if let Some(first) = title.get_mut(..1).filter(|_| !is_instruction) {
        first.make_ascii_uppercase();
    }
    if let Some(topic) = row.topics.first() {
        title += &format!(" for {}", vocabulary::in_a_sentence(topic));
    }
    if let [architecture] = &row.architectures[..] {
        title += &format!(" on {architecture}");
    }
    match row.symbols.first() {
        Some(symbol) => format!("{title}, in `{symbol}` ({})", first_file(row)),
        None => format!("{title}, in {}", first_file(row)),
    }
}

/// The name of the entry's first file, without its folders.
fn first_file(entry: &Entry) -> &str {
    let path = entry.paths.first().map_or("", String::as_str);
    path.rsplit('/').next().unwrap_or(path)
}

fn main_mechanisms(entry: &Entry) -> String {
    text::join(entry.mechanisms.iter().take(3), ", ")
}

/// Every PR page, by its path. `written` holds the entries that have pages of their own.
pub fn pages(tables: &[Table], written: &[Entry], catalog: &Catalog) -> BTreeMap<String, String> {
    let entries: HashMap<&str, &Entry> = written
        .iter()
        .map(|entry| (entry.key.as_str(), entry))
        .collect();
    let mut pages = BTreeMap::new();
    let mut listed = String::new();
    for Table {
        path,
        through,
        rows,
    } in tables
    {
        let repository = rows
            .first()
            .and_then(|row| row.repository.clone())
            .unwrap_or_default();
        let title = if path == WATCHLIST {
            "Open pull requests".into()
        } else {
            format!("{repository}: changes")
        };
        let state = match through {
            _ if path == WATCHLIST => VOLATILE.into(),
            Some(commit) => {
                format!("The changes that pass the filter or are written up, up to `{commit}`.")
            }
            None => format!(
                "**Partial.** Only some of its history was at hand; `hone knowledge sync \
                 {repository}` mines the rest."
            ),
        };
        let body = String::from_iter(
            newest_first(rows.iter())
                .map(|row| write_row(row, entries.get(row.key.as_str()).copied())),
        );
        pages.insert(
            path.clone(),
            format!("# {title}\n\n{state}\n{MINED}\n\n{COLUMNS}{body}"),
        );
        if path != WATCHLIST {
            let count = written
                .iter()
                .filter(|entry| entry.repository.as_ref() == Some(&repository))
                .count();
            let extent = if through.is_some() {
                "whole"
            } else {
                "partial"
            };
            listed += &format!(
                "| [{repository}]({}.md) | {} | {count} | {extent} |\n",
                stem(path),
                rows.len()
            );
        }
    }
    let merged = Vec::from_iter(
        tables
            .iter()
            .filter(|table| table.path != WATCHLIST)
            .flat_map(|table| &table.rows),
    );
    let mut topics = String::new();
    for topic in TOPIC
        .names()
        .filter(|name| catalog.topics.iter().any(|listed| listed.id == *name))
    {
        let is_on = |entry: &&Entry| entry.topics.iter().any(|own| own == topic);
        let own = Vec::from_iter(written.iter().filter(is_on));
        let rows = Vec::from_iter(merged.iter().copied().filter(is_on));
        topics += &format!(
            "| [{topic}]({topic}.md) | {} | {} |\n",
            rows.len(),
            own.len()
        );
        pages.insert(
            format!("{FOLDER}by-topic/{topic}.md"),
            topic_page(topic, &own, &rows),
        );
    }
    pages.insert(
        format!("{FOLDER}by-topic/index.md"),
        format!(
            "# Changes by topic\n\nA change's topics come from its paths and symbols.\n\n| Topic \
             | Changes | Written up |\n|---|---|---|\n{topics}"
        ),
    );
    let source_only = catalog
        .repositories
        .iter()
        .filter(|known| catalog.pr_page(&known.repo).is_none());
    pages.insert(
        format!("{FOLDER}index.md"),
        format!(
            "# Changes by repository\n\nRead a repository's page beside its source guide. There \
             are also pages [by topic](by-topic/index.md), and one of [open pull \
             requests](open-watchlist.md).\n\n| Repository | Changes | Written up | History \
             |\n|---|---|---|---|\n{listed}\nThese are source-only, and have no such page: {}.\n",
            text::join(source_only.map(|known| &known.repo), ", ")
        ),
    );
    pages
}

fn newest_first<'a>(rows: impl Iterator<Item = &'a Entry>) -> impl Iterator<Item = &'a Entry> {
    let mut rows = Vec::from_iter(rows);
    rows.sort_by(|a, b| (&b.date, &b.key).cmp(&(&a.date, &a.key)));
    rows.into_iter()
}

fn link(entry: &Entry) -> String {
    format!("[{}]({})", entry.key, entry.address().unwrap_or_default())
}

fn write_row(row: &Entry, written: Option<&Entry>) -> String {
    let quoted = |items: &[String]| {
        let plain = items.iter().filter(|item| !item.contains(['`', '|', '\n']));
        text::join(
            plain.take(MAX_IN_A_CELL).map(|item| format!("`{item}`")),
            " ",
        )
    };
    let page = written.and_then(|entry| entry.page.as_ref()?.strip_prefix(FOLDER));
    let cells = [
        link(row)
            + &page
                .map(|page| format!(" [entry]({page})"))
                .unwrap_or_default(),
        quoted(row.commit.as_slice()),
        row.date.clone().unwrap_or_default(),
        row.topics.join(", "),
        text::join(row.architectures.iter().chain(&row.dtypes), ", "),
        row.mechanisms.join(", "),
        quoted(&row.paths),
        quoted(&row.symbols),
    ];
    format!("| {} |\n", cells.join(" | "))
}

fn topic_page(topic: &str, written: &[&Entry], rows: &[&Entry]) -> String {
    let written = newest_first(written.iter().copied()).map(|entry| {
        let page = entry
            .page
            .as_deref()
            .unwrap_or_default()
            .trim_start_matches(FOLDER);
        format!("- [{}](../{page}), {}\n", entry.title, entry.key)
    });
    let rows = newest_first(rows.iter().copied()).map(|row| {
        let file = first_file(row);
        let mechanisms = main_mechanisms(row);
        format!(
            "| {} | {} | {mechanisms} | `{file}` |\n",
            row.key,
            row.date.as_deref().unwrap_or_default()
        )
    });
    format!(
        "# Changes: {topic}\n\nThe [topic's page](../../../routing/topics/{topic}.md) says what \
         to try. `hone knowledge show KEY` gives all that is known of a change.\n\n## Written \
         up\n\n{}\n## All\n\n| Key | Date | Mechanisms | File |\n|---|---|---|---|\n{}",
        String::from_iter(written),
        String::from_iter(rows)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_reads_as_a_phrase_and_is_telling_only_with_a_topic() {
        let row = |topics: &str| {
            let row = format!(
                "| [a/b#1](https://github.com/a/b/pull/1) | | | {topics} | sm90, fp8 | \
                 warp shuffles, TMA, tiling | `src/k.cu` | `load` |"
            );
            read_row(&row, Kind::Pr).unwrap()
        };
        assert_eq!(
            row("moe").title,
            "Warp shuffles and TMA for mixture of experts on sm90, in `load` (k.cu)"
        );
        assert!(is_telling(&row("moe")) && !is_telling(&row("")));
    }
}
