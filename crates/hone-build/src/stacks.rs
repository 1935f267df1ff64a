//! What each stack needs of the machine, and how to get it.

use std::path::{Path, PathBuf};

use hone_core::{Error, Result, Stack, Task};

use crate::toolchain::{Compiler, Toolchain};

/// A library that is all headers.
struct Headers {
    /// One that only it has.
    marker: &'static str,
    /// The variable that its own build files name its checkout by.
    root_variable: &'static str,
    /// Where its pip package keeps that checkout.
    in_package: Option<&'static str>,
    /// Within the checkout.
    folders: &'static [&'static str],
    remedy: &'static str,
}

const CUTLASS: Headers = Headers {
    marker: "cutlass/cutlass.h",
    root_variable: "CUTLASS_PATH",
    in_package: Some("cutlass_library/source"),
    folders: &["include", "tools/util/include"],
    remedy: "run `pip install --no-deps nvidia-cutlass`, or set CUTLASS_PATH to a checkout",
};

const KITTENS: Headers = Headers {
    marker: "kittens.cuh",
    root_variable: "THUNDERKITTENS_ROOT",
    in_package: None,
    folders: &["include", "prototype"],
    remedy: "run `git clone https://github.com/HazyResearch/ThunderKittens`, and set \
             THUNDERKITTENS_ROOT to it",
};

/// The headers by which those libraries are recognised in a task's `include`.
pub const MARKERS: [&str; 2] = [CUTLASS.marker, KITTENS.marker];

impl Toolchain {
    /// [`Self::equip`], for the task's own kernels and for those in `other`.
    pub fn equip_all(&self, task: &mut Task, other: Option<Stack>) -> Result<()> {
        let own = [&task.baseline]
            .into_iter()
            .chain(&task.start)
            .map(Stack::of)
            .collect::<Result<Vec<_>>>()?;
        own.into_iter()
            .chain(other)
            .try_for_each(|stack| self.equip(task, stack))
    }

    /// Makes sure that kernels in `stack` can be built for `task`, and lets them include the
    /// stack's headers.
    pub fn equip(&self, task: &mut Task, stack: Stack) -> Result<()> {
        if stack == Stack::Build {
            let missing = || {
                Error::input("the task has no `build` command").hint("docs/kernels.md shows one")
            };
            return crate::locate(task.build.as_ref().ok_or_else(missing)?).map(drop);
        }
        if !stack.suits(task) {
            return Err(Error::input(format!(
                "{} cannot run on the target {}",
                stack.title(),
                task.target
            ))
            .hint("choose another language, or another `--target`"));
        }
        let folders = self.stack(stack, &task.include)?;
        task.include.extend(folders);
        Ok(())
    }

    /// The folders of headers that `stack` needs besides those in `include`, if all that it needs
    /// is here.
    pub fn stack(&self, stack: Stack, include: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let compiler = |compiler| self.find(compiler).map(|_| Vec::new());
        match stack {
            Stack::Ptx | Stack::Build => Ok(Vec::new()),
            Stack::C => compiler(Compiler::C),
            Stack::Cpp => compiler(Compiler::Cpp),
            Stack::Cuda => compiler(Compiler::Nvrtc),
            Stack::Cutlass => {
                compiler(Compiler::Nvcc).and_then(|_| self.headers(stack, &CUTLASS, include))
            }
            Stack::Thunderkittens => {
                compiler(Compiler::Nvcc).and_then(|_| self.headers(stack, &KITTENS, include))
            }
            Stack::Torch => self.package("torch", "torch"),
            Stack::Triton => self.package("triton", "triton"),
            Stack::CuteDsl => self.package("cutlass", "nvidia-cutlass-dsl"),
            Stack::Tilelang => self.package("tilelang", "tilelang"),
        }
    }

    fn package(&self, module: &str, package: &str) -> Result<Vec<PathBuf>> {
        let python = self.interpreter()?;
        if python.has(module) {
            return Ok(Vec::new());
        }
        let python = python.executable.display();
        Err(
            Error::machine(format!("{python} has no `{module}`")).hint(format!(
                "run `{python} -m pip install {package}`, or name another interpreter with \
                 `--python`"
            )),
        )
    }

    fn headers(
        &self,
        stack: Stack,
        library: &Headers,
        include: &[PathBuf],
    ) -> Result<Vec<PathBuf>> {
        let is_in = |folder: &Path| folder.join(library.marker).is_file();
        if include.iter().any(|folder| is_in(folder)) {
            return Ok(Vec::new());
        }
        let named = std::env::var_os(library.root_variable).map(PathBuf::from);
        let packaged = library
            .in_package
            .into_iter()
            .flat_map(|path| self.python_folders().iter().map(move |all| all.join(path)));
        let root = named
            .into_iter()
            .chain(packaged)
            .find(|root| is_in(&root.join(library.folders[0])));
        let root = root.ok_or_else(|| {
            Error::machine(format!("{}'s headers were not found", stack.title()))
                .hint(library.remedy)
        })?;
        Ok(library
            .folders
            .iter()
            .filter_map(|folder| root.join(folder).canonicalize().ok())
            .collect())
    }
}
