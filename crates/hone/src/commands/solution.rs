use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use hone_core::{Error, Result};
use hone_judge::job::Audit;
use serde_json::json;

use super::Status;
use super::export::unwritten;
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
    let (Some(best), Some((environment, _))) = (
        ledger.optimizations()?.pop(),
        ledger.environment::<Audit>()?,
    ) else {
        return Err(
            Error::input("nothing in this run was confirmed faster than the baseline")
                .hint("`hone ledger attempts` shows what was tried"),
        );
    };
    let (task, kernel) = (
        ledger.task()?,
        home.version(&ledger, best.attempt)?.candidate,
    );
    let author = format!("hone ({})", best.proposer);
    let solution = hone_export::solution::write(
        &task,
        (&kernel, ledger.pins(best.attempt)?.as_ref()),
        &environment.device,
        &author,
        !args.unguarded,
    )?;
    let path = args
        .output
        .clone()
        .unwrap_or_else(|| solution.file_name.into());
    write(&path, &solution.text, args.force).map_err(|error| {
        unwritten(
            &error,
            &path,
            "name another file with `-o`, or write over it with `--force`",
        )
    })?;
    let format = task.script.map(|script| script.format);
    let report = json!({
        "file": path.display().to_string(), "format": format, "commit": best.commit, "objections": solution.objections,
    });
    let mut notes = solution.objections;
    if !notes.is_empty() && kernel.is_python() && !args.unguarded {
        notes.push(
            "where that is in the guard, `--unguarded` writes the kernel alone, with no fallback \
             to the reference"
                .into(),
        );
    }
    output::result(globals, &report, || {
        format!(
            "wrote {}, from attempt {}\n{}",
            output::typed(&path),
            best.attempt,
            output::notes(&notes)
        )
    })?;
    Ok(Status::Done)
}

/// A failure leaves no part of the file, and what was there stays.
fn write(path: &Path, text: &str, may_replace: bool) -> std::io::Result<()> {
    // A pipe or a terminal cannot be replaced.
    if may_replace && path.metadata().is_ok_and(|found| !found.is_file()) {
        return std::fs::write(path, text);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    let mut builder = tempfile::Builder::new();
    let mut file = builder
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    let kept = if may_replace {
        file.persist(&path)
    } else {
        file.persist_noclobber(&path)
    };
    kept.map(drop).map_err(|failed| failed.error)
}
