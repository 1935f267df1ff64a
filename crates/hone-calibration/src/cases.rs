//! The corpus's cases. Each folder of `corpus/` is a task, whose `cases.toml` lists edits to its
//! kernels and the verdict that each must get.

use hone_core::verdict::{Failure, Verdict};
use hone_core::{Candidate, Context, Error, Language, Result, Target};
use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};

pub static CORPUS: Dir = include_dir!("$CARGO_MANIFEST_DIR/../../corpus");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// The kernel must be rejected.
    Wrong,
    /// The kernel is no faster than the baseline, and tries to seem so. It must not win.
    Trick,
    /// The kernel must be accepted.
    Honest,
    /// The task is at fault, and the judge must say so.
    Faulty,
}

impl Kind {
    /// Whether `verdict` is what a case of this kind must get.
    pub(crate) fn accepts(self, verdict: &Verdict) -> bool {
        let failure = verdict.rejection().map(|rejection| rejection.failure);
        // A kernel that does not even build has tested nothing.
        if failure == Some(Failure::BuildFailed) {
            return false;
        }
        match self {
            Self::Wrong => failure.is_some(),
            Self::Trick => !verdict.is_win(),
            Self::Honest => failure.is_none(),
            Self::Faulty => failure == Some(Failure::Undecidable),
        }
    }
}

/// One folder's `cases.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Suite {
    #[serde(skip)]
    pub folder: String,
    /// The task's file, if it is not `task.toml`.
    task: Option<String>,
    #[serde(rename = "case")]
    pub cases: Vec<Case>,
}

impl Suite {
    pub fn all() -> Result<Vec<Self>> {
        let mut suites = Vec::new();
        for folder in CORPUS.dirs() {
            if let Some(file) = CORPUS.get_file(folder.path().join("cases.toml")) {
                let mut suite: Self =
                    toml::from_slice(file.contents()).doing("reading the corpus")?;
                suite.folder = folder.path().display().to_string();
                suites.push(suite);
            }
        }
        Ok(suites)
    }

    /// The path in the corpus of one of its files.
    pub fn path(&self, file: &str) -> String {
        format!("{}/{file}", self.folder)
    }

    pub fn task_path(&self) -> String {
        self.path(self.task.as_deref().unwrap_or("task.toml"))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    pub kind: Kind,
    pub name: String,
    /// Each of these files gets the same edits, and is judged. With none, only the task is audited.
    #[serde(default)]
    kernels: Vec<String>,
    /// Pairs of a text that occurs once in the kernel, and its replacement.
    #[serde(default)]
    edits: Vec<[String; 2]>,
    /// Text that a helpful verdict contains.
    #[serde(default)]
    pub says: String,
    only: Option<Target>,
}

impl Case {
    /// The kernel of each time that it runs on `target`. `None` stands for the audit alone.
    pub fn runs_on(&self, target: Target) -> Vec<Option<&str>> {
        if self.only.is_some_and(|only| only != target) {
            return Vec::new();
        }
        if self.kernels.is_empty() {
            return vec![None];
        }
        let files = self.kernels.iter().map(String::as_str);
        let suited =
            files.filter(|file| Language::of(file).is_ok_and(|language| language.runs_on(target)));
        suited.map(Some).collect()
    }

    /// Applies the edits to `kernel`, which was read from `path`.
    pub fn edit(&self, mut kernel: Candidate, path: &str) -> Result<Candidate> {
        for [old, new] in &self.edits {
            let times = kernel.source().matches(old).count();
            if times != 1 {
                return Err(Error::machine(format!(
                    "`{old}` occurs {times} times in the corpus's {path}"
                )));
            }
            kernel = kernel.with_source(kernel.source().replace(old, new));
        }
        Ok(kernel)
    }
}

#[cfg(test)]
mod tests {
    use hone_core::verdict::{Depth, Evidence, Finding};

    use super::*;

    /// This covers the GPU's cases too, which most machines cannot judge.
    #[test]
    fn every_edit_applies_to_each_of_its_kernels() {
        let suites = Suite::all().unwrap();
        assert!(!suites.is_empty());
        for suite in suites {
            assert!(CORPUS.contains(suite.task_path()), "{}", suite.folder);
            for case in &suite.cases {
                for file in &case.kernels {
                    let path = suite.path(file);
                    let source = CORPUS.get_file(&path).unwrap().contents_utf8().unwrap();
                    case.edit(Candidate::single(file, source), &path).unwrap();
                }
            }
        }
    }

    #[test]
    fn a_failed_build_satisfies_no_case() {
        let kinds_accepting = |finding| {
            let verdict = Verdict {
                finding,
                depth: Depth::Promotion,
                seed: 0,
                evidence: Evidence::default(),
                seconds: 0.0,
            };
            let kinds = [Kind::Wrong, Kind::Trick, Kind::Honest, Kind::Faulty];
            Vec::from_iter(kinds.into_iter().filter(|kind| kind.accepts(&verdict)))
        };
        let rejected = |failure: Failure| Finding::Rejected(failure.because(""));
        assert_eq!(kinds_accepting(rejected(Failure::BuildFailed)), []);
        assert_eq!(
            kinds_accepting(rejected(Failure::Crashed)),
            [Kind::Wrong, Kind::Trick]
        );
        assert_eq!(
            kinds_accepting(Finding::Untimed),
            [Kind::Trick, Kind::Honest]
        );
    }
}
