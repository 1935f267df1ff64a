//! What the judge server tells a host: which code to call, on what, and how often.

use std::path::PathBuf;

use hone_core::comparison::Method;
use hone_core::header::Geometry;
use hone_core::task::{Number, Role};
use hone_core::{Dtype, Scope};
use serde::{Deserialize, Serialize};

/// Built code, tied to one workload's arguments. They lie at the same offsets in each slot of the
/// mapped buffer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub path: PathBuf,
    pub entry: Entry,
    pub args: Vec<BoundArg>,
    pub sizes: Scope,
    pub slot_bytes: usize,
    pub workspace_bytes: usize,
    /// Each tensor is copied to memory of its own, where a stray access can be told. Nothing is
    /// copied back.
    pub isolated: Option<Fence>,
}

/// On the CPU, which end of an isolated tensor touches a page that cannot be read. On a GPU the
/// sanitizer watches both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fence {
    Before,
    After,
}

/// What a block's timed calls took.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Took {
    pub seconds: f64,
    /// Until the last was issued.
    pub host_seconds: f64,
}

/// The judge server's kernel that scrambles `bytes` bytes at `offset` of the first slot, and
/// restores them late.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Producer {
    pub cubin: PathBuf,
    pub offset: usize,
    pub bytes: usize,
    pub delay_nanoseconds: u64,
    /// The call behind it is given a stream that keeps no order with the default one.
    pub calls_on_side_stream: bool,
    /// It holds up the default stream, and not the call's. Only the Python host does this.
    pub on_default_stream: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// `hone_launch`, in a shared object.
    Launcher,
    /// A function or module in a bundle of Python files. This is for the Python host.
    Python(serde_json::Value),
    /// A kernel in a cubin, or in PTX.
    Kernel {
        symbol: String,
        geometry: Geometry,
        cooperative: bool,
        params: Vec<KernelParam>,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KernelParam {
    /// The address of this offset in the slot.
    Pointer(usize),
    Workspace,
    /// A scalar of up to eight bytes, in the low ones.
    Bits(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BoundArg {
    pub name: String,
    pub dtype: Dtype,
    #[serde(flatten)]
    pub value: BoundValue,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BoundValue {
    Scalar(Number),
    Tensor {
        role: Role,
        offset: usize,
        bytes: usize,
        shape: Vec<usize>,
        strides: Vec<usize>,
    },
}

/// `count` calls, going round the `slots` slots that begin at `first_slot`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Calls {
    pub first_slot: usize,
    pub slots: usize,
    pub count: usize,
}

impl Calls {
    pub fn slot_of_each(self) -> impl Iterator<Item = usize> {
        (self.first_slot..self.first_slot + self.slots)
            .cycle()
            .take(self.count)
    }
}

/// Untimed calls, then at once the timed ones. The first absorb the switch from another process.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Block {
    pub warm_up: Calls,
    pub timed: Calls,
    pub method: Method,
    /// Its time does not count, so memory that the kernel may be given is poisoned first.
    pub checked: bool,
}

impl Block {
    /// One call on the first slot.
    pub const ONCE: Self = Self {
        warm_up: Calls {
            first_slot: 0,
            slots: 0,
            count: 0,
        },
        timed: Calls {
            first_slot: 0,
            slots: 1,
            count: 1,
        },
        method: Method::Eager,
        checked: true,
    };
}
