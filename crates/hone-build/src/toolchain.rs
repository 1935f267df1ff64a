//! Finding compilers. Most users have CUDA's only inside their PyTorch install, so that is searched
//! too.

mod cuda_release;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use hone_core::{Error, Result, text};
use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use self::cuda_release::{Gpu, Release};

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
        let line = printed
            .lines()
            .find(|line| line.contains("release"))
            .unwrap_or(text::first_line(&printed));
        Some(Self {
            path,
            version: line.trim().to_owned(),
            include: Vec::new(),
            companion: None,
        })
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
        path.ancestors()
            .take(3)
            .filter(|folder| !holds_more(folder))
            .last()
            .map(Path::to_owned)
    };
    [Some(path.to_owned()), path.canonicalize().ok()]
        .into_iter()
        .flatten()
        .filter_map(installation)
        .collect()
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
    const QUESTION: &str = "import os, sys; sys.path[:] = filter(os.path.isabs, sys.path); import importlib.util, \
         json; print(json.dumps(dict(executable=sys.executable, version=sys.version.split()[0], \
         search_path=sys.path, prefixes=[sys.prefix, sys.base_prefix], \
         modules=list(filter(importlib.util.find_spec, ['torch', 'triton', 'cutlass', \
         'tilelang'])))))";

    pub fn has(&self, module: &str) -> bool {
        self.modules.iter().any(|known| known == module)
    }

    /// The folders that it reads as it runs, but never a whole home folder.
    pub fn folders(&self) -> impl Iterator<Item = PathBuf> {
        let home = std::env::home_dir().unwrap_or_default();
        self.prefixes
            .iter()
            .chain(&self.search_path)
            .filter(move |folder| !home.starts_with(folder))
            .cloned()
    }
}

/// Looks for each tool when it is first needed.
pub struct Toolchain {
    compilers: [OnceLock<Result<Tool>>; 4],
    /// What CUDA's compilers must suit.
    gpu: OnceLock<Gpu>,
    /// As the user named it.
    python: Option<PathBuf>,
    interpreter: OnceLock<Result<Interpreter>>,
}

impl Toolchain {
    pub fn new(python: Option<PathBuf>) -> Self {
        Self {
            compilers: Default::default(),
            gpu: OnceLock::new(),
            python,
            interpreter: OnceLock::new(),
        }
    }

    /// For code that is only compiled, for a GPU that need not be this machine's.
    #[must_use]
    pub fn compiling_for(self, gpu_architecture: &str) -> Self {
        Self {
            gpu: Gpu::elsewhere(gpu_architecture).into(),
            ..self
        }
    }

    pub fn find(&self, compiler: Compiler) -> Result<&Tool> {
        let missing =
            |what, remedy| Error::machine(format!("no {what} compiler was found")).hint(remedy);
        let found = self.compilers[compiler as usize].get_or_init(|| match compiler {
            Compiler::C => host_compiler("CC", &["cc", "gcc", "clang"])
                .ok_or_else(|| missing("C", "install gcc or clang, or set CC")),
            Compiler::Cpp => host_compiler("CXX", &["c++", "g++", "clang++"])
                .ok_or_else(|| missing("C++", "install g++ or clang++, or set CXX")),
            Compiler::Nvcc => self.nvcc(),
            Compiler::Nvrtc => self.nvrtc(),
        });
        found.as_ref().map_err(Error::clone)
    }

    pub fn versions(&self, compilers: &[Compiler]) -> BTreeMap<String, String> {
        let version = |compiler: &Compiler| {
            Some((
                compiler.name().to_owned(),
                self.find(*compiler).ok()?.version.clone(),
            ))
        };
        compilers.iter().filter_map(version).collect()
    }

    /// A program of the CUDA toolkit, such as `ncu`.
    pub fn cuda_program(&self, name: &str) -> Option<Tool> {
        first_preferred(self.copies_of_program(name), |tool| {
            self.gpu().objection(tool).is_none()
        })
    }

    fn gpu(&self) -> &Gpu {
        self.gpu.get_or_init(Gpu::here)
    }

