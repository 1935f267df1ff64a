//! A binding: what a worker needs in order to call one program on one workload.
//!
//! A program's identity is a digest of its serialized bindings, and ledgers store that. A change to
//! any serialized name here would make old attempts look like new code.

use std::path::PathBuf;

use hone_core::header::Geometry;
use hone_core::task::{Number, Role};
use hone_core::{Dtype, Scope};
use serde::{Deserialize, Serialize};

/// Built code, tied to one workload's arguments. The arguments lie at the same offsets in every
/// slot of the mapped buffer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub path: PathBuf,
    pub entry: Entry,
    pub args: Vec<BoundArg>,
    pub sizes: Scope,
    pub slot_bytes: usize,
    pub workspace_bytes: usize,
    /// If set, each tensor is copied to memory of its own, where a stray access can be detected.
    /// Nothing is copied back.
    pub isolated: Option<Fence>,
}

/// On the CPU, which end of an isolated tensor touches an inaccessible page. On a GPU,
/// compute-sanitizer checks both ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fence {
    Before,
    After,
}

/// How a program is entered.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// `hone_launch`, in a shared object.
    Launcher,
    /// A function or module in a bundle of Python files. Only the Python host loads these.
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
    /// A scalar of up to eight bytes, in the low bytes.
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
