//! Plans: how a candidate, or the task's own code, is to be built and called.

use hone_core::dispatch::Branch;
use hone_core::header::{Header, SM_COUNT, bare_name};
use hone_core::task::{Function, Script};
use hone_core::{Candidate, Digest, Dtype, Error, Expr, Language, Result, Stack, Target, Task};
use serde::Serialize;
use serde_json::{Value, json};

use super::Recipe;
use super::matching::passed_to;
use super::source::{self, Command, Source};
use crate::toolchain::Compiler;

/// The size through which a generator gets its seed.
pub const SEED: &str = "hone_seed";

/// One thing that an entry takes.
#[derive(Clone, Debug)]
pub enum Passed {
    /// The task's argument at this place.
    Arg(usize),
    Size(Expr),
    Workspace,
    Stream,
}

impl Passed {
    fn list(task: &Task, header: &Header) -> Vec<Self> {
        let Some(chosen) = &header.args else {
            return (0..task.params.len())
                .map(Self::Arg)
                .chain(header.workspace.as_ref().map(|_| Self::Workspace))
                .collect();
        };
        let meaning = |expr: &Expr| {
            let name = expr.to_string();
            match task.params.iter().position(|param| param.name == name) {
                Some(index) => Self::Arg(index),
                None if name == "workspace" => Self::Workspace,
                None if name == "stream" => Self::Stream,
                None => Self::Size(expr.clone()),
            }
        };
        chosen.iter().map(meaning).collect()
    }

    pub fn name(&self, task: &Task) -> String {
        match self {
            Self::Arg(index) => task.params[*index].name.clone(),
            Self::Size(expr) => expr.to_string(),
            Self::Workspace => "workspace".into(),
            Self::Stream => "stream".into(),
        }
    }
}

/// What Python code is run as.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// As it is written.
    Kernel,
    Float64,
    Checker,
}

/// A program before it is built.
pub struct Plan {
    pub(super) source: Source,
    pub(super) id: Digest,
    pub(super) target: Target,
    pub(super) header: Header,
    pub(super) passed: Vec<(String, Passed)>,
    pub(super) cooperative: bool,
    /// What the Python host is told of it, whatever the workload.
    pub(super) python: Option<Value>,
}

impl Plan {
    /// Has NVIDIA's compilers say which line each instruction comes from. The instructions stay as
    /// they are.
    #[must_use]
    pub fn with_lines(mut self) -> Self {
        if let Source::Compiled(Recipe {
            compiler: Compiler::Nvcc | Compiler::Nvrtc,
            flags,
            ..
        }) = &mut self.source
            && !flags
                .iter()
                .any(|flag| flag.contains("lineinfo") || flag.contains("line-info"))
        {
            flags.push("-lineinfo".into());
        }
        self
    }

