//! Running the tools that read binaries: objdump, cuobjdump, ptxas, nvdisasm and ncu.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use hone_core::{Error, Result, Target, text};
use hone_sandbox::confine::Policy;
use hone_sandbox::{Child, Folders};
use regex_lite::Regex;
use walkdir::WalkDir;

use crate::program::Program;
use crate::toolchain::Toolchain;

const MAX_OUTPUT_BYTES: u64 = 256 << 20;
const MAX_CUBINS: usize = 32;

/// Each tool runs confined, since the files that it reads were made by a candidate.
pub struct BinaryTools<'a> {
    pub(crate) toolchain: &'a Toolchain,
    pub(crate) gpu_architecture: &'a str,
    pub(crate) scratch: &'a Path,
    pub(crate) timeout: Duration,
}

impl BinaryTools<'_> {
    /// Returns the program's machine code as text. On a GPU each instruction has its offset, and
    /// its source lines if the program was built with them.
    pub fn disassemble(&self, program: &Program) -> Result<String> {
        if !program.branches.is_empty() {
            return program
                .branches
                .iter()
                .map(|branch| self.disassemble(&branch.kernel))
                .collect();
        }
        let file = &program.artifact.path;
        if program.target == Target::Cpu {
            let flags = "-d -j .text --no-show-raw-insn --no-addresses";
            return self.output_of("objdump", flags, file);
        }
        let cubin_writer = if program.is_host_code() {
            self.run("cuobjdump", "-xelf all", file)?
        } else if fs_err::read(file)?.starts_with(b"\x7fELF") {
            return self.disassemble_cubin(file);
        } else {
            let flags = format!("-arch {} -lineinfo -o kernel.cubin", self.gpu_architecture);
            self.run("ptxas", &flags, file)?
        };
        self.disassemble_cubins(&cubin_writer.folders.own(), |_| true)
    }

    /// Disassembles the cubins below `folder` whose file stems are `wanted`.
    pub fn disassemble_cubins(
        &self,
        folder: &Path,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<String> {
        let is_wanted = |entry: &walkdir::DirEntry| {
            let stem = entry
                .file_name()
                .to_str()
                .and_then(|name| name.strip_suffix(".cubin"));
            entry.file_type().is_file() && stem.is_some_and(&wanted)
        };
        let entries = WalkDir::new(folder)
            .sort_by_file_name()
            .into_iter()
            .flatten();
        let cubins = entries.filter(is_wanted).take(MAX_CUBINS);
        cubins
            .map(|cubin| self.disassemble_cubin(cubin.path()))
            .collect()
    }

    fn disassemble_cubin(&self, cubin: &Path) -> Result<String> {
        self.output_of("nvdisasm", "-c -gi", cubin)
    }

    /// Returns what the tool `name` prints for `file`. `flags` are separated by spaces.
    pub fn output_of(&self, name: &str, flags: &str, file: &Path) -> Result<String> {
        Ok(self.run(name, flags, file)?.first_output(MAX_OUTPUT_BYTES))
    }

    /// Runs a tool to its end. The files that it wrote last until the returned child is dropped.
    fn run(&self, name: &str, flags: &str, file: &Path) -> Result<Child> {
        let hint = match name {
            "objdump" => "install binutils",
            _ => {
                "install the CUDA toolkit, or `pip install nvidia-cuda-nvdisasm \
                 nvidia-cuda-cuobjdump nvidia-cuda-nvcc`"
            }
        };
        let Some(tool) = self.toolchain.cuda_program(name) else {
            return Err(Error::machine(format!("no {name} was found")).hint(hint));
        };
        let mut command = vec![tool.path.clone()];
        command.extend(flags.split(' ').map(PathBuf::from));
        command.push(file.to_owned());
        let policy = Policy::reading(tool.folders().into_iter().chain([file.to_owned()]));
        let folders = Folders::new(self.scratch)?.working_in_own();
        let mut child = Child::spawn(&command, policy, folders, Stdio::null())?;
        if !child
            .finish(self.timeout)?
            .is_some_and(|status| status.success())
        {
            let complaint = text::gist(&child.first_output(MAX_OUTPUT_BYTES), 200);
            return Err(Error::machine(format!("{name} failed: {complaint}")).hint(hint));
        }
        Ok(child)
    }
}

/// Removes addresses, encodings and line numbers. They shift with each added instruction, and would
/// swamp a diff of two listings.
pub fn without_addresses(listing: &str) -> String {
    let noise = Regex::new(r"/\*.*?\*/|//.*|.*file format.*").expect("it is valid");
    let lines = listing
        .lines()
        .map(|line| noise.replace_all(line, "").trim().to_owned());
    lines
        .filter(|line| !line.is_empty())
        .map(|line| line + "\n")
        .collect()
}
