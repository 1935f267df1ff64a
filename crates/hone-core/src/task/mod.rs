//! The task: the frozen contract that every candidate answers, whatever format it was read from.

mod arg;
mod backward;
mod blob;
mod context;
mod format;
mod function;
mod origin;
mod param;
mod rules;
#[cfg(test)]
pub(crate) mod sample;
mod script;
mod size_range;
mod workload;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::arg::{Arg, ArgKind, MAX_RANK, Number, Role, Tensor, Values};
pub use self::blob::Blob;
pub use self::format::Format;
pub use self::function::{CustomChecker, Function};
pub use self::origin::Origin;
pub use self::param::{Draw, DtypeSpec, Param, ParamKind, TensorSpec};
pub use self::rules::{Objective, Rules};
pub use self::script::{Backward, Script, Scripted};
pub use self::size_range::SizeRange;
pub use self::workload::Workload;
use crate::directives;
use crate::{Candidate, Digest, Error, Expr, Precision, Result, Scope, Target, text};

/// Its hash is that of its JSON, so the order and the names of these fields must not change, and a
/// new field must be left out of the JSON while it has its default.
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
    /// Computes the right answer. Without one, candidates are compared with the baseline's outputs.
    pub reference: Option<Function>,
    /// Fills the arguments whose values are [`Values::Generated`].
    pub generator: Option<Function>,
    /// Folders of headers that kernels may include and nobody edits.
    pub include: Vec<PathBuf>,
    /// The contents of arguments read from files, by [`Values::Data`]'s key.
    pub data: BTreeMap<String, Blob>,
    /// The Python code that makes the inputs, if the task does not declare its arguments.
    pub script: Option<Script>,
    /// What else the user could run.
    pub rivals: Vec<Rival>,
    /// The command that builds kernels in any other language.
    pub build: Option<Vec<String>>,
    pub origin: Option<Origin>,
    pub rules: Rules,
    pub checker: Option<CustomChecker>,
    /// The floating-point operations of a call.
    pub flops: Option<Expr>,
    /// Whether the task's calls need gradients, and only their forward pass is judged.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub gradients: bool,
    /// The original bytes of each baseline file that decoding changed, so that a patch keeps its
    /// encoding and line endings. They are not hashed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub saved: BTreeMap<String, Blob>,
    /// The user's folder that the baseline's paths are relative to. It is neither stored nor
    /// hashed.
    #[serde(skip)]
    pub checkout: Option<PathBuf>,
}

impl Task {
    pub const MAX_ARGS: usize = 1024;
    pub const MAX_WORKLOADS: usize = 256;

    /// Makes a task with default rules and none of the optional parts.
    pub fn new(
        name: String,
        target: Target,
        workloads: Vec<Workload>,
        baseline: Candidate,
    ) -> Self {
        Self {
            name,
            description: String::new(),
            target,
            params: Vec::new(),
            ranges: IndexMap::new(),
            workloads,
            baseline,
            start: None,
            reference: None,
            generator: None,
            include: Vec::new(),
            data: BTreeMap::new(),
            script: None,
            rivals: Vec::new(),
            build: None,
            origin: None,
            rules: Rules::default(),
            checker: None,
            flops: None,
            gradients: false,
            saved: BTreeMap::new(),
            checkout: None,
        }
    }

    /// The format that the task was read from.
    pub fn format(&self) -> Format {
        self.script
            .as_ref()
            .map_or_else(Format::native, |script| script.format.clone())
    }

    /// Whether the task was read from a `task.toml`.
    pub fn is_in_our_format(&self) -> bool {
        self.format() == Format::native()
    }

    /// Whether the arguments are known. A script's are unknown until a judge has run it.
    pub fn is_described(&self) -> bool {
        self.workloads
            .iter()
            .all(|workload| !workload.args.is_empty())
    }

    /// Makes each name a single printable line, since names go into tables, comments and file
    /// names.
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

    pub fn rival(&self, name: &str) -> Result<&Rival> {
        let found = self.rivals.iter().find(|rival| rival.name == name);
        found.ok_or_else(|| text::unknown("rival", name, self.rivals.iter().map(|it| &it.name)))
    }