    pub fn candidate(task: &Task, candidate: &Candidate) -> Result<Self> {
        let (language, header) = (candidate.language()?, candidate.header()?);
        if !header.dispatch.is_empty() {
            let plan = |Branch { kernel, test }: Branch<Candidate>| {
                test.iter().try_for_each(|test| {
                    task.workloads
                        .iter()
                        .try_for_each(|workload| test.holds(&workload.sizes).map(drop))
                })?;
                Ok(Branch {
                    kernel: Self::candidate(task, &kernel)?,
                    test,
                })
            };
            let source = Source::Dispatch(
                candidate
                    .branches()?
                    .into_iter()
                    .map(plan)
                    .collect::<Result<_>>()?,
            );
            return Ok(Self::new(
                task,
                source,
                candidate.digest(),
                task.target,
                header,
                Vec::new(),
            ));
        }
        if !language.runs_on(task.target) {
            let other = if task.target == Target::Cuda {
                Target::Cpu
            } else {
                Target::Cuda
            };
            return Err(Error::input(format!(
                "`{}` cannot run on the target {}",
                candidate.main, task.target
            ))
            .hint(format!(
                "if the task has a baseline for it, use `--target {other}`"
            )));
        }
        if header.declares_launch()
            && !matches!(language, Language::Cuda | Language::Ptx | Language::Other)
        {
            return Err(Error::input(format!(
                "{}: only CUDA and PTX have a `grid` and a `block`",
                candidate.main
            ))
            .hint("remove them"));
        }
        let calls_plain_function = matches!(language, Language::C | Language::Cpp | Language::Cuda)
            && (header.entry.is_some() || !candidate.defines_launcher());
        if header.setup.is_some() && !calls_plain_function {
            return Err(Error::input(format!(
                "{}: only a plain function in C, C++ or CUDA has a `setup`",
                candidate.main
            ))
            .hint("remove it, and have the kernel call that function once"));
        }
        if language == Language::Python {
            let symbol = python_entry(task, candidate, &header)?;
            let code = candidate.with_knobs_assigned()?;
            return Ok(Self {
                id: candidate.digest(),
                header,
                ..Self::python(task, &Function { code, symbol }, Purpose::Kernel)
            });
        }
        if task.workloads.iter().any(|workload| {
            !workload
                .args
                .iter()
                .map(|arg| &arg.name)
                .eq(task.params.iter().map(|param| &param.name))
        }) {
            return Err(
                Error::input("this task's workloads differ in their number of arguments")
                    .hint("only a Python kernel can answer it"),
            );
        }
        let (flags, passed) = (header.flags.clone(), Passed::list(task, &header));
        let source = match (language, &task.build) {
            (Language::Other, Some(words)) => {
                Source::Commanded(Command::new(words, candidate, header.knobs.current()))
            }
            (Language::Other, None) => {
                return Err(
                    Error::input(format!("hone has no compiler for `{}`", candidate.main))
                        .hint("give the task a `build` command"),
                );
            }
            (Language::Ptx, _) if !header.declares_launch() => return Err(no_launch(candidate)),
            (Language::Ptx, _) => {
                let knobs = header.knobs.iter();
                Source::Ready(knobs.fold(candidate.source().to_owned(), |ptx, knob| {
                    ptx.replace(&format!("{{{}}}", knob.name), &knob.value.to_string())
                }))
            }
            _ if header.declares_launch() && has_host_code(candidate) => {
                Source::Compiled(Recipe::device_among_host_code(candidate, &header)?)
            }
            _ if header.declares_launch() => Source::Compiled(
                Recipe::device(candidate, header.entry.clone(), flags).with_knobs(&header.knobs),
            ),
            _ => {
                let recipe = Recipe::host(candidate, flags)?.with_knobs(&header.knobs);
                Source::Compiled(match plain_entry(task, candidate, &header)? {
                    Some(entry) => recipe.calling(task, &entry, header.setup.as_deref(), &passed),
                    None => recipe,
                })
            }
        };
        Ok(Self::new(
            task,
            source,
            candidate.digest(),
            task.target,
            header,
            passed,
        ))
    }

    pub fn python(task: &Task, function: &Function, purpose: Purpose) -> Self {
        let script = task.script.as_ref().map(
            |Script {
                 format, settings, ..
             }| json!({ "format": format, "settings": settings }),
        );
        let entry = json!({ "symbol": function.symbol, "purpose": purpose, "script": script });
        let bundle = source::bundle(task, &function.code);
        let id = Digest::of(&(&bundle, &entry));
        Self {
            python: Some(entry),
            ..Self::new(
                task,
                Source::Ready(bundle),
                id,
                task.target,
                Header::default(),
                Vec::new(),
            )
        }
    }

    /// The task's reference, with `real` as double or float, to run on `target`.
    pub fn reference(
        task: &Task,
        reference: &Function,
        real: Dtype,
        target: Target,
    ) -> Result<Self> {
        let mut header = Header::default();
        let mut passed = passed_to(task, reference, false)?;
        let recipe = match target {
            Target::Cpu => Recipe::on_the_cpu(&reference.code)?.calling_over(
                real,
                task,
                &reference.symbol,
                &passed,
            ),
            Target::Cuda => {
                header.set("grid", &format!("4 * {SM_COUNT}"))?;
                header.set("block", "256")?;
                let recipe = Recipe::device(&reference.code, None, Vec::new());
                let recipe = recipe.calling_on_device(task, &reference.symbol, &passed, real)?;
                passed = Passed::list(task, &header);
                for name in recipe.named_sizes(task) {
                    passed.push(Passed::Size(name.parse()?));
                }
                recipe
            }
        };
        let id = Digest::of(&recipe);
        Ok(Self {
            cooperative: true,
            ..Self::new(task, Source::Compiled(recipe), id, target, header, passed)
        })
    }

