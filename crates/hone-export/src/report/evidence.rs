//! The evidence for a result: the kernel as it was judged, the ledgers, profiles and `NOTICE`.

use hone_core::{Candidate, Result};
use hone_ledger::{provenance, sheet};
use serde_json::json;

use super::notice;
use crate::folder::ExportFolder;
use crate::run::FinishedRun;

pub fn add(run: &FinishedRun, folder: &mut ExportFolder) -> Result<()> {
    for (path, source) in &run.best.files {
        folder.add_code(format!("kernel/{path}"), source.clone());
    }

    let ledger = run.ledger;
    let lineage = provenance::lineage(ledger)?;
    folder.add_report("ledgers/attempts.csv", &sheet::of(&ledger.attempts()?)?);
    folder.add_report(
        "ledgers/optimizations.csv",
        &sheet::of(&ledger.optimizations()?)?,
    );
    folder.add_report(
        "ledgers/sources.csv",
        &sheet::of(&provenance::outcomes(ledger)?)?,
    );
    folder.add_report("ledgers/lineage.csv", &sheet::of(&lineage)?);
    folder.add_report("NOTICE", &(notice::of(&lineage) + "\n"));

    add_profile(run, folder, "best", &run.best)?;
    // A profile quotes its kernel's code, and an export from scratch holds none of the baseline's.
    if !run.is_from_scratch() {
        add_profile(run, folder, "baseline", &run.task.baseline)?;
    }

    folder.contents.extend([
        ("kernel/", "The best kernel, as it was judged"),
        (
            "ledgers/",
            "Every attempt, the optimizations, the sources that were read, and the lineage",
        ),
        (
            "profiles/",
            "What was found to limit the baseline and the best, where they were profiled",
        ),
        ("NOTICE", "Whose code it holds"),
    ]);
    Ok(())
}

fn add_profile(
    run: &FinishedRun,
    folder: &mut ExportFolder,
    name: &str,
    kernel: &Candidate,
) -> Result<()> {
    if let Some(stored) = run.ledger.profile(&kernel.digest(), false, None)? {
        let profile = json!(stored.profile);
        folder.add_report(format!("profiles/{name}.json"), &format!("{profile:#}\n"));
    }
    Ok(())
}
