//! Deciding how a candidate, or the task's own code, is to be built and called.

use std::path::Path;

use hone_core::dispatch::Branch;
use hone_core::expr::SM_COUNT;
use hone_core::header::{Header, bare_name};
use hone_core::task::Function;
use hone_core::{Candidate, Digest, Dtype, Error, Language, Result, Stack, Target, Task};

use crate::build_command::BuildCommand;
use crate::entry_args::EntryArg;
use crate::matching;
use crate::python::{self, PythonEntry, PythonRole};
use crate::recipe::Recipe;
use crate::toolchain::Compiler;

/// A program before it is built.
pub struct BuildPlan {
    pub(crate) id: Digest,
    pub(crate) input: BuildInput,
    pub(crate) invocation: Invocation,
}

/// What a program is made from.
pub(crate) enum BuildInput {
    Recipe(Recipe),
    Command(BuildCommand),
    /// Text that is loaded as it is: PTX, which the driver compiles, or a bundle of Python.
    Text(String),
    Dispatch(Vec<Branch<BuildPlan>>),
}

/// How built code is called.
#[derive(Clone)]
pub(crate) struct Invocation {
    pub target: Target,
    pub header: Header,
    pub args: Vec<EntryArg>,
    /// Whether it needs a cooperative launch, to synchronize its whole grid.
    pub cooperative: bool,
    pub python: Option<PythonEntry>,
}

impl Invocation {
    fn new(target: Target, header: Header, args: Vec<EntryArg>) -> Self {
        Self {
            target,
            header,
            args,
            cooperative: false,
            python: None,
        }
    }

    /// Whether the host code of `kernel` launches on a stream that its caller names.
    pub fn takes_stream(&self, kernel: &Candidate) -> bool {
        kernel.reads_stream() || self.args.contains(&EntryArg::Stream)
    }
}

impl BuildPlan {
    pub fn candidate(task: &Task, candidate: &Candidate) -> Result<Self> {
        let language = candidate.language()?;
        let header = candidate.header()?;
        let id = candidate.digest();
        if !header.dispatch.is_empty() {
            let input = BuildInput::Dispatch(branch_plans(task, candidate)?);
            let invocation = Invocation::new(task.target, header, Vec::new());
            return Ok(Self {
                id,
                input,
                invocation,
            });
        }
        check_target(task, candidate)?;
        check_header(candidate, &header)?;
        if language == Language::Python {
            let symbol = python_entry(task, candidate, &header)?;
            let code = candidate.with_knobs_assigned()?;
            let mut plan = Self::python(task, &Function { code, symbol }, PythonRole::Kernel);
            plan.id = id;
            plan.invocation.header = header;
            return Ok(plan);
        }
        check_uniform_arguments(task)?;
        let args = EntryArg::from_header(task, &header);
        let input = match language {
            Language::Other => BuildInput::Command(BuildCommand::new(task, candidate, &header)?),
            Language::Ptx => BuildInput::Text(ptx_with_knobs(candidate, &header)?),
            _ => BuildInput::Recipe(candidate_recipe(task, candidate, &header, &args)?),
        };
        let invocation = Invocation::new(task.target, header, args);
        Ok(Self {
            id,
            input,
            invocation,
        })
    }

    /// Makes NVIDIA's compilers record each instruction's source line. The instructions do not
    /// change.
    #[must_use]
    pub fn with_lines(mut self) -> Self {
        let asks_for_lines =
            |flag: &String| flag.contains("lineinfo") || flag.contains("line-info");
        if let BuildInput::Recipe(recipe) = &mut self.input
            && matches!(recipe.compiler, Compiler::Nvcc | Compiler::Nvrtc)
            && !recipe.flags.iter().any(asks_for_lines)
        {
            recipe.flags.push("-lineinfo".into());
        }
        self
    }

    pub(crate) fn python(task: &Task, function: &Function, role: PythonRole) -> Self {
        let entry = PythonEntry::new(task, &function.symbol, role);
        let bundle = python::bundle(task, &function.code);
        Self {
            id: Digest::of(&(&bundle, &entry)),
            input: BuildInput::Text(bundle),
            invocation: Invocation {
                python: Some(entry),
                ..Invocation::new(task.target, Header::default(), Vec::new())
            },
        }
    }

