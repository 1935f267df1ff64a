//! Builders: from a candidate's files to code that a worker can load, in parallel and cached.

mod admission;
mod cache;
mod compile;
mod diagnostics;
mod disassembly;
mod identity;
mod libraries;
mod limits;
mod matching;
mod nvrtc;
mod plan;
mod primitives;
mod program;
mod ptx;
mod recipe;
mod snippet;
mod source;
pub mod stacks;
mod standalone;
mod stop;
mod task_programs;
pub mod toolchain;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hone_core::dispatch::Branch;
use hone_core::verdict::Rejection;
use hone_core::{Candidate, Context, Digest, Error, Result, Target, Task};
use rayon::prelude::*;

pub use self::cache::Artifact;
use self::cache::Cache;
pub use self::limits::Limits;
pub use self::nvrtc::serve as serve_nvrtc;
pub use self::plan::{Plan, Purpose, SEED};
pub use self::primitives::needed_by as primitives_needed_by;
pub use self::program::{Host, Program};
pub use self::recipe::{COMPLAINT_BYTES, Recipe};
pub use self::snippet::compile_snippet;
use self::source::Source;
pub use self::source::{bundle, locate};
pub use self::standalone::Standalone;
pub use self::stop::{Judged, Stop};
pub use self::task_programs::{Programs, Reference, device_operations};
use crate::toolchain::{Compiler, Toolchain};

pub struct Builder {
    pub toolchain: Arc<Toolchain>,
    /// Such as `sm_90a`.
    gpu_architecture: String,
    include: Vec<PathBuf>,
    /// All that decides a build besides its recipe and its compiler.
    surroundings: Digest,
    cache: Cache,
    scratch: PathBuf,
    deadline: Duration,
    nvrtc: nvrtc::Servers,
    /// Compilers die with the thread that started them, so these threads live as long as the
    /// builder.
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
        const MAX_THREADS: u32 = 32;
        let cpu = hone_device::cpu_facts();
        let threads =
            rayon::ThreadPoolBuilder::new().num_threads(cpu.sm_count.min(MAX_THREADS) as usize);
        let searched = ["CPATH", "LIBRARY_PATH", "NVCC_CCBIN"].map(|name| std::env::var(name).ok());
        Ok(Self {
            toolchain,
            gpu_architecture: gpu_architecture.to_owned(),
            include: task.include.clone(),
            surroundings: Digest::of(&(
                gpu_architecture,
                cpu.id,
                cache::fingerprint(&task.include),
                searched,
            )),
            cache: Cache::open(scratch)?,
            scratch: scratch.to_owned(),
            deadline: limits.build,
            nvrtc: nvrtc::Servers::default(),
            threads: threads.build().doing("starting build threads")?,
        })
    }

    /// Builds them side by side. The results keep their order.
    pub fn programs(&self, plans: Vec<Result<Plan>>) -> Vec<Judged<Arc<Program>>> {
        let build =
            |plan: Result<Plan>| self.program(plan.map_err(Stop::unbuildable)?).map(Arc::new);
        self.threads
            .install(|| plans.into_par_iter().with_max_len(1).map(build).collect())
    }

    fn program(&self, plan: Plan) -> Judged<Program> {
        let artifact = match plan.source {
            Source::Compiled(ref recipe) => self.artifact(recipe)?,
            Source::Ready(ref code) => {
                self.cache
                    .put(&Digest::of(code), code.as_bytes(), ptx::kernels(code))?
            }
            Source::Commanded(ref command) => self.commanded(command)?,
            Source::Dispatch(branches) => {
                let build = |Branch { kernel, test }| {
                    Ok(Branch {
                        kernel: self.program(kernel)?,
                        test,
                    })
                };
                return Ok(Program::dispatching(
                    plan.id,
                    branches.into_par_iter().map(build).collect::<Judged<_>>()?,
                ));
            }
        };
        Program::new(plan, artifact)
    }

    pub fn each<const N: usize>(&self, plans: [Result<Plan>; N]) -> [Judged<Arc<Program>>; N] {
        let mut built = self.programs(plans.into()).into_iter();
        std::array::from_fn(|_| built.next().expect("there is a result for each plan"))
    }

    fn commanded(&self, command: &source::Command) -> Judged<Artifact> {
        let (program, readable) = locate(&command.words)?;
        let key = Digest::of(&(
            command,
            cache::fingerprint(std::slice::from_ref(&program)),
            &self.surroundings,
        ));
        if let Some(artifact) = self.cache.get(&key) {
            return Ok(artifact);
        }
        let host = self
            .toolchain
            .find(Compiler::C)
            .ok()
            .into_iter()
            .flat_map(|tool| tool.folders());
        let readable = readable
            .into_iter()
            .chain(host)
            .chain(self.include.iter().cloned())
            .collect();
        let sandbox = compile::Sandbox {
            files: &command.files,
            readable,
            scratch: &self.scratch,
            deadline: self.deadline,
        };
        let code = sandbox.run(
            |output| command.line(&program, output, &self.gpu_architecture),
            &command.variables(),
        )?;
        let kernels = ptx::kernels_in(&code);
        Ok(self.cache.put(&key, &code, kernels)?)
    }

    pub fn artifact(&self, recipe: &Recipe) -> Judged<Artifact> {
        let tool = self.toolchain.find(recipe.compiler)?;
        let host = (recipe.compiler == Compiler::Nvcc)
            .then(|| self.toolchain.find(Compiler::Cpp))
            .transpose()?;
        let flags = compile::flags(recipe, tool, &self.gpu_architecture, &self.include);
        let (flags, libraries) = match recipe.compiler {
            Compiler::Nvcc => self.toolchain.linking(flags),
            _ => (flags, Vec::new()),
        };
        let installed = cache::fingerprint(std::slice::from_ref(&tool.path));
        let key = Digest::of(&(recipe, &flags, tool, host, installed, &self.surroundings));
        if let Some(artifact) = self.cache.get(&key) {
            return Ok(artifact);
        }
        let readable = tool
            .folders()
            .into_iter()
            .chain(host.into_iter().flat_map(|host| host.folders()));
        let readable = readable
            .chain(self.include.iter().cloned())
            .chain(libraries)
            .collect();
        let sandbox = compile::Sandbox {
            files: &recipe.files,
            readable,
            scratch: &self.scratch,
            deadline: self.deadline,
        };
        let order = compile::Order {
            recipe,
            tool,
            flags,
            sandbox,
        };
        let (code, kernels) = match recipe.compiler {
            Compiler::Nvrtc => self.threads.install(|| self.nvrtc.compile(&order))?,
            _ => {
                let code = order.run()?;
                let kernels = ptx::kernels_in(&code);
                (code, kernels)
            }
        };
        Ok(self.cache.put(&key, &code, kernels)?)
    }
}

