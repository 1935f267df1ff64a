//! `hone knowledge check`: whether a pack's links, keys and index hold together, and what it cites
//! exists.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use hone_core::Result;
use hone_core::text::names_in;
use serde::Serialize;

use crate::catalog::{self, Catalog};
use crate::mine::git::{self, Checkout};
use crate::pack::page::{self, Page};
use crate::pack::tables::{self, Table};
use crate::pack::{Citation, Layout, Pack, storage};
use crate::sync::{Store, SyncTarget, tables_of};
use crate::vocabulary::{ARCHITECTURE, DTYPE, TOPIC};
use crate::{Entry, Key, KnowledgePaths, fixes};

/// What every written entry must say.
const PARTS: [&str; 7] = [
    "Symptom",
    "Mechanism",
    "Applies when",
    "Not when",
    "Reported",
    "Code",
    "First experiment",
];
const ENTRIES: &str = "references/prs/entries/";

#[derive(Default, Serialize)]
pub struct Findings {
    pub pages: usize,
    pub links: usize,
    pub entries: usize,
    /// Cited paths, symbols and commits that were looked up in a clone.
    pub citations: usize,
    /// How many more there are in each repository that has no clone here, or whose clone lacks the
    /// commit.
    pub unverified: BTreeMap<String, usize>,
    pub problems: Vec<Problem>,
    #[serde(skip)]
    pub snippets: Vec<Snippet>,
}

#[derive(Serialize)]
pub struct Problem {
    pub page: String,
    pub problem: String,
}

/// CUDA code in a manual, which should compile as written.
pub struct Snippet {
    pub page: String,
    pub architecture: String,
    pub code: String,
}

impl Findings {
    pub fn add(&mut self, page: &str, problem: impl Display) {
        self.problems.push(Problem {
            page: page.into(),
            problem: problem.to_string(),
        });
    }
}

struct Checker<'a> {
    pack: &'a Pack,
    pages: &'a [Page],
    catalog: Catalog,
    clones: HashMap<String, git2::Repository>,
    findings: Findings,
}

/// `folders` hold clones, besides those that have been synced.
pub fn check(paths: &KnowledgePaths, folders: &[PathBuf]) -> Result<Findings> {
    let pack = paths.pack()?;
    let (pages, warnings) = pack.pages()?;
    let catalog = Catalog::read(&pack.storage)?;
    let synced = Store::users()
        .headers()
        .into_iter()
        .map(|header| (header.repository, Checkout(header.git_dir)));
    let given = folders
        .iter()
        .flat_map(|folder| SyncTarget::under(folder, 2))
        .filter_map(|found| Some((found.repository.clone(), found.local()?)));
    let clones = synced
        .chain(given)
        .filter_map(|(name, checkout)| Some((name, checkout.open().ok()?)))
        .collect();
    let mut checker = Checker {
        pack: &pack,
        pages: &pages,
        catalog,
        clones,
        findings: Findings {
            pages: pages.len(),
            ..Findings::default()
        },
    };
    for warning in &warnings {
        checker.findings.add("", warning);
    }
    for page in &pages {
        checker.page(page);
    }
    checker.keys();
    if matches!(pack.layout, Layout::Routing) {
        checker.index();
    }
    if checker.is_ours() {
        checker.pr_pages()?;
    }
    Ok(checker.findings)
}

