//! The device and the software with which a measurement was taken.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

use crate::{Digest, Precision};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    Display,
    EnumString,
    VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Target {
    Cuda,
    Cpu,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeviceFacts {
    pub target: Target,
    pub name: String,
    /// Tells this device from others on its machine: a GPU's UUID, or `cpu-` and a digest.
    pub id: String,
    /// `sm_90a`, or `x86_64` with its widest vector extensions.
    pub architecture: String,
    /// A GPU's SMs, or a CPU's cores.
    #[serde(rename = "processors")]
    pub sm_count: u32,
    pub memory_bytes: u64,
    /// A GPU's L2. Zero for the CPU, whose caches are not flushed.
    pub cache_bytes: u64,
    /// The most shared memory that a block can ask for.
    pub shared_bytes: u64,
    /// A GPU's theoretical memory bandwidth, which no kernel can beat.
    pub peak_bytes_per_second: Option<f64>,
    pub driver: Option<String>,
}

/// Returns the compute capability of an architecture: 90 for `sm_90a`, and `None` for a CPU.
pub fn capability_of(architecture: &str) -> Option<u32> {
    architecture
        .strip_prefix("sm_")?
        .trim_end_matches(char::is_alphabetic)
        .parse()
        .ok()
}

impl DeviceFacts {
    pub fn capability(&self) -> Option<u32> {
        capability_of(&self.architecture)
    }

    /// Whether the device supports programmatic dependent launch.
    pub fn has_pdl(&self) -> bool {
        self.capability() >= Some(90)
    }

    /// Whether a GEMM with so large an output leaves some SMs without a tile, of 128 × 128 in bf16.
    /// cuBLAS often splits such a GEMM along K, and the kernel that adds the parts lets a PDL kernel
    /// begin early. A larger GEMM does not.
    pub fn is_small_gemm(&self, output_bytes: usize) -> bool {
        const TILE_BYTES: usize = 32 << 10;
        output_bytes < self.sm_count as usize * TILE_BYTES
    }

    pub fn has_tensor_cores_for(&self, precision: Precision) -> bool {
        match precision {
            Precision::Fp16 => self.capability() >= Some(70),
            Precision::Bf16 | Precision::Tf32 => self.capability() >= Some(80),
            Precision::Fp32 | Precision::Fp64 => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Environment {
    pub device: DeviceFacts,
    /// Versions of `hone`, the system and each compiler found.
    pub versions: BTreeMap<String, String>,
    /// The sandbox protections that this machine cannot provide.
    pub unprotected: Vec<String>,
    /// Whether calls are timed between neighbours, and not back to back.
    #[serde(default)]
    pub in_context: bool,
}

impl Environment {
    /// A digest of what decides how a kernel builds and how long it takes: the kind of device, its
    /// driver, the tools and the timing method.
    pub fn setup(&self) -> Digest {
        let versions = self.versions.iter().filter(|(name, _)| *name != "linux");
        let mut tools = Vec::from_iter(versions.map(|(name, it)| (name.as_str(), it.as_str())));
        if self.in_context {
            tools.push(("timing", "in context"));
        }
        Digest::of(&(
            &self.device.name,
            &self.device.architecture,
            &self.device.driver,
            tools,
        ))
    }
}
