//! `index.json`: the topics, the frameworks, and the repositories behind them.

use std::sync::LazyLock;

use hone_core::{Error, Result};
use serde::Deserialize;

use crate::pack::Storage;

pub const FILE: &str = "index.json";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Catalog {
    pub topics: Vec<Topic>,
    pub frameworks: Vec<Framework>,
    pub repositories: Vec<Repository>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Topic {
    pub id: String,
    pub page: String,
    /// The frameworks with the best code for it first.
    #[serde(default)]
    pub applies_to: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Framework {
    pub id: String,
    pub repo: String,
    pub page: String,
    pub deep_reference: Option<String>,
    /// Its PR page. A framework with none is source-only: its history is not mined.
    pub pr_reference: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Repository {
    pub repo: String,
    /// An SPDX expression. With none, it is unknown.
    pub licence: Option<String>,
    /// Prefixes of paths that are under other, closed terms.
    pub restricted: Vec<String>,
    /// Prefixes of paths where every source counts as a kernel's, even with no device code.
    pub kernel_paths: Vec<String>,
    /// If any are given, only paths with one of these prefixes are mined.
    pub only: Vec<String>,
    /// The commit at which it was read.
    pub commit: Option<String>,
    /// Whether it is the code that goes with a blog.
    pub companion: bool,
}

pub static BUILT_IN: LazyLock<Catalog> =
    LazyLock::new(|| Catalog::read(&Storage::BuiltIn).expect("a test checks the built-in pack"));

impl Catalog {
    /// A pack without the file has an empty catalog.
    pub fn read(storage: &Storage) -> Result<Self> {
        let faulty = |error| {
            Error::input(error)
                .at(storage.place(FILE))
                .hint("docs/reference/knowledge.md describes it")
        };
        match storage.read(FILE)? {
            Some(json) => serde_json::from_str(&json).map_err(faulty),
            None => Ok(Self::default()),
        }
    }

    /// Looks in this catalog, and then in the built-in one.
    pub fn repository(&self, name: &str) -> Option<&Repository> {
        self.repositories
            .iter()
            .chain(&BUILT_IN.repositories)
            .find(|known| known.repo.eq_ignore_ascii_case(name))
    }

    pub fn framework(&self, id: &str) -> Option<&Framework> {
        self.frameworks
            .iter()
            .find(|framework| framework.id.eq_ignore_ascii_case(id))
    }

    /// A repository's PR page. Only a PR-driven one has it.
    pub fn pr_page(&self, repository: &str) -> Option<&str> {
        let mut own = self
            .frameworks
            .iter()
            .filter(|framework| framework.repo.eq_ignore_ascii_case(repository));
        own.find_map(|framework| framework.pr_reference.as_deref())
    }

    /// The repository that a user means by a framework's id, a repository's name, or both of its
    /// names.
    pub fn repository_meant_by(&self, word: &str) -> Option<&str> {
        let names = self.repositories.iter().map(|known| &known.repo);
        let mut names = names.chain(self.frameworks.iter().map(|framework| &framework.repo));
        let by_id = self.framework(word).map(|framework| &framework.repo);
        let by_name = |name: &&String| {
            name.eq_ignore_ascii_case(word) || own_name(name).eq_ignore_ascii_case(word)
        };
        by_id.or_else(|| names.find(by_name)).map(String::as_str)
    }
}

/// A repository's name without its owner.
pub fn own_name(repository: &str) -> &str {
    repository.rsplit('/').next().unwrap_or(repository)
}
