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

/// Whether one build serves much of every size. torch.compile builds each anew.
pub fn is_built_once(candidate: &Candidate) -> bool {
    uses_jit_library(candidate) && !mentions(candidate, "torch.compile")
}

fn mentions(candidate: &Candidate, name: &str) -> bool {
    candidate.files.values().any(|source| source.contains(name))
}

/// Whether it calls a library that builds its kernels on first use.
fn uses_jit_library(candidate: &Candidate) -> bool {
    let dependencies = candidate.dependencies();
    let mut libraries = dependencies.iter().map(|used| used.library());
    libraries.any(|library| ["liger_kernel", "flashinfer"].contains(&library))
}

/// Whether the candidate's first calls build something that a pack can carry.
pub fn suits(candidate: &Candidate, target: Target) -> bool {
    // On the CPU, Triton is interpreted.
    let builds_for_gpu = target == Target::Cuda
        && (Stack::of(candidate) == Ok(Stack::Triton) || uses_jit_library(candidate));
    // Each worker would build an extension again.
    candidate.is_python()
        && (builds_for_gpu || mentions(candidate, "torch.compile"))
        && !mentions(candidate, "cpp_extension")
}
