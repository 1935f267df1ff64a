//! Stacks: the languages and libraries that kernels are written in, as `--language` names them.

use std::cell::LazyCell;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use crate::{Candidate, Error, Language, Result, Target, Task, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Stack {
    Cuda,
    Ptx,
    /// CUTLASS, including CuTe's C++ API.
    Cutlass,
    Thunderkittens,
    Triton,
    CuteDsl,
    Tilelang,
    /// Plain PyTorch, compiled or not.
    Torch,
    C,
    Cpp,
    /// Whatever the task's own build command takes.
    Build,
}

impl Stack {
    /// What a candidate is written in, going by its file's name and what it includes or imports.
    pub fn of(candidate: &Candidate) -> Result<Self> {
        let dependencies = LazyCell::new(|| candidate.dependencies());
        let uses = |libraries: &[&str]| {
            dependencies
                .iter()
                .any(|used| libraries.contains(&used.library()))
        };
        Ok(match candidate.language()? {
            Language::Cuda if uses(&["kittens"]) => Self::Thunderkittens,
            Language::Cuda if uses(&["cutlass", "cute"]) => Self::Cutlass,
            Language::Cuda => Self::Cuda,
            Language::Python if uses(&["tilelang"]) => Self::Tilelang,
            Language::Python if uses(&["cutlass"]) => Self::CuteDsl,
            Language::Python if uses(&["triton"]) => Self::Triton,
            Language::Python => Self::Torch,
            Language::Ptx => Self::Ptx,
            Language::C => Self::C,
            Language::Cpp => Self::Cpp,
            Language::Other => Self::Build,
        })
    }

    /// Whether a candidate only calls PyTorch, so that none of the kernels it launches is its own.
    pub fn is_only_torch(candidate: &Candidate) -> bool {
        let mut files = candidate.files.values();
        Self::of(candidate) == Ok(Self::Torch) && !files.any(|file| file.contains("__global__"))
    }

    /// The extension for a new kernel file. A task's own build command has no fixed one.
    pub fn extension(self) -> Option<&'static str> {
        match self {
            Self::Cuda | Self::Cutlass | Self::Thunderkittens => Some("cu"),
            Self::Triton | Self::CuteDsl | Self::Tilelang | Self::Torch => Some("py"),
            Self::Ptx => Some("ptx"),
            Self::C => Some("c"),
            Self::Cpp => Some("cpp"),
            Self::Build => None,
        }
    }

    /// Whether kernels in this stack can be built and run for `task`.
    pub fn suits(self, task: &Task) -> bool {
        match self {
            _ if task.has_backward() && self.extension() != Some("py") => false,
            Self::Cuda | Self::Ptx | Self::Cutlass | Self::Thunderkittens | Self::CuteDsl => {
                task.target == Target::Cuda
            }
            Self::C | Self::Cpp => task.target == Target::Cpu,
            Self::Triton | Self::Tilelang | Self::Torch => true,
            Self::Build => task.build.is_some(),
        }
    }

    /// The stack's name as its makers write it.
    pub fn title(self) -> &'static str {
        match self {
            Self::Cuda => "CUDA C++",
            Self::Ptx => "PTX",
            Self::Cutlass => "CUTLASS",
            Self::Thunderkittens => "ThunderKittens",
            Self::Triton => "Triton",
            Self::CuteDsl => "CuTe DSL",
            Self::Tilelang => "TileLang",
            Self::Torch => "PyTorch",
            Self::C => "C",
            Self::Cpp => "C++",
            Self::Build => "the language of the task's build command",
        }
    }
}

impl FromStr for Stack {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let bare = |name: &str| name.to_lowercase().replace(['-', '_', '.', ' '], "");
        match bare(name).as_str() {
            "cute" => Ok(Self::Cutlass),
            "pytorch" | "torchcompile" => Ok(Self::Torch),
            "c++" => Ok(Self::Cpp),
            "rust" => Ok(Self::Build),
            other => Self::VARIANTS
                .iter()
                .copied()
                .find(|stack| bare(&stack.to_string()) == other)
                .ok_or_else(|| text::unknown("language", name, Self::VARIANTS)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stack_is_told_by_what_is_included_and_not_by_what_is_mentioned() {
        let of = |path, source| Stack::of(&Candidate::single(path, source)).unwrap();
        assert_eq!(
            of("k.cu", "// unlike cutlass\n#include <cuda_bf16.h>"),
            Stack::Cuda
        );
        assert_eq!(of("k.cu", "#  include \"cute/tensor.hpp\""), Stack::Cutlass);
        assert_eq!(
            of("k.py", "import torch, triton.language as tl"),
            Stack::Triton
        );
        assert_eq!(
            of("k.py", "import torch  # faster than, triton"),
            Stack::Torch
        );
        assert_eq!("CuTe DSL".parse(), Ok(Stack::CuteDsl));
    }
}
