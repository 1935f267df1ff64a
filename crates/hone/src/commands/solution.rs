//! `hone solution`: writes a run's best kernel in its benchmark's own format.

use std::path::PathBuf;

use hone_core::Result;
use hone_export::save::{self, IfExists};
use serde_json::json;

use super::Status;
use crate::options::Globals;
use crate::output;

/// Write a run's best kernel as a KernelBench, GPU MODE, FlashInfer Trace or SOL-ExecBench solution
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hone solution last -o submission.py")]
pub struct Args {
    /// A run's id, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// The file to write [default: as the format names it]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write over the file if it is there
    #[arg(long)]
    force: bool,
    /// Write a Python kernel alone, without the guard that hands unverified calls to the reference
    #[arg(long)]
    unguarded: bool,
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let home = globals.home()?;
    let ledger = home.ledger(&args.run)?;
    let best = hone_export::best_solution(&home, &ledger, !args.unguarded)?;
    let solution = best.solution;
    let path = args
        .output
        .clone()
        .unwrap_or_else(|| solution.file_name.into());
    let if_exists = if args.force {
        IfExists::Replace
    } else {
        IfExists::Refuse
    };
    save::file(&path, &solution.text, if_exists)?;

    let document = json!({
        "file": path.display().to_string(),
        "format": best.format,
        "commit": best.commit,
        "objections": solution.objections,
    });
    let mut notes = solution.objections;
    if !notes.is_empty() && best.has_optional_guard {
        notes.push(
            "where that is in the guard, `--unguarded` writes the kernel alone, with no fallback \
             to the reference"
                .into(),
        );
    }
    output::result(globals.json, &document, || {
        let path = output::shell_path(&path);
        format!(
            "wrote {path}, from attempt {}\n{}",
            best.attempt,
            output::notes(&notes)
        )
    })?;
    Ok(Status::Done)
}
