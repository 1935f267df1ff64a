//! Finding compilers. Most users have CUDA's only inside their PyTorch install, so that is searched too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use hone_core::{Error, Result, text};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Compiler {
    C,
    Cpp,
    Nvcc,
    Nvrtc,
}

impl Compiler {
    pub const ALL: [Self; 4] = [Self::C, Self::Cpp, Self::Nvrtc, Self::Nvcc];

    pub fn name(self) -> &'static str {
        match self {
            Self::C => "cc",
            Self::Cpp => "c++",
            Self::Nvcc => "nvcc",
            Self::Nvrtc => "nvrtc",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Tool {
    pub path: PathBuf,
    pub version: String,
    /// Folders of headers to pass to it.
    pub include: Vec<PathBuf>,
    /// NVRTC's builtins, or the folder with nvcc's runtime library.
    pub companion: Option<PathBuf>,
}

impl Tool {
    fn program(path: PathBuf) -> Option<Self> {
        let printed = output_of(&path, &["--version"])?;
        // nvcc's first line holds no number.
        let line = printed.lines().find(|line| line.contains("release")).unwrap_or(text::first_line(&printed));
        Some(Self { path, version: line.trim().to_owned(), include: Vec::new(), companion: None })
    }

    /// The folders that it reads as it runs.
    pub fn folders(&self) -> Vec<PathBuf> {
        [installation_of(&self.path), self.include.clone()].concat()
    }
}

/// The folder above a program's or a library's own, but never a whole home folder.
pub(crate) fn installation_of(path: &Path) -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let installation = |path: PathBuf| {
        let holds_more = |folder: &Path| home.starts_with(folder) || folder == home.join(".local");
        path.ancestors().take(3).filter(|folder| !holds_more(folder)).last().map(Path::to_owned)
    };
    [Some(path.to_owned()), path.canonicalize().ok()].into_iter().flatten().filter_map(installation).collect()
}

/// A Python, by its own account. That sees through shims such as pyenv's.
#[derive(Clone, Debug, Deserialize)]
pub struct Interpreter {
    pub executable: PathBuf,
    pub version: String,
    pub search_path: Vec<PathBuf>,
    /// Those of the kernel languages' that it can import.
    modules: Vec<String>,
    prefixes: Vec<PathBuf>,
}

impl Interpreter {
    /// The working folder leaves the path first, since a user's `json.py` may lie there.
    const QUESTION: &str = "import os, sys; sys.path[:] = filter(os.path.isabs, sys.path); import importlib.util, json; print(json.dumps(dict(\
        executable=sys.executable, version=sys.version.split()[0], search_path=sys.path, prefixes=[sys.prefix, sys.base_prefix], \
        modules=list(filter(importlib.util.find_spec, ['torch', 'triton', 'cutlass', 'tilelang'])))))";

    pub fn has(&self, module: &str) -> bool {
        self.modules.iter().any(|known| known == module)
    }

    /// The folders that it reads as it runs, but never a whole home folder.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let home = std::env::home_dir().unwrap_or_default();
        self.prefixes.iter().chain(&self.search_path).filter(move |folder| !home.starts_with(folder)).cloned()
    }
}

/// Looks for each tool when it is first needed.
pub struct Toolchain {
    compilers: [OnceLock<Option<Tool>>; 4],
    /// As the user named it.
    python: Option<PathBuf>,
    interpreter: OnceLock<Result<Interpreter>>,
}

impl Toolchain {
    pub fn new(python: Option<PathBuf>) -> Self {
        Self { compilers: Default::default(), python, interpreter: OnceLock::new() }
    }

    pub fn find(&self, compiler: Compiler) -> Result<&Tool> {
        let found = self.compilers[compiler as usize].get_or_init(|| match compiler {
            Compiler::C => host_compiler("CC", &["cc", "gcc", "clang"]),
            Compiler::Cpp => host_compiler("CXX", &["c++", "g++", "clang++"]),
            Compiler::Nvcc => self.nvcc(),
            Compiler::Nvrtc => self.nvrtc(),
        });
        let (what, remedy) = match compiler {
            Compiler::C => ("no C compiler", "install gcc or clang, or set CC"),
            Compiler::Cpp => ("no C++ compiler", "install g++ or clang++, or set CXX"),
            Compiler::Nvcc => (
                "no nvcc",
                "install the CUDA toolkit or `pip install nvidia-cuda-nvcc nvidia-cuda-cccl`, or set CUDA_HOME",
            ),
            Compiler::Nvrtc => (
                "no NVRTC",
                "run `pip install nvidia-cuda-nvrtc nvidia-cuda-runtime nvidia-cuda-crt`, or set CUDA_HOME",
            ),
        };
        found.as_ref().ok_or_else(|| Error::machine(format!("{what} was found")).hint(remedy))
    }

    pub fn versions(&self, compilers: &[Compiler]) -> BTreeMap<String, String> {
        let version =
            |compiler: &Compiler| Some((compiler.name().to_owned(), self.find(*compiler).ok()?.version.clone()));
        compilers.iter().filter_map(version).collect()
    }

