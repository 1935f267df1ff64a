//! Each compiler's flags, and running a compiler in a sandbox.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use hone_core::verdict::{Failure, Rejection};
use hone_core::{Error, Files, JudgeResult, Result};
use hone_sandbox::confine::Policy;
use hone_sandbox::{Child, Folders};

use crate::diagnostics;
use crate::ptx::{self, PtxKernel};
use crate::recipe::{Recipe, SUPPORT};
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
    let is_accepted = |flag: &&String| {
        recipe.compiler != Compiler::Nvrtc || !matches!(flag.as_str(), "-O2" | "-O3")
    };
    flags.extend(recipe.flags.iter().filter(is_accepted).cloned());
    flags
}

/// One run of a compiler, with its tool and flags resolved.
pub struct Compilation<'a> {
    pub recipe: &'a Recipe,
    pub tool: &'a Tool,
    pub flags: Vec<String>,
    pub sandbox: CompilerSandbox<'a>,
}

pub struct CompilerOutput {
    /// A shared object, a cubin or PTX.
    pub code: Vec<u8>,
    pub kernels: Vec<PtxKernel>,
}

impl Compilation<'_> {
    /// Runs a compiler that is a program, which NVRTC is not.
    pub fn run(&self) -> JudgeResult<CompilerOutput> {
        let code = self.sandbox.run(|output| self.command_line(output), &[])?;
        let kernels = ptx::kernels_in(&code);
        Ok(CompilerOutput { code, kernels })
    }

    fn command_line(&self, output: &Path) -> Vec<String> {
        // The source comes before the flags, since libraries among them must follow it.
        let mut line = vec![
            self.tool.path.display().to_string(),
            self.recipe.unit.clone(),
        ];
        line.extend(self.flags.iter().cloned());
        line.extend(["-lm".into(), "-o".into(), output.display().to_string()]);
        line
    }
}

/// The confinement in which a compiler runs, since a source file can make it read any path.
pub struct CompilerSandbox<'a> {
    pub files: &'a Files,
    pub readable: Vec<PathBuf>,
    pub scratch: &'a Path,
    pub timeout: Duration,
}

impl CompilerSandbox<'_> {
    /// Runs the command line that `command` makes for an output path, and returns the bytes written
    /// there.
    pub fn run(
        &self,
        command: impl FnOnce(&Path) -> Vec<String>,
        variables: &[(&str, OsString)],
    ) -> JudgeResult<Vec<u8>> {
        let folders = Folders::new(self.scratch)?;
        self.write_files(&folders.given())?;
        let output = folders.own().join("kernel.so");
        let mut compiler = Child::spawn_with(
            &command(&output),
            variables,
            Policy::reading(self.readable.clone()),
            folders,
            Stdio::null(),
        )?;
        let Some(status) = compiler.finish(self.timeout)? else {
            return Err(self.timed_out().into());
        };
        let log = compiler.first_output(MAX_LOG_BYTES);
        if status.success()
            && output
                .symlink_metadata()
                .is_ok_and(|metadata| metadata.is_file())
        {
            return Ok(fs_err::read(output)?);
        }
        // A compiler's exit status does not tell a full disk from a faulty source.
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
        let reason = if log.is_empty() {
            format!("the compiler {}", hone_sandbox::describe_ending(status))
        } else {
            diagnostics::trim(&log, self.files)
        };
        Err(Failure::BuildFailed.because(reason).into())
    }

    pub fn write_files(&self, folder: &Path) -> Result<()> {
        for (path, text) in self.files {
            let path = folder.join(path);
            fs_err::create_dir_all(path.parent().unwrap_or(folder))?;
            fs_err::write(path, text)?;
        }
        Ok(())
    }

    pub fn timed_out(&self) -> Rejection {
        Failure::BuildFailed.because(format!("the compiler did not finish in {:?}", self.timeout))
    }
}
