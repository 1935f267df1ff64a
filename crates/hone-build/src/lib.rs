//! How source becomes something that a worker can load.
//!
//! A [`BuildPlan`] says how a kernel is compiled and called. A [`Builder`] turns plans into
//! [`Program`]s, in parallel and cached, with the compilers that [`toolchain`] finds.

mod admission;
mod binary_tools;
mod build_command;
mod builder;
mod cache;
mod compile;
mod compile_only;
mod diagnostics;
mod entry_args;
mod identity;
mod limits;
mod linking;
mod matching;
mod nvrtc;
mod plan;
mod primitives;
mod program;
mod ptx;
mod python;
mod recipe;
mod resources;
pub mod stacks;
mod standalone;
mod task_programs;
pub mod toolchain;

pub use self::binary_tools::BinaryTools;
pub use self::builder::Builder;
pub use self::cache::{Artifact, fingerprint};
pub use self::compile_only::{compile_only, compile_snippet, disassemble};
pub use self::limits::Limits;
pub use self::matching::SEED;
pub use self::nvrtc::serve as serve_nvrtc;
pub use self::plan::BuildPlan;
pub use self::primitives::needed_by as primitives_needed_by;
pub use self::program::{Program, WorkerKind};
pub use self::python::bundle;
pub use self::recipe::COMPLAINT_BYTES;
pub use self::standalone::StandaloneKernel;
pub use self::task_programs::{ReferencePrograms, TaskPrograms, device_operations};
