//! `PULL_REQUEST.md`: a draft of the description that goes with the patch.

use hone_core::Result;
use hone_ledger::provenance;
use serde_json::json;

use super::{check_command, notice, results, rivals};
use crate::folder::ExportFolder;
use crate::markdown;
use crate::patch_file::PatchFile;
use crate::run::FinishedRun;

const TEMPLATE: &str = include_str!("../../templates/report/PULL_REQUEST.md");

pub fn add(run: &FinishedRun, folder: &mut ExportFolder) -> Result<()> {
    let patch = PatchFile::of(run);
    let variables = json!({
        "name": markdown::cell(&run.task.name),
        "speedup": format!("{:.2}x", run.race.ratio.speedup),
        "rivals": rivals::variables(run.findings),
        "gradients": run.task.gradients,
        "results": results::of(run)?,
        "patch": { "reach": patch.reach, "caveats": patch.caveats },
        "notice": notice::of(&provenance::lineage(run.ledger)?),
        "has_benchmark": folder.files.contains_key("benchmark.py"),
        "check": check_command::of(run),
        "run": run.record.run,
        "task_hash": run.record.task_hash,
    });
    folder.add_report("PULL_REQUEST.md", &markdown::render(TEMPLATE, &variables)?);
    folder.highlights.push(("draft", "PULL_REQUEST.md"));
    folder
        .contents
        .push(("PULL_REQUEST.md", "A draft of that change's description"));
    Ok(())
}
