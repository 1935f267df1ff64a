//! `hone knowledge sync`: from repositories to entries in the user's store, and from those to a
//! pack's PR pages.

mod github;
mod store;
mod target;

use std::path::Path;

use hone_core::{Error, Result, text};
use serde::Serialize;

pub use self::github::GitHub;
use self::store::Header;
pub(crate) use self::store::Store;
pub use self::target::SyncTarget;
pub(crate) use self::target::name_in_address;
use crate::catalog::{BUILT_IN, Catalog};
use crate::mine::git::{self, Checkout};
use crate::mine::{self, KernelFilter};
use crate::pack::tables::{self, Table};
use crate::pack::{Pack, Storage};
use crate::{Entry, Kind, LicenceTerms};

/// Receives the progress of one repository's sync.
pub trait Watcher: Sync {
    fn step(&self, what: &str);
    /// One more of the step's `total` items is done.
    fn tick(&self, total: usize);
    /// Whether git may draw its own progress.
    fn is_terminal(&self) -> bool;
}

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub repository: String,
    pub head: Option<String>,
    pub licence: Option<String>,
    /// The commits that were read this time.
    pub commits: usize,
    pub changes: usize,
    pub kernel_files: usize,
    pub tests: usize,
    pub benchmarks: usize,
    pub open: usize,
    pub descriptions: usize,
    /// Why the sync stopped short, if it did.
    #[serde(skip)]
    pub fault: Option<Error>,
}

impl SyncTarget {
    /// `licence` is the one that the user states, if any.
    pub async fn sync(
        &self,
        github: Option<&GitHub>,
        licence: Option<&str>,
        watcher: &dyn Watcher,
    ) -> Report {
        let failed = |fault| Report {
            repository: self.repository.clone(),
            fault: Some(fault),
            ..Report::default()
        };
        self.try_to_sync(github, licence, watcher)
            .await
            .unwrap_or_else(failed)
    }

    async fn try_to_sync(
        &self,
        github: Option<&GitHub>,
        licence: Option<&str>,
        watcher: &dyn Watcher,
    ) -> Result<Report> {
        let store = Store::users();
        let name = &self.repository;
        let tick = &|total| watcher.tick(total);
        let is_pr_driven = BUILT_IN.repository(name).is_none() || BUILT_IN.pr_page(name).is_some();
        watcher.step("fetching");
        let (checkout, address) = self.obtain(&store, is_pr_driven, watcher.is_terminal())?;
        let (before, mut mined) = store.load(name).unwrap_or_default();
        let stated_licence = licence.map(str::to_owned).or(before.stated_licence);
        let header = Header {
            repository: name.clone(),
            address,
            stated_licence,
            ..header_of(&checkout)?
        };

        let filter = KernelFilter::new(name);
        // What an older edition of the filter mined is mined again.
        let is_current = before.edition == mine::EDITION;
        let known_head = is_current.then_some(before.head.as_str());
        let (commits, is_incremental) = if is_pr_driven {
            checkout.commits(known_head)?
        } else {
            (Vec::new(), false)
        };
        watcher.step("mining its history");
        let older = if is_incremental {
            mined.changes
        } else {
            Vec::new()
        };
        mined.changes = [checkout.changes(&filter, &commits, tick), older].concat();
        watcher.step("mining its files");
        if !is_current {
            mined.files.clear();
        }
        mined.files = checkout.files(&filter, &mined.files, tick)?;
        // What the API said is newer than a mirror's references.
        if is_pr_driven && mined.github.looked_at.is_empty() {
            watcher.step("mining open pull requests");
            mined.open = checkout.open_pulls(&filter, tick)?;
        }
        store.save(&header, &mined)?;

        let mut fault = None;
        if let Some(github) = github.filter(|_| is_pr_driven && !name.starts_with("local/")) {
            fault = github
                .refresh(&header, &mut mined, &|what| watcher.step(what))
                .await
                .err();
            store.save(&header, &mined)?;
        }
        let listed = BUILT_IN
            .repository(name)
            .map(|listed| listed.licence.clone());
        Ok(Report {
            repository: name.clone(),
            licence: header
                .stated_licence
                .or(listed.unwrap_or(header.terms.licence)),
            head: Some(header.head),
            commits: commits.len(),
            changes: mined.changes.len(),
            kernel_files: mined.count(Kind::KernelFile),
            tests: mined.count(Kind::Test),
            benchmarks: mined.count(Kind::Benchmark),
            open: mined.open.len(),
            descriptions: mined.github.descriptions.len(),
            fault,
        })
    }
}