    /// Plans a C reference for `target`, with the type `real` as double or float.
    pub(crate) fn reference(
        task: &Task,
        reference: &Function,
        real: Dtype,
        target: Target,
    ) -> Result<Self> {
        let Function { code, symbol } = reference;
        let args = matching::args_of(task, reference)?;
        if target == Target::Cpu {
            let recipe = Recipe::on_the_cpu(code)?.calling_over(real, task, symbol, &args);
            return Ok(Self::on_the_cpu(recipe, args));
        }
        let recipe =
            Recipe::device(code, None, Vec::new()).calling_on_device(task, symbol, &args, real)?;
        let mut header = Header::default();
        header.set("grid", &format!("4 * {SM_COUNT}"))?;
        header.set("block", "256")?;
        let mut kernel_args = EntryArg::all_of_task(task);
        for name in recipe.named_sizes(task) {
            kernel_args.push(EntryArg::Size(name.parse()?));
        }
        Ok(Self {
            id: Digest::of(&recipe),
            input: BuildInput::Recipe(recipe),
            invocation: Invocation {
                cooperative: true,
                ..Invocation::new(target, header, kernel_args)
            },
        })
    }

    pub(crate) fn generator(task: &Task, generator: &Function) -> Result<Self> {
        let args = matching::generator_args(task, generator)?;
        let recipe = Recipe::on_the_cpu(&generator.code)?.calling_over(
            Dtype::Fp64,
            task,
            &generator.symbol,
            &args,
        );
        Ok(Self::on_the_cpu(recipe, args))
    }

    /// Plans the custom checker. One in C runs on the CPU, and returns its complaint or null.
    pub(crate) fn checker(task: &Task, checker: &Function) -> Result<Self> {
        if checker.code.is_python() {
            return Ok(Self::python(task, checker, PythonRole::Checker));
        }
        let args = matching::args_of(task, checker)?;
        let recipe =
            Recipe::on_the_cpu(&checker.code)?.calling_checker(task, &checker.symbol, &args);
        Ok(Self::on_the_cpu(recipe, args))
    }

    fn on_the_cpu(recipe: Recipe, args: Vec<EntryArg>) -> Self {
        Self {
            id: Digest::of(&recipe),
            input: BuildInput::Recipe(recipe),
            invocation: Invocation::new(Target::Cpu, Header::default(), args),
        }
    }
}

fn branch_plans(task: &Task, dispatcher: &Candidate) -> Result<Vec<Branch<BuildPlan>>> {
    let mut plans = Vec::new();
    for Branch { kernel, test } in dispatcher.branches()? {
        // A test that cannot be evaluated would otherwise count as false, without a message.
        if let Some(test) = &test {
            for workload in &task.workloads {
                test.holds(&workload.sizes)?;
            }
        }
        let kernel = BuildPlan::candidate(task, &kernel)?;
        plans.push(Branch { kernel, test });
    }
    Ok(plans)
}

fn check_target(task: &Task, candidate: &Candidate) -> Result<()> {
    let target = task.target;
    if candidate.language()?.runs_on(target) {
        return Ok(());
    }
    let other = match target {
        Target::Cuda => Target::Cpu,
        Target::Cpu => Target::Cuda,
    };
    let message = format!("`{}` cannot run on the target {target}", candidate.main);
    let hint = format!("if the task has a baseline for it, use `--target {other}`");
    Err(Error::input(message).hint(hint))
}

/// Refuses header keys that mean nothing in the candidate's language.
fn check_header(candidate: &Candidate, header: &Header) -> Result<()> {
    let language = candidate.language()?;
    let can_be_launched = matches!(language, Language::Cuda | Language::Ptx | Language::Other);
    if header.declares_launch() && !can_be_launched {
        return Err(
            Error::input("only CUDA and PTX have a `grid` and a `block`")
                .at(&candidate.main)
                .hint("remove them"),
        );
    }
    let is_plain_function = matches!(language, Language::C | Language::Cpp | Language::Cuda)
        && (header.entry.is_some() || !candidate.defines_launcher());
    if header.setup.is_some() && !is_plain_function {
        return Err(
            Error::input("only a plain function in C, C++ or CUDA has a `setup`")
                .at(&candidate.main)
                .hint("remove it, and have the kernel call that function once"),
        );
    }
    Ok(())
}

