//! A C or CUDA kernel as sources that build into a launcher where there is no `hone`.

mod default_stream;
mod headers;

use hone_core::header::Header;
use hone_core::task::Workload;
use hone_core::{Candidate, DeviceFacts, Error, Expr, Files, Language, Result, Scope, Task};
use indexmap::IndexMap;
use regex_lite::Regex;

use self::headers::VendoredHeaders;
use crate::compile;
use crate::entry_args::{EntryArg, launch_scope, size_args};
use crate::plan::{BuildInput, BuildPlan, Invocation};
use crate::recipe::Recipe;
use crate::toolchain::{Compiler, Tool};

pub struct StandaloneKernel {
    pub files: Files,
    /// The compiler's command line, without `-o` and the output's path.
    pub command: Vec<String>,
    pub header: Header,
    /// Whether it launches on the caller's stream. Otherwise it uses the per-thread default stream.
    pub takes_stream: bool,
    args: Vec<EntryArg>,
    sm_count: u32,
}

impl StandaloneKernel {
    pub fn new(task: &Task, kernel: &Candidate, device: &DeviceFacts) -> Result<Self> {
        let BuildPlan {
            input, invocation, ..
        } = BuildPlan::candidate(task, kernel)?;
        let takes_stream = invocation.header.declares_launch() || invocation.takes_stream(kernel);
        let Invocation {
            mut header, args, ..
        } = invocation;
        if !device.has_pdl() {
            header.dependent = None;
        }
        let recipe = if header.declares_launch() && kernel.language()? == Language::Cuda {
            let entry = match &header.entry {
                Some(entry) => entry.clone(),
                None => only_kernel(kernel)?,
            };
            Recipe::host(kernel, header.flags.clone())?
                .with_knobs(&header.knobs)
                .launching(task, &entry, &args)
        } else if let BuildInput::Recipe(recipe) = input {
            recipe
        } else {
            let message = format!("`{}` is not C, C++, CUDA or Python", kernel.main);
            return Err(
                Error::input(message).hint("the best kernel is in the run's repository, as it is")
            );
        };
        let headers = VendoredHeaders::of(&recipe, &task.include)?;
        let mut command = vec![recipe.compiler.name().to_owned(), recipe.unit.clone()];
        command.extend(compile::flags(
            &recipe,
            &Tool::default(),
            &device.architecture,
            &headers.folders,
        ));
        if recipe.compiler != Compiler::Nvcc {
            command.push("-lm".into());
        }
        let mut files = recipe.files;
        files.extend(headers.files);
        Ok(Self {
            files,
            command,
            header,
            takes_stream,
            args,
            sm_count: device.sm_count,
        })
    }

    /// Makes it launch on CUDA's legacy default stream, and without PDL. The kernel's own code must
    /// not ask for a stream.
    #[must_use]
    pub fn on_default_stream(mut self) -> Self {
        self.command
            .retain(|word| word != "--default-stream=per-thread");
        self.takes_stream = false;
        default_stream::remove_streams(&mut self.files);
        self
    }

    /// Returns the sizes to give to `hone_launch`: those that the entry takes, the task's `named`
    /// ones, and the launch's geometry.
    pub fn sizes(&self, named: IndexMap<String, Expr>) -> IndexMap<String, Expr> {
        let mut sizes = IndexMap::new();
        sizes.extend(size_args(&self.args).map(|(name, expr)| (name, expr.clone())));
        sizes.extend(named);
        let header = &self.header;
        if !header.declares_launch() {
            return sizes;
        }
        for (name, extents) in [
            ("grid", &header.grid),
            ("block", &header.block),
            ("cluster", &header.cluster),
        ] {
            // A launch without clusters passes zeros for them.
            let default = Expr::from(if extents.is_empty() { 0 } else { 1 });
            for (index, axis) in ['x', 'y', 'z'].into_iter().enumerate() {
                let extent = extents.get(index).unwrap_or(&default);
                sizes.insert(format!("hone_{name}_{axis}"), extent.clone());
            }
        }
        for (name, value) in [
            ("hone_shared", &header.shared),
            ("hone_dependent", &header.dependent),
        ] {
            sizes.insert(name.into(), value.clone().unwrap_or_else(|| 0.into()));
        }
        sizes
    }

    /// Evaluates [`Self::sizes`] on `workload`, and the bytes of its workspace.
    pub fn sizes_and_workspace(&self, workload: &Workload) -> Result<(Scope, usize)> {
        let scope = launch_scope(&self.header, workload, self.sm_count);
        let named = workload
            .sizes
            .iter()
            .map(|(name, size)| (name.clone(), Expr::from(*size)));
        let mut values = Scope::new();
        for (name, expr) in self.sizes(named.collect()) {
            values.insert(name, expr.integer(&scope)?);
        }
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
