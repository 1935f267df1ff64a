//! Trying a model's settings with one tiny call, outside any run.

use hone_core::{Cost, Error, Result};

use crate::client::ModelClient;
use crate::conversation::{Question, Tool, user_message};
use crate::settings::ModelSettings;

/// The call takes a few dozen tokens. The rest is room to think.
const MAX_TOKENS: u32 = 2048;
const PING: Tool = Tool {
    required: &[("word", "Any word.")],
    ..Tool::new("ping", "Show that you can call a tool.")
};

/// Checks that the model answers, and calls a tool if it is to have tools. Returns what that cost,
/// if the server said.
pub async fn try_model(model: &ModelSettings) -> Result<Option<Cost>> {
    let request = if model.tools {
        "Call `ping` once, with the word `hello`."
    } else {
        "Say hello."
    };
    let question = Question {
        instructions: "This is a test of the connection. Be brief.",
        messages: &[user_message(request)],
        tools: if model.tools { &[PING] } else { &[] },
        max_tokens: model.max_tokens.min(MAX_TOKENS),
        tokens_written: 0,
    };
    let reply = ModelClient::new(model)?.ask_once(&question).await?;
    if model.tools && !reply.calls.iter().any(|call| call.input.is_object()) {
        let message = format!("{} answered, but made no tool call", model.name);
        return Err(
            Error::machine(message).hint("turn on tool calls at the server, or add `--no-tools`")
        );
    }
    let usage = reply.usage.filter(|usage| usage.input() > 0);
    Ok(usage.map(|usage| usage.cost(model.call_price())))
}