/// Builds `candidate`, and the task's reference, without a device: a check for a machine with no
/// GPU.
pub fn compile_only(
    task: &Task,
    candidate: &Candidate,
    gpu_architecture: &str,
    limits: Limits,
) -> Result<Result<(), Rejection>> {
    /// An H100's. Only launches that mention it are affected.
    const SM_COUNT: u32 = 132;
    let scratch = hone_sandbox::scratch()?;
    let toolchain = Toolchain::new(None).compiling_for(gpu_architecture);
    let builder = Builder::new(
        task,
        Arc::new(toolchain),
        gpu_architecture,
        limits,
        scratch.path(),
    )?;
    crate::Programs::build(task, &builder)?;
    if task.target == Target::Cuda {
        crate::device_operations(&builder)?;
    }
    let [program] = builder.each([Plan::candidate(task, candidate)]);
    let admitted = builder.admit(task, candidate);
    Stop::split(
        admitted
            .and(program)
            .and_then(|program| program.bindings(task, SM_COUNT).map(drop)),
    )
}

/// The machine code of `candidate`, without addresses.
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
    let task = &mut task.clone();
    toolchain.equip(task, hone_core::Stack::of(candidate)?)?;
    let builder = Builder::new(
        task,
        toolchain,
        gpu_architecture,
        Limits::default(),
        scratch.path(),
    )?;
    let [program] = builder.each([Plan::candidate(task, candidate)]);
    let program = program.map_err(|stop| stop.blaming(&format!("`{}`", candidate.main)))?;
    builder
        .listing(&program)
        .map(|listing| disassembly::comparable(&listing))
}
