//! Trying a model's settings with one tiny tool call, outside any run.

use hone_core::{Error, Result};
use hone_ledger::{CallPurpose, Cost};

use super::client::Question;
use super::{Client, wire};
use crate::tools::Tool;
use crate::{Budget, ModelSettings};

/// The call takes a few dozen. The rest is room to think.
const MAX_TOKENS: u32 = 2048;
const PING: Tool = Tool {
    required: &[("word", "Any word.")],
    ..Tool::new("ping", "Show that you can call a tool.")
};

/// Returns what the call cost, if the server said.
pub async fn try_model(model: &ModelSettings) -> Result<Option<Cost>> {
    let request = if model.tools {
        "Call `ping` once, with the word `hello`."
    } else {
        "Say hello."
    };
    let question = Question {
        purpose: CallPurpose::Proposal,
        about: None,
        round: None,
        instructions: "This is a test of the connection. Be brief.",
        messages: &[wire::user(request)],
        new: 1,
        tools: if model.tools { &[PING] } else { &[] },
        max_tokens: model.max_tokens.min(MAX_TOKENS),
        written: 0,
    };
    let reply = Client::new(model, Budget::default())?
        .ask_once(&question)
        .await?;
    if model.tools && !reply.calls.iter().any(|call| call.input.is_object()) {
        return Err(
            Error::machine(format!("{} answered, but made no tool call", model.name))
                .hint("turn on tool calls at the server, or add `--no-tools`"),
        );
    }
    Ok(reply
        .usage
        .filter(|usage| usage.input() > 0)
        .map(|usage| usage.cost(model.call_price())))
}
