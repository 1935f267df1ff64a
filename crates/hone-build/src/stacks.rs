//! What each stack needs of the machine, and how to get it.

use std::path::{Path, PathBuf};

use hone_core::{Error, Result, Stack, Task};

use crate::toolchain::{self, Compiler, Toolchain};

/// A header-only library.
struct HeaderLibrary {
    /// A header that only this library has.
    marker: &'static str,
    /// The variable that its own build files name its checkout by.
    root_variable: &'static str,
    /// Where its pip package keeps that checkout.
    in_package: Option<&'static str>,
    /// The include folders, within the checkout.
    folders: &'static [&'static str],
    install_hint: &'static str,
}

const CUTLASS: HeaderLibrary = HeaderLibrary {
    marker: "cutlass/cutlass.h",
    root_variable: "CUTLASS_PATH",
    in_package: Some("cutlass_library/source"),
    folders: &["include", "tools/util/include"],
    install_hint: "run `pip install --no-deps nvidia-cutlass`, or set CUTLASS_PATH to a checkout",
};

const KITTENS: HeaderLibrary = HeaderLibrary {
    marker: "kittens.cuh",
    root_variable: "THUNDERKITTENS_ROOT",
    in_package: None,
    folders: &["include", "prototype"],
    install_hint: "run `git clone https://github.com/HazyResearch/ThunderKittens`, and set \
             THUNDERKITTENS_ROOT to it",
};

/// The headers by which those libraries are recognised in a task's `include`.
pub const MARKERS: [&str; 2] = [CUTLASS.marker, KITTENS.marker];

/// Calls [`equip`] for the stacks of the task's own kernels, and for `other`.
pub fn equip_all(toolchain: &Toolchain, task: &mut Task, other: Option<Stack>) -> Result<()> {
    let mut stacks = vec![Stack::of(&task.baseline)?];
    if let Some(start) = &task.start {
        stacks.push(Stack::of(start)?);
    }
    stacks.extend(other);
    for stack in stacks {
        equip(toolchain, task, stack)?;
    }
    Ok(())
}

/// Checks that kernels in `stack` can be built for `task`, and adds the stack's headers to the
/// task's `include`.
pub fn equip(toolchain: &Toolchain, task: &mut Task, stack: Stack) -> Result<()> {
    if stack == Stack::Build {
        let Some(command) = &task.build else {
            return Err(Error::input("the task has no `build` command")
                .hint("docs/reference/kernels.md shows one"));
        };
        toolchain::find_build_program(command)?;
        return Ok(());
    }
    if task.has_backward() && stack.extension() != Some("py") {
        let message = format!("a task with a backward pass cannot take {}", stack.title());
        return Err(Error::input(message).hint("choose a language that is written in Python"));
    }
    if !stack.suits(task) {
        let message = format!("{} cannot run on the target {}", stack.title(), task.target);
        return Err(Error::input(message).hint("choose another language, or another `--target`"));
    }
    let folders = require(toolchain, stack, &task.include)?;
    task.include.extend(folders);
    Ok(())
}

/// Checks that this machine has all that `stack` needs. Returns the folders of headers that it
/// needs besides those in `include`.
pub fn require(toolchain: &Toolchain, stack: Stack, include: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let compiler = |compiler| toolchain.find(compiler).map(drop);
    match stack {
        Stack::Cutlass => return require_headers(toolchain, stack, &CUTLASS, include),
        Stack::Thunderkittens => return require_headers(toolchain, stack, &KITTENS, include),
        Stack::Ptx | Stack::Build => {}
        Stack::C => compiler(Compiler::C)?,
        Stack::Cpp => compiler(Compiler::Cpp)?,
        Stack::Cuda => compiler(Compiler::Nvrtc)?,
        Stack::Torch => require_module(toolchain, "torch", "torch")?,
        Stack::Triton => require_module(toolchain, "triton", "triton")?,
        Stack::CuteDsl => require_module(toolchain, "cutlass", "nvidia-cutlass-dsl")?,
        Stack::Tilelang => require_module(toolchain, "tilelang", "tilelang")?,
    }
    Ok(Vec::new())
}

fn require_module(toolchain: &Toolchain, module: &str, pip_package: &str) -> Result<()> {
    let interpreter = toolchain.interpreter()?;
    if interpreter.has(module) {
        return Ok(());
    }
    let python = interpreter.executable.display();
    let hint = format!(
        "run `{python} -m pip install {pip_package}`, or name another interpreter with `--python`"
    );
    Err(Error::machine(format!("{python} has no `{module}`")).hint(hint))
}

fn require_headers(
    toolchain: &Toolchain,
    stack: Stack,
    library: &HeaderLibrary,
    include: &[PathBuf],
) -> Result<Vec<PathBuf>> {
    toolchain.find(Compiler::Nvcc)?;
    let has_marker = |folder: &Path| folder.join(library.marker).is_file();
    if include.iter().any(|folder| has_marker(folder)) {
        return Ok(Vec::new());
    }
    let named = std::env::var_os(library.root_variable).map(PathBuf::from);
    let packaged = library.in_package.into_iter().flat_map(|path| {
        toolchain
            .python_folders()
            .iter()
            .map(move |folder| folder.join(path))
    });
    let mut roots = named.into_iter().chain(packaged);
    let Some(root) = roots.find(|root| has_marker(&root.join(library.folders[0]))) else {
        let message = format!("{}'s headers were not found", stack.title());
        return Err(Error::machine(message).hint(library.install_hint));
    };
    let folders = library.folders.iter();
    Ok(folders
        .filter_map(|folder| root.join(folder).canonicalize().ok())
        .collect())
}
