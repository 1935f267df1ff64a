//! Workers: disposable, confined processes that map the judge server's buffers and run kernels.
//!
//! [`Worker`] is the judge server's handle on one. A native worker is this binary, in [`serve`]. A
//! Python worker is forked from the [`ForkServer`]. Both speak the protocol in [`protocol`].

mod build_worker;
mod client;
mod config;
mod connection;
mod crash;
mod fork_server;
mod instrumented;
mod jit_builds;
mod jit_store;
mod native;
mod packs;
mod protocol;
mod start;

pub use self::build_worker::{BuildWorker, Progress};
pub use self::client::{BlockTime, NeighbourCall, PreparedBlock, ProgramCall, Worker};
pub use self::config::{AutotunePins, Shortage, WorkerConfig};
pub use self::crash::WorkerCrash;
pub use self::fork_server::ForkServer;
pub use self::instrumented::{ExitingWorker, Instrumentation, InstrumentedRun};
pub use self::jit_builds::{JitBuilds, Pack};
pub use self::jit_store::JitStore;
pub use self::native::serve;
pub use self::protocol::{
    BackwardRef, Behavior, DescribeRequest, GeneratedCode, ScriptFormat, ScriptRef, TracedKernel,
};
pub use self::start::{ONE_GPU_QUEUE, StartingWorker, script_worker};
