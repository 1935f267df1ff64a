//! `hone export`: writes a run's result, or those of a folder of tasks, as a folder that needs no `hone`.

use std::path::{Path, PathBuf};

use hone_agent::Summary;
use hone_core::Result;
use hone_core::scan::SCAN_FILE;
use hone_export::hf_kernels;
use serde_json::json;

use super::{Status, export_program};
use crate::options::Globals;
use crate::output;

/// Write a run's result as a package to install, and as a patch with a draft of its description
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  hone export last -o fast-softmax\n  pip install ./fast-softmax\n  \
                  hone export tasks -o fast"
)]
pub struct Args {
    /// A run's id, the start of one, `last`, or a folder of tasks, which gives one package for all
    #[arg(default_value = "last")]
    run: String,
    /// A new or empty folder [default: the run's id, or `fast` for a folder of tasks]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Also write the package in the layout of Hugging Face's `kernels` library
    #[arg(long)]
    hf_kernels: bool,
}

pub fn execute(args: &Args, globals: &Globals) -> Result<Status> {
    let home = globals.home()?;
    // An export's folder is named after its run, and must not be taken for a folder of tasks.
    let is_run = !Path::new(&args.run).join(SCAN_FILE).is_file() && home.ledger(&args.run).is_ok();
    if !is_run && let Some(regions) = export_program::regions_in(&args.run)? {
        let folder = args.output.as_deref().unwrap_or(Path::new("fast"));
        export_program::execute(&regions, folder, args.hf_kernels, globals)?;
        return Ok(Status::Done);
    }
    let ledger = home.ledger(&args.run)?;
    let summary = Summary::of(&home, &ledger)?;
    let mut export = hone_export::export(&home, &ledger, summary.findings())?;
    if args.hf_kernels
        && let Some(module) = &export.module
    {
        hf_kernels::add(&mut export.files, module, summary.record.target);
        export.highlights.push(("kernels", hf_kernels::FOLDER));
    }
    let folder = args
        .output
        .clone()
        .unwrap_or_else(|| summary.record.run.into());
    hone_export::save::folder(&folder, &export.files)?;

    let document = json!({
        "folder": folder.display().to_string(),
        "module": export.module,
        "no_package": export.no_package,
        "files": Vec::from_iter(export.files.keys()),
    });
    let path_of = |file: &str| output::shell_path(&Path::new(".").join(&folder).join(file));
    let mut fields = Vec::new();
    if let Some(module) = &export.module {
        fields.push(("package", format!("{module}: pip install {}", path_of(""))));
    }
    if let Some(why) = &export.no_package {
        fields.push(("package", format!("none, since {why}")));
    }
    fields.extend(
        export
            .highlights
            .iter()
            .map(|&(label, file)| (label, path_of(file))),
    );
    output::result(globals.json, &document, || output::fields(fields))?;
    Ok(Status::Done)
}
