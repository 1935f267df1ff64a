//! Thin wrappers around the CUDA driver and NVML.

mod context;
mod driver;
mod kernel;
mod launches;
mod nvml;
mod stream;

pub use self::context::Context;
pub(crate) use self::driver::Explained;
pub use self::driver::{count, is_exclusive, probe};
pub(crate) use self::kernel::{Function, Module};
pub(crate) use self::launches::{launches, start_profiler};
pub use self::nvml::driver_release;
pub(crate) use self::nvml::throttling;
pub(crate) use self::stream::{DEFAULT_STREAM, Event, Graph, SideStream, THREAD_STREAM};
