//! `hone ledger diff`.

use hone_agent::run_context::Archive;
use hone_core::{Files, Result};
use hone_judge::job::Audit;
use hone_ledger::Home;
use serde_json::json;

use super::attempts::find;
use crate::options::Globals;
use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A run's id, the start of one, or `last`
    #[arg(default_value = "last")]
    run: String,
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
    let ledger = home.ledger(&args.run)?;
    let (task, archive) = (ledger.task()?, Archive::open(home, &ledger)?);
    let (from, to) = match args.attempt {
        Some(number) => (archive.parent_of(&find(&ledger, number)?), number),
        None => (
            0,
            ledger.optimizations()?.last().map_or(0, |top| top.attempt),
        ),
    };
    let from = args.from.unwrap_or(from);
    let architecture = ledger
        .environment::<Audit>()?
        .map(|(environment, _)| environment.device.architecture);
    let files = |number: u32| -> Result<Files> {
        (number > 0).then(|| find(&ledger, number)).transpose()?;
        let kernel = archive.kernel(number)?;
        if !args.sass || kernel.files.is_empty() {
            return Ok(kernel.files);
        }
        let listing = hone_build::disassemble(
            &task,
            &kernel,
            architecture.as_deref().unwrap_or("sm_90a"),
            globals.python.clone(),
        )?;
        Ok(Files::from([("machine-code".into(), listing)]))
    };
    let diff = hone_ledger::diff::of(&files(from)?, &files(to)?)?;
    output::result(
        globals,
        &json!({ "from": from, "to": to, "diff": diff }),
        || match diff.is_empty() {
            true => "They are the same.".into(),
            false => diff.clone(),
        },
    )
}
