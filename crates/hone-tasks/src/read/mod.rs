//! Opening what a user names: a task in any format, a folder of tasks, or a candidate.

mod candidate;
mod collection;
mod main_file;
mod siblings;
mod task;

pub use self::candidate::{LoadedCandidate, candidate, load_candidate, start};
pub use self::collection::collection;
pub use self::task::task;
pub use crate::built_in::names as built_in_names;
pub use crate::target::default_target;