impl Checker<'_> {
    /// Whether the pack is laid out as hone's own. Only such a pack gets the stricter checks.
    fn is_ours(&self) -> bool {
        !self.catalog.repositories.is_empty()
    }

    fn page(&mut self, page: &Page) {
        for link in page.links() {
            self.findings.links += 1;
            let problem = match (page.resolve(link.target), Citation::of(&link)) {
                (Some(target), _) => self.local(&target),
                (_, Some(citation)) if self.is_ours() => self.citation(&citation),
                _ => None,
            };
            if let Some(problem) = problem {
                self.findings
                    .add(&page.path, format!("{}: {problem}", link.target));
            }
        }
        if !self.is_ours() {
            return;
        }
        if page.path == fixes::PAGE {
            for problem in fixes::problems(&page.body) {
                self.findings.add(&page.path, problem);
            }
        }
        for (label, code) in page.code() {
            let architecture = match label.strip_prefix("cuda").map(str::trim) {
                None => continue,
                Some("") => "sm_90a",
                Some(architecture) => architecture,
            };
            self.findings.snippets.push(Snippet {
                page: page.path.clone(),
                architecture: architecture.into(),
                code: format!("{code}\n"),
            });
        }
    }

    /// What is wrong with a link within the pack.
    fn local(&self, target: &str) -> Option<String> {
        let (path, anchor) = target.split_once('#').unwrap_or((target, ""));
        let page = self
            .pages
            .iter()
            .find(|page| !anchor.is_empty() && page.path == path);
        let headings = |page: &Page| {
            page::prose(&page.body)
                .filter_map(|line| line.strip_prefix('#'))
                .any(|heading| page::anchor(heading.trim_start_matches('#').trim()) == anchor)
        };
        match page {
            _ if !self.pack.storage.has(path) => Some("there is no such file".into()),
            Some(page) if !headings(page) => Some("there is no such heading".into()),
            _ => None,
        }
    }

    /// What is wrong at a commit, if there is a clone with that commit to ask.
    fn in_clone(
        &mut self,
        repository: &str,
        commit: &str,
        ask: impl FnOnce(&git2::Repository, &git2::Commit) -> Option<String>,
    ) -> Option<String> {
        let clone = self.clones.get(repository);
        let pinned = self
            .catalog
            .repository(repository)
            .and_then(|listed| listed.commit.as_deref());
        match clone.map(|clone| (clone, git::commit(clone, commit))) {
            Some((clone, Some(commit))) => {
                self.findings.citations += 1;
                ask(clone, &commit)
            }
            // A whole clone that has the catalog's commit has all that was cited before it.
            Some((clone, None))
                if !clone.is_shallow()
                    && pinned.is_some_and(|pinned| git::commit(clone, pinned).is_some()) =>
            {
                Some(format!("the clone has no commit {commit}"))
            }
            _ => {
                *self
                    .findings
                    .unverified
                    .entry(repository.into())
                    .or_default() += 1;
                None
            }
        }
    }

    /// What is wrong with a link to a repository's file.
    fn citation(&mut self, citation: &Citation) -> Option<String> {
        let Citation {
            key,
            path,
            commit,
            symbol,
            ..
        } = citation;
        let repository = key.repository()?;
        if !self
            .catalog
            .repositories
            .iter()
            .any(|listed| listed.repo == repository)
        {
            return Some(format!("{repository} is not in {}", catalog::FILE));
        }
        let Some(commit) = commit else {
            return Some("it is not pinned to a commit".into());
        };
        self.in_clone(repository, commit, |clone, commit| {
            if commit
                .tree()
                .and_then(|tree| tree.get_path(Path::new(path)))
                .is_err()
            {
                return Some("there is no such path at that commit".into());
            }
            let (symbol, source) = symbol.zip(git::source_at(clone, commit, path))?;
            let is_present =
                names_in(symbol).all(|name| names_in(&source).any(|found| found == name));
            (!is_present).then(|| format!("`{symbol}` is not in it"))
        })
    }

    fn keys(&mut self) {
        let mut seen = HashSet::new();
        for page in self.pages {
            let of_wiki = page
                .field("repo")
                .zip(page.field("pr"))
                .map(|(repository, number)| format!("{repository}#{number}"));
            let Some(written) = page
                .field("key")
                .or(of_wiki)
                .or_else(|| page.path.starts_with(ENTRIES).then(String::new))
            else {
                continue;
            };
            let key = Key::parse(&written);
            self.findings.entries += 1;
            let problems = match key {
                Key::Page(_) | Key::File(..) => {
                    vec![format!(
                        "its key `{written}` is neither OWNER/NAME#NUMBER nor OWNER/NAME@COMMIT"
                    )]
                }
                _ if !seen.insert(key.to_string()) => {
                    vec![format!("another page has the key {key}")]
                }
                _ if self.is_ours() => self.entry(page, &key),
                _ => Vec::new(),
            };
            for problem in problems {
                self.findings.add(&page.path, problem);
            }
        }
    }

    fn entry(&mut self, page: &Page, key: &Key) -> Vec<String> {
        let mut problems = Vec::new();
        for (field, labels) in [
            ("topics", &TOPIC),
            ("architectures", &ARCHITECTURE),
            ("dtypes", &DTYPE),
        ] {
            let unknown = page
                .list(field)
                .into_iter()
                .filter(|label| labels.names().all(|name| name != label));
            problems.extend(unknown.map(|label| format!("`{label}` is none of the {field}")));
        }
        for field in ["commit", "date", "topics"] {
            if page.field(field).is_none() {
                problems.push(format!("it has no `{field}`"));
            }
        }
        for part in PARTS {
            if !page.body.contains(&format!("**{part}.**")) {
                problems.push(format!("it lacks the part `{part}`"));
            }
        }
        let repository = key.repository().unwrap_or_default();
        if self.catalog.repository(repository).is_none() {
            problems.push(format!("{repository} is not in the catalog"));
        }
        if let Some(commit) = page.field("commit") {
            let problem = self.in_clone(repository, &commit, |_, found| match key {
                Key::Pull(_, number) if git::pull_number(&git::message(found)) != Some(*number) => {
                    Some(format!("{commit} is not the commit of {key}"))
                }
                Key::Commit(_, own) if !found.id().to_string().starts_with(own) => {
                    Some(format!("{commit} is not {key}"))
                }
                _ => None,
            });
            problems.extend(problem);
        }
        problems
    }

    fn index(&mut self) {
        let Catalog {
            topics,
            frameworks,
            repositories,
        } = &self.catalog;
        let of_frameworks = frameworks.iter().flat_map(|listed| {
            [&listed.page]
                .into_iter()
                .chain(&listed.deep_reference)
                .chain(&listed.pr_reference)
        });
        let listed =
            BTreeSet::from_iter(topics.iter().map(|topic| &topic.page).chain(of_frameworks));
        let mut problems = Vec::from_iter(
            listed
                .iter()
                .filter(|path| !self.pack.storage.has(path))
                .map(|path| format!("there is no {path}")),
        );
        let routed = self.pages.iter().filter(|page| {
            ["routing/", "references/source-guides/"]
                .iter()
                .any(|folder| page.path.starts_with(folder))
        });
        let unlisted =
            routed.filter(|page| page::stem(&page.path) != "index" && !listed.contains(&page.path));
        problems.extend(unlisted.map(|page| format!("it does not list {}", page.path)));
        let unknown = topics
            .iter()
            .flat_map(|topic| &topic.applies_to)
            .filter(|id| self.catalog.framework(id).is_none());
        problems.extend(unknown.map(|id| format!("`{id}` is none of its frameworks")));
        let in_words = self
            .pages
            .iter()
            .find(|page| page.path == storage::SOURCE_CATALOG);
        let left_out = repositories
            .iter()
            .filter(|listed| in_words.is_some_and(|page| !page.body.contains(&listed.repo)));
        problems.extend(
            left_out.map(|listed| format!("{} is not in {}", listed.repo, storage::SOURCE_CATALOG)),
        );
        for problem in problems {
            self.findings.add(catalog::FILE, problem);
        }
    }

    fn pr_pages(&mut self) -> Result<()> {
        let (tables, written, _) = tables_of(self.pack)?;
        for (path, page) in tables::pages(&tables, &written, &self.catalog) {
            if self.pack.storage.read(&path)?.as_deref().map(str::trim) != Some(page.trim()) {
                self.findings.add(
                    &path,
                    "it is not as `hone knowledge sync --pages` would write it",
                );
            }
        }
        for Table {
            path,
            rows,
            through,
        } in tables
            .iter()
            .filter(|table| table.path != tables::WATCHLIST)
        {
            if through.is_some() && rows.len() < tables::MIN_ROWS {
                self.findings.add(
                    path,
                    format!(
                        "with under {} changes, its repository is source-only",
                        tables::MIN_ROWS
                    ),
                );
            }
            for row in rows {
                let repository = row.repository.as_deref().unwrap_or_default();
                let commit = row.commit.as_deref().unwrap_or_default();
                let problem = if self.catalog.pr_page(repository) == Some(path) {
                    self.in_clone(repository, commit, |_, commit| missing_path(row, commit))
                } else {
                    let catalog = catalog::FILE;
                    Some(format!("{catalog} does not give its repository this page"))
                };
                if let Some(problem) = problem {
                    self.findings.add(path, format!("{}: {problem}", row.key));
                }
            }
        }
        Ok(())
    }
}

/// Reports a path of `row` that exists neither before `commit` nor after it.
fn missing_path(row: &Entry, commit: &git2::Commit) -> Option<String> {
    let before = commit.parent(0).and_then(|parent| parent.tree());
    let trees = Vec::from_iter([commit.tree(), before].into_iter().flatten());
    let exists = |path: &str| {
        trees
            .iter()
            .any(|tree| tree.get_path(Path::new(path)).is_ok())
    };
    let path = row.paths.iter().find(|path| !exists(path))?;
    Some(format!("there is no {path} at its commit"))
}
