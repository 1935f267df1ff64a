//! A C or CUDA kernel as sources that build into a launcher where there is no `hone`.

mod default_stream;
mod headers;

use hone_core::header::Header;
use hone_core::task::Workload;
use hone_core::{Candidate, DeviceFacts, Error, Expr, Files, Language, Result, Scope, Task};
use indexmap::IndexMap;
use regex_lite::Regex;

use self::headers::Headers;
use super::plan::{Passed, Plan};
use super::program::scope_of;
use super::source::Source;
use super::{Recipe, compile};
use crate::toolchain::{Compiler, Tool};

pub struct Standalone {
    pub files: Files,
    /// It needs `-o` and a path.
    pub command: Vec<String>,
    pub header: Header,
    /// Host code that does not launches on its thread's own.
    pub takes_stream: bool,
    passed: Vec<(String, Passed)>,
    sm_count: u32,
}

impl Standalone {
    pub fn new(task: &Task, kernel: &Candidate, device: &DeviceFacts) -> Result<Self> {
        let Plan {
            source,
            mut header,
            passed,
            ..
        } = Plan::candidate(task, kernel)?;
        if !device.has_pdl() {
            header.dependent = None;
        }
        let recipe = match source {
            _ if header.declares_launch() && kernel.language()? == Language::Cuda => {
                let passed = Vec::from_iter(passed.iter().map(|(_, passed)| passed.clone()));
                let entry = header
                    .entry
                    .clone()
                    .map_or_else(|| only_kernel(kernel), Ok)?;
                Recipe::host(kernel, header.flags.clone())?
                    .with_knobs(&header.knobs)
                    .launching(task, &entry, &passed)
            }
            Source::Compiled(recipe) => recipe,
            _ => {
                return Err(Error::input(format!(
                    "`{}` is not C, C++, CUDA or Python",
                    kernel.main
                ))
                .hint("the best kernel is in the run's repository, as it is"));
            }
        };
        let takes_stream = header.declares_launch()
            || kernel.reads_stream()
            || passed
                .iter()
                .any(|(_, passed)| matches!(passed, Passed::Stream));
        let headers = Headers::of(&recipe, &task.include)?;
        let mut flags = compile::flags(
            &recipe,
            &Tool::default(),
            &device.architecture,
            &headers.folders,
        );
        if recipe.compiler != Compiler::Nvcc {
            flags.push("-lm".into());
        }
        let command = [vec![recipe.compiler.name().to_owned(), recipe.unit], flags].concat();
        let files = recipe.files.into_iter().chain(headers.files).collect();
        Ok(Self {
            files,
            command,
            header,
            takes_stream,
            passed,
            sm_count: device.sm_count,
        })
    }

    /// The sizes that `hone_launch` is to be given, with the task's `named` ones. Those that the
    /// entry takes come first.
    pub fn sizes(&self, named: IndexMap<String, Expr>) -> IndexMap<String, Expr> {
        let taken =
            self.passed
                .iter()
                .enumerate()
                .filter_map(|(place, (_, passed))| match passed {
                    Passed::Size(expr) => Some((format!("hone_argument_{place}"), expr.clone())),
                    _ => None,
                });
        let (mut sizes, header) = (IndexMap::from_iter(taken.chain(named)), &self.header);
        if header.declares_launch() {
            for (name, extents) in [
                ("grid", &header.grid),
                ("block", &header.block),
                ("cluster", &header.cluster),
            ] {
                let extents = extents
                    .iter()
                    .cloned()
                    .chain(std::iter::repeat(i64::from(!extents.is_empty()).into()));
                sizes.extend(
                    "xyz"
                        .chars()
                        .zip(extents)
                        .map(|(axis, extent)| (format!("hone_{name}_{axis}"), extent)),
                );
            }
            for (name, value) in [
                ("hone_shared", &header.shared),
                ("hone_dependent", &header.dependent),
            ] {
                sizes.insert(name.into(), value.clone().unwrap_or_else(|| 0.into()));
            }
        }
        sizes
    }

    /// Their values on a workload, and the bytes of its workspace.
    pub fn sizes_and_workspace(&self, workload: &Workload) -> Result<(Scope, usize)> {
        let scope = scope_of(&self.header, workload, self.sm_count);
        let sizes = self.sizes(
            workload
                .sizes
                .iter()
                .map(|(name, size)| (name.clone(), (*size).into()))
                .collect(),
        );
        let values = sizes
            .into_iter()
            .map(|(name, expr)| Ok((name, expr.integer(&scope)?)))
            .collect::<Result<_>>()?;
        Ok((values, self.header.workspace_bytes(&scope)?))
    }
}

fn only_kernel(kernel: &Candidate) -> Result<String> {
    let definition = Regex::new(
        r"__global__(?:\s|\bvoid\b|\bstatic\b|__\w+__\s*\((?:[^()]|\([^()]*\))*\))*(\w+)\s*\(",
    );
    let definition = definition.expect("it is valid");
    let found = kernel
        .files
        .values()
        .find_map(|source| definition.captures(source));
    found.map(|found| found[1].to_owned()).ok_or_else(|| {
        Error::input(format!("cannot find the kernel's name in {}", kernel.main))
            .hint("add `// hone: entry = NAME`")
    })
}
