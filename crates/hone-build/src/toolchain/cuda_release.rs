//! Which releases of CUDA can compile for a GPU, and have its driver load the result.

use std::fmt::{self, Display};

use hone_core::capability_of;
use regex_lite::Regex;

use super::Tool;

/// Major and minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(u32, u32);

/// The first with the headers and launch calls that `hone`'s own kernels use.
const MIN_RELEASE: Release = Release(11, 8);

impl Release {
    /// Tools that are numbered apart from CUDA, as Nsight Compute is, have none.
    pub fn of(tool: &Tool) -> Option<Self> {
        Self::named_in(&tool.version)
    }

    fn named_in(text: &str) -> Option<Self> {
        let found = Regex::new(r"(?:release|NVRTC|CUDA) (\d+)\.(\d+)")
            .expect("it is valid")
            .captures(text)?;
        Some(Self(found[1].parse().ok()?, found[2].parse().ok()?))
    }
}

impl Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// What is not known of it rules nothing out.
#[derive(Default)]
pub struct Gpu {
    capability: Option<u32>,
    /// The latest release that its driver supports.
    driver: Option<Release>,
}

impl Gpu {
    pub fn here() -> Self {
        let Ok(facts) = hone_device::cuda::probe() else {
            return Self::default();
        };
        Self {
            capability: facts.capability(),
            driver: facts.driver.as_deref().and_then(Release::named_in),
        }
    }

    pub fn elsewhere(architecture: &str) -> Self {
        Self {
            capability: capability_of(architecture),
            driver: None,
        }
    }

    fn min_release(&self) -> Release {
        match self.capability {
            None | Some(..90) => MIN_RELEASE,
            Some(90) => Release(12, 0),
            Some(100 | 101 | 120) => Release(12, 8),
            Some(103 | 121) => Release(12, 9),
            Some(_) => Release(13, 0),
        }
    }

    /// CUDA 13 dropped every GPU before Turing.
    fn is_dropped_by(&self, major: u32) -> bool {
        major >= 13 && self.capability.is_some_and(|capability| capability < 75)
    }

    pub fn reads_ptx_of(&self, release: Release) -> bool {
        self.driver.is_none_or(|driver| release <= driver)
    }

    /// Completes "the tool …", if it does not suit.
    pub fn objection(&self, tool: &Tool) -> Option<String> {
        let release @ Release(major, _) = Release::of(tool)?;
        let why = if release < self.min_release() {
            format!("{} or later is needed", self.min_release())
        } else if self.is_dropped_by(major) {
            format!("that no longer compiles for sm_{}", self.capability?)
        } else {
            format!(
                "the driver supports only {}",
                self.driver.filter(|driver| driver.0 < major)?
            )
        };
        Some(format!("is from CUDA {release}, and {why}"))
    }

    fn needs_cuda_12(&self) -> bool {
        self.is_dropped_by(13) || self.driver.is_some_and(|driver| driver.0 == 12)
    }

    pub fn how_to_get_nvrtc(&self) -> String {
        let packages = if self.needs_cuda_12() {
            "nvidia-cuda-nvrtc-cu12 nvidia-cuda-runtime-cu12 nvidia-cuda-nvcc-cu12"
        } else {
            "'nvidia-cuda-nvrtc==13.*' 'nvidia-cuda-runtime==13.*' 'nvidia-cuda-crt==13.*'"
        };
        format!("run `pip install --upgrade {packages}`, or set CUDA_HOME")
    }

    pub fn how_to_get_nvcc(&self) -> String {
        let release = match self.driver {
            Some(driver) if !self.is_dropped_by(driver.0) => driver,
            _ if self.needs_cuda_12() => Release(12, 9),
            _ => Release(13, 0),
        };
        let command = if self.needs_cuda_12() {
            // pip's nvidia-cuda-nvcc-cu12 holds only ptxas.
            format!("conda install -c conda-forge cuda-nvcc cuda-version={release}")
        } else {
            let packages = ["nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-cccl"];
            format!(
                "pip install {}",
                packages
                    .map(|package| format!("'{package}=={release}.*'"))
                    .join(" ")
            )
        };
        format!("install the CUDA {release} toolkit or run `{command}`, or set CUDA_HOME")
    }
}
