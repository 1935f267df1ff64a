//! Building Python programs side by side, before they are judged one by one.
//!
//! A JIT builds only in a call, so build workers make the first calls, each on its own copy of the
//! inputs, and hand in what was built. They check nothing. Whatever fails here, or finds no worker,
//! is built later by the worker that is judged.

mod capacity;
mod crew;
mod queue;

use hone_core::{Candidate, Stack, Target};

pub use self::crew::{Prebuild, Prebuilt, Sharing};

const JIT_LIBRARIES: [&str; 2] = ["liger_kernel", "flashinfer"];

/// Whether the candidate's first calls build something that a pack can carry.
pub fn suits(candidate: &Candidate, target: Target) -> bool {
    let mentions = |name| candidate.files.values().any(|source| source.contains(name));
    // On the CPU, Triton is interpreted.
    let builds_for_gpu = target == Target::Cuda
        && (Stack::of(candidate) == Ok(Stack::Triton) || JIT_LIBRARIES.into_iter().any(mentions));
    // Each worker would build an extension again.
    candidate.is_python()
        && (builds_for_gpu || mentions("torch.compile"))
        && !mentions("cpp_extension")
}
