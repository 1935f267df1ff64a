//! Mining a clone: its history, its files, and the open pull requests that it has references for.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use git2::{Commit, DiffOptions, ObjectType, Oid, Patch, Repository, Tree};
use hone_core::{Error, Result, text};
use rayon::prelude::*;

use super::{FileChange, Sieve, mechanisms};
use crate::key::short_commit;
use crate::{Entry, Key, Kind, pack};

/// A larger file is generated.
const MAX_FILE_BYTES: usize = 2 << 20;
/// Of a change to more, the rest are not looked at.
const MAX_FILES: usize = 300;

/// Of a repository, bare or not.
#[derive(Clone, Debug)]
pub struct Checkout(pub PathBuf);

/// A path with its blob before and after.
type Difference = (String, [Option<Oid>; 2]);

impl Checkout {
    pub fn open(&self) -> Result<Repository> {
        Repository::open(&self.0).map_err(|error| self.fault(&error))
    }

    pub fn fault(&self, error: &git2::Error) -> Error {
        Error::input(format!(
            "cannot read the repository at {}: {}",
            self.0.display(),
            error.message()
        ))
        .hint("name a git clone that has a commit checked out")
    }

    /// `work` on each of `items`, on all cores. One that gives nothing, as when the clone lacks its
    /// objects, is left out.
    fn each<I: Sync, T: Send>(
        &self,
        items: &[I],
        tick: &(dyn Fn(usize) + Sync),
        work: impl Fn(&Repository, &I) -> Option<T> + Sync,
    ) -> Vec<T> {
        git2::opts::strict_hash_verification(false);
        let each = items.par_iter().with_min_len(64).map_init(
            || self.open().ok(),
            |repository, item| {
                tick(items.len());
                work(repository.as_ref()?, item)
            },
        );
        each.flatten().collect()
    }

    /// The commits of the main line, newest first, back to `known`; and whether that was met.
    pub fn commits(&self, known: Option<&str>) -> Result<(Vec<Oid>, bool)> {
        let (repository, mut commits) = (self.open()?, Vec::new());
        let mut next = Some(
            repository
                .head()
                .and_then(|head| head.peel_to_commit())
                .map_err(|error| self.fault(&error))?,
        );
        while let Some(commit) = next.take_if(|commit| known != Some(&commit.id().to_string())) {
            commits.push(commit.id());
            next = commit.parent(0).ok();
        }
        Ok((commits, next.is_some()))
    }

    pub fn changes(
        &self,
        sieve: &Sieve,
        commits: &[Oid],
        tick: &(dyn Fn(usize) + Sync),
    ) -> Vec<Entry> {
        self.each(commits, tick, |repository, id| {
            let commit = repository.find_commit(*id).ok()?;
            let message = String::from_utf8_lossy(commit.message_bytes()).into_owned();
            let key = match pull_number(&message) {
                Some(number) => Key::Pull(sieve.repository.into(), number),
                None => Key::Commit(sieve.repository.into(), short_commit(&id.to_string())?),
            };
            // A first commit is no change to anything.
            let entry = sieved(
                repository,
                sieve,
                (&key, Kind::Pr),
                &commit.parent(0).ok()?,
                &commit,
            )?;
            Some(described(entry, &commit, &message))
        })
    }

    /// GitHub keeps `refs/pull/N/merge` only while a pull request is open, and a mirror has those
    /// too.
    pub fn open_pulls(&self, sieve: &Sieve, tick: &(dyn Fn(usize) + Sync)) -> Result<Vec<Entry>> {
        let repository = self.open()?;
        let references = repository
            .references_glob("refs/pull/*/merge")
            .map_err(|error| self.fault(&error))?
            .flatten();
        let numbered = |reference: git2::Reference| {
            let number: u32 = String::from_utf8_lossy(reference.name_bytes())
                .split('/')
                .nth(2)?
                .parse()
                .ok()?;
            Some((number, reference.target()?))
        };
        Ok(self.each(
            &Vec::from_iter(references.filter_map(numbered)),
            tick,
            |repository, (number, id)| {
                let (merge, key) = (
                    repository.find_commit(*id).ok()?,
                    Key::Pull(sieve.repository.into(), *number),
                );
                let (entry, tip) = (
                    sieved(
                        repository,
                        sieve,
                        (&key, Kind::OpenPr),
                        &merge.parent(0).ok()?,
                        &merge,
                    )?,
                    merge.parent(1).ok()?,
                );
                Some(Entry {
                    commit: None,
                    ..described(entry, &tip, &String::from_utf8_lossy(tip.message_bytes()))
                })
            },
        ))
    }

    /// Each source at the head, by its path and its blob. Those in `known` are not read again.
    pub fn files(
        &self,
        sieve: &Sieve,
        known: &BTreeMap<String, Option<Entry>>,
        tick: &(dyn Fn(usize) + Sync),
    ) -> Result<BTreeMap<String, Option<Entry>>> {
        let repository = self.open()?;
        let tree = repository
            .head()
            .and_then(|head| head.peel_to_tree())
            .map_err(|error| self.fault(&error))?;
        let mut sources = Vec::new();
        differences(
            &repository,
            [None, Some(tree)],
            "",
            &|path| sieve.kind(path).is_some(),
            &mut sources,
        );
        let files = self.each(&sources, tick, |repository, (path, [_, blob])| {
            let name = format!("{:.12} {path}", (*blob)?.to_string());
            let read = || sieve.file(path, &source(repository, (*blob)?)?);
            Some((name.clone(), known.get(&name).cloned().unwrap_or_else(read)))
        });
        Ok(files.into_iter().collect())
    }
}

