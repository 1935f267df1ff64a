//! Reading what a coding agent prints: its cost, its last message, and whether it failed.

use hone_core::{Cost, text};
use hone_llm::{FailureCause, Price, Usage, anthropic_usage, token_count};
use serde_json::Value;

use crate::settings::{OutsideSettings, Program};

pub struct Account {
    /// With none, the agent may have spent anything.
    pub cost: Option<Cost>,
    pub last_words: String,
    /// What the agent says went wrong, which its exit status may not show.
    pub error: Option<String>,
    /// The agent stopped at the dollars that it was allowed.
    pub is_out_of_budget: bool,
}

impl Account {
    /// Each of `lines` is a JSON object, or else the line's text.
    pub fn of(agent: &OutsideSettings, lines: &[Value]) -> Self {
        match agent.program {
            Program::Command => of_command(lines),
            Program::Claude => of_claude(last_of_type(lines, "result"), agent.price),
            Program::Codex => of_codex(lines, agent.price),
        }
    }
}

fn last_of_type<'a>(lines: &'a [Value], kind: &str) -> &'a Value {
    let found = lines.iter().rfind(|line| line["type"] == kind);
    found.unwrap_or(&Value::Null)
}

fn trimmed(value: &Value) -> String {
    value.as_str().unwrap_or_default().trim().to_owned()
}

fn of_command(lines: &[Value]) -> Account {
    let as_printed = |line: &Value| match line {
        Value::String(text) => text.clone(),
        object => object.to_string(),
    };
    Account {
        cost: Some(Cost::default()),
        last_words: text::join(lines.iter().map(as_printed), "\n"),
        error: None,
        is_out_of_budget: false,
    }
}

fn of_claude(result: &Value, price: Option<Price>) -> Account {
    let reported_usd = result["total_cost_usd"].as_f64().filter(|usd| *usd >= 0.0);
    let has_failed = result["is_error"] == true;
    // No round is completed without tokens, so a count of zero is no count.
    let mut cost = anthropic_usage(&result["usage"])
        .filter(|usage| usage.input() > 0 || reported_usd > Some(0.0) || has_failed)
        .map(|usage| usage.cost(price));
    if let Some(cost) = &mut cost {
        cost.usd = cost.usd.or(reported_usd);
    }
    let said = result["result"].as_str().or(result["errors"][0].as_str());
    let error = if result["stop_reason"] == "refusal" {
        let said = said.unwrap_or_default();
        Some(format!("the model would not answer (refusal). {said}"))
    } else if has_failed {
        said.or(result["subtype"].as_str()).map(str::to_owned)
    } else {
        None
    };
    Account {
        cost,
        last_words: trimmed(&result["result"]),
        error,
        is_out_of_budget: result["subtype"] == "error_max_budget_usd",
    }
}

fn of_codex(lines: &[Value], price: Option<Price>) -> Account {
    let is_message = |line: &&Value| line["item"]["type"] == "agent_message";
    let message = lines.iter().rfind(is_message);
    let error = &last_of_type(lines, "turn.failed")["error"];
    let usage = match codex_usage(&last_of_type(lines, "turn.completed")["usage"]) {
        None if was_codex_turned_away(lines, error) => Some(Usage::default()),
        usage => usage,
    };
    Account {
        cost: usage.map(|usage| usage.cost(price)),
        last_words: trimmed(message.map_or(&error["message"], |line| &line["item"]["text"])),
        error: error["message"].as_str().map(str::to_owned),
        is_out_of_budget: false,
    }
}

/// Codex counts the cache's reads and writes as input, and reasoning as output.
fn codex_usage(usage: &Value) -> Option<Usage> {
    let input = token_count(&usage["input_tokens"]);
    let cache_reads = token_count(&usage["cached_input_tokens"]);
    let uncached = input.saturating_sub(cache_reads);
    // Where it does not say how much was written to the cache, all of it may have been.
    let cache_writes = usage
        .get("cache_write_input_tokens")
        .map_or(uncached, token_count)
        .min(uncached);
    let output = token_count(&usage["output_tokens"]);
    (input > 0 && output > 0).then_some(Usage {
        fresh_input: uncached - cache_writes,
        cache_writes,
        cache_reads,
        output,
    })
}

/// Whether codex failed for want of a login or of credit, before its model had done anything.
fn was_codex_turned_away(lines: &[Value], error: &Value) -> bool {
    let has_worked = lines
        .iter()
        .any(|line| line["item"].is_object() && line["item"]["type"] != "error");
    let is_unauthorized = error["message"]
        .as_str()
        .is_some_and(|message| message.contains("401 Unauthorized"));
    let cause = FailureCause::of(None, error);
    !has_worked && (is_unauthorized || matches!(cause, FailureCause::Key | FailureCause::Credit))
}
