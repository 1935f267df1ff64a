//! What a run may tell the knowledge library of its task.

use hone_core::{Result, Stack};
use hone_knowledge::{Evidence, Subject, defining_code};

use crate::active_run::ActiveRun;
use crate::redactor::separate_reference;

/// The baseline's profile counts if the ledger has one. A run from scratch is routed without the
/// baseline's code.
pub fn of(run: &ActiveRun) -> Result<Subject> {
    let ActiveRun { task, settings, .. } = run;
    let code = if settings.from_scratch {
        separate_reference(task).cloned()
    } else {
        Some(defining_code(task))
    };
    let kept = run.ledger().profile(&task.baseline.digest(), true, None)?;
    let evidence = Evidence {
        code: code.as_ref(),
        profile: kept.as_ref().map(|kept| &kept.profile),
        stack: settings.language.or_else(|| Stack::of(&task.baseline).ok()),
        architecture: &run.device().architecture,
    };
    Ok(Subject::of(task, evidence))
}