fn sieved(
    repository: &Repository,
    sieve: &Sieve,
    (key, kind): (&Key, Kind),
    before: &Commit,
    after: &Commit,
) -> Option<Entry> {
    let files = file_changes(repository, Some(before), after, &|path| {
        sieve.kind(path) == Some(Kind::KernelFile)
    });
    sieve.change(key, kind, &files)
}

fn described(entry: Entry, commit: &Commit, message: &str) -> Entry {
    // A merge's subject only names the branch.
    let said = Some(message)
        .filter(|message| message.starts_with("Merge pull request #"))
        .and_then(|merge| merge.split_once("\n\n"));
    let said = said.map_or(message, |(_, said)| said).trim();
    let (subject, body) = said.split_once('\n').unwrap_or((said, ""));
    let body = body
        .lines()
        .filter(|line| !line.to_lowercase().contains("-by: "));
    Entry {
        title: text::gist(subject, 300),
        text: pack::plain_description(&text::join(body, "\n")),
        commit: short_commit(&commit.id().to_string()),
        date: Some(date(commit)),
        ..entry
    }
}

pub fn date(commit: &Commit) -> String {
    const LATEST: i64 = 250_000_000_000;
    let time =
        UNIX_EPOCH + Duration::from_secs(commit.time().seconds().clamp(0, LATEST).unsigned_abs());
    format!("{:.10}", humantime::format_rfc3339(time).to_string())
}

/// As GitHub writes it into a squashed commit's subject, or a merge's.
pub fn pull_number(message: &str) -> Option<u32> {
    let subject = text::first_line(message);
    let merged = || {
        subject
            .strip_prefix("Merge pull request #")?
            .split(' ')
            .next()
    };
    subject
        .strip_suffix(')')
        .and_then(|rest| rest.rsplit_once("(#"))
        .map(|(_, number)| number)
        .or_else(merged)?
        .parse()
        .ok()
}

pub fn source(repository: &Repository, blob: Oid) -> Option<String> {
    let blob = repository
        .find_blob(blob)
        .ok()
        .filter(|blob| blob.size() <= MAX_FILE_BYTES)?;
    text::decode(blob.content()).ok()
}

pub fn source_at(repository: &Repository, commit: &Commit, path: &str) -> Option<String> {
    source(
        repository,
        commit.tree().ok()?.get_path(Path::new(path)).ok()?.id(),
    )
}

/// `name` is a commit's id, its start, or a reference.
pub fn commit<'r>(repository: &'r Repository, name: &str) -> Option<Commit<'r>> {
    repository.revparse_single(name).ok()?.peel_to_commit().ok()
}

pub fn file_changes(
    repository: &Repository,
    before: Option<&Commit>,
    after: &Commit,
    wants: &dyn Fn(&str) -> bool,
) -> Vec<FileChange> {
    let mut changed = Vec::new();
    differences(
        repository,
        [
            before.and_then(|before| before.tree().ok()),
            after.tree().ok(),
        ],
        "",
        wants,
        &mut changed,
    );
    // A file that has only moved is no change.
    let mut balance: HashMap<Oid, i32> = HashMap::new();
    for (blob, sign) in changed
        .iter()
        .flat_map(|(_, blobs)| blobs.iter().zip([-1, 1]))
    {
        blob.iter()
            .for_each(|blob| *balance.entry(*blob).or_default() += sign);
    }
    changed.retain(|(_, blobs)| {
        blobs.iter().all(Option::is_some) || blobs.iter().flatten().any(|blob| balance[blob] != 0)
    });
    let patched = |(path, blobs): &Difference| {
        let [before, after] = blobs
            .map(|blob| blob.map_or_else(|| Some(String::new()), |blob| source(repository, blob)));
        let (before, after, named) = (before?, after?, Some(Path::new(path)));
        let patch = Patch::from_buffers(
            before.as_bytes(),
            named,
            after.as_bytes(),
            named,
            Some(&mut DiffOptions::new()),
        );
        let patch = String::from_utf8_lossy(&patch.ok()?.to_buf().ok()?).into_owned();
        Some(FileChange {
            path: path.clone(),
            patch,
            has_device_code: mechanisms::is_device_code(&after),
        })
    };
    changed.iter().take(MAX_FILES).filter_map(patched).collect()
}

/// libgit2's own comparison walks every folder, even those that are the same on both sides.
fn differences(
    repository: &Repository,
    trees: [Option<Tree>; 2],
    folder: &str,
    wants: &dyn Fn(&str) -> bool,
    found: &mut Vec<Difference>,
) {
    let mut names: BTreeMap<(String, bool), [Option<Oid>; 2]> = BTreeMap::new();
    for (side, tree) in trees.iter().enumerate() {
        for item in tree
            .iter()
            .flat_map(Tree::iter)
            .filter(|item| item.kind() != Some(ObjectType::Commit))
        {
            let other = trees[1 - side]
                .as_ref()
                .and_then(|other| other.get_name_bytes(item.name_bytes()));
            if other.is_none_or(|other| other.id() != item.id()) {
                let name = (
                    String::from_utf8_lossy(item.name_bytes()).into_owned(),
                    item.kind() == Some(ObjectType::Tree),
                );
                names.entry(name).or_default()[side] = Some(item.id());
            }
        }
    }
    for ((name, is_folder), ids) in names {
        let path = format!("{folder}{name}");
        if is_folder {
            let inner = ids.map(|id| repository.find_tree(id?).ok());
            differences(repository, inner, &format!("{path}/"), wants, found);
        } else if wants(&path) {
            found.push((path, ids));
        }
    }
}
