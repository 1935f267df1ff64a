//! `hone ledger diff`.

use hone_agent::AttemptReader;
use hone_core::{Files, Result};
use hone_judge::job::Audit;
use hone_ledger::Home;
use serde_json::json;

use super::common::{RunArg, find_attempt};
use crate::options::Globals;
use crate::output;

/// What `--sass` compiles for, if the run has no device on record.
const DEFAULT_ARCHITECTURE: &str = "sm_90a";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    run: RunArg,
    /// The attempt's number [default: the best kernel, against the baseline]
    attempt: Option<u32>,
    /// The attempt to compare it with, or 0 for the baseline [default: the kernel that it was made
    /// from]
    #[arg(long, value_name = "ATTEMPT")]
    from: Option<u32>,
    /// Compare machine code rather than source; it needs the compiler, but no GPU
    #[arg(long)]
    sass: bool,
}

pub fn execute(args: &Args, globals: &Globals, home: &Home) -> Result<()> {
    let ledger = args.run.ledger(home)?;
    let task = ledger.task()?;
    let reader = AttemptReader::open(home, &ledger)?;
    let to = match args.attempt {
        Some(number) => number,
        None => ledger
            .optimizations()?
            .last()
            .map_or(0, |best| best.attempt),
    };
    let parent = match args.attempt {
        Some(number) => reader.parent_of(&find_attempt(&ledger, number)?),
        None => 0,
    };
    let from = args.from.unwrap_or(parent);
    let architecture = match ledger.environment::<Audit>()? {
        Some((environment, _)) => environment.device.architecture,
        None => DEFAULT_ARCHITECTURE.into(),
    };
    let files = |number: u32| -> Result<Files> {
        if number > 0 {
            find_attempt(&ledger, number)?;
        }
        let kernel = reader.kernel(number)?;
        if !args.sass || kernel.files.is_empty() {
            return Ok(kernel.files);
        }
        let python = globals.python.clone();
        let listing = hone_build::disassemble(&task, &kernel, &architecture, python)?;
        Ok(Files::from([("machine-code".into(), listing)]))
    };
    let diff = hone_ledger::diff::of(&files(from)?, &files(to)?)?;
    let document = json!({ "from": from, "to": to, "diff": diff });
    output::result(globals.json, &document, || {
        if diff.is_empty() {
            return "They are the same.".into();
        }
        diff
    })
}
