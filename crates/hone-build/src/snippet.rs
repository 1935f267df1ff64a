//! Compiling a piece of CUDA that belongs to no task.

use std::path::PathBuf;
use std::time::Duration;

use hone_core::verdict::Rejection;
use hone_core::{Candidate, Result, Stack};

use super::{Recipe, compile};
use crate::stop::Stop;
use crate::toolchain::{Compiler, Toolchain};

/// The outer error says what this machine lacks for it.
pub fn compile_snippet(
    toolchain: &Toolchain,
    code: &str,
    gpu_architecture: &str,
) -> Result<Result<(), Rejection>> {
    let code = Candidate::single("snippet.cu", code);
    let (include, recipe) = (
        toolchain.stack(Stack::of(&code)?, &[])?,
        Recipe::host(&code, Vec::new())?,
    );
    let (tool, host, scratch) = (
        toolchain.find(Compiler::Nvcc)?,
        toolchain.find(Compiler::Cpp)?,
        hone_sandbox::scratch()?,
    );
    let flags = compile::flags(&recipe, tool, gpu_architecture, &include);
    let readable: Vec<PathBuf> = [tool.folders(), host.folders(), include].concat();
    let sandbox = compile::Sandbox {
        files: &recipe.files,
        readable,
        scratch: scratch.path(),
        deadline: Duration::from_secs(600),
    };
    Stop::split(
        compile::Order {
            recipe: &recipe,
            tool,
            flags,
            sandbox,
        }
        .run()
        .map(drop),
    )
}
