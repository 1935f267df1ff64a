//! The code that an entry refers to. The pack holds none: it comes from a bundle, a synced clone,
//! or GitHub.

use git2::{Commit, Repository};
use hone_core::{Error, Result};

use crate::key::short_commit;
use crate::mine::git::{self, Checkout};
use crate::mine::{FileChange, kind_of_file};
use crate::pack::storage;
use crate::{Entry, Key, Kind, Library, LicenceTerms, licence};

/// A diff, or a file.
pub struct Code {
    pub text: String,
    pub commit: Option<String>,
    pub terms: LicenceTerms,
}

impl Code {
    /// The text with what matters most first. A diff begins with its kernels' files, and a file
    /// loses its licence header.
    pub fn for_reading(&self, entry: &Entry) -> String {
        let mut files = FileChange::all_in(&self.text);
        if files.is_empty() || Kind::FILES.contains(&entry.kind) {
            return licence::after_header(&self.text).into();
        }
        let named = |file: &FileChange| {
            entry
                .paths
                .iter()
                .position(|path| *path == file.path)
                .unwrap_or(usize::MAX)
        };
        files.sort_by_key(|file| {
            let is_kernel = kind_of_file(&file.path) == Some(Kind::KernelFile);
            (named(file), !is_kernel)
        });
        files.into_iter().map(|file| file.patch).collect()
    }
}

/// A diff or a file, before its licence is known.
struct Found {
    text: String,
    commit: Option<String>,
    /// The files that the code is in, whose headers may state a licence.
    sources: Vec<String>,
}

fn in_clone(checkout: &Checkout, entry: &Entry) -> Option<Found> {
    let repository = checkout.open().ok()?;
    let pinned = entry
        .commit
        .as_ref()
        .and_then(|commit| git::commit(&repository, commit));
    match entry.parsed_key() {
        Key::File(_, path) => {
            let file = |commit: Commit| file_at(&repository, &commit, &path);
            pinned
                .and_then(file)
                .or_else(|| file(git::commit(&repository, "HEAD")?))
        }
        Key::Pull(_, number) => {
            let commit = pinned.or_else(|| commit_of_pull(&repository, number))?;
            diff_of(&repository, &commit)
        }
        _ => diff_of(&repository, &pinned?),
    }
}

fn file_at(repository: &Repository, commit: &Commit, path: &str) -> Option<Found> {
    let text = git::source_at(repository, commit, path)?;
    Some(Found {
        sources: vec![text.clone()],
        text,
        commit: short_commit(&commit.id().to_string()),
    })
}

fn commit_of_pull(repository: &Repository, number: u32) -> Option<Commit<'_>> {
    if let Some(merge) = git::commit(repository, &format!("refs/pull/{number}/merge")) {
        return Some(merge);
    }
    let head = git::commit(repository, "HEAD");
    let mut history = std::iter::successors(head, |commit| commit.parent(0).ok());
    history.find(|commit| git::pull_number(&git::message(commit)) == Some(number))
}

fn diff_of(repository: &Repository, commit: &Commit) -> Option<Found> {
    // Without its parent, as at the edge of a shallow clone, there is no telling what it changed.
    let parent = commit.parent(0).ok()?;
    let files = git::file_changes(repository, Some(&parent), commit, &|_| true);
    let sources = files
        .iter()
        .filter(|file| kind_of_file(&file.path) == Some(Kind::KernelFile))
        .filter_map(|file| git::source_at(repository, commit, &file.path))
        .collect();
    Some(Found {
        sources,
        text: files.into_iter().map(|file| file.patch).collect(),
        commit: short_commit(&commit.id().to_string()),
    })
}

impl Library {
    /// Why GitHub cannot be asked for code, once that is known.
    pub fn offline(&self) -> Option<Error> {
        self.upstream.offline()
    }

    /// Has `log` tell the user before the first download.
    pub fn announce_downloads(&self, log: fn(&str)) {
        self.upstream.announce_with(log);
    }

