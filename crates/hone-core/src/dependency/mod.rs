//! The headers, modules and libraries that a kernel uses, as far as its source and flags show.

pub(crate) mod flags;
mod resolution;
mod source;
mod used_files;

pub use self::flags::own_include_folders;
pub use self::resolution::{Lookup, Resolver, top_level_modules};
pub use self::source::{Dependency, in_files};
pub use self::used_files::used_files;
