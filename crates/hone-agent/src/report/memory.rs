//! A kernel's peak memory beside the baseline's and the rivals', derived from a run's ledger.

use hone_core::memory::Peaks;
use hone_core::rivals::{PeakMemory, RivalPeak};
use hone_core::{Result, Task};
use hone_judge::job::Audit;
use hone_ledger::{Ledger, Purpose};

/// For an attempt, or with none for the baseline. It is `None` unless the task optimizes memory, and
/// the kernel was correct and raced.
pub fn peak_memory(
    ledger: &Ledger,
    task: &Task,
    attempt: Option<u32>,
) -> Result<Option<PeakMemory>> {
    if !task.rules.optimizes_memory() {
        return Ok(None);
    }
    let Some(peaks) = against_baseline(ledger, attempt)? else {
        return Ok(None);
    };
    Ok(Some(PeakMemory {
        peak_bytes: peaks.candidate_bytes,
        baseline_bytes: peaks.best_bytes,
        is_baseline: attempt.is_none(),
        rivals: RivalPeak::among(task, &ledger.rivals()?),
    }))
}

/// A last race has both peaks. Before that, the baseline's comes from the audit.
fn against_baseline(ledger: &Ledger, attempt: Option<u32>) -> Result<Option<Peaks>> {
    let audit = ledger.environment::<Audit>()?;
    let baseline = audit.and_then(|(_, audit)| audit.baseline_peak_bytes);
    let mut own = baseline;
    if let Some(attempt) = attempt {
        if let Some(last) = ledger.current_verdict(attempt, Purpose::Final)? {
            return Ok(last.peaks());
        }
        let judgements = ledger.judgements(attempt)?;
        let latest = judgements.iter().rev().find_map(|it| it.verdict.peaks());
        own = latest.map(|peaks| peaks.candidate_bytes);
    }
    Ok(baseline
        .zip(own)
        .map(|(best_bytes, candidate_bytes)| Peaks {
            best_bytes,
            candidate_bytes,
        }))
}
