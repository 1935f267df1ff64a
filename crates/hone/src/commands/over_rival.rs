//! A run's speed-up over the best rival, as the terminal shows it.

use hone_agent::Summary;
use hone_core::comparison::Speed;
use hone_core::rivals::{OverRival, WorkloadOverRival};
use hone_core::text;

use crate::output;

/// The lines with which a run's summary begins, after any warning. `kernel` names what was measured.
pub fn in_full(over_rival: &OverRival, kernel: &str) -> String {
    let mut lines = vec![format!(
        "{} over the best rival: {}",
        over_rival.ratio,
        over_rival.rival_names()
    )];
    lines.extend(loss_lines(over_rival));
    if over_rival.is_derived() {
        lines.push("This is derived from races against the baseline.".into());
    }
    let header = [
        "workload",
        "weight",
        kernel,
        "best rival",
        "speed-up (99.9% interval)",
    ];
    let table = output::table(&header, over_rival.workloads.iter().map(row));
    format!("{}\n\n{table}", lines.join("\n"))
}

fn loss_lines(over_rival: &OverRival) -> impl Iterator<Item = String> {
    let losses = over_rival.losses().into_iter();
    losses.map(|loss| format!("It loses on {loss}"))
}

fn row(workload: &WorkloadOverRival) -> [String; 5] {
    let rival_time = text::duration(workload.rival_seconds);
    [
        workload.name.clone(),
        workload.weight.to_string(),
        text::duration(workload.seconds),
        format!("{rival_time} ({})", workload.rival),
        format!("{}, {}", workload.ratio, workload.ratio.speed),
    ]
}

/// For a table that has a row for each run.
pub fn cell(summary: &Summary) -> String {
    match &summary.over_rival {
        Some(OverRival { ratio, .. }) if ratio.speed == Speed::Faster => ratio.to_string(),
        Some(OverRival { ratio, .. }) => format!("{}: {ratio}", ratio.speed),
        None if summary.speedup.is_some() => "none raced".into(),
        None => String::new(),
    }
}

/// What a [`cell`] has no room for, to go below the table.
pub fn footnotes(summary: &Summary) -> String {
    let mut lines = Vec::from_iter(summary.warning());
    if let Some(memory) = &summary.memory {
        lines.extend(memory.to_string().lines().map(str::to_owned));
    }
    if let Some(over_rival) = &summary.over_rival {
        lines.extend(loss_lines(over_rival));
        lines.extend(over_rival.caveat());
    }
    for rival in &summary.rivals_not_raced {
        lines.push(format!("Not raced: {rival}"));
    }
    if lines.is_empty() {
        return String::new();
    }
    format!("\n{}\n  {}\n", summary.record.run, lines.join("\n  "))
}
