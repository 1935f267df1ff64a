//! Turning plans into programs, in parallel and through the cache.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hone_core::dispatch::Branch;
use hone_core::{Candidate, Context, Digest, Files, JudgeError, JudgeResult, Result, Task};
use rayon::prelude::*;

use crate::binary_tools::BinaryTools;
use crate::build_command::BuildCommand;
use crate::cache::{self, Artifact, BuildCache};
use crate::compile::{self, Compilation, CompilerSandbox};
use crate::limits::Limits;
use crate::nvrtc::NvrtcPool;
use crate::plan::{BuildInput, BuildPlan};
use crate::program::Program;
use crate::recipe::Recipe;
use crate::toolchain::{self, Compiler, Toolchain};
use crate::{admission, linking, ptx};

const MAX_THREADS: u32 = 32;
/// The environment variables that change what a compiler finds.
const SEARCH_VARIABLES: [&str; 3] = ["CPATH", "LIBRARY_PATH", "NVCC_CCBIN"];

/// Builds one task's kernels for one GPU architecture.
pub struct Builder {
    pub toolchain: Arc<Toolchain>,
    /// Such as `sm_90a`.
    gpu_architecture: String,
    include: Vec<PathBuf>,
    /// A digest of everything besides its recipe and its compiler that affects a build.
    environment: Digest,
    cache: BuildCache,
    scratch: PathBuf,
    timeout: Duration,
    nvrtc: NvrtcPool,
    /// A compiler process dies with the thread that started it, so these threads live as long as
    /// the builder.
    threads: rayon::ThreadPool,
}

impl Builder {
    pub fn new(
        task: &Task,
        toolchain: Arc<Toolchain>,
        gpu_architecture: &str,
        limits: Limits,
        scratch: &Path,
    ) -> Result<Self> {
        let cpu = hone_device::cpu_facts();
        let threads = rayon::ThreadPoolBuilder::new()
            .num_threads(cpu.sm_count.min(MAX_THREADS) as usize)
            .build()
            .doing("starting build threads")?;
        let search_paths = SEARCH_VARIABLES.map(|name| std::env::var(name).ok());
        let headers = cache::fingerprint(&task.include);
        Ok(Self {
            toolchain,
            gpu_architecture: gpu_architecture.to_owned(),
            include: task.include.clone(),
            environment: Digest::of(&(gpu_architecture, cpu.id, headers, search_paths)),
            cache: BuildCache::open(scratch)?,
            scratch: scratch.to_owned(),
            timeout: limits.build,
            nvrtc: NvrtcPool::default(),
            threads,
        })
    }

    /// Rejects a candidate that is written for another GPU, or whose files break the task's rules.
    pub fn admit(&self, task: &Task, candidate: &Candidate) -> JudgeResult<()> {
        admission::admit(&self.toolchain, &self.gpu_architecture, task, candidate)
    }

    /// Builds a plan. An error in place of the plan is a mistake in the kernel's files, and so is
    /// returned as a failed build.
    pub fn build(&self, plan: Result<BuildPlan>) -> JudgeResult<Arc<Program>> {
        let plan = plan.map_err(JudgeError::build_failed)?;
        self.threads.install(|| self.program(plan)).map(Arc::new)
    }

    /// Builds the plans in parallel, and returns the results in the same order.
    pub fn build_all(&self, plans: Vec<Result<BuildPlan>>) -> Vec<JudgeResult<Arc<Program>>> {
        let builds = plans
            .into_par_iter()
            .with_max_len(1)
            .map(|plan| self.build(plan));
        self.threads.install(|| builds.collect())
    }

    /// Like [`Self::build_all`], for a fixed number of plans.
    pub fn build_each<const N: usize>(
        &self,
        plans: [Result<BuildPlan>; N],
    ) -> [JudgeResult<Arc<Program>>; N] {
        let mut built = self.build_all(plans.into()).into_iter();
        std::array::from_fn(|_| built.next().expect("there is a result for each plan"))
    }

    pub fn binary_tools(&self) -> BinaryTools<'_> {
        BinaryTools {
            toolchain: &self.toolchain,
            gpu_architecture: &self.gpu_architecture,
            scratch: &self.scratch,
            timeout: self.timeout,
        }
    }

    fn program(&self, plan: BuildPlan) -> JudgeResult<Program> {
        let artifact = match plan.input {
            BuildInput::Recipe(recipe) => self.compile(&recipe)?,
            BuildInput::Command(command) => self.run_command(&command)?,
            BuildInput::Text(code) => {
                self.cache
                    .put(&Digest::of(&code), code.as_bytes(), ptx::kernels(&code))?
            }
            BuildInput::Dispatch(branches) => {
                return Ok(Program::dispatching(plan.id, self.branches(branches)?));
            }
        };
        Program::new(plan.id, plan.invocation, artifact)
    }

    fn branches(&self, plans: Vec<Branch<BuildPlan>>) -> JudgeResult<Vec<Branch<Program>>> {
        let build = |Branch { kernel, test }| {
            Ok(Branch {
                kernel: self.program(kernel)?,
                test,
            })
        };
        plans.into_par_iter().map(build).collect()
    }

    fn run_command(&self, command: &BuildCommand) -> JudgeResult<Artifact> {
        let program = toolchain::find_build_program(&command.words)?;
        let installed = cache::fingerprint(std::slice::from_ref(&program));
        let key = Digest::of(&(command, installed, &self.environment));
        if let Some(artifact) = self.cache.get(&key) {
            return Ok(artifact);
        }
        let mut readable = toolchain::installation_of(&program);
        // Other languages' compilers call the C compiler to link.
        if let Ok(cc) = self.toolchain.find(Compiler::C) {
            readable.extend(cc.folders());
        }
        let code = self.sandbox(&command.files, readable).run(
            |output| command.line(&program, output, &self.gpu_architecture),
            &command.variables(),
        )?;
        Ok(self.cache.put(&key, &code, ptx::kernels_in(&code))?)
    }

    pub(crate) fn compile(&self, recipe: &Recipe) -> JudgeResult<Artifact> {
        let tool = self.toolchain.find(recipe.compiler)?;
        let mut flags = compile::flags(recipe, tool, &self.gpu_architecture, &self.include);
        let mut readable = tool.folders();
        let mut host_compiler = None;
        if recipe.compiler == Compiler::Nvcc {
            let cpp = self.toolchain.find(Compiler::Cpp)?;
            let linked = linking::resolve_cuda_libraries(&self.toolchain, flags);
            flags = linked.flags;
            readable.extend(cpp.folders());
            readable.extend(linked.folders);
            host_compiler = Some(cpp);
        }
        let installed = cache::fingerprint(std::slice::from_ref(&tool.path));
        let key = Digest::of(&(
            recipe,
            &flags,
            tool,
            host_compiler,
            installed,
            &self.environment,
        ));
        if let Some(artifact) = self.cache.get(&key) {
            return Ok(artifact);
        }
        let compilation = Compilation {
            recipe,
            tool,
            flags,
            sandbox: self.sandbox(&recipe.files, readable),
        };
        let output = match recipe.compiler {
            Compiler::Nvrtc => self.threads.install(|| self.nvrtc.compile(&compilation))?,
            _ => compilation.run()?,
        };
        Ok(self.cache.put(&key, &output.code, output.kernels)?)
    }

    fn sandbox<'a>(&'a self, files: &'a Files, mut readable: Vec<PathBuf>) -> CompilerSandbox<'a> {
        readable.extend(self.include.iter().cloned());
        CompilerSandbox {
            files,
            readable,
            scratch: &self.scratch,
            timeout: self.timeout,
        }
    }
}