    fn copies_of_program(&self, name: &str) -> impl Iterator<Item = Tool> {
        let beside = self
            .cuda_roots()
            .map(move |root| root.join("bin").join(name));
        // Triton brings a few of its own.
        let packages = std::iter::once_with(|| self.python_folders()).flatten();
        let tritons =
            packages.map(move |folder| folder.join("triton/backends/nvidia/bin").join(name));
        beside
            .chain(which::which(name).ok())
            .chain(tritons)
            .filter(|path| path.is_file())
            .filter_map(Tool::program)
    }

    /// The one that was named, or the active environment's, or the one on `PATH`.
    pub fn interpreter(&self) -> Result<&Interpreter> {
        let find = || {
            let active = ["VIRTUAL_ENV", "CONDA_PREFIX"]
                .iter()
                .filter_map(std::env::var_os)
                .map(|prefix| Path::new(&prefix).join("bin/python"));
            let usual = active
                .chain(["python3".into(), "python".into()])
                .find_map(|name| which::which(name).ok());
            let missing = || {
                Error::machine("no Python was found")
                    .hint("activate an environment that has torch, or name one with `--python`")
            };
            let path = self.python.clone().or(usual).ok_or_else(missing)?;
            let answer = output_of(&path, &["-c", Interpreter::QUESTION])
                .and_then(|said| serde_json::from_str(said.lines().last()?).ok());
            answer.ok_or_else(|| {
                Error::input(format!("`{}` is not a Python that runs", path.display()))
                    .hint("check `--python`")
            })
        };
        self.interpreter
            .get_or_init(find)
            .as_ref()
            .map_err(Error::clone)
    }

    /// Folders laid out like a CUDA toolkit, the user's own choice first. Python is asked last, and
    /// only if need be.
    pub(crate) fn cuda_roots(&self) -> impl Iterator<Item = PathBuf> {
        let named = ["CUDA_HOME", "CUDA_PATH"]
            .iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from);
        let on_path = which::which("nvcc")
            .ok()
            .and_then(|nvcc| Some(nvcc.canonicalize().ok()?.parent()?.parent()?.to_owned()));
        let usual = std::env::var_os("CONDA_PREFIX")
            .map(PathBuf::from)
            .into_iter()
            .chain(["/usr/local/cuda".into(), "/usr".into()]);
        let packages = std::iter::once_with(|| self.python_folders()).flatten();
        let in_python = packages.flat_map(|folder| {
            ["cu13", "cuda_nvrtc", "cuda_nvcc"].map(|package| folder.join("nvidia").join(package))
        });
        // `/usr/local/cuda` links to one of these, which may not be the one that suits the GPU.
        let versioned =
            std::iter::once_with(|| entries_in(Path::new("/usr/local"), r"^cuda-\d+\.\d+$"))
                .flatten()
                .rev();
        let roots = named
            .chain(on_path)
            .chain(usual)
            .chain(in_python)
            .chain(versioned);
        roots.filter_map(|root| std::path::absolute(root).ok())
    }

    pub(crate) fn python_folders(&self) -> &[PathBuf] {
        self.interpreter()
            .map_or(&[], |interpreter| &interpreter.search_path)
    }

    fn nvcc(&self) -> Result<Tool> {
        // The driver runs a later minor release's machine code, but not its PTX.
        let is_preferred =
            |nvcc: &Tool| Release::of(nvcc).is_none_or(|release| self.gpu().reads_ptx_of(release));
        let nvcc = self.first_suitable("nvcc", self.copies_of_program("nvcc"), is_preferred);
        let nvcc = nvcc.map_err(|error| error.hint(self.gpu().how_to_get_nvcc()))?;
        // pip's layout has `lib` where nvcc looks for `lib64`.
        let libraries = nvcc
            .path
            .parent()
            .map(|programs| programs.with_file_name("lib"));
        Ok(Tool {
            companion: libraries.filter(|folder| folder.is_dir()),
            ..nvcc
        })
    }

    fn nvrtc(&self) -> Result<Tool> {
        // An image with only CUDA's runtime has NVRTC without the headers that kernels include.
        let has_headers = |nvrtc: &Tool| {
            nvrtc
                .include
                .iter()
                .any(|folder| folder.join("cuda_fp16.h").is_file())
        };
        let nvrtc = self.first_suitable(
            "NVRTC",
            self.cuda_roots().filter_map(|root| nvrtc_in(&root)),
            has_headers,
        );
        nvrtc.map_err(|error| error.hint(self.gpu().how_to_get_nvrtc()))
    }

    /// Of the `copies` that suit the GPU and its driver, the first that is preferred, or else the
    /// first.
    fn first_suitable(
        &self,
        name: &str,
        copies: impl Iterator<Item = Tool>,
        is_preferred: impl Fn(&Tool) -> bool,
    ) -> Result<Tool> {
        let mut objections = BTreeSet::new();
        let suitable = copies.filter(|tool| {
            let Some(objection) = self.gpu().objection(tool) else {
                return true;
            };
            objections.insert(format!("{} {objection}", tool.path.display()));
            false
        });
        first_preferred(suitable, is_preferred).ok_or_else(|| {
            match text::join(&objections, "; ").as_str() {
                "" => Error::machine(format!("no {name} was found")),
                objections => Error::machine(format!(
                    "no {name} that suits the GPU was found: {objections}"
                )),
            }
        })
    }
}

