//! The task: the frozen contract that every candidate answers, whatever format it was read from.

mod hidden;
mod param;
mod rules;
mod script;
mod variations;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::hidden::Whereabouts;
pub use self::param::{Draw, DtypeSpec, Param, ParamKind, TensorSpec};
pub use self::rules::Rules;
pub use self::script::{Format, Script, Scripted};
pub use self::variations::{Variable, Variation};
pub use self::workload::{Arg, ArgKind, MAX_RANK, Number, Role, Tensor, Values, Workload};
use crate::header::Header;
use crate::{Candidate, Digest, Expr, Precision, Target, text};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub name: String,
    pub description: String,
    pub target: Target,
    pub params: Vec<Param>,
    /// The sizes that may vary. Any other keeps the values that the workloads give it.
    pub ranges: IndexMap<String, SizeRange>,
    pub workloads: Vec<Workload>,
    pub baseline: Candidate,
    /// A tunable candidate to begin from.
    pub start: Option<Candidate>,
    /// With none, verdicts are relative to the baseline.
    pub reference: Option<Function>,
    /// Fills the arguments whose values are [`Values::Generated`].
    pub generator: Option<Function>,
    /// Folders of headers that kernels may include and nobody edits.
    pub include: Vec<PathBuf>,
    /// The contents of arguments read from files, by [`Values::Data`]'s key.
    pub data: BTreeMap<String, Blob>,
    /// For a task whose inputs are made by Python.
    pub script: Option<Script>,
    /// What else the user could run.
    pub rivals: Vec<Rival>,
    /// The command that builds kernels in any other language.
    pub build: Option<Vec<String>>,
    pub origin: Option<Origin>,
    pub rules: Rules,
    pub checker: Option<Checker>,
    /// The floating-point operations of a call.
    pub flops: Option<Expr>,
    /// Gradients flowed through the calls that it was recorded from.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gradients: bool,
    /// The bytes of those of the baseline's files that are not on disk as they are here, for a
    /// patch to keep. They are no part of the contract.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub saved: BTreeMap<String, Blob>,
    /// The user's folder from which the baseline's paths start. It is no part of the contract.
    #[serde(skip)]
    pub checkout: Option<PathBuf>,
}

impl Task {
    pub const MAX_ARGS: usize = 1024;
    pub const MAX_WORKLOADS: usize = 256;

    pub fn is_in_our_format(&self) -> bool {
        self.script
            .as_ref()
            .is_none_or(|script| script.format == Format::Own)
    }

    /// A script's arguments are known only once it has run.
    pub fn is_described(&self) -> bool {
        self.workloads
            .iter()
            .all(|workload| !workload.args.is_empty())
    }

    /// Its names go into tables, comments and file names, so each is made one line that can be
    /// printed.
    #[must_use]
    pub fn with_printable_names(mut self) -> Self {
        let workloads = self.workloads.iter_mut().map(|workload| &mut workload.name);
        let rivals = self.rivals.iter_mut().map(|rival| &mut rival.name);
        for name in workloads.chain(rivals).chain([&mut self.name]) {
            *name = text::printable(name).replace(['\n', '\t'], " ");
        }
        self.description = text::printable(&self.description);
        self
    }

    pub fn is_random(&self) -> bool {
        self.workloads.iter().any(Workload::is_random)
    }

    pub fn set_precision(&mut self, precision: Precision) {
        self.workloads
            .iter_mut()
            .for_each(|workload| workload.precision = precision);
        if let Some(script) = &mut self.script {
            script.precision = Some(precision);
        }
    }

