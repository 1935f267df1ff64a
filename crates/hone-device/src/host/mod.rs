//! The native host: it loads kernels, calls them and reports raw times. It decides nothing.
//!
//! A kernel can do anything to the process that calls it, and no wrapper can make that sound. A
//! [`NativeHost`] therefore belongs only in a worker: a confined, disposable process whose reports
//! the judge server trusts only as far as it can check them.

mod binding;
mod block;
mod isolated;
mod launcher;
mod native;
mod program;
pub(crate) mod timer;

pub use self::binding::{Binding, BoundArg, BoundValue, Entry, Fence, KernelParam};
pub use self::block::{BindingId, Block, ReportedTime, Sequence, Step};
pub use self::native::{MemoryHeadroom, NativeHost, Producer};
