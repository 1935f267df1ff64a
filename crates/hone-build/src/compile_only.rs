//! Builds that need no device, since nothing that they make is run.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use hone_core::profile::Resources;
use hone_core::{Candidate, Error, JudgeResult, Result, Stack, Target, Task};

use crate::builder::Builder;
use crate::compile::{self, Compilation, CompilerSandbox};
use crate::limits::Limits;
use crate::plan::BuildPlan;
use crate::recipe::Recipe;
use crate::task_programs::{TaskPrograms, device_operations};
use crate::toolchain::{Compiler, Toolchain};
use crate::{binary_tools, stacks};

/// An H100's. It affects only launches that use `SMS`.
const ASSUMED_SM_COUNT: u32 = 132;
const SNIPPET_TIMEOUT: Duration = Duration::from_secs(600);

/// Builds the task's own code and `candidate`, and checks the candidate's launch on each workload.
pub fn compile_only(
    task: &Task,
    candidate: &Candidate,
    gpu_architecture: &str,
    limits: Limits,
) -> JudgeResult<Vec<Resources>> {
    let scratch = hone_sandbox::scratch()?;
    let toolchain = Arc::new(Toolchain::new(None).compiling_for(gpu_architecture));
    let builder = Builder::new(task, toolchain, gpu_architecture, limits, scratch.path())?;
    TaskPrograms::build(task, &builder)?;
    if task.target == Target::Cuda {
        device_operations(&builder)?;
    }
    builder.admit(task, candidate)?;
    let program = builder.build(BuildPlan::candidate(task, candidate))?;
    program.bindings(task, ASSUMED_SM_COUNT)?;
    Ok(program.resources())
}

/// Returns the machine code of `candidate` as text, without addresses.
pub fn disassemble(
    task: &Task,
    candidate: &Candidate,
    gpu_architecture: &str,
    python: Option<PathBuf>,
) -> Result<String> {
    if candidate.is_python() {
        return Err(
            Error::input("a Python kernel has no machine code until it runs")
                .hint("leave out `--sass`"),
        );
    }
    let scratch = hone_sandbox::scratch()?;
    let toolchain = Arc::new(Toolchain::new(python).compiling_for(gpu_architecture));
    let mut task = task.clone();
    stacks::equip(&toolchain, &mut task, Stack::of(candidate)?)?;
    let builder = Builder::new(
        &task,
        toolchain,
        gpu_architecture,
        Limits::default(),
        scratch.path(),
    )?;
    let program = builder
        .build(BuildPlan::candidate(&task, candidate))
        .map_err(|error| error.into_task_error(&format!("`{}`", candidate.main)))?;
    let listing = builder.binary_tools().disassemble(&program)?;
    Ok(binary_tools::without_addresses(&listing))
}

/// Compiles CUDA code that belongs to no task.
pub fn compile_snippet(
    toolchain: &Toolchain,
    code: &str,
    gpu_architecture: &str,
) -> JudgeResult<()> {
    let code = Candidate::single("snippet.cu", code);
    let include = stacks::require(toolchain, Stack::of(&code)?, &[])?;
    let recipe = Recipe::host(&code, Vec::new())?;
    let nvcc = toolchain.find(Compiler::Nvcc)?;
    let cpp = toolchain.find(Compiler::Cpp)?;
    let scratch = hone_sandbox::scratch()?;
    let compilation = Compilation {
        recipe: &recipe,
        tool: nvcc,
        flags: compile::flags(&recipe, nvcc, gpu_architecture, &include),
        sandbox: CompilerSandbox {
            files: &recipe.files,
            readable: [nvcc.folders(), cpp.folders(), include].concat(),
            scratch: scratch.path(),
            timeout: SNIPPET_TIMEOUT,
        },
    };
    compilation.run()?;
    Ok(())
}
