//! How a kernel reaches the user's code: as a patch, a package, or a solution in its task's format.

pub mod package;
pub mod patch;
pub mod solution;
