//! A run's plan as the loop uses it: each round's direction, and the kernel that it begins from.

use std::cell::RefCell;
use std::collections::HashSet;
use std::rc::Rc;

use hone_core::{Candidate, Result, text};
use hone_ledger::{CallPurpose, Ledger, PLAN, RoundResult};
use hone_llm::{Reply, ToolCall, without_thinking};

use super::lineage::Lineages;
use super::plan::Plan;
use crate::active_run::ActiveRun;

/// A lineage gives up its own kernel if that is this many times slower than the leader.
const MAX_SLOWDOWN: f64 = 2.0;
/// A kernel that shares more of its lines than this with the leader is only an edit, which is
/// better made again on the leader.
const MAX_SHARED_LINES: f64 = 0.7;
const MAX_REASON_CHARS: usize = 240;

pub struct Planner {
    run: Rc<ActiveRun>,
    /// The lineages up to the first round that is still open. They are kept so that a round's cost
    /// does not grow with the run.
    closed_lineages: RefCell<Lineages>,
}

impl Planner {
    pub fn new(run: Rc<ActiveRun>) -> Self {
        let closed_lineages = RefCell::new(Lineages::new(run.settings.tries));
        Self {
            run,
            closed_lineages,
        }
    }

    /// Reads the plan's file, which the user may have edited since the last call.
    pub fn plan(&self) -> Result<Plan> {
        let store = &self.run.store;
        let Some(text) = store.plan()? else {
            return Ok(Plan::default());
        };
        Plan::read(&text).map_err(|error| error.at(store.folder().join(PLAN).display()))
    }

    /// Edits the plan, and commits it with `message` if it has changed.
    pub fn revise<T>(&self, message: &str, edit: impl FnOnce(&mut Plan) -> T) -> Result<T> {
        let before = self.plan()?;
        let mut plan = before.clone();
        let result = edit(&mut plan);
        if plan != before {
            self.run.store.set_plan(&plan.checked_text()?, message)?;
        }
        Ok(result)
    }

    pub fn add_guidance(&self, guidance: &[String]) -> Result<()> {
        self.revise("Add the user's guidance", |plan| {
            plan.add_guidance(guidance)
        })
    }

    pub fn lineages(&self) -> Result<Lineages> {
        let mut cached = self.closed_lineages.borrow_mut();
        let rounds = self.run.ledger().rounds(cached.counted_through)?;
        let closed = rounds.iter().take_while(|round| round.is_closed).count();
        self.count(&mut cached, &rounds[..closed])?;
        let mut all = cached.clone();
        self.count(&mut all, &rounds[closed..])?;
        Ok(all)
    }

    fn count(&self, lineages: &mut Lineages, rounds: &[RoundResult]) -> Result<()> {
        lineages.count(rounds);
        for result in rounds {
            if result.is_closed
                && result.fastest.is_none()
                && let Some(title) = &result.round.direction
                && let Some(reason) = reason_for_declining(self.run.ledger(), result.round.number)?
            {
                lineages.decline(title, reason);
            }
        }
        Ok(())
    }

    /// The title of the next round's direction. There is none for the first round, or when no
    /// direction is alive and free: such a round adds to the plan first.
    pub fn next_direction(&self) -> Result<Option<String>> {
        let plan = self.plan()?;
        let lineages = self.lineages()?;
        if lineages.counted_through == 0 {
            return Ok(None);
        }
        let next = lineages.next(&plan, self.run.parallel());
        Ok(next.map(|direction| direction.title.clone()))
    }

    /// The attempt that a round in `direction` begins from. That is the leader, unless the
    /// direction has produced a kernel of a new structure that may yet overtake it.
    pub fn starting_point(&self, direction: Option<&str>) -> Result<Option<u32>> {
        let leader = self.run.leader()?;
        let lineages = self.lineages()?;
        let Some(head) = direction.and_then(|title| lineages.get(title).head) else {
            return Ok(leader.attempt);
        };
        // A lineage's head is its fastest attempt, which says nothing of its peak.
        if self.run.task.rules.optimizes_memory() {
            return Ok(leader.attempt);
        }
        let leader_speedup = self.run.speedup_of(&leader)?;
        let kernel = self.run.store.version(head.attempt)?.candidate;
        let is_new_structure = shared_lines(&kernel, &leader.candidate) <= MAX_SHARED_LINES;
        if is_new_structure && MAX_SLOWDOWN * head.over_baseline >= leader_speedup {
            Ok(Some(head.attempt))
        } else {
            Ok(leader.attempt)
        }
    }
}

/// A model's last words in a round in which it chose to write no code. There are none if its
/// service failed, or if it was cut off.
fn reason_for_declining(ledger: &Ledger, round: u32) -> Result<Option<String>> {
    let mut last = None;
    for call in ledger.calls(Some(round))? {
        if call.purpose == CallPurpose::Proposal {
            last = call
                .reply
                .and_then(|reply| serde_json::from_value::<Reply>(reply).ok());
            if last.as_ref().is_some_and(has_code) {
                return Ok(None);
            }
        }
    }
    let is_complete =
        |reply: &Reply| reply.has_answer() && !reply.truncated && reply.refusal.is_none();
    let last = last.filter(|reply| reply.calls.is_empty() && is_complete(reply));
    Ok(last.map(|reply| text::gist(without_thinking(&reply.text), MAX_REASON_CHARS)))
}

fn has_code(reply: &Reply) -> bool {
    let is_edit = |call: &ToolCall| ["edit_file", "write_file"].contains(&call.name.as_str());
    reply.calls.iter().any(is_edit) || without_thinking(&reply.text).contains("```")
}

/// The share of `kernel`'s lines that `other` has too.
fn shared_lines(kernel: &Candidate, other: &Candidate) -> f64 {
    let own = distinct_lines(kernel);
    let shared = own.intersection(&distinct_lines(other)).count();
    shared as f64 / own.len().max(1) as f64
}

/// Lines of one or two characters, such as braces, are left out.
fn distinct_lines(kernel: &Candidate) -> HashSet<&str> {
    let lines = kernel.files.values().flat_map(|file| file.lines());
    lines.map(str::trim).filter(|line| line.len() > 2).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_edit_or_a_fenced_file_is_code_and_a_search_or_a_thought_is_not() {
        let has_code = |text: &str, tools: &[&str]| {
            let call = |name| json!({ "id": "1", "name": name, "input": {} });
            let calls = Vec::from_iter(tools.iter().map(call));
            let reply = json!({ "text": text, "calls": calls, "truncated": false, "messages": [] });
            has_code(&serde_json::from_value(reply).unwrap())
        };
        assert!(has_code("", &["search", "edit_file"]));
        assert!(has_code("Again:\n```c\nint x;\n```", &[]));
        assert!(!has_code("<think>```c</think>It is done.", &["search"]));
    }
}