/// A compiled kernel has one signature, but a script may pass each workload other arguments.
fn check_uniform_arguments(task: &Task) -> Result<()> {
    for workload in &task.workloads {
        let names = workload.args.iter().map(|arg| &arg.name);
        if names.ne(task.params.iter().map(|param| &param.name)) {
            return Err(
                Error::input("this task's workloads differ in their number of arguments")
                    .hint("only a Python kernel can answer it"),
            );
        }
    }
    Ok(())
}

fn ptx_with_knobs(candidate: &Candidate, header: &Header) -> Result<String> {
    if !header.declares_launch() {
        return Err(no_launch(candidate));
    }
    let mut ptx = candidate.source().to_owned();
    for knob in header.knobs.iter() {
        ptx = ptx.replace(&format!("{{{}}}", knob.name), &knob.value.to_string());
    }
    Ok(ptx)
}

fn candidate_recipe(
    task: &Task,
    candidate: &Candidate,
    header: &Header,
    args: &[EntryArg],
) -> Result<Recipe> {
    let flags = header.flags.clone();
    if header.declares_launch() {
        if has_host_code(candidate) {
            return Recipe::device_among_host_code(candidate, header);
        }
        let recipe = Recipe::device(candidate, header.entry.clone(), flags);
        return Ok(recipe.with_knobs(&header.knobs));
    }
    let recipe = Recipe::host(candidate, flags)?.with_knobs(&header.knobs);
    let entry = match &header.entry {
        Some(entry) => entry.clone(),
        None if candidate.defines_launcher() => return Ok(recipe),
        None => guess_entry(task, candidate)?,
    };
    Ok(recipe.calling(task, &entry, header.setup.as_deref(), args))
}

/// Host code that names no entry is expected to call it as the baseline's entry, the baseline's
/// file or the task is called.
fn guess_entry(task: &Task, candidate: &Candidate) -> Result<String> {
    let baseline = task.baseline.header()?;
    let baseline_is_host_function =
        baseline.entry.is_some() && !baseline.declares_launch() && !task.baseline.is_python();
    if candidate.language()? == Language::Cuda && !baseline_is_host_function {
        return Err(no_launch(candidate));
    }
    let stem = Path::new(&task.baseline.main)
        .file_stem()
        .map(|stem| stem.to_string_lossy().into_owned());
    [baseline.entry, stem, Some(task.name.clone())]
        .into_iter()
        .flatten()
        .find(|name| candidate.mentions(bare_name(name)))
        .ok_or_else(|| no_entry(candidate).hint("add `// hone: entry = NAME` at its top"))
}

fn python_entry(task: &Task, candidate: &Candidate, header: &Header) -> Result<String> {
    if let Some(entry) = &header.entry {
        return Ok(entry.clone());
    }
    if task.baseline.is_python()
        && let Some(entry) = task.baseline.header()?.entry
    {
        return Ok(entry);
    }
    Err(no_entry(candidate).hint("add `# hone: entry = NAME`"))
}

/// Whether the candidate, or a library that it includes, has host code, which NVRTC would refuse.
fn has_host_code(candidate: &Candidate) -> bool {
    const SIGNS: [&str; 7] = [
        "<<<",
        "int main(",
        "cudaMalloc",
        "cudaError_t",
        "cudaStream_t",
        "<iostream>",
        "<vector>",
    ];
    let has_sign = |path: &&String| {
        SIGNS
            .iter()
            .any(|sign| candidate.files[*path].contains(sign))
    };
    matches!(
        Stack::of(candidate),
        Ok(Stack::Cutlass | Stack::Thunderkittens)
    ) || candidate.used_files().iter().any(has_sign)
}

fn no_entry(candidate: &Candidate) -> Error {
    let main = &candidate.main;
    Error::input(format!("{main} does not say which function to call"))
}

fn no_launch(candidate: &Candidate) -> Error {
    let main = &candidate.main;
    Error::input(format!("{main} does not say how it is launched")).hint(
        "for a kernel, add `// hone: grid = …` and `// hone: block = …`; for a host function, \
         `// hone: entry = NAME`",
    )
}