    /// The task's generator. It runs on the CPU, and takes a seed before the task's arguments.
    pub fn generator(task: &Task, generator: &Function) -> Result<Self> {
        let header = Header::default();
        let passed = passed_to(task, generator, true)?;
        let recipe = Recipe::on_the_cpu(&generator.code)?.calling_over(
            Dtype::Fp64,
            task,
            &generator.symbol,
            &passed,
        );
        let id = Digest::of(&recipe);
        Ok(Self::new(
            task,
            Source::Compiled(recipe),
            id,
            Target::Cpu,
            header,
            passed,
        ))
    }

    /// The task's checker. In C it runs on the CPU, and returns its complaint or null.
    pub fn checker(task: &Task, checker: &Function) -> Result<Self> {
        if checker.code.is_python() {
            return Ok(Self::python(task, checker, Purpose::Checker));
        }
        let header = Header::default();
        let passed = passed_to(task, checker, false)?;
        let recipe =
            Recipe::on_the_cpu(&checker.code)?.calling_checker(task, &checker.symbol, &passed);
        let id = Digest::of(&recipe);
        Ok(Self::new(
            task,
            Source::Compiled(recipe),
            id,
            Target::Cpu,
            header,
            passed,
        ))
    }

    fn new(
        task: &Task,
        source: Source,
        id: Digest,
        target: Target,
        header: Header,
        passed: Vec<Passed>,
    ) -> Self {
        let passed = passed
            .into_iter()
            .map(|passed| (passed.name(task), passed))
            .collect();
        Self {
            source,
            id,
            target,
            header,
            passed,
            cooperative: false,
            python: None,
        }
    }
}

/// The plain function that host code is entered by, or `None` if it defines `hone_launch` itself.
fn plain_entry(task: &Task, candidate: &Candidate, header: &Header) -> Result<Option<String>> {
    if header.entry.is_some() || candidate.defines_launcher() {
        return Ok(header.entry.clone());
    }
    let baseline = task.baseline.header()?;
    if candidate.language()? == Language::Cuda
        && (baseline.declares_launch() || baseline.entry.is_none() || task.baseline.is_python())
    {
        return Err(no_launch(candidate));
    }
    let stem = std::path::Path::new(&task.baseline.main)
        .file_stem()
        .map(|stem| stem.to_string_lossy().into_owned());
    let usual = [baseline.entry, stem, Some(task.name.clone())]
        .into_iter()
        .flatten()
        .find(|name| candidate.mentions(bare_name(name)));
    usual.map(Some).ok_or_else(|| {
        Error::input(format!(
            "{} does not say which function to call",
            candidate.main
        ))
        .hint("add `// hone: entry = NAME` at its top")
    })
}

/// Or includes a library that has.
fn has_host_code(candidate: &Candidate) -> bool {
    let signs = [
        "<<<",
        "int main(",
        "cudaMalloc",
        "cudaError_t",
        "cudaStream_t",
        "<iostream>",
        "<vector>",
    ];
    matches!(
        Stack::of(candidate),
        Ok(Stack::Cutlass | Stack::Thunderkittens)
    ) || candidate.used_files().iter().any(|path| {
        signs
            .iter()
            .any(|sign| candidate.files[*path].contains(sign))
    })
}

fn no_launch(candidate: &Candidate) -> Error {
    Error::input(format!(
        "{} does not say how it is launched",
        candidate.main
    ))
    .hint(
        "for a kernel, add `// hone: grid = …` and `// hone: block = …`; for a host function, `// \
         hone: entry = NAME`",
    )
}

fn python_entry(task: &Task, candidate: &Candidate, header: &Header) -> Result<String> {
    let usual = task
        .baseline
        .is_python()
        .then(|| task.baseline.header())
        .transpose()?
        .and_then(|baseline| baseline.entry);
    let missing = || {
        Error::input(format!(
            "{} does not say which function to call",
            candidate.main
        ))
        .hint("add `# hone: entry = NAME`")
    };
    header.entry.clone().or(usual).ok_or_else(missing)
}
