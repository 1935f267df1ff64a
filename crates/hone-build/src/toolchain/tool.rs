//! One installed compiler or tool, and finding it in a given folder or on `PATH`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hone_core::{Error, Result, text};
use regex_lite::Regex;
use serde::Serialize;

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
    /// For NVRTC its builtins library, and for nvcc the folder with the runtime library.
    pub companion: Option<PathBuf>,
}

impl Tool {
    /// Asks the program at `path` for its version. Returns `None` if it does not run.
    pub(super) fn program(path: PathBuf) -> Option<Self> {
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

/// Returns the prefix, such as `/opt/cuda`, under which a program or a library is installed, both
/// as named and with links resolved. A whole home folder is never returned.
pub(crate) fn installation_of(path: &Path) -> Vec<PathBuf> {
    let home = std::env::home_dir().unwrap_or_default();
    let installation = |path: PathBuf| {
        let is_too_wide = |folder: &Path| home.starts_with(folder) || folder == home.join(".local");
        path.ancestors()
            .take(3)
            .filter(|folder| !is_too_wide(folder))
            .last()
            .map(Path::to_owned)
    };
    [Some(path.to_owned()), path.canonicalize().ok()]
        .into_iter()
        .flatten()
        .filter_map(installation)
        .collect()
}

/// Finds NVRTC in `root`, which is laid out like a CUDA toolkit or a pip package.
pub(super) fn nvrtc_in(root: &Path) -> Option<Tool> {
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
    let prefixes = [root.to_owned()].into_iter().chain(targets).chain(siblings);
    let folders = prefixes.flat_map(|home| [home.join("include"), home.join("include/cccl")]);
    let include = folders.filter(|folder| folder.is_dir()).collect();
    Some(Tool {
        path,
        version,
        include,
        companion: builtins,
    })
}

/// Finds the program that `variable` names, or else the first of `names` on `PATH`.
pub(super) fn host_compiler(variable: &str, names: &[&str]) -> Option<Tool> {
    let chosen = std::env::var(variable).ok();
    chosen
        .as_deref()
        .into_iter()
        .chain(names.iter().copied())
        .find_map(|name| Tool::program(which::which(name).ok()?))
}

/// Returns the last file in `folder`, by name, that matches `pattern`.
pub(crate) fn library_in(folder: &Path, pattern: &str) -> Option<PathBuf> {
    entries_in(folder, pattern).pop_last()
}

pub(super) fn entries_in(folder: &Path, pattern: &str) -> BTreeSet<PathBuf> {
    let pattern = Regex::new(pattern).expect("the patterns are valid");
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| pattern.is_match(&entry.file_name().to_string_lossy()))
        .map(|entry| entry.path())
        .collect()
}

/// Returns the standard output of a program that succeeds.
pub(super) fn output_of(program: &Path, args: &[&str]) -> Option<String> {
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

/// Finds the program of a task's own build command.
pub(crate) fn find_build_program(command: &[String]) -> Result<PathBuf> {
    let name = command.first().map_or("", String::as_str);
    let Ok(program) = which::which(name) else {
        let message = format!("the task's build command, `{name}`, was not found");
        return Err(Error::machine(message).hint("install it, or put it on PATH"));
    };
    // A rustup proxy could not find its toolchain from the sandbox, which has another home folder.
    let rustup = program.with_file_name("rustup");
    if rustup.is_file()
        && let Some(path) = output_of(&rustup, &["which", name])
    {
        return Ok(path.trim().into());
    }
    Ok(program)
}