    pub fn is_in_place_rival(&self, kernel: &Candidate) -> bool {
        let mut rivals = self.rivals.iter();
        rivals.any(|rival| rival.in_place && rival.kernel == *kernel)
    }

    pub fn is_random(&self) -> bool {
        self.workloads.iter().any(Workload::is_random)
    }

    pub fn set_precision(&mut self, precision: Precision) {
        for workload in &mut self.workloads {
            workload.precision = precision;
        }
        if let Some(script) = &mut self.script {
            script.precision = Some(precision);
        }
    }

    /// Whether the custom checker, and not the error rule, decides on `output`.
    pub fn leaves_to_checker(&self, output: &Arg) -> bool {
        let takes = |checker: &CustomChecker| {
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
        while path == self.baseline.main
            && lines
                .last()
                .is_some_and(|line| directives::in_line(line).is_some())
        {
            lines.pop();
        }
        Some(lines.concat().into_bytes())
    }

    /// The workloads' precisions, as `fp32` or `fp32, bf16`.
    pub fn precision(&self) -> String {
        text::join(
            BTreeSet::from_iter(self.workloads.iter().map(|workload| workload.precision)),
            ", ",
        )
    }

    /// Returns the index of the workload that a user calls `number`, counting from 1.
    pub fn numbered_workload(&self, number: &str) -> Result<usize> {
        let count = self.workloads.len();
        match number.parse::<usize>() {
            Ok(number) if (1..=count).contains(&number) => Ok(number - 1),
            _ => {
                let message = format!("there is no workload `{}`", text::clip(number, 40));
                Err(Error::input(message).hint(format!("give its number, from 1 to {count}")))
            }
        }
    }

    /// Averages one value for each workload, weighted by how often the workload is called.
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

    /// Returns `like` with the sizes in `changes`, or `None` if the task is not valid there. A
    /// script's workload is returned undescribed.
    pub fn resized(&self, like: &Workload, changes: &Scope) -> Option<Workload> {
        let mut sizes = like.declared_sizes();
        sizes.extend(changes.clone());
        for (name, expr) in &like.derived {
            if !changes.contains_key(name) {
                sizes.insert(name.clone(), expr.integer(&sizes).ok()?);
            }
        }
        let name = text::join(
            sizes.iter().map(|(name, size)| format!("{name}={size}")),
            " ",
        );
        if let Some(scripted) = &like.scripted {
            let case = scripted.case_with(&sizes);
            return Some(Workload {
                derived: like.derived.clone(),
                ..Workload::scripted(name, 1.0, sizes, case)
            });
        }
        let args = self.resolve_args(like, &sizes).ok()?;
        let flops = self
            .flops
            .as_ref()
            .and_then(|flops| flops.real(&sizes).ok());
        let resized = Workload {
            name,
            sizes,
            args,
            flops,
            ..like.clone()
        };
        // A tensor that is read from a file has only the shape that the file gives it.
        let resizes_file =
            resized
                .tensors()
                .zip(like.tensors())
                .any(|((_, _, new), (_, _, old))| {
                    new.shape != old.shape && matches!(new.values, Some(Values::Data(_)))
                });
        (resized.has_outputs() && !resizes_file).then_some(resized)
    }

    /// Returns the arguments at `sizes`, with each dtype variable as it is in `like`.
    fn resolve_args(&self, like: &Workload, sizes: &Scope) -> Result<Vec<Arg>> {
        let mut dtypes = IndexMap::new();
        for (param, arg) in self.params.iter().zip(&like.args) {
            if let DtypeSpec::Variable(name) = &param.dtype {
                dtypes.insert(name.clone(), arg.dtype);
            }
        }
        self.params
            .iter()
            .map(|param| param.resolve(sizes, &dtypes))
            .collect()
    }
}

/// Another implementation that the user could run, such as torch.compile.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rival {
    pub name: String,
    pub kernel: Candidate,
    /// Whether it overwrites its inputs, which no candidate may do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_place: bool,
}

impl Rival {
    pub fn new(name: &str, kernel: Candidate) -> Self {
        Self {
            name: name.into(),
            kernel,
            in_place: false,
        }
    }

    /// The name of the rival that is this one without PDL, if this one is such a variant.
    pub fn twin_without_pdl(&self) -> Option<&str> {
        self.name.strip_suffix("+PDL")
    }
}