    /// A test of whether an entry's code can be had without GitHub, unless no entry's can.
    pub fn available_offline(&self) -> Option<impl Fn(&Entry) -> bool> {
        let headers = self.store.headers();
        let synced = Vec::from_iter(headers.into_iter().map(|header| header.repository));
        if !self.has_bundles() && synced.is_empty() {
            return None;
        }
        Some(move |entry: &Entry| {
            let is_synced = entry
                .repository
                .as_ref()
                .is_some_and(|name| synced.contains(name));
            is_synced || entry.diff_file.is_some()
        })
    }

    /// The licence terms, as far as they are known without reading the entry's code.
    pub fn terms(&self, entry: &Entry) -> LicenceTerms {
        self.terms_of(entry, &entry.paths, &[])
    }

    fn terms_of(&self, entry: &Entry, paths: &[String], sources: &[String]) -> LicenceTerms {
        let Some(name) = entry.parsed_key().repository().map(str::to_owned) else {
            return self.terms_of_page(entry);
        };
        let listed = self.catalog.repository(&name);
        let synced = self.store.header(&name).unwrap_or_default();
        // The user's word holds over the catalog's, and that over the licence file.
        let licence = match (synced.stated_licence, listed) {
            (Some(stated), _) => Some(stated),
            (None, Some(listed)) => listed.licence.clone(),
            (None, None) => synced.terms.licence,
        };
        let mut restricted = listed.iter().flat_map(|listed| &listed.restricted);
        let is_restricted =
            restricted.any(|start| paths.iter().any(|path| path.starts_with(start)));
        LicenceTerms {
            licence,
            notice: synced.terms.notice,
        }
        .for_files(sources.iter().map(String::as_str), is_restricted)
    }

    pub async fn code(&self, entry: &Entry) -> Result<Code> {
        let key = entry.parsed_key();
        let Some(repository) = key.repository() else {
            return Err(Error::input(format!("`{key}` is a page, and has no code"))
                .hint("ask for a key that it cites"));
        };
        let Found {
            text,
            commit,
            mut sources,
        } = self.find_code(entry, repository).await?;
        let (paths, patches): (Vec<_>, Vec<_>) = FileChange::all_in(&text)
            .into_iter()
            .map(|file| (file.path, file.patch))
            .unzip();
        if sources.is_empty() {
            sources = if matches!(key, Key::File(..)) {
                vec![text.clone()]
            } else {
                patches
            };
        }
        Ok(Code {
            terms: self.terms_of(entry, &[&entry.paths[..], &paths].concat(), &sources),
            text,
            commit,
        })
    }

    /// Looks in the entry's bundle, then in a synced clone, and then on GitHub.
    async fn find_code(&self, entry: &Entry, repository: &str) -> Result<Found> {
        let plain = |text| Found {
            text,
            commit: entry.commit.clone(),
            sources: Vec::new(),
        };
        let bundled = entry
            .diff_file
            .as_ref()
            .and_then(|file| storage::read_file(file).ok()?);
        let cloned = || {
            let checkout = Checkout(self.store.header(repository)?.git_dir);
            in_clone(&checkout, entry)
        };
        if let Some(found) = bundled.map(plain).or_else(cloned)
            && !found.text.trim().is_empty()
        {
            return Ok(found);
        }
        let fetched = self.fetch(entry, repository).await;
        fetched.map(plain).map_err(|error| {
            let key = entry.parsed_key();
            let message = format!("{key} is in no synced clone, and {}", error.message);
            Error { message, ..error }.hint(format!(
                "run `hone knowledge sync {repository}`, or give that command a clone's path"
            ))
        })
    }

    async fn fetch(&self, entry: &Entry, repository: &str) -> Result<String> {
        let path = match (entry.parsed_key(), &entry.commit) {
            _ if entry.address().is_none() => {
                return Err(Error::input("its repository has no address"));
            }
            (Key::File(_, path), commit) => {
                format!("raw/{}/{path}", commit.as_deref().unwrap_or("HEAD"))
            }
            (Key::Pull(_, number), None) => format!("pull/{number}.diff"),
            (_, commit) => format!("commit/{}.diff", commit.as_deref().unwrap_or_default()),
        };
        let text = self
            .upstream
            .fetch(&format!("{repository}/{path}"), entry.commit.is_some())
            .await?;
        if text.trim().is_empty() {
            return Err(Error::machine("it is empty"));
        }
        Ok(text)
    }
}
