//! What research looks for: the task, and what limits the best kernel.

use hone_core::{Result, Stack};
use hone_knowledge::reading::Focus;

use super::researcher::Researcher;
use crate::report::profile::ProfileReport;

/// It has no bottleneck if the ledger has no profile of the best kernel.
pub fn of(researcher: &Researcher) -> Result<Focus> {
    let run = &researcher.run;
    let best = run.store.best()?.candidate;
    let mut focus = Focus {
        task: researcher.routed()?.words.clone(),
        stack: run.settings.language.or_else(|| Stack::of(&best).ok()),
        capability: run.device().capability(),
        ..Focus::default()
    };
    if let Some(stored) = run.ledger().profile(&best.digest(), false, None)? {
        let ceilings = run.audit().ceilings;
        let report = ProfileReport::of(stored.profile, &run.task, run.device(), ceilings);
        let first = report.diagnosis.first;
        focus.bottleneck = format!("{}\n{}", first.bottleneck, first.next_edit);
        focus.diagnosis_page = Some(report.page);
    }
    Ok(focus)
}