    pub fn leaves_to_checker(&self, output: &Arg) -> bool {
        let takes = |checker: &Checker| {
            checker
                .outputs
                .as_ref()
                .is_none_or(|names| names.contains(&output.name))
        };
        self.checker.as_ref().is_some_and(takes)
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&Self {
            saved: BTreeMap::new(),
            ..self.clone()
        })
    }

    /// One of the baseline's files as the user saved it: without the `hone:` lines that the task
    /// adds at its end.
    pub fn saved_bytes(&self, path: &str) -> Option<Vec<u8>> {
        if let Some(saved) = self.saved.get(path) {
            return Some(saved.0.to_vec());
        }
        let mut lines = Vec::from_iter(self.baseline.files.get(path)?.split_inclusive('\n'));
        while lines
            .pop_if(|line| path == self.baseline.main && Header::lines(line).next().is_some())
            .is_some()
        {}
        Some(lines.concat().into_bytes())
    }

    /// The workloads' precisions, as `fp32` or `fp32, bf16`.
    pub fn precision(&self) -> String {
        text::join(
            BTreeSet::from_iter(self.workloads.iter().map(|workload| workload.precision)),
            ", ",
        )
    }

    /// The place of the workload that a user calls `number`, counting from 1.
    pub fn numbered_workload(&self, number: &str) -> crate::Result<usize> {
        let place = number
            .parse::<usize>()
            .ok()
            .and_then(|number| number.checked_sub(1));
        place
            .filter(|place| *place < self.workloads.len())
            .ok_or_else(|| {
                crate::Error::input(format!("there is no workload `{}`", text::clip(number, 40)))
                    .hint(format!(
                        "give its number, from 1 to {}",
                        self.workloads.len()
                    ))
            })
    }

    /// The mean of a number for each workload, each counted as often as it is called.
    pub fn weighted_mean(&self, values: &[f64]) -> f64 {
        let weights = || self.workloads.iter().map(|workload| workload.weight);
        weights()
            .zip(values)
            .map(|(weight, value)| weight * value)
            .sum::<f64>()
            / weights().sum::<f64>()
    }

    /// The workload on which a verdict tries every input family: the one with the fewest bytes,
    /// among those large enough for rare values to occur.
    pub fn representative(&self) -> usize {
        const ENOUGH_BYTES: u64 = 1 << 20;
        let order = |&index: &usize| match self.workloads[index].bytes() {
            bytes @ ENOUGH_BYTES.. => (false, bytes),
            bytes => (true, ENOUGH_BYTES - bytes),
        };
        (0..self.workloads.len()).min_by_key(order).unwrap_or(0)
    }
}

/// The task's own judge of outputs that have several right answers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checker {
    pub function: Function,
    /// The names of the outputs that are left to it. With none, all are.
    pub outputs: Option<Vec<String>>,
}

/// Where the baseline came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub repository: Option<String>,
    pub commit: Option<String>,
    /// Within the repository.
    pub path: Option<String>,
    pub licence: Option<String>,
    /// The file was not as it is in that commit.
    pub modified: bool,
}

impl std::fmt::Display for Origin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let commit = self
            .commit
            .as_ref()
            .map(|commit| format!("commit {commit}"));
        let modified = self.modified.then(|| "with changes".to_owned());
        let parts = [
            &self.path,
            &self.repository,
            &commit,
            &modified,
            &self.licence,
        ];
        f.write_str(&text::join(parts.into_iter().flatten(), ", "))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rival {
    pub name: String,
    pub kernel: Candidate,
}

/// A function of the task's own: plain C over the type `real`, or Python, where it may be a
/// module's class.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub code: Candidate,
    pub symbol: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SizeRange {
    pub min: i64,
    pub max: i64,
    pub multiple_of: i64,
}

impl SizeRange {
    pub fn contains(self, size: i64) -> bool {
        (self.min..=self.max).contains(&size) && size % self.multiple_of == 0
    }
}

impl std::fmt::Display for SizeRange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} to {}", self.min, self.max)?;
        if self.multiple_of > 1 {
            write!(f, ", in multiples of {}", self.multiple_of)?;
        }
        Ok(())
    }
}

/// Little-endian elements in row-major order. Base64 in JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Blob(pub std::sync::Arc<[u8]>);

impl TryFrom<String> for Blob {
    type Error = base64::DecodeError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self(BASE64_STANDARD.decode(text)?.into()))
    }
}

impl From<Blob> for String {
    fn from(blob: Blob) -> Self {
        BASE64_STANDARD.encode(blob.0)
    }
}