fn header_of(checkout: &Checkout) -> Result<Header> {
    let repository = checkout.open()?;
    let head = repository
        .head()
        .and_then(|head| head.peel_to_commit())
        .map_err(|error| checkout.fault(&error))?;
    let tree = head.tree().map_err(|error| checkout.fault(&error))?;
    let licences = tree.iter().filter(|file| {
        hone_core::licence::is_its_file(&String::from_utf8_lossy(file.name_bytes()))
    });
    let terms = licences
        .filter_map(|file| git::source(&repository, file.id()))
        .map(|text| LicenceTerms::of_licence_file(&text))
        .next();
    Ok(Header {
        git_dir: checkout.0.clone(),
        head: head.id().to_string(),
        head_date: git::date(&head),
        edition: mine::EDITION,
        terms: terms.unwrap_or_default(),
        ..Header::default()
    })
}

/// Takes a repository out of the store, and returns its name.
pub fn forget(word: &str) -> Result<String> {
    let store = Store::users();
    let name = BUILT_IN.repository_meant_by(word).unwrap_or(word);
    let known = || store.headers().into_iter().map(|header| header.repository);
    let unknown = || Error {
        hint: Some(format!("those synced are: {}", text::join(known(), ", "))),
        ..text::unknown("repository", word, known())
    };
    let header = store.header(name).ok_or_else(unknown)?;
    store.forget(&header.repository)?;
    Ok(header.repository)
}

/// The PR pages of a pack, with its written entries and its catalog.
pub(crate) fn tables_of(pack: &Pack) -> Result<(Vec<Table>, Vec<Entry>, Catalog)> {
    let tables = pack.pages()?.0.iter().filter_map(Table::read).collect();
    let written = pack
        .contents()?
        .entries
        .into_iter()
        .filter(|entry| entry.kind == Kind::Entry)
        .collect();
    Ok((tables, written, Catalog::read(&pack.storage)?))
}

/// Writes a pack's PR pages anew, with what the store holds of its PR-driven repositories. Returns
/// how many changed.
pub fn write_pages(folder: &Path) -> Result<usize> {
    let pack = Pack::open(folder)?;
    let store = Store::users();
    let (mut tables, written, catalog) = tables_of(&pack)?;
    let Storage::Folder(root) = &pack.storage else {
        return Ok(0);
    };
    if catalog.repositories.is_empty() {
        return Err(
            Error::input(format!("`{}` is not a pack of hone's", folder.display()))
                .hint("its `index.json` must list `repositories`"),
        );
    }
    let is_written = |row: &Entry| written.iter().any(|entry| entry.key == row.key);
    let mut open = tables
        .extract_if(.., |table| table.path == tables::WATCHLIST)
        .flat_map(|table| table.rows)
        .collect::<Vec<_>>();
    for listed in &catalog.repositories {
        let Some(path) = catalog.pr_page(&listed.repo) else {
            continue;
        };
        let Some((header, mined)) = store.load(&listed.repo) else {
            continue;
        };
        let (mut rows, now_open): (Vec<_>, Vec<_>) = mined
            .entries(&header.head)
            .into_iter()
            .filter(|entry| !Kind::FILES.contains(&entry.kind))
            .partition(|entry| entry.kind == Kind::Pr);
        // Somebody found these worth writing up, whatever the filter makes of them.
        let before = tables.extract_if(.., |table| table.path == path);
        for row in before.flat_map(|table| table.rows).filter(is_written) {
            if rows.iter().all(|mined| mined.key != row.key) {
                rows.push(row);
            }
        }
        tables.push(Table {
            path: path.into(),
            through: crate::key::short_commit(&header.head),
            rows,
        });
        open.retain(|entry| entry.repository.as_ref() != Some(&listed.repo));
        open.extend(now_open);
    }
    tables.push(Table {
        path: tables::WATCHLIST.into(),
        through: None,
        rows: open,
    });
    for table in &mut tables {
        table
            .rows
            .retain(|row| tables::is_telling(row) || is_written(row));
    }
    tables.sort_by(|a, b| a.path.cmp(&b.path));
    let mut changed = 0;
    for (path, page) in tables::pages(&tables, &written, &catalog) {
        if crate::key::is_plain_path(&path) && pack.storage.read(&path)?.as_ref() != Some(&page) {
            hone_fs::files::write_whole(&root.join(path), page)?;
            changed += 1;
        }
    }
    Ok(changed)
}
