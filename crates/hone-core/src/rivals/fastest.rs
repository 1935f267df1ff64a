//! Which rival is the one to beat on a workload.

use crate::comparison::WorkloadResult;
use crate::verdict::Verdict;

/// The rival that did best on one workload, and its race. `rivals` holds each one's verdict against
/// the baseline.
pub fn fastest_on(
    rivals: &[(String, Verdict)],
    workload: usize,
) -> Option<(&str, &WorkloadResult)> {
    rivals
        .iter()
        .filter_map(|(name, verdict)| {
            Some((
                name.as_str(),
                verdict.comparison()?.workloads.get(workload)?,
            ))
        })
        .max_by(|(_, a), (_, b)| a.ratio.speedup.total_cmp(&b.ratio.speedup))
}

/// As [`fastest_on`], but none where the baseline is faster still.
pub fn to_beat_on(
    rivals: &[(String, Verdict)],
    workload: usize,
) -> Option<(&str, &WorkloadResult)> {
    fastest_on(rivals, workload).filter(|(_, race)| race.ratio.speedup > 1.0)
}
