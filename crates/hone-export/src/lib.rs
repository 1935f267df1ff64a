//! How a kernel reaches the user's code: as a package, a patch, or a benchmark's solution file.
//!
//! [`export`] makes the folder that `hone export` writes, and [`best_solution`] the file that
//! `hone solution` writes. Both go through the one list of formats in `formats.rs`, which is where
//! a new format is added. [`in_place`] writes the patch straight into the user's checkout.
//! [`ProgramPackage`] joins the packages of several runs into one that swaps them into a program.

mod errors;
mod folder;
mod formats;
pub mod hf_kernels;
pub mod in_place;
mod markdown;
mod names;
mod package;
pub mod patch;
mod patch_file;
mod paths;
mod program;
mod python_guards;
mod report;
mod run;
mod runtime;
pub mod save;
mod signature;
mod solution;

pub use folder::ExportFolder;
pub use formats::{BestSolution, best_solution, export, write_solution};
pub use program::{ExportedRegion, LeftOut, ProgramPackage};
pub use run::Findings;
pub use solution::{Solution, SolutionRequest};
