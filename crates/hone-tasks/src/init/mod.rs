//! Writing a `task.toml` for a kernel: from its recorded calls, or from its signature and the
//! user's hints.

mod draft;
mod hint;
mod origin;
mod preamble;
mod recording;
mod sizes;
mod symbol;
mod timing;
pub mod torch_layer;

pub use self::draft::{DraftHints, draft};
pub use self::hint::{ArgHint, LaunchHint, RangeHint};
pub use self::preamble::preamble;
pub use self::recording::{Recording, record, record_each};
pub use self::sizes::{Sizes, sizes_in_csv};
pub use self::symbol::Symbol;
