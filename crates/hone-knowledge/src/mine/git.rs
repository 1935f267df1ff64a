//! Mining a clone: its history, its files, and the open pull requests that it has references for.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use git2::{Commit, DiffOptions, ObjectType, Oid, Patch, Repository, Tree};
use hone_core::{Error, Result, text};
use rayon::prelude::*;

use super::{FileChange, KernelFilter, mechanisms};
use crate::key::short_commit;
use crate::{Entry, Key, Kind, pack};

/// A larger file is generated.
const MAX_FILE_BYTES: usize = 2 << 20;
/// Only this many of a change's files are read.
const MAX_FILES: usize = 300;

/// The path of a repository, bare or not.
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
        let repository = self.open()?;
        let head = repository.head().and_then(|head| head.peel_to_commit());
        let mut next = Some(head.map_err(|error| self.fault(&error))?);
        let mut commits = Vec::new();
        while let Some(commit) = next.take_if(|commit| known != Some(&commit.id().to_string())) {
            commits.push(commit.id());
            next = commit.parent(0).ok();
        }
        Ok((commits, next.is_some()))
    }

    pub fn changes(
        &self,
        filter: &KernelFilter,
        commits: &[Oid],
        tick: &(dyn Fn(usize) + Sync),
    ) -> Vec<Entry> {
        self.each(commits, tick, |repository, id| {
            let commit = repository.find_commit(*id).ok()?;
            let message = message(&commit);
            let key = match pull_number(&message) {
                Some(number) => Key::Pull(filter.repository.into(), number),
                None => Key::Commit(filter.repository.into(), short_commit(&id.to_string())?),
            };
            // A first commit is no change to anything.
            let parent = commit.parent(0).ok()?;
            let files = kernel_changes(repository, filter, &parent, &commit);
            let entry = filter.change(&key, Kind::Pr, said(&message).0, &files)?;
            Some(described(entry, &commit, &message))
        })
    }

    /// GitHub keeps `refs/pull/N/merge` only while a pull request is open, and a mirror has those
    /// too.
    pub fn open_pulls(
        &self,
        filter: &KernelFilter,
        tick: &(dyn Fn(usize) + Sync),
    ) -> Result<Vec<Entry>> {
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
        let merges = Vec::from_iter(references.filter_map(numbered));
        Ok(self.each(&merges, tick, |repository, (number, id)| {
            let merge = repository.find_commit(*id).ok()?;
            let base = merge.parent(0).ok()?;
            let tip = merge.parent(1).ok()?;
            let key = Key::Pull(filter.repository.into(), *number);
            let files = kernel_changes(repository, filter, &base, &merge);
            let message = message(&tip);
            let entry = filter.change(&key, Kind::OpenPr, said(&message).0, &files)?;
            Some(Entry {
                commit: None,
                ..described(entry, &tip, &message)
            })
        }))
    }

    /// Each source at the head, by its path and its blob. Those in `known` are not read again.
    pub fn files(
        &self,
        filter: &KernelFilter,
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
            &|path| filter.kind(path).is_some(),
            &mut sources,
        );
        let files = self.each(&sources, tick, |repository, (path, [_, blob])| {
            let name = format!("{:.12} {path}", (*blob)?.to_string());
            let read = || filter.file(path, &source(repository, (*blob)?)?);
            Some((name.clone(), known.get(&name).cloned().unwrap_or_else(read)))
        });
        Ok(files.into_iter().collect())
    }
}

fn kernel_changes(
    repository: &Repository,
    filter: &KernelFilter,
    before: &Commit,
    after: &Commit,
) -> Vec<FileChange> {
    let is_kernel = |path: &str| filter.kind(path) == Some(Kind::KernelFile);
    file_changes(repository, Some(before), after, &is_kernel)
}

pub fn message(commit: &Commit) -> String {
    String::from_utf8_lossy(commit.message_bytes()).into_owned()
}

/// A message's subject and body.
fn said(message: &str) -> (&str, &str) {
    // A merge's subject only names the branch.
    let said = Some(message)
        .filter(|message| message.starts_with("Merge pull request #"))
        .and_then(|merge| merge.split_once("\n\n"));
    let said = said.map_or(message, |(_, said)| said).trim();
    said.split_once('\n').unwrap_or((said, ""))
}

fn described(entry: Entry, commit: &Commit, message: &str) -> Entry {
    let (subject, body) = said(message);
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

/// The number that GitHub writes into a squashed commit's subject, or a merge's.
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
    let file = commit.tree().ok()?.get_path(Path::new(path)).ok()?;
    source(repository, file.id())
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
    let trees = [
        before.and_then(|before| before.tree().ok()),
        after.tree().ok(),
    ];
    differences(repository, trees, "", wants, &mut changed);
    // A file that has only moved is no change.
    let mut balance: HashMap<Oid, i32> = HashMap::new();
    for (blob, sign) in changed
        .iter()
        .flat_map(|(_, blobs)| blobs.iter().zip([-1, 1]))
    {
        if let Some(blob) = blob {
            *balance.entry(*blob).or_default() += sign;
        }
    }
    changed.retain(|(_, blobs)| {
        blobs.iter().all(Option::is_some) || blobs.iter().flatten().any(|blob| balance[blob] != 0)
    });
    let patched = |(path, blobs): &Difference| {
        let [before, after] = blobs
            .map(|blob| blob.map_or_else(|| Some(String::new()), |blob| source(repository, blob)));
        let before = before?;
        let after = after?;
        let named = Some(Path::new(path));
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
