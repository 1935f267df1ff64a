//! Which releases of CUDA can compile for a GPU, and have its driver load the result.

use std::fmt::{self, Display};

use hone_core::capability_of;
use regex_lite::Regex;

use super::tool::Tool;

/// Major and minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CudaRelease(u32, u32);

/// The first release with the headers and launch calls that `hone`'s own kernels use.
const MIN_RELEASE: CudaRelease = CudaRelease(11, 8);

impl CudaRelease {
    /// Returns `None` for a tool whose versions are not CUDA's, such as Nsight Compute.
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

impl Display for CudaRelease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

/// The GPU to compile for. A fact that is unknown rules out no release.
#[derive(Default)]
pub struct TargetGpu {
    capability: Option<u32>,
    /// The latest release that its driver supports.
    driver: Option<CudaRelease>,
}

impl TargetGpu {
    pub fn here() -> Self {
        let Ok(facts) = hone_device::cuda::probe() else {
            return Self::default();
        };
        Self {
            capability: facts.capability(),
            driver: facts.driver.as_deref().and_then(CudaRelease::named_in),
        }
    }

    pub fn elsewhere(architecture: &str) -> Self {
        Self {
            capability: capability_of(architecture),
            driver: None,
        }
    }

    fn min_release(&self) -> CudaRelease {
        match self.capability {
            None | Some(..90) => MIN_RELEASE,
            Some(90) => CudaRelease(12, 0),
            Some(100 | 101 | 120) => CudaRelease(12, 8),
            Some(103 | 121) => CudaRelease(12, 9),
            Some(_) => CudaRelease(13, 0),
        }
    }

    /// CUDA 13 dropped every GPU before Turing.
    fn is_dropped_by(&self, major: u32) -> bool {
        major >= 13 && self.capability.is_some_and(|capability| capability < 75)
    }

    pub fn reads_ptx_of(&self, release: CudaRelease) -> bool {
        self.driver.is_none_or(|driver| release <= driver)
    }

    /// Explains why `tool` cannot be used, in words that follow its path.
    pub fn objection(&self, tool: &Tool) -> Option<String> {
        let release @ CudaRelease(major, _) = CudaRelease::of(tool)?;
        let why = if release < self.min_release() {
            format!("{} or later is needed", self.min_release())
        } else if self.is_dropped_by(major) {
            format!("that no longer compiles for sm_{}", self.capability?)
        } else if let Some(driver) = self.driver
            && driver.0 < major
        {
            format!("the driver supports only {driver}")
        } else {
            return None;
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
            _ if self.needs_cuda_12() => CudaRelease(12, 9),
            _ => CudaRelease(13, 0),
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

#[cfg(test)]
mod tests {
    use super::*;

    fn objection(gpu: &TargetGpu, release: &str) -> Option<String> {
        gpu.objection(&Tool {
            version: format!("Cuda compilation tools, release {release}"),
            ..Tool::default()
        })
    }

    #[test]
    fn a_release_must_be_new_enough_for_the_gpu_and_must_not_have_dropped_it() {
        let hopper = TargetGpu::elsewhere("sm_90a");
        assert!(
            objection(&hopper, "11.8")
                .unwrap()
                .contains("12.0 or later")
        );
        assert_eq!(objection(&hopper, "13.0"), None);
        let volta = TargetGpu::elsewhere("sm_70");
        assert!(objection(&volta, "13.0").unwrap().contains("sm_70"));
    }

    #[test]
    fn a_driver_takes_later_minor_releases_but_no_later_major_one() {
        let gpu = TargetGpu {
            capability: Some(80),
            driver: Some(CudaRelease(12, 4)),
        };
        assert_eq!(objection(&gpu, "12.9"), None);
        assert!(
            objection(&gpu, "13.0")
                .unwrap()
                .contains("supports only 12.4")
        );
    }
}
