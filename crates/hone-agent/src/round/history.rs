//! What a brief says of a run's attempts and directions, in a few lines of a fixed length.

use hone_core::{Result, Target, text};
use hone_knowledge::fixes::Fixes;
use hone_ledger::{Attempt, Ledger};

use crate::planning::lineage::Lineages;
use crate::planning::plan::Plan;

const MAX_OPTIMIZATIONS: usize = 5;
pub const MAX_DIRECTIONS: usize = 5;
const MAX_DEAD_ENDS: usize = 4;
const MAX_LINE: usize = 160;

pub fn latest_optimizations(ledger: &Ledger) -> Result<Vec<String>> {
    let all = ledger.optimizations()?;
    let latest = all[all.len().saturating_sub(MAX_OPTIMIZATIONS)..].iter();
    let lines = latest.map(|won| format!("{} → {}", gist(&won.hypothesis), won.step()));
    Ok(lines.collect())
}

pub fn dead_ends(ledger: &Ledger, lineages: &Lineages) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for title in lineages.dead_ends().into_iter().take(MAX_DEAD_ENDS) {
        let mut line = text::gist(title, MAX_LINE / 2);
        if let Some(last) = ledger.attempts_towards(title, 1)?.pop() {
            line += &format!(": {}", outcome(&last));
        }
        lines.push(line);
    }
    Ok(lines)
}

pub fn declined(lineages: &Lineages) -> Vec<String> {
    let latest = lineages.declined.iter().rev().take(MAX_DEAD_ENDS);
    let line = |(title, reason): &(String, String)| {
        format!("{}: {reason}", text::gist(title, MAX_LINE / 2))
    };
    latest.map(line).collect()
}

pub fn other_directions(plan: &Plan, lineages: &Lineages, own: Option<&str>) -> Vec<String> {
    let alive = lineages.alive(plan);
    let others = alive.filter(|other| Some(other.title.as_str()) != own);
    let mut lines = Vec::new();
    for other in others.take(MAX_DIRECTIONS) {
        let mut line = other.clipped().to_string();
        if lineages.get(&other.title).is_busy {
            line += " [another round has it]";
        }
        lines.push(line);
    }
    lines
}

pub fn gist(text: &str) -> String {
    text::gist(text, MAX_LINE)
}

fn outcome(attempt: &Attempt) -> String {
    let reason = attempt.reason.as_deref().unwrap_or_default();
    match &attempt.objection {
        Some(objection) => format!("the reviewer objected: {}", gist(objection)),
        None => format!("{}: {}", attempt.verdict, gist(reason)),
    }
}

pub fn attempt_line(attempt: &Attempt, target: Target) -> String {
    let hypothesis = gist(&attempt.hypothesis);
    let number = attempt.attempt;
    let reason = attempt.reason.as_deref().unwrap_or_default();
    let fix = Fixes::of(reason, target).in_brief();
    format!("attempt {number}, {hypothesis} → {}{fix}", outcome(attempt))
}
