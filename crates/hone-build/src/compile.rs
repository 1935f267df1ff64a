//! Each compiler's command line, and running those that are programs.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use hone_core::verdict::{Failure, Rejection};
use hone_core::{Error, Files, Result};
use hone_sandbox::confine::Policy;
use hone_sandbox::{Child, Folders};

use super::diagnostics;
use super::recipe::{Recipe, SUPPORT};
use crate::stop::Judged;
use crate::toolchain::{Compiler, Tool};

/// Errors come first in a log, so the rest of a long one is not read.
const MAX_LOG_BYTES: u64 = 1 << 20;

pub fn flags(
    recipe: &Recipe,
    tool: &Tool,
    gpu_architecture: &str,
    include: &[PathBuf],
) -> Vec<String> {
    let native = if cfg!(target_arch = "x86_64") {
        "-march=native"
    } else {
        "-mcpu=native"
    };
    let host = format!(
        "-O3 {native} -shared -fPIC -Wl,-Bsymbolic -Wl,--no-undefined -fdiagnostics-color=never"
    );
    let fixed = match recipe.compiler {
        // Old compilers only warn of these, and each is a call with the wrong arguments.
        Compiler::C => format!(
            "{host} -std=gnu11 -Werror=implicit-function-declaration -Werror=int-conversion \
             -Werror=incompatible-pointer-types"
        ),
        Compiler::Cpp => format!("{host} -std=gnu++17"),
        // `-arch=sm_90a` would add a pass for plain sm_90, which refuses wgmma.
        Compiler::Nvcc => format!(
            "-O3 -shared -Xcompiler=-fPIC -Xlinker=-Bsymbolic --default-stream=per-thread \
             --expt-relaxed-constexpr -gencode=arch={},code={gpu_architecture}",
            gpu_architecture.replace("sm_", "compute_")
        ),
        Compiler::Nvrtc => {
            format!("--gpu-architecture={gpu_architecture} --device-as-default-execution-space")
        }
    };
    let mut flags: Vec<String> = fixed.split_whitespace().map(str::to_owned).collect();
    // Unlike the others, NVIDIA's compilers object to a second choice of standard.
    let chooses_standard = recipe
        .flags
        .iter()
        .any(|flag| flag.trim_start_matches('-').starts_with("std"));
    if matches!(recipe.compiler, Compiler::Nvcc | Compiler::Nvrtc) && !chooses_standard {
        flags.push("-std=c++17".into());
    }
    // Our stand-ins for standard headers come before the toolkit's folders, since Debian's toolkit
    // shares /usr/include with the C library, which NVRTC cannot read.
    let folders = [Path::new("."), Path::new(SUPPORT)]
        .into_iter()
        .chain(hone_core::dependency::own_include_folders(&recipe.flags).map(Path::new))
        .chain(include.iter().chain(&tool.include).map(PathBuf::as_path));
    flags.extend(folders.map(|folder| format!("-I{}", folder.display())));
    if let (Compiler::Nvcc, Some(libraries)) = (recipe.compiler, &tool.companion) {
        flags.push(format!("-L{}", libraries.display()));
    }
    // NVRTC always optimizes, and refuses to be told to.
    let harmless = |flag: &&String| {
        recipe.compiler != Compiler::Nvrtc || !matches!(flag.as_str(), "-O2" | "-O3")
    };
    flags.extend(recipe.flags.iter().filter(harmless).cloned());
    flags
}

/// One build, with everything looked up.
pub struct Order<'a> {
    pub recipe: &'a Recipe,
    pub tool: &'a Tool,
    pub flags: Vec<String>,
    pub sandbox: Sandbox<'a>,
}

impl Order<'_> {
    /// Returns the shared object.
    pub fn run(&self) -> Judged<Vec<u8>> {
        // Libraries among the flags must follow the source.
        let start = [
            self.tool.path.display().to_string(),
            self.recipe.unit.clone(),
        ];
        self.sandbox.run(
            |output| {
                [
                    &start,
                    &self.flags[..],
                    &["-lm".into(), "-o".into(), output.display().to_string()],
                ]
                .concat()
            },
            &[],
        )
    }
}

/// Where a compiler runs.
pub struct Sandbox<'a> {
    pub files: &'a Files,
    pub readable: Vec<PathBuf>,
    pub scratch: &'a Path,
    pub deadline: Duration,
}

impl Sandbox<'_> {
    /// Runs the `command` that writes a given path, and returns what it wrote there.
    pub fn run(
        &self,
        command: impl FnOnce(&Path) -> Vec<String>,
        variables: &[(&str, OsString)],
    ) -> Judged<Vec<u8>> {
        let folders = Folders::new(self.scratch)?;
        self.lay_out(&folders.given())?;
        let output = folders.own().join("kernel.so");
        let mut compiler = Child::spawn_with(
            &command(&output),
            variables,
            Policy::reading(self.readable.clone()),
            folders,
            Stdio::null(),
        )?;
        let Some(ending) = compiler.finish(self.deadline)? else {
            return Err(self.too_slow().into());
        };
        let log = compiler.first_output(MAX_LOG_BYTES);
        if ending.success()
            && output
                .symlink_metadata()
                .is_ok_and(|metadata| metadata.is_file())
        {
            return Ok(fs_err::read(output)?);
        }
        // A compiler cannot tell a full disk from a faulty source by its exit status.
        let free = rustix::fs::statvfs(self.scratch)
            .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        if free < MAX_LOG_BYTES {
            return Err(Error::machine(format!(
                "the disk that holds {} is full",
                self.scratch.display()
            ))
            .hint("free some, or set TMPDIR")
            .into());
        }
        let reason = match log.is_empty() {
            true => format!("the compiler {}", hone_sandbox::describe_ending(ending)),
            false => diagnostics::trim(&log, self.files),
        };
        Err(Failure::BuildFailed.because(reason).into())
    }

    pub fn lay_out(&self, folder: &Path) -> Result<()> {
        for (path, text) in self.files {
            let path = folder.join(path);
            fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
            fs_err::write(path, text)?;
        }
        Ok(())
    }

    pub fn too_slow(&self) -> Rejection {
        Failure::BuildFailed.because(format!(
            "the compiler did not finish in {:?}",
            self.deadline
        ))
    }
}
