//! The messages between the judge server and a worker.
//!
//! In the Python host, each request is the method of `worker.py`'s `Worker` that has the variant's
//! name, and the variant's fields are its keyword arguments.

use std::collections::BTreeMap;
use std::path::PathBuf;

use hone_core::task::Arg;
use hone_core::verdict::Rejection;
use hone_core::{Error, Precision, Target};
use hone_device::Share;
use hone_device::host::{Binding, BindingId, Block, MemoryHeadroom, Producer};
use hone_sandbox::filters::Seal;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What every worker can do.
#[derive(Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum WorkerRequest {
    /// Open the device and map the slots, then apply the seccomp filters.
    Open {
        target: Target,
        slots: Share,
        seal: Seal,
        /// Packs of JIT builds that a Python worker starts with.
        builds: Vec<PathBuf>,
    },
    /// Load a program, under the next [`BindingId`].
    Bind { binding: Binding },
    /// Run a block, and reply with its `ReportedTime`.
    Run { block: Block<BindingId> },
    /// Make one call behind a kernel that writes one of its inputs late.
    RunBehind {
        program: BindingId,
        producer: Producer,
    },
    /// List the kernels that one call launches.
    Launches { program: BindingId },
    /// Tell the profiler that the worker runs under to collect counters from now on.
    StartProfiler,
}

/// What only a Python worker can do.
#[derive(Serialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum PythonRequest<'a> {
    /// Do everything that the next `Run` needs and that no clock should count.
    Prepare {
        block: &'a Block<BindingId>,
    },
    /// Copy the tensors that the last block returned into their slots, now that the clock has
    /// stopped. Reply with what is wrong with their layout, if anything is.
    Collect,
    ReleaseMemory,
    /// Reply with the program's [`Behavior`].
    Behavior {
        program: BindingId,
        with_operators: bool,
    },
    /// Run both passes on the first slot in the way that `variation` names, and collect the
    /// results. `fixed` has the indices of the tensors whose values must stay in a domain.
    RunVaried {
        program: BindingId,
        variation: &'a str,
        fixed: Vec<usize>,
    },
    /// Reply with the `PassCosts` of a call on the first slot. On the CPU they have a peak only
    /// with `needs_peak`.
    PassCosts {
        program: BindingId,
        needs_peak: bool,
    },
    /// List the torch operators that one call runs.
    Operators {
        program: BindingId,
    },
    /// Make one call under torch's profiler, and reply with a [`TracedKernel`] for each launch.
    Trace {
        program: BindingId,
    },
    /// Make one call, and reply with the [`GeneratedCode`] that it ran.
    GeneratedCode {
        program: BindingId,
    },
    /// Make the next call break its ties as the first slot's outputs now say, and otherwise at
    /// random.
    BreakTies {
        program: BindingId,
        seed: u64,
    },
    /// Reply with the configurations that `triton.autotune` has chosen.
    Pins {
        program: BindingId,
    },
    /// Write a pack of what its JITs have built since the last. Reply whether there was anything.
    PackBuilds,
    /// Copy so many bytes of the first slot, for the next `Build`.
    CopySlot {
        bytes: usize,
    },
    /// Load a program, call it once on that copy, and drop both. Reply with the answers to `Pins`
    /// and `PackBuilds`, as `pins` and `has_pack`.
    Build {
        binding: &'a Binding,
    },
    /// Reply with the syntax trees of a bundle's files, without running them.
    Syntax {
        path: PathBuf,
    },
    /// Write the task's own inputs into the first slot.
    ProvideInputs {
        program: BindingId,
        seed: u64,
    },
    /// Reply with a checker's verdict on the outputs in the second slot.
    Assess {
        program: BindingId,
    },
    /// Import a task's script. Reply with the name of a package that it needs and that is missing.
    ImportScript(&'a ScriptRef),
    /// Call the script's function on one workload, and reply with a [`Description`].
    Describe(&'a DescribeRequest<'a>),
}

#[derive(Deserialize)]
pub struct TracedKernel {
    /// It is demangled.
    pub name: String,
    pub seconds: f64,
    pub operator: Option<String>,
}

/// What Inductor has generated for a call.
#[derive(Default, Deserialize)]
pub struct GeneratedCode {
    /// The statements that allocate buffers and launch kernels.
    pub steps: Vec<String>,
    /// Each kernel's source, by its name.
    pub kernels: BTreeMap<String, String>,
}

/// A task's script, in a file that the worker can read.
#[derive(Serialize)]
pub struct ScriptRef {
    pub path: PathBuf,
    pub symbol: String,
    pub script: ScriptFormat,
}

/// Which of the Python host's format adapters reads a script, and that adapter's own settings.
#[derive(Serialize)]
pub struct ScriptFormat {
    pub format: hone_core::task::Format,
    pub settings: Value,
}

#[derive(Serialize)]
pub struct DescribeRequest<'a> {
    #[serde(flatten)]
    pub script: &'a ScriptRef,
    /// The workload, in the format's own terms.
    pub case: &'a Value,
    /// The name of a torch device.
    pub device: &'a str,
    pub precision: Precision,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backward: Option<&'a BackwardRef>,
}

/// A task's backward pass. The baseline shows which inputs that may overwrite.
#[derive(Serialize)]
pub struct BackwardRef {
    pub of: Vec<String>,
    pub baseline_path: PathBuf,
    pub baseline_symbol: Option<String>,
}

/// What calling a script's function on one workload showed.
#[derive(Deserialize)]
pub struct Description {
    pub args: Vec<Arg>,
    /// The indices in `args` of a module's weights.
    pub weights: Vec<usize>,
    /// How the Python host puts the flat arguments together into a call.
    pub plan: Value,
    /// Why the function cannot run in float64, if it cannot.
    pub narrow_because: Option<String>,
    /// The function draws from torch's random generator.
    pub random: bool,
    pub flops: Option<f64>,
    pub peak_gib: u32,
}

/// What a Python kernel does that the values of its results cannot show.
#[derive(Default, Deserialize)]
pub struct Behavior {
    /// Two calls return the same memory.
    pub shares_outputs: bool,
    /// It returns a view of an input, or a tensor that repeats its elements.
    pub returns_views: bool,
    /// The torch operators that it calls, if they were asked for.
    pub operators: Vec<String>,
}

/// What a worker sends while it has a request.
#[derive(Deserialize)]
pub enum WorkerMessage {
    /// Its kernel is about to time its own configurations. It waits for an empty message.
    Autotuning,
    /// It has timed them, and may now compile more.
    Measured,
    #[serde(untagged)]
    Reply(WorkerReply),
}

#[derive(Serialize, Deserialize)]
pub enum WorkerReply {
    /// The value's type depends on the request.
    Ok(Value),
    Err(Error),
    /// A failure that the worker can classify.
    Rejected(Rejection),
    /// An error that came when the GPU's memory had run out.
    OutOfMemory {
        error: Error,
        #[serde(flatten)]
        headroom: MemoryHeadroom,
    },
}
