//! Machine code as text.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use hone_core::{Error, Result, Target, text};
use hone_sandbox::confine::Policy;
use hone_sandbox::{Child, Folders};
use regex_lite::Regex;

use super::{Builder, Program};

const MAX_LISTING_BYTES: u64 = 256 << 20;
const MAX_CUBINS: usize = 32;

impl Builder {
    /// On a GPU each instruction has its offset, and its lines if it was built with them.
    pub fn listing(&self, program: &Program) -> Result<String> {
        if !program.branches.is_empty() {
            return program
                .branches
                .iter()
                .map(|branch| self.listing(&branch.kernel))
                .collect();
        }
        let built = &program.artifact.path;
        match program.target {
            Target::Cpu => self
                .read(
                    "objdump",
                    "-d -j .text --no-show-raw-insn --no-addresses",
                    built,
                )
                .map(|(text, _)| text),
            Target::Cuda if program.is_host_code() => self.listing_of_cubins(
                &self.read("cuobjdump", "-xelf all", built)?.1.folders.own(),
                |_| true,
            ),
            Target::Cuda if fs_err::read(built)?.starts_with(b"\x7fELF") => {
                self.listing_of_cubin(built)
            }
            Target::Cuda => {
                let flags = format!("-arch {} -lineinfo -o kernel.cubin", self.gpu_architecture);
                self.listing_of_cubins(&self.read("ptxas", &flags, built)?.1.folders.own(), |_| {
                    true
                })
            }
        }
    }

    /// Of those below `folder` that are `wanted`, by their names.
    pub fn listing_of_cubins(
        &self,
        folder: &Path,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<String> {
        let is_wanted = |path: &PathBuf| {
            path.file_name()
                .and_then(|name| name.to_str()?.strip_suffix(".cubin"))
                .is_some_and(&wanted)
        };
        let files = walkdir::WalkDir::new(folder)
            .sort_by_file_name()
            .into_iter()
            .flatten();
        let cubins = files
            .filter(|entry| entry.file_type().is_file())
            .map(walkdir::DirEntry::into_path)
            .filter(is_wanted);
        cubins
            .take(MAX_CUBINS)
            .map(|cubin| self.listing_of_cubin(&cubin))
            .collect()
    }

    fn listing_of_cubin(&self, cubin: &Path) -> Result<String> {
        self.read("nvdisasm", "-c -gi", cubin).map(|(text, _)| text)
    }

    /// What a tool prints of a file that a kernel made, and the process in whose folder it has
    /// written.
    pub fn read(&self, name: &str, flags: &str, file: &Path) -> Result<(String, Child)> {
        let remedy = match name {
            "objdump" => "install binutils",
            _ => {
                "install the CUDA toolkit, or `pip install nvidia-cuda-nvdisasm \
                 nvidia-cuda-cuobjdump nvidia-cuda-nvcc`"
            }
        };
        let tool = self
            .toolchain
            .cuda_program(name)
            .ok_or_else(|| Error::machine(format!("no {name} was found")).hint(remedy))?;
        let command = [tool.path.clone()]
            .into_iter()
            .chain(flags.split(' ').map(PathBuf::from))
            .chain([file.to_owned()]);
        let policy = Policy::reading(tool.folders().into_iter().chain([file.to_owned()]));
        let mut child = Child::spawn(
            &Vec::from_iter(command),
            policy,
            Folders::new(&self.scratch)?.working_in_own(),
            Stdio::null(),
        )?;
        let (ending, printed) = (
            child.finish(self.deadline)?,
            child.first_output(MAX_LISTING_BYTES),
        );
        if !ending.is_some_and(|ending| ending.success()) {
            return Err(Error::machine(format!(
                "{name} failed: {}",
                text::clip(text::first_line(&printed), 200)
            ))
            .hint(remedy));
        }
        Ok((printed, child))
    }
}

/// Without the addresses, encodings and lines that move with every instruction that is added.
pub fn comparable(listing: &str) -> String {
    let noise = Regex::new(r"/\*.*?\*/|//.*|.*file format.*").expect("it is valid");
    let lines = listing
        .lines()
        .map(|line| noise.replace_all(line, "").trim().to_owned());
    lines
        .filter(|line| !line.is_empty())
        .map(|line| line + "\n")
        .collect()
}
