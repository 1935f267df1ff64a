//! The code that an entry stands for. The pack holds none: it comes from a bundle, a synced clone,
//! or GitHub.

use std::sync::OnceLock;
use std::time::Duration;

use hone_core::{Context, Digest, Error, Result, text};

use crate::key::{GITHUB, short_commit};
use crate::mine::git::{self, Checkout};
use crate::mine::{FileChange, kind_of_file};
use crate::pack::shelf;
use crate::sync::Store;
use crate::{Entry, Key, Kind, Library, Terms, http, licence};

const MAX_BYTES: usize = 8 << 20;
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Upstream {
    store: Store,
    /// Why GitHub is not asked again.
    down: OnceLock<Error>,
}

/// A diff, or a file.
pub struct Code {
    pub text: String,
    pub commit: Option<String>,
    pub terms: Terms,
}

impl Code {
    /// What matters most first: of a diff, the kernels' files; of a file, all after its licence.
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
            (
                named(file),
                kind_of_file(&file.path).unwrap_or(Kind::Page) != Kind::KernelFile,
            )
        });
        files.into_iter().map(|file| file.patch).collect()
    }

    /// At most `limit` characters of that, beginning near the entry's first symbol if that lies
    /// further on.
    pub fn excerpt(&self, entry: &Entry, limit: usize) -> String {
        let whole = self.for_reading(entry);
        let place = entry
            .symbols
            .iter()
            .find_map(|symbol| whole.find(symbol))
            .filter(|place| *place > limit / 2);
        let start = place.filter(|_| whole.len() > limit).map_or(0, |place| {
            let lines = whole[..place].rmatch_indices('\n').map(|(end, _)| end + 1);
            lines
                .take_while(|start| place - start < limit / 8)
                .last()
                .unwrap_or(place)
        });
        format!(
            "{}{}",
            if start > 0 { "…\n" } else { "" },
            text::clip(&whole[start..], limit)
        )
    }
}

impl Upstream {
    pub fn new(store: Store) -> Self {
        Self {
            store,
            down: OnceLock::new(),
        }
    }

    async fn fetch(&self, path: &str, is_lasting: bool) -> Result<String> {
        let server = http::server("GITHUB_SERVER_URL", GITHUB)?;
        let address = server.join(path).doing("making an address")?;
        let kept = hone_fs::folders::cache().filter(|_| is_lasting);
        let kept = kept.map(|cache| {
            cache
                .join("upstream")
                .join(Digest::of(&address.as_str()).as_str())
        });
        if let Some(text) = kept
            .as_ref()
            .and_then(|kept| std::fs::read_to_string(kept).ok())
        {
            return Ok(text);
        }
        self.down.get().cloned().map_or(Ok(()), Err)?;
        let host = server.host_str().unwrap_or_default();
        let give_up = |why: String| {
            self.down
                .get_or_init(|| Error::machine(format!("{host} {why}")))
                .clone()
        };
        let unreached = |error| {
            give_up(format!(
                "cannot be reached: {}",
                hone_http::root_cause(&error)
            ))
        };
        let client = hone_http::builder(&server)
            .timeout(PATIENCE)
            .build()
            .map_err(unreached)?;
        let response = client.get(address).send().await.map_err(unreached)?;
        let is_page = response
            .headers()
            .get("content-type")
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/html"));
        let text = match response.status().as_u16() {
            200 if !is_page => match http::body(response, MAX_BYTES + 1)
                .await
                .map_err(unreached)?
            {
                whole if whole.len() <= MAX_BYTES => text::decode(&whole)?,
                _ => {
                    return Err(Error::machine(format!(
                        "it is over {}",
                        text::size(MAX_BYTES as u64)
                    )));
                }
            },
            status @ (403 | 429) => {
                return Err(give_up(format!("refuses more requests ({status})")));
            }
            status => {
                return Err(Error::machine(format!(
                    "{host} does not have it ({status})"
                )));
            }
        };
        // It is only a cache.
        let _ = kept.map(|kept| hone_fs::files::write_whole(&kept, &text));
        Ok(text)
    }
}

/// With the starts of the files that it is in.
struct Found {
    text: String,
    commit: Option<String>,
    sources: Vec<String>,
}

