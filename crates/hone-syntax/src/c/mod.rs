//! C, C++ and CUDA: a file's includes, and its top-level items.
//!
//! This reads tokens and brackets, and never looks inside a function's body. tree-sitter's CUDA
//! grammar does worse at that job. It reads source before macros are expanded, as this must, and so
//! fails on ordinary kernels: on `struct __align__(8) Pair`, on `#if __has_include(<nvml.h>)`, and
//! on a macro that defines functions. It would also add 7 MB to the binary.

mod declaration;
mod includes;
mod items;
mod needs;
mod preamble;

pub use self::declaration::{Function, Parameter};
pub use self::includes::{HeaderSearch, Include, includes};
pub use self::items::{Item, ItemKind, definitions, function_names, items, without_empty_blocks};
pub use self::needs::{names_of, needed_by};
pub use self::preamble::{licence, preamble_end, without_include_guard};
pub use crate::lexer::c_tokens as tokens;
