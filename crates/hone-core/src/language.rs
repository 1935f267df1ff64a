//! The language of a source file, which its extension gives.

use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{Error, Result, Target};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Language {
    Cuda,
    C,
    Cpp,
    Ptx,
    Python,
    /// Whatever the task's own build command takes.
    Other,
}

impl Language {
    pub fn of(path: &str) -> Result<Self> {
        let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
        match extension.to_ascii_lowercase().as_str() {
            "cu" | "cuh" => Ok(Self::Cuda),
            "c" => Ok(Self::C),
            "cpp" | "cc" | "cxx" => Ok(Self::Cpp),
            "ptx" => Ok(Self::Ptx),
            "py" => Ok(Self::Python),
            "rs" | "zig" | "s" | "ispc" | "f90" | "mojo" => Ok(Self::Other),
            _ => Err(
                Error::input(format!("cannot tell the language of `{path}`")).hint(
                    "a kernel's file ends in .cu, .ptx, .py, .c or .cpp, or for a task with \
                     `build`, in .rs, .zig, .s, .ispc, .f90 or .mojo",
                ),
            ),
        }
    }

    pub fn runs_on(self, target: Target) -> bool {
        match self {
            Self::Cuda | Self::Ptx => target == Target::Cuda,
            Self::C | Self::Cpp => target == Target::Cpu,
            Self::Python | Self::Other => true,
        }
    }
}