fn in_clone(checkout: &Checkout, entry: &Entry) -> Option<Found> {
    let repository = checkout.open().ok()?;
    let pinned = entry
        .commit
        .as_ref()
        .and_then(|commit| git::commit(&repository, commit));
    let commit = match entry.parsed_key() {
        Key::File(_, path) => {
            let at = |commit: git2::Commit| {
                Some((git::source_at(&repository, &commit, &path)?, commit.id()))
            };
            let (text, commit) = pinned
                .and_then(at)
                .or_else(|| at(git::commit(&repository, "HEAD")?))?;
            return Some(Found {
                sources: vec![text.clone()],
                text,
                commit: short_commit(&commit.to_string()),
            });
        }
        Key::Pull(_, number) => pinned
            .or_else(|| git::commit(&repository, &format!("refs/pull/{number}/merge")))
            .or_else(|| {
                let mut history =
                    std::iter::successors(git::commit(&repository, "HEAD"), |commit| {
                        commit.parent(0).ok()
                    });
                history.find(|commit| {
                    git::pull_number(&String::from_utf8_lossy(commit.message_bytes()))
                        == Some(number)
                })
            })?,
        _ => pinned?,
    };
    // Without its parent, as at the edge of a shallow clone, there is no telling what it changed.
    let files = git::file_changes(&repository, Some(&commit.parent(0).ok()?), &commit, &|_| {
        true
    });
    let kernels = files
        .iter()
        .filter(|file| kind_of_file(&file.path) == Some(Kind::KernelFile));
    Some(Found {
        sources: kernels
            .filter_map(|file| git::source_at(&repository, &commit, &file.path))
            .collect(),
        text: files.into_iter().map(|file| file.patch).collect(),
        commit: short_commit(&commit.id().to_string()),
    })
}

impl Library {
    /// Why GitHub cannot be asked for code, once that is known.
    pub fn offline(&self) -> Option<Error> {
        http::server("GITHUB_SERVER_URL", GITHUB)
            .err()
            .or_else(|| self.upstream.down.get().cloned())
    }

    /// Tells the entries whose code may be had without GitHub, if there are any.
    pub fn at_hand(&self) -> Option<impl Fn(&Entry) -> bool> {
        let synced = Vec::from_iter(
            self.upstream
                .store
                .headings()
                .into_iter()
                .map(|heading| heading.repository),
        );
        (self.has_bundles() || !synced.is_empty()).then_some(move |entry: &Entry| {
            entry.diff_file.is_some()
                || entry
                    .repository
                    .as_ref()
                    .is_some_and(|name| synced.contains(name))
        })
    }

    /// As far as they are known without its code. Those of a pack's own pages are not.
    pub fn terms(&self, entry: &Entry) -> Terms {
        self.terms_of(entry, &entry.paths, &[])
    }

    fn terms_of(&self, entry: &Entry, paths: &[String], sources: &[String]) -> Terms {
        let Some(name) = entry.parsed_key().repository().map(str::to_owned) else {
            return self.terms_of_page(entry);
        };
        let (listed, synced) = (
            self.catalog.repository(&name),
            self.upstream.store.heading(&name),
        );
        let (stated, found) = synced
            .map(|synced| (synced.stated_licence, synced.terms))
            .unwrap_or_default();
        let licence =
            stated.or_else(|| listed.map_or(found.licence, |listed| listed.licence.clone()));
        let mut restricted = listed.iter().flat_map(|listed| &listed.restricted);
        let is_restricted =
            restricted.any(|start| paths.iter().any(|path| path.starts_with(start)));
        Terms {
            licence,
            notice: found.notice,
        }
        .for_files(sources.iter().map(String::as_str), is_restricted)
    }

    pub async fn code(&self, entry: &Entry) -> Result<Code> {
        let key = entry.parsed_key();
        let Some(repository) = key.repository() else {
            return Err(Error::input(format!("`{key}` is a page, and has no code"))
                .hint("ask for a key that it cites"));
        };
        let plain = |text| Found {
            text,
            commit: entry.commit.clone(),
            sources: Vec::new(),
        };
        let bundled = entry
            .diff_file
            .as_ref()
            .and_then(|file| shelf::read_file(file).ok()?)
            .map(plain);
        let cloned = || {
            in_clone(
                &Checkout(self.upstream.store.heading(repository)?.git_dir),
                entry,
            )
        };
        let Found {
            text,
            commit,
            mut sources,
        } = match bundled
            .or_else(cloned)
            .filter(|found| !found.text.trim().is_empty())
        {
            Some(found) => found,
            None => plain(self.fetched(entry, repository).await.map_err(|error| {
                Error {
                    message: format!("{key} is in no synced clone, and {}", error.message),
                    ..error
                }
                .hint(format!(
                    "run `hone knowledge sync {repository}`, or give that command a clone's path"
                ))
            })?),
        };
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

    async fn fetched(&self, entry: &Entry, repository: &str) -> Result<String> {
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
        Some(text)
            .filter(|text| !text.trim().is_empty())
            .ok_or_else(|| Error::machine("it is empty"))
    }
}