/// It looks no further than it must, since the last places take a Python to find.
fn first_preferred(
    tools: impl Iterator<Item = Tool>,
    is_preferred: impl Fn(&Tool) -> bool,
) -> Option<Tool> {
    let mut first = None;
    for tool in tools {
        if is_preferred(&tool) {
            return Some(tool);
        }
        first.get_or_insert(tool);
    }
    first
}

fn nvrtc_in(root: &Path) -> Option<Tool> {
    let system = format!("{}-linux", std::env::consts::ARCH);
    // CUDA calls Arm servers, such as the GH200, `sbsa`.
    let targets = [system.as_str(), "sbsa-linux"].map(|target| root.join("targets").join(target));
    let plain =
        ["lib64".into(), "lib".into(), format!("lib/{system}-gnu")].map(|folder| root.join(folder));
    let mut folders = plain
        .into_iter()
        .chain(targets.iter().map(|target| target.join("lib")));
    let path = folders.find_map(|folder| library_in(&folder, r"^libnvrtc\.so\.\d+$"))?;
    let builtins = library_in(path.parent()?, r"^libnvrtc-builtins\.so\.\d+\.\d+$");
    let named = builtins.as_ref().unwrap_or(&path).to_string_lossy();
    let version = format!("NVRTC {}", named.rsplit(".so.").next().unwrap_or_default());
    // CUDA 12's pip packages keep their headers apart, each beside NVRTC's own folder.
    let siblings =
        ["cuda_runtime", "cuda_nvcc", "cuda_cccl"].map(|package| root.with_file_name(package));
    let homes = [root.to_owned()].into_iter().chain(targets).chain(siblings);
    let folders = homes.flat_map(|home| [home.join("include"), home.join("include/cccl")]);
    let include = folders.filter(|folder| folder.is_dir()).collect();
    Some(Tool {
        path,
        version,
        include,
        companion: builtins,
    })
}

fn host_compiler(variable: &str, names: &[&str]) -> Option<Tool> {
    let chosen = std::env::var(variable).ok();
    chosen
        .as_deref()
        .into_iter()
        .chain(names.iter().copied())
        .find_map(|name| Tool::program(which::which(name).ok()?))
}

/// Of the files in `folder` whose names match, the last by name.
pub(crate) fn library_in(folder: &Path, pattern: &str) -> Option<PathBuf> {
    entries_in(folder, pattern).pop_last()
}

fn entries_in(folder: &Path, pattern: &str) -> BTreeSet<PathBuf> {
    let pattern = Regex::new(pattern).expect("the patterns are valid");
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| pattern.is_match(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect()
}

pub(crate) fn output_of(program: &Path, args: &[&str]) -> Option<String> {
    let output = Command::new(program)
        .args(args)
        .stdin(Stdio::null())
        .output()
        .ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).into_owned())
}
