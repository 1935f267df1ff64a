//! Questions, replies and tools, in the form that is the same for every API.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::usage::Usage;

/// A conversation that waits for the model's next turn.
#[derive(Clone, Copy)]
pub struct Question<'a> {
    /// The system prompt.
    pub instructions: &'a str,
    /// The turns so far, as the API writes them: from [`user_message`], [`Reply::messages`] and
    /// [`Api::tool_results`](crate::Api::tool_results).
    pub messages: &'a [Value],
    pub tools: &'a [Tool],
    pub max_tokens: u32,
    /// How many tokens the model has written in this conversation. Its reasoning is sent back in
    /// short form, and may be billed as more tokens than it has bytes.
    pub tokens_written: u64,
}

/// A tool that a model may call. Each parameter is a string, given by its name and description.
pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    pub required: &'static [(&'static str, &'static str)],
    pub optional: &'static [(&'static str, &'static str)],
}

impl Tool {
    pub const fn new(name: &'static str, description: &'static str) -> Self {
        Self {
            name,
            description,
            required: &[],
            optional: &[],
        }
    }

    /// The JSON Schema of its parameters.
    pub fn schema(&self) -> Value {
        let mut properties = json!({});
        for (name, description) in self.required.iter().chain(self.optional) {
            properties[name] = json!({ "type": "string", "description": description });
        }
        let required: Value = self.required.iter().map(|(name, _)| *name).collect();
        json!({ "type": "object", "properties": properties, "required": required })
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// Null if the model's JSON was malformed.
    pub input: Value,
}

pub struct ToolResult {
    /// The [`ToolCall::id`] that this answers.
    pub id: String,
    pub outcome: Result<String, String>,
}

/// One turn of the model's. It is stored, so that it can be replayed without being paid for again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The reply ran into the limit on tokens.
    pub truncated: bool,
    /// Why the model, or the service's filter, would not answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub refusal: Option<String>,
    pub usage: Option<Usage>,
    /// The output tokens that the server counts apart from the reply, and so may not hold to the
    /// limit.
    #[serde(skip)]
    pub(crate) separate_reasoning: u64,
    /// The reply as it goes back into the conversation. Thinking must return untouched.
    pub messages: Vec<Value>,
}

impl Reply {
    /// Whether the reply holds anything but thinking.
    pub fn has_answer(&self) -> bool {
        let answer = without_thinking(&self.text).trim();
        !self.calls.is_empty() || !(answer.is_empty() || answer.starts_with("<think>"))
    }

    /// A lower bound on how much the model wrote. Even an empty reply counts as one byte, unless
    /// the question was refused outright.
    pub(crate) fn min_bytes(&self) -> u64 {
        let calls: usize = self
            .calls
            .iter()
            .map(|call| call.input.to_string().len())
            .sum();
        (self.text.len() + calls).max(usize::from(self.refusal.is_none())) as u64
    }
}

pub fn user_message(text: &str) -> Value {
    json!({ "role": "user", "content": text })
}

/// Drops the thinking that reasoning models on plain servers put before their answer. It often
/// holds scraps of code.
pub fn without_thinking(reply: &str) -> &str {
    reply
        .rsplit_once("</think>")
        .map_or(reply, |(_, answer)| answer)
}