    /// A program of the CUDA toolkit, such as `ncu`.
    pub fn cuda_program(&self, name: &str) -> Option<Tool> {
        let beside = self.cuda_roots().map(|root| root.join("bin").join(name));
        // Triton brings a few of its own.
        let packages = std::iter::once_with(|| self.python_folders()).flatten();
        let tritons = packages.map(|folder| folder.join("triton/backends/nvidia/bin").join(name));
        beside.chain(which::which(name).ok()).chain(tritons).filter(|path| path.is_file()).find_map(Tool::program)
    }

    /// The one that was named, or the active environment's, or the one on `PATH`.
    pub fn interpreter(&self) -> Result<&Interpreter> {
        let find = || {
            let active = ["VIRTUAL_ENV", "CONDA_PREFIX"]
                .iter()
                .filter_map(std::env::var_os)
                .map(|prefix| Path::new(&prefix).join("bin/python"));
            let usual = active.chain(["python3".into(), "python".into()]).find_map(|name| which::which(name).ok());
            let missing = || {
                Error::machine("no Python was found")
                    .hint("activate an environment that has torch, or name one with `--python`")
            };
            let path = self.python.clone().or(usual).ok_or_else(missing)?;
            let answer = output_of(&path, &["-c", Interpreter::QUESTION])
                .and_then(|said| serde_json::from_str(said.lines().last()?).ok());
            answer.ok_or_else(|| {
                Error::input(format!("`{}` is not a Python that runs", path.display())).hint("check `--python`")
            })
        };
        self.interpreter.get_or_init(find).as_ref().map_err(Error::clone)
    }

    /// Folders laid out like a CUDA toolkit, the user's own choice first. Python is asked last, and
    /// only if need be.
    pub(crate) fn cuda_roots(&self) -> impl Iterator<Item = PathBuf> {
        let named = ["CUDA_HOME", "CUDA_PATH"].iter().filter_map(std::env::var_os).map(PathBuf::from);
        let on_path =
            which::which("nvcc").ok().and_then(|nvcc| Some(nvcc.canonicalize().ok()?.parent()?.parent()?.to_owned()));
        let usual = std::env::var_os("CONDA_PREFIX")
            .map(PathBuf::from)
            .into_iter()
            .chain(["/usr/local/cuda".into(), "/usr".into()]);
        let packages = std::iter::once_with(|| self.python_folders()).flatten();
        let in_python = packages
            .flat_map(|folder| ["cu13", "cuda_nvrtc", "cuda_nvcc"].map(|package| folder.join("nvidia").join(package)));
        named.chain(on_path).chain(usual).chain(in_python).filter_map(|root| std::path::absolute(root).ok())
    }

    pub(crate) fn python_folders(&self) -> &[PathBuf] {
        self.interpreter().map_or(&[], |interpreter| &interpreter.search_path)
    }

    fn nvcc(&self) -> Option<Tool> {
        let nvcc = self.cuda_program("nvcc")?;
        // pip's layout has `lib` where nvcc looks for `lib64`.
        let libraries = nvcc.path.parent()?.with_file_name("lib");
        Some(Tool { companion: libraries.is_dir().then_some(libraries), ..nvcc })
    }

    fn nvrtc(&self) -> Option<Tool> {
        let system = format!("{}-linux", std::env::consts::ARCH);
        self.cuda_roots().find_map(|root| {
            let folders = ["lib64".into(), "lib".into(), format!("targets/{system}/lib"), format!("lib/{system}-gnu")];
            let (path, folder) = folders.iter().find_map(|folder| {
                let folder = root.join(folder);
                Some((library_in(&folder, r"^libnvrtc\.so\.\d+$")?, folder))
            })?;
            let builtins = library_in(&folder, r"^libnvrtc-builtins\.so\.\d+\.\d+$");
            let named = builtins.as_ref().unwrap_or(&path).to_string_lossy();
            let version = format!("NVRTC {}", named.rsplit(".so.").next().unwrap_or_default());
            // CUDA 12's pip packages keep their headers apart, each beside NVRTC's own folder.
            let siblings = ["cuda_runtime", "cuda_nvcc", "cuda_cccl"].map(|package| root.with_file_name(package));
            let homes = [root.clone(), root.join("targets").join(&system)].into_iter().chain(siblings);
            let folders = homes.flat_map(|home| [home.join("include"), home.join("include/cccl")]);
            let include = folders.filter(|folder| folder.is_dir()).collect();
            Some(Tool { path, version, include, companion: builtins })
        })
    }
}

fn host_compiler(variable: &str, names: &[&str]) -> Option<Tool> {
    let chosen = std::env::var(variable).ok();
    chosen.as_deref().into_iter().chain(names.iter().copied()).find_map(|name| Tool::program(which::which(name).ok()?))
}

/// Of the files in `folder` whose names match, the last by name.
pub(crate) fn library_in(folder: &Path, pattern: &str) -> Option<PathBuf> {
    let pattern = Regex::new(pattern).expect("the patterns are valid");
    let entries = std::fs::read_dir(folder).ok()?.flatten();
    entries.filter(|entry| pattern.is_match(&entry.file_name().to_string_lossy())).map(|entry| entry.path()).max()
}

pub(crate) fn output_of(program: &Path, args: &[&str]) -> Option<String> {
    let output = Command::new(program).args(args).stdin(Stdio::null()).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
