//! What `sync` has mined, on the user's disk: a file for each repository, with a short first line
//! that says where its clone is.

use std::collections::{BTreeMap, HashSet};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use hone_core::{Context, Result};
use hone_fs::files;
use serde::{Deserialize, Serialize};

use crate::pack::{Contents, drop_boilerplate, walk};
use crate::{Entry, Key, Kind, LicenceTerms};

#[derive(Clone, Debug)]
pub struct Store(PathBuf);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Header {
    pub repository: String,
    pub git_dir: PathBuf,
    /// Where hone cloned it from, if it did.
    pub address: Option<String>,
    pub head: String,
    pub head_date: String,
    /// The edition of the filter that mined it.
    pub edition: u32,
    pub terms: LicenceTerms,
    /// The licence that the user gave, which overrides the one that was found.
    pub stated_licence: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Mined {
    pub changes: Vec<Entry>,
    /// By blob and path. Those of no interest have no entry.
    pub files: BTreeMap<String, Option<Entry>>,
    pub open: Vec<Entry>,
    pub github: GitHubProgress,
}

/// What has been read from GitHub's API, so that the next sync goes on from there.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GitHubProgress {
    pub descriptions: BTreeMap<u32, String>,
    /// Every closed pull request that was last updated before this has been read.
    pub done_until: String,
    /// For a pass that was cut short: its next page, and the newest update that it saw.
    pub unfinished: Option<(String, String)>,
    /// When each open pull request whose files have been read was last updated.
    pub looked_at: BTreeMap<u32, String>,
}

impl Mined {
    /// One for each key, with GitHub's descriptions.
    pub fn entries(self, head: &str) -> Vec<Entry> {
        let mut changes = self.changes;
        let mut seen = HashSet::new();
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
        let name = repository.replace('/', "+").to_lowercase();
        self.0.join("repositories").join(format!("{name}.jsonl"))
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

    /// A hash that changes whenever the store does. With nothing synced, there is none.
    pub fn stamp(&self) -> Option<u64> {
        let stamps = walk::visit(&self.0, &["repositories"], &|folder, name| {
            Some(folder.stamp(name))
        });
        stamps.ok()?.into_iter().reduce(u64::wrapping_add)
    }

    pub fn header(&self, repository: &str) -> Option<Header> {
        header(&self.file(repository))
    }

    pub fn headers(&self) -> Vec<Header> {
        self.files()
            .iter()
            .filter_map(|file| header(file))
            .collect()
    }

    /// One that is missing or damaged is mined anew.
    pub fn load(&self, repository: &str) -> Option<(Header, Mined)> {
        load(&self.file(repository))
    }

    pub fn save(&self, header: &Header, mined: &Mined) -> Result<()> {
        let lines = [serde_json::to_string(header), serde_json::to_string(mined)];
        let lines = lines
            .into_iter()
            .collect::<Result<Vec<_>, _>>()
            .doing("storing what was mined")?;
        files::write_whole(&self.file(&header.repository), lines.join("\n"))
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
                Some((header, mined)) => contents.entries.extend(mined.entries(&header.head)),
                None => contents.warnings.push(format!(
                    "{} is damaged; sync that repository again",
                    file.display()
                )),
            }
        }
        contents
    }
}

fn header(file: &Path) -> Option<Header> {
    let reader = BufReader::new(std::fs::File::open(file).ok()?);
    let first_line = reader.lines().next()?.ok()?;
    serde_json::from_str(&first_line).ok()
}

fn load(file: &Path) -> Option<(Header, Mined)> {
    let text = std::fs::read_to_string(file).ok()?;
    let (header, mined) = text.split_once('\n')?;
    serde_json::from_str(header)
        .ok()
        .zip(serde_json::from_str(mined).ok())
}
