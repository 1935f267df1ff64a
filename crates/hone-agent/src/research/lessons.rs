//! The page that a run leaves for later ones to find: what won and failed, on which device and
//! shapes.

use hone_core::{Result, text};
use hone_ledger::Attempt;
use serde_json::json;

use super::readers;
use crate::{Agent, Session};

const MAX_LINES: usize = 40;
const MAX_LINE: usize = 300;

pub fn write(session: &Session) -> Result<()> {
    let (ledger, task, device) = (
        session.run.ledger(),
        &session.task,
        &session.environment.device,
    );
    let attempts = ledger.latest_attempts(10 * MAX_LINES as u32)?;
    if attempts.is_empty() {
        return Ok(());
    }
    let line = |what: &str, outcome: &str| {
        format!(
            "- {} → {}\n",
            text::gist(what, MAX_LINE),
            text::gist(outcome, MAX_LINE)
        )
    };
    let ladder = ledger.optimizations()?;
    let won = ladder
        .iter()
        .rev()
        .take(MAX_LINES)
        .rev()
        .map(|rung| line(&rung.hypothesis, &rung.ratio.to_string()));
    let failure = |attempt: &Attempt| {
        line(
            &attempt.hypothesis,
            &format!(
                "{}: {}",
                attempt.verdict,
                attempt
                    .objection
                    .as_ref()
                    .or(attempt.reason.as_ref())
                    .map_or("", String::as_str)
            ),
        )
    };
    let failed = attempts
        .iter()
        .rev()
        .filter(|attempt| !attempt.promoted)
        .take(MAX_LINES)
        .map(failure);
    // A later run of this task will not read their sources again.
    let ideas = readers::ranked(&ledger.sources()?);
    let read = ideas
        .iter()
        .take(MAX_LINES)
        .map(|idea| line(&idea.to_string(), &idea.why));
    let shapes = task.workloads.iter().take(16).map(|workload| {
        text::join(
            workload
                .sizes
                .iter()
                .map(|(name, size)| format!("{name}={size}")),
            " ",
        )
    });

    let gain: f64 = ladder.iter().map(|rung| rung.ratio.speedup).product();
    let title = format!(
        "A run of {} on {}: {} made it about {gain:.2}x as fast",
        task.name,
        device.name,
        text::count(ladder.len(), "optimization")
    );
    // A run of the tuner's does not open the library only for this.
    let shelf = if matches!(session.settings.agent, Agent::Tuner) {
        session.shelf.get()
    } else {
        session.shelf().ok()
    };
    let topics = shelf.and_then(|shelf| shelf.route.topic.as_ref());
    let front = json!({ "title": title, "topics": Vec::from_iter(topics), "date": format!("{:.10}", ledger.record()?.started_at) });
    let sections = [
        ("What won", String::from_iter(won)),
        ("What did not", String::from_iter(failed)),
        ("What research suggested", String::from_iter(read)),
    ];
    let sections = sections
        .iter()
        .filter(|(_, lines)| !lines.is_empty())
        .map(|(heading, lines)| format!("\n## {heading}\n{lines}"));
    let page = format!(
        "---\n{front}\n---\n{}\n\nDevice: {}, {}. Precision: {}. Shapes: {}.\n{}",
        text::gist(&task.description, MAX_LINE),
        device.name,
        device.architecture,
        task.precision(),
        text::join(shapes, "; "),
        String::from_iter(sections)
    );
    session
        .home
        .keep_lesson(session.run.id(), &text::printable(&page))
}
