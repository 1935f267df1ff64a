//! One thing that can be found.

use std::path::PathBuf;

use hone_core::text;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use crate::Key;
use crate::vocabulary::{ARCHITECTURE, DTYPE, TOPIC, TermSet};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
pub enum Kind {
    Topic,
    Framework,
    SourceGuide,
    Manual,
    Blog,
    /// Any other page of a pack.
    #[default]
    Page,
    Note,
    /// What won and failed in a run.
    Lesson,
    /// A merged change that somebody has written up.
    Entry,
    /// A merged change, or a commit that had no pull request.
    Pr,
    OpenPr,
    KernelFile,
    Test,
    Benchmark,
}

impl Kind {
    pub const FILES: [Self; 3] = [Self::KernelFile, Self::Test, Self::Benchmark];

    /// Whether it refers to a diff or a file in a repository.
    pub fn is_code(self) -> bool {
        self >= Self::Entry
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub key: String,
    pub kind: Kind,
    pub title: String,
    /// In a search's result, the heading of the section that matched best.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section: Option<String>,
    /// The page of its pack that holds a written entry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub page: Option<String>,
    pub repository: Option<String>,
    pub commit: Option<String>,
    pub date: Option<String>,
    pub topics: Vec<String>,
    pub architectures: Vec<String>,
    pub dtypes: Vec<String>,
    pub mechanisms: Vec<String>,
    pub paths: Vec<String>,
    pub symbols: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tags: Vec<String>,
    /// Where a KernelWiki pack keeps the entry's diff.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff_file: Option<PathBuf>,
    pub text: String,
}

impl Entry {
    pub fn new(key: &Key, kind: Kind) -> Self {
        Self {
            key: key.to_string(),
            kind,
            repository: key.repository().map(str::to_owned),
            ..Self::default()
        }
    }

    pub fn parsed_key(&self) -> Key {
        Key::parse(&self.key)
    }

    pub fn address(&self) -> Option<String> {
        self.parsed_key().address(self.commit.as_deref())
    }

    /// Adds the labels that its names imply, and gives all its labels their standard spelling.
    #[must_use]
    pub fn labelled(mut self) -> Self {
        let own = [
            &self.topics,
            &self.architectures,
            &self.dtypes,
            &self.tags,
            &self.paths,
            &self.symbols,
        ];
        let names = text::join(own.into_iter().flatten().chain([&self.title]), "\n");
        let term_set = TermSet::in_text(&names);
        let is_known = |topic: &String| TOPIC.names().any(|name| name == topic);
        if self.topics.is_empty() || !self.topics.iter().all(is_known) {
            self.topics = TOPIC.found(&term_set);
        }
        // A page says what it is for in its text, and seldom in a name.
        let term_set = if self.kind.is_code() {
            term_set
        } else {
            TermSet::in_text(&format!("{self}"))
        };
        self.architectures = ARCHITECTURE.found(&term_set);
        self.dtypes = DTYPE.found(&term_set);
        self
    }

    /// Takes from another entry of its key the facts that it lacks.
    pub fn absorb(&mut self, other: &Self) {
        let lists = [
            (&mut self.paths, &other.paths),
            (&mut self.symbols, &other.symbols),
            (&mut self.mechanisms, &other.mechanisms),
        ];
        for (own, more) in lists {
            let missing = Vec::from_iter(more.iter().filter(|item| !own.contains(item)).cloned());
            own.extend(missing);
        }
        self.commit = self.commit.take().or_else(|| other.commit.clone());
        self.date = self.date.take().or_else(|| other.date.clone());
        self.diff_file = self.diff_file.take().or_else(|| other.diff_file.clone());
    }

    /// Its text, or if it has none, the names that were mined.
    pub fn substance(&self) -> String {
        match self.text.trim() {
            "" => text::join(
                self.mechanisms
                    .iter()
                    .chain(&self.symbols)
                    .chain(&self.paths),
                ", ",
            ),
            text => text.into(),
        }
    }
}

impl std::fmt::Display for Entry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        writeln!(f, "# {}\n", self.title)?;
        let labels = text::join(
            self.topics
                .iter()
                .chain(&self.architectures)
                .chain(&self.dtypes),
            ", ",
        );
        let facts = [
            ("Key", self.key.clone()),
            (
                "Commit",
                text::join(self.commit.iter().chain(&self.date), ", "),
            ),
            ("For", labels),
            ("Mechanisms", self.mechanisms.join(", ")),
            ("Paths", self.paths.join(", ")),
            ("Symbols", self.symbols.join(", ")),
        ];
        if self.kind.is_code() {
            for (name, fact) in facts {
                if !fact.is_empty() {
                    writeln!(f, "- {name}: {fact}")?;
                }
            }
            if self.kind == Kind::OpenPr {
                writeln!(f, "- Open: look at it again before you trust it")?;
            }
            writeln!(f)?;
        }
        f.write_str(self.text.trim())
    }
}
