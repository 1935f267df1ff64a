//! Finding compilers. Most users have CUDA's only inside their PyTorch install, so that is searched
//! too.

mod cuda_release;
mod interpreter;
mod tool;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use hone_core::{Error, Result, text};

use self::cuda_release::{CudaRelease, TargetGpu};
pub use self::interpreter::Interpreter;
pub use self::tool::{Compiler, Tool};
use self::tool::{entries_in, host_compiler, nvrtc_in};
pub(crate) use self::tool::{find_build_program, installation_of, library_in};

/// Looks for each tool when it is first needed, and remembers the result.
pub struct Toolchain {
    compilers: [OnceLock<Result<Tool>>; 4],
    /// The GPU that CUDA's compilers must support.
    gpu: OnceLock<TargetGpu>,
    /// The Python that the user named.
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

    /// Chooses compilers for a GPU that need not be this machine's. Their output is not to be run
    /// here.
    #[must_use]
    pub fn compiling_for(self, gpu_architecture: &str) -> Self {
        Self {
            gpu: TargetGpu::elsewhere(gpu_architecture).into(),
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

    fn gpu(&self) -> &TargetGpu {
        self.gpu.get_or_init(TargetGpu::here)
    }

    fn copies_of_program(&self, name: &str) -> impl Iterator<Item = Tool> {
        let beside = self
            .cuda_roots()
            .map(move |root| root.join("bin").join(name));
        // Triton ships a few of these programs.
        let packages = self.lazy_python_folders();
        let tritons =
            packages.map(move |folder| folder.join("triton/backends/nvidia/bin").join(name));
        beside
            .chain(which::which(name).ok())
            .chain(tritons)
            .filter(|path| path.is_file())
            .filter_map(Tool::program)
    }

    /// The Python in which kernels run.
    pub fn interpreter(&self) -> Result<&Interpreter> {
        let found = self
            .interpreter
            .get_or_init(|| Interpreter::find(self.python.as_deref()));
        found.as_ref().map_err(Error::clone)
    }

    /// The folders that may hold NVIDIA's libraries. Each lies beside the `include` folder with
    /// those libraries' headers.
    pub fn cuda_library_folders(&self) -> impl Iterator<Item = PathBuf> {
        let packages = self
            .lazy_python_folders()
            .filter_map(|folder| std::fs::read_dir(folder.join("nvidia")).ok())
            .flat_map(|entries| entries.flatten().map(|package| package.path()));
        self.cuda_roots()
            .chain(packages)
            .flat_map(|root| [root.join("lib64"), root.join("lib")])
            .filter(|folder| folder.is_dir())
    }

    /// The folders that may be laid out like a CUDA toolkit, with the user's own choice first.
    /// Python is started only if the search gets that far.
    fn cuda_roots(&self) -> impl Iterator<Item = PathBuf> {
        let named = ["CUDA_HOME", "CUDA_PATH"]
            .iter()
            .filter_map(std::env::var_os)
            .map(PathBuf::from);
        let on_path = which::which("nvcc")
            .ok()
            .and_then(|nvcc| Some(nvcc.canonicalize().ok()?.parent()?.parent()?.to_owned()));
        let standard = std::env::var_os("CONDA_PREFIX")
            .map(PathBuf::from)
            .into_iter()
            .chain(["/usr/local/cuda".into(), "/usr".into()]);
        let packages = self.lazy_python_folders();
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
            .chain(standard)
            .chain(in_python)
            .chain(versioned);
        roots.filter_map(|root| std::path::absolute(root).ok())
    }

    pub(crate) fn python_folders(&self) -> &[PathBuf] {
        self.interpreter()
            .map_or(&[], |interpreter| &interpreter.search_path)
    }

    /// Starts Python only if the iterator is advanced.
    fn lazy_python_folders(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once_with(|| self.python_folders()).flatten()
    }

    fn nvcc(&self) -> Result<Tool> {
        // The driver runs a later minor release's machine code, but not its PTX.
        let is_preferred = |nvcc: &Tool| {
            CudaRelease::of(nvcc).is_none_or(|release| self.gpu().reads_ptx_of(release))
        };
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

/// Returns the first preferred tool, or else the first. It stops at a preferred one, since looking
/// in the last places starts Python.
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
