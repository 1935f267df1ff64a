//! The page that a run leaves for later runs: what won and what failed, on which device and shapes.

use hone_core::{Result, text};
use hone_ledger::Attempt;
use serde_json::json;

use super::notes::ranked_ideas;
use super::researcher::Researcher;
use crate::settings::Agent;

const MAX_LINES: usize = 40;
const MAX_LINE: usize = 300;
const MAX_WORKLOADS: usize = 16;

pub fn write(researcher: &Researcher) -> Result<()> {
    let run = &researcher.run;
    let ledger = run.ledger();
    let attempts = ledger.latest_attempts(10 * MAX_LINES as u32)?;
    if attempts.is_empty() {
        return Ok(());
    }
    let optimizations = ledger.optimizations()?;
    let gain: f64 = optimizations.iter().map(|won| won.ratio.speedup).product();
    let task = &run.task;
    let device = run.device();
    let mut title = format!(
        "A run of {} on {}: {} made it about {gain:.2}x as fast",
        task.name,
        device.name,
        text::count(optimizations.len(), "optimization")
    );
    let first = optimizations.first().and_then(|won| won.memory);
    let last = optimizations.last().and_then(|won| won.memory);
    if let Some((first, last)) = first.zip(last) {
        let before = text::size(first.best_bytes);
        let after = text::size(last.candidate_bytes);
        title += &format!(", and took its peak memory from {before} to {after}");
    }
    let front_matter = json!({
        "title": title,
        "topics": Vec::from_iter(topic(researcher)),
        "date": format!("{:.10}", ledger.record()?.started_at),
    });
    let shapes = task.workloads.iter().take(MAX_WORKLOADS).map(|workload| {
        let sizes = workload.sizes.iter();
        text::join(sizes.map(|(name, size)| format!("{name}={size}")), " ")
    });
    let mut page = format!(
        "---\n{front_matter}\n---\n{}\n\nDevice: {}, {}. Precision: {}. Shapes: {}.\n",
        text::gist(&task.description, MAX_LINE),
        device.name,
        device.architecture,
        task.precision(),
        text::join(shapes, "; "),
    );

    let latest = &optimizations[optimizations.len().saturating_sub(MAX_LINES)..];
    let won = latest.iter().map(|won| line(&won.hypothesis, &won.step()));
    page += &section("What won", won);
    let failed = attempts.iter().rev().filter(|attempt| !attempt.promoted);
    page += &section("What did not", failed.map(failure));
    // A later run of this task will not read these ideas' sources again.
    let ideas = ranked_ideas(&ledger.sources()?);
    let ideas = ideas.iter().map(|idea| line(&idea.to_string(), &idea.why));
    page += &section("What research suggested", ideas);
    run.home
        .keep_lesson(run.store.id(), &text::printable(&page))
}

/// A run of the tuner's does not open the library only for this.
fn topic(researcher: &Researcher) -> Option<&String> {
    let routed = match researcher.run.settings.agent {
        Agent::Tuner => researcher.routed_if_open()?,
        _ => researcher.routed().ok()?,
    };
    routed.route.topic.as_ref()
}

/// A section with no lines is left out.
fn section(heading: &str, lines: impl Iterator<Item = String>) -> String {
    let lines: String = lines.take(MAX_LINES).collect();
    if lines.is_empty() {
        return lines;
    }
    format!("\n## {heading}\n{lines}")
}

fn failure(attempt: &Attempt) -> String {
    let why = attempt.objection.as_deref().or(attempt.reason.as_deref());
    let outcome = format!("{}: {}", attempt.verdict, why.unwrap_or_default());
    line(&attempt.hypothesis, &outcome)
}

fn line(tried: &str, outcome: &str) -> String {
    let tried = text::gist(tried, MAX_LINE);
    format!("- {tried} → {}\n", text::gist(outcome, MAX_LINE))
}
