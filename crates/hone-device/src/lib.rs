//! Memory, loading, launching and timing, on CUDA and on the CPU. All of `hone`'s `unsafe` is here.
//!
//! The crate has two halves that never share a process. [`Device`] is the judge server's: it owns
//! buffers, writes inputs and sums up differences. [`host::NativeHost`] is a worker's: it maps the
//! judge server's buffers and runs untrusted code.
//!
//! CUDA is loaded at run time, so one binary builds and starts without it. The price is that a
//! missing library or symbol panics inside cudarc; every way in goes through [`cuda::probe`] first.

mod cpu;
pub mod cuda;
mod device;
pub mod host;
pub mod layout;
mod memory;
mod neighbour;
pub mod nvrtc;
pub mod ops;

pub use cpu::facts as cpu_facts;
pub use device::{Device, NeighbourTimer, Recycling, TotalDiff};
pub use memory::{Buffer, Share};
pub use neighbour::{Neighbour, StandaloneNeighbour};

/// `hone.h`, the launcher convention.
pub const LAUNCHER_HEADER: &str = include_str!("../include/hone.h");
