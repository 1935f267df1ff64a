//! The flags of `hone init` that say what a signature cannot.

use std::path::PathBuf;

use hone_core::Result;
use hone_tasks::init::{self, ArgHint, DraftHints, LaunchHint, RangeHint, Sizes, Symbol};

use super::Globals;

#[derive(clap::Args)]
pub struct DraftFlags {
    /// A tensor's role, dtype, shape and values, as in 'y=inout bf16[rows, cols] uniform(0, 1)
    /// fixed', or a scalar's value, as in eps=1e-6
    #[arg(long = "arg", value_name = "NAME=…", conflicts_with = "command")]
    hints: Vec<ArgHint>,
    /// One workload, as in rows=16,cols=4096,weight=100
    #[arg(long, value_name = "NAME=N,…", conflicts_with = "command")]
    sizes: Vec<Sizes>,
    /// Workloads, a row each
    #[arg(long, value_name = "FILE", conflicts_with = "command")]
    sizes_csv: Option<PathBuf>,
    /// The sizes for which a kernel must stay right, as in rows=1..8192, or cols=8..4096:8 for
    /// multiples of 8
    #[arg(
        long = "range",
        value_name = "NAME=MIN..MAX[:STEP]",
        conflicts_with = "command"
    )]
    ranges: Vec<RangeHint>,
    /// A key of the launch, as in 'grid=cdiv(n, 256)', 'flags=--use_fast_math -lcublas' or
    /// setup=init_globals
    #[arg(long, value_name = "KEY=VALUE", conflicts_with = "command")]
    launch: Vec<LaunchHint>,
    /// A C function that fills the arguments whose values are `generated`
    #[arg(long, value_name = "FILE::SYMBOL", conflicts_with = "command")]
    generator: Option<Symbol>,
    /// A further file that may be edited
    #[arg(long = "file", value_name = "FILE", conflicts_with = "command")]
    #[arg(value_parser = |path: &str| std::fs::canonicalize(path))]
    files: Vec<PathBuf>,
}

impl DraftFlags {
    /// The task keeps what `--include`, `--precision` and `--rule` say.
    pub fn hints(&self, globals: &Globals) -> Result<DraftHints> {
        let mut workloads = self.sizes.clone();
        if let Some(path) = &self.sizes_csv {
            workloads.extend(init::sizes_in_csv(path)?);
        }
        Ok(DraftHints {
            args: self.hints.clone(),
            workloads,
            ranges: self.ranges.clone(),
            launch: self.launch.clone(),
            generator: self.generator.clone(),
            files: self.files.clone(),
            include: globals.include.clone(),
            precision: globals.precision,
            rules: globals.checked_rules()?,
        })
    }
}
