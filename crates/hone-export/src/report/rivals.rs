//! What the README and the pull request say about rivals.

use hone_core::memory::PeakChange;
use hone_core::rivals::{OverRival, PeakMemory, WorkloadOverRival};
use hone_core::text;
use serde_json::{Value, json};

use crate::markdown::cell;
use crate::run::Findings;

/// The templates' variable `rivals`.
pub fn variables(findings: Findings) -> Value {
    let not_raced = findings.rivals_not_raced.iter();
    json!({
        "memory": findings.memory.map(memory),
        "best": findings.over_rival.map(best),
        "not_raced": Vec::from_iter(not_raced.map(|rival| cell(&rival.to_string()))),
    })
}

fn memory(memory: &PeakMemory) -> Value {
    let peaks = memory.against(memory.baseline_bytes);
    json!({
        "warning": memory.warning().map(|warning| cell(&warning)),
        "peak": text::size(memory.peak_bytes),
        "baseline": text::size(memory.baseline_bytes),
        "is_lower": peaks.change() == PeakChange::Lower,
        "comparisons": Vec::from_iter(memory.comparisons().iter().map(|line| cell(line))),
    })
}

fn best(over_rival: &OverRival) -> Value {
    json!({
        "warning": over_rival.warning().map(|warning| cell(&warning)),
        "names": cell(&over_rival.rival_names()),
        "speed": over_rival.ratio.speed,
        "speedup": format!("{:.2}x", over_rival.ratio.speedup),
        "ratio": over_rival.ratio.to_string(),
        "derived": over_rival.is_derived(),
        "losses": Vec::from_iter(over_rival.losses().iter().map(|loss| cell(loss))),
        "workloads": Vec::from_iter(over_rival.workloads.iter().map(row)),
    })
}

fn row(workload: &WorkloadOverRival) -> [String; 5] {
    let rival_time = text::duration(workload.rival_seconds);
    [
        cell(&workload.name),
        workload.weight.to_string(),
        format!("{rival_time} ({})", cell(&workload.rival)),
        text::duration(workload.seconds),
        workload.ratio.to_string(),
    ]
}
