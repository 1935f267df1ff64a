//! What this machine has.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

use super::{Place, cluster};

/// A component that a test cannot run without.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Gpu,
    /// A GPU on which no other test is computing, for a test of small differences in time.
    QuietGpu,
    /// A GPU that no other test has open, for a test that fills it or keeps it busy.
    WholeGpu,
    /// NVRTC and nvcc, with or without a GPU.
    CudaTools,
    /// Nsight Compute.
    Counters,
    Cpp,
    Confinement,
    /// The active Python, or `HONE_PYTHON`, has torch and Triton.
    Torch,
    Rustc,
    Cutlass,
    Kittens,
    /// `HONE_TEST_LLAMA` names a folder with `llama-server` and `model.gguf`.
    Llama,
    /// `HONE_TEST_AGENTS` names a folder with `claude`, `codex` and `mcp-inspector`.
    Agents,
    /// `HONE_TEST_SDKS` names a Python that has `anthropic` and `openai`.
    Sdks,
    Sshd,
    /// Its daemons and munge, which the tests start for themselves.
    Slurm,
    Namespaces,
    Chromium,
}

impl Need {
    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu | Self::QuietGpu | Self::WholeGpu => "gpu",
            Self::CudaTools => "cuda-tools",
            Self::Counters => "profiler",
            Self::Cpp => "c++",
            Self::Confinement => "confinement",
            Self::Llama => "llama",
            Self::Agents => "agents",
            Self::Sdks => "sdks",
            Self::Chromium => "chromium",
            Self::Sshd => "sshd",
            Self::Slurm => "slurm",
            Self::Namespaces => "namespaces",
            Self::Torch => "torch",
            Self::Rustc => "rustc",
            Self::Cutlass => "cutlass",
            Self::Kittens => "thunderkittens",
        }
    }

    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Gpu | Self::QuietGpu | Self::WholeGpu)
    }

    pub fn is_met(self) -> bool {
        static DOCTOR: LazyLock<Value> = LazyLock::new(|| Place::new().json(&["doctor"]));
        let found = |name: &&str| {
            DOCTOR["components"]
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["name"] == *name && it["found"] == true)
        };
        match self {
            Self::Gpu | Self::QuietGpu | Self::WholeGpu => {
                ["gpu", "nvrtc", "nvcc"].iter().all(found)
            }
            Self::CudaTools => ["nvrtc", "nvcc", "c++"].iter().all(found),
            Self::Counters
            | Self::Cpp
            | Self::Confinement
            | Self::Torch
            | Self::Cutlass
            | Self::Kittens => found(&self.name()),
            Self::Rustc => Command::new("rustc").arg("--version").output().is_ok(),
            Self::Chromium => cluster::has("chromium"),
            Self::Sshd => cluster::has("sshd") && cluster::has("ssh"),
            Self::Slurm => ["slurmctld", "slurmd", "srun", "munged"]
                .into_iter()
                .all(cluster::has),
            Self::Namespaces => Command::new("unshare")
                .args(["--map-root-user", "--mount", "true"])
                .output()
                .is_ok_and(|it| it.status.success()),
            Self::Agents => std::env::var_os("HONE_TEST_AGENTS").is_some(),
            Self::Sdks => std::env::var_os("HONE_TEST_SDKS").is_some(),
            Self::Llama => std::env::var_os("HONE_TEST_LLAMA").is_some(),
        }
    }

    pub fn is_required(self) -> bool {
        std::env::var("HONE_REQUIRE")
            .is_ok_and(|names| names.split(',').any(|name| name == self.name()))
    }
}
