//! What `sync` has mined, on the user's disk: a file for each repository, with a short first line
//! that says where its clone is.

use std::collections::{BTreeMap, HashSet};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use hone_core::{Context, Result};
use hone_fs::files;
use serde::{Deserialize, Serialize};

use super::github::Progress;
use crate::pack::{Contents, drop_boilerplate, walk};
use crate::{Entry, Key, Kind, Terms};

#[derive(Clone, Debug)]
pub struct Store(PathBuf);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Heading {
    pub repository: String,
    pub git_dir: PathBuf,
    /// Where hone cloned it from, if it did.
    pub address: Option<String>,
    pub head: String,
    pub head_date: String,
    /// Of the filter.
    pub edition: u32,
    pub terms: Terms,
    /// By the user, which holds over what was found.
    pub stated_licence: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Mined {
    pub changes: Vec<Entry>,
    /// By blob and path. Those of no interest have no entry.
    pub files: BTreeMap<String, Option<Entry>>,
    pub open: Vec<Entry>,
    pub github: Progress,
}

impl Mined {
    /// One for each key, with GitHub's descriptions.
    pub fn entries(self, head: &str) -> Vec<Entry> {
        let (mut changes, mut seen) = (self.changes, HashSet::new());
        changes.extend(self.open);
        changes.retain(|change| seen.insert(change.key.clone()));
        for change in &mut changes {
            if let Key::Pull(_, number) = change.parsed_key()
                && let Some(description) = self.github.descriptions.get(&number)
            {
                change.text.clone_from(description);
            }
        }
        drop_boilerplate(changes.iter_mut().map(|change| &mut change.text).collect());
        let files = self.files.into_values().flatten().map(|file| Entry {
            commit: crate::key::short_commit(head),
            ..file
        });
        changes.into_iter().chain(files).collect()
    }

    pub fn count(&self, kind: Kind) -> usize {
        self.files
            .values()
            .flatten()
            .filter(|file| file.kind == kind)
            .count()
    }
}

impl Store {
    pub fn users() -> Self {
        Self(hone_fs::folders::knowledge())
    }

    pub fn notes(&self) -> PathBuf {
        self.0.join("notes")
    }

    pub fn place_for_clone(&self, repository: &str) -> PathBuf {
        self.0
            .join("clones")
            .join(format!("{}.git", repository.replace('/', "+")))
    }

    fn file(&self, repository: &str) -> PathBuf {
        self.0.join("repositories").join(format!(
            "{}.jsonl",
            repository.replace('/', "+").to_lowercase()
        ))
    }

    fn files(&self) -> Vec<PathBuf> {
        let listed = std::fs::read_dir(self.0.join("repositories"))
            .into_iter()
            .flatten()
            .flatten();
        let mut files = Vec::from_iter(
            listed
                .map(|file| file.path())
                .filter(|path| path.extension() == Some("jsonl".as_ref())),
        );
        files.sort();
        files
    }

    /// With nothing synced, there is none.
    pub fn stamp(&self) -> Option<u64> {
        let stamps = walk::visit(&self.0, &["repositories"], &|folder, name| {
            Some(folder.stamp(name))
        });
        stamps.ok()?.into_iter().reduce(u64::wrapping_add)
    }

    pub fn heading(&self, repository: &str) -> Option<Heading> {
        heading(&self.file(repository))
    }

    pub fn headings(&self) -> Vec<Heading> {
        self.files()
            .iter()
            .filter_map(|file| heading(file))
            .collect()
    }

    /// One that is missing or damaged is mined anew.
    pub fn load(&self, repository: &str) -> Option<(Heading, Mined)> {
        load(&self.file(repository))
    }

    pub fn save(&self, heading: &Heading, mined: &Mined) -> Result<()> {
        let lines = [serde_json::to_string(heading), serde_json::to_string(mined)];
        let lines = lines
            .into_iter()
            .collect::<Result<Vec<_>, _>>()
            .doing("storing what was mined")?;
        files::write_whole(&self.file(&heading.repository), lines.join("\n"))
            .map_err(|error| error.hint("HONE_KNOWLEDGE names another folder"))
    }

    /// A clone of the user's own is left alone.
    pub fn forget(&self, repository: &str) -> Result<()> {
        fs_err::remove_file(self.file(repository))?;
        let clone = self.place_for_clone(repository);
        if clone.exists() {
            fs_err::remove_dir_all(clone)?;
        }
        Ok(())
    }

    pub fn contents(&self) -> Contents {
        let mut contents = Contents::default();
        for file in self.files() {
            match load(&file) {
                Some((heading, mined)) => contents.entries.extend(mined.entries(&heading.head)),
                None => contents.warnings.push(format!(
                    "{} is damaged; sync that repository again",
                    file.display()
                )),
            }
        }
        contents
    }
}

fn heading(file: &Path) -> Option<Heading> {
    serde_json::from_str(
        &BufReader::new(std::fs::File::open(file).ok()?)
            .lines()
            .next()?
            .ok()?,
    )
    .ok()
}

fn load(file: &Path) -> Option<(Heading, Mined)> {
    let text = std::fs::read_to_string(file).ok()?;
    let (heading, mined) = text.split_once('\n')?;
    serde_json::from_str(heading)
        .ok()
        .zip(serde_json::from_str(mined).ok())
}
