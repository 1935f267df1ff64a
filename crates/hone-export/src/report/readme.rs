//! `README.md`: the results, and what the other formats have put in the folder.

use hone_core::Result;
use serde_json::json;

use super::{check_command, results};
use crate::folder::ExportFolder;
use crate::markdown;
use crate::run::FinishedRun;

const TEMPLATE: &str = include_str!("../../templates/report/README.md");

pub fn add(run: &FinishedRun, folder: &mut ExportFolder) -> Result<()> {
    let variables = json!({
        "name": markdown::cell(&run.task.name),
        "results": results::of(run)?,
        "sections": folder.readme_sections,
        "check": check_command::of(run),
        "contents": folder.contents,
    });
    folder.add_report("README.md", &markdown::render(TEMPLATE, &variables)?);
    folder.highlights.insert(0, ("read", "README.md"));
    Ok(())
}
