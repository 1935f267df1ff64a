//! The judge server's three operations on tensors: write, measure a difference, and summarise.
//!
//! Each is written once, in `ops.h`, and built for the CPU (`cpu.c`) and the GPU (`cuda.cu`).

pub(crate) mod ffi;
mod operands;
mod view;

use hone_core::{Candidate, Files};

pub use self::ffi::Summary;
pub use self::operands::{Against, Fill, GUARD_BYTE, Randomness, Slack, ValueChange};
pub use self::view::View;

/// The CUDA source of the operations, for the judge to build and hand to
/// [`Device::cuda`](crate::Device::cuda).
pub fn cuda_source() -> Candidate {
    let files = [
        ("ops.cu", include_str!("cuda.cu")),
        ("ops.h", include_str!("ops.h")),
        ("neighbour.cuh", include_str!("neighbour.cuh")),
        ("probes.cuh", include_str!("probes.cuh")),
    ];
    Candidate {
        main: "ops.cu".into(),
        files: Files::from(files.map(|(path, text)| (path.into(), text.into()))),
    }
}
