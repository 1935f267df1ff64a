//! Is a candidate right, and is it faster? The judge knows nothing of models, rounds or ledgers.
//!
//! The judge server is a process that owns the buffers, makes the inputs and keeps the expected
//! answers. It never loads a kernel. Compilers and kernels run in confined processes under it,
//! which it kills at a deadline. So a crash or a hang is a verdict and nothing more; the price is a
//! process, and on a GPU a context, for each candidate.

pub mod archive;
mod check;
mod footprint;
mod guards;
mod inputs;
pub mod job;
mod lock;
mod pool;
mod prebuild;
mod problem;
mod profile;
mod python;
mod race;
mod reference;
#[cfg(test)]
mod sample;
mod server;
mod snapshot;
mod sweep;
mod testbed;
pub mod wire;
mod worker;

pub use python::{Inspector, Wait};
pub use server::serve;
pub use worker::{ONE_GPU_QUEUE, serve as serve_worker};
