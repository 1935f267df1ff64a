//! OpenAI's Chat Completions API, which most other servers speak too.

use reqwest::{RequestBuilder, Url};
use serde_json::{Value, json};

use super::format::{
    FieldChange, NO_REPLY, Server, WireFormat, WireRequest, append, base_path, items, string,
    text_bytes, with_path,
};
use super::openai::{self, UsageFields};
use crate::conversation::{Reply, Tool, ToolCall, ToolResult};
use crate::usage::Usage;

const USAGE: UsageFields = UsageFields {
    input: "prompt_tokens",
    output: "completion_tokens",
};
/// Where servers put a model's thinking. Some demand it back beside the tool calls.
const THINKING: [&str; 2] = ["reasoning_content", "reasoning"];
/// Where Gemini puts its `thought_signature`, which must go back with the same tool call or
/// message.
const EXTRA: &str = "extra_content";
/// The limit on a reply has two names. Most servers know the older, some ignore the newer, OpenAI
/// wants the newer, and Gemini rejects a request with both.
const OLD_LIMIT: &str = "max_tokens";
const NEW_LIMIT: &str = "max_completion_tokens";

pub struct Chat;

impl WireFormat for Chat {
    fn endpoint(&self, base_url: &Url) -> Url {
        let mut path = base_path(base_url);
        // Azure serves this API under each deployment's own path as well.
        if !path.contains("/deployments/") {
            path = openai::versioned_path(base_url);
        }
        with_path(base_url, &format!("{path}/chat/completions"))
    }

    fn authorize(&self, request: RequestBuilder, server: &Server) -> RequestBuilder {
        openai::authorize(request, server)
    }

    fn body(&self, request: &WireRequest) -> Value {
        let question = request.question;
        let mut messages = vec![json!({ "role": "system", "content": question.instructions })];
        messages.extend_from_slice(question.messages);
        let limit = if openai::is_openai(request.base_url) {
            NEW_LIMIT
        } else {
            OLD_LIMIT
        };
        json!({
            limit: request.max_output,
            "stream_options": request.stream.then(|| json!({ "include_usage": true })),
            "reasoning_effort": request.effort,
            "tools": question.tools.iter().map(describe_tool).collect::<Value>(),
            "messages": messages,
            "model": request.model,
            "stream": request.stream,
        })
    }

    fn tool_results(&self, results: Vec<ToolResult>) -> Vec<Value> {
        let message = |result: ToolResult| {
            let content = openai::result_text(result.outcome);
            json!({ "role": "tool", "tool_call_id": result.id, "content": content })
        };
        results.into_iter().map(message).collect()
    }

    /// No event is known to be the last: the usage may follow the one with `finish_reason`.
    fn ends_stream(&self, _event: &Value) -> bool {
        false
    }

    fn assemble(&self, events: &[Value]) -> Option<Value> {
        let choices = events.iter().map(|event| &event["choices"][0]);
        let finish_reason = choices
            .clone()
            .map(|choice| &choice["finish_reason"])
            .rfind(|reason| reason.is_string())?;
        let mut message = json!({});
        let mut calls = Vec::new();
        let mut details = Vec::new();
        for delta in choices.map(|choice| &choice["delta"]) {
            for field in ["content", "refusal", EXTRA].into_iter().chain(THINKING) {
                append(&mut message[field], &delta[field]);
            }
            details.extend(items(&delta["reasoning_details"]));
            for fragment in items(&delta["tool_calls"]) {
                add_call_fragment(&mut calls, fragment);
            }
        }
        message["tool_calls"] = calls.into();
        if !details.is_empty() {
            message["reasoning_details"] = json!(details);
        }
        let usage = events
            .iter()
            .map(|event| &event["usage"])
            .rfind(|usage| usage.is_object());
        Some(json!({
            "choices": [{ "message": message, "finish_reason": finish_reason }],
            "usage": usage,
        }))
    }

    fn reply(&self, body: &Value) -> Option<Reply> {
        let choice = &body["choices"][0];
        let message = choice
            .get("message")
            .filter(|message| message.is_object())?;
        let text: String = match &message["content"] {
            Value::Array(parts) => parts.iter().map(|part| string(&part["text"])).collect(),
            content => string(content).to_owned(),
        };
        let calls: Vec<_> = items(&message["tool_calls"])
            .enumerate()
            .map(|(index, call)| openai::tool_call(&call["id"], index, &call["function"]))
            .collect();
        Some(Reply {
            messages: vec![assistant_message(message, &text, &calls)],
            text,
            calls,
            truncated: choice["finish_reason"] == "length",
            refusal: refusal(choice),
            usage: self.usage(body),
            separate_reasoning: USAGE.separate_reasoning(&body["usage"]),
        })
    }

    fn usage(&self, body: &Value) -> Option<Usage> {
        USAGE.read(&body["usage"])
    }

    fn output_bytes(&self, event: &Value) -> Option<u64> {
        let choice = &event["choices"][0];
        let bytes = text_bytes(&choice["delta"]) + text_bytes(&choice["message"]);
        (bytes > 0).then_some(bytes)
    }

    fn fallbacks(&self) -> &'static [FieldChange] {
        &[
            FieldChange::Rename {
                from: OLD_LIMIT,
                to: NEW_LIMIT,
            },
            FieldChange::Omit("stream_options"),
        ]
    }
}

fn describe_tool(tool: &Tool) -> Value {
    json!({
        "type": "function",
        "function": {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.schema(),
        },
    })
}

/// Adds a streamed fragment to the tool call that it continues, or begins a new call with it.
fn add_call_fragment(calls: &mut Vec<Value>, fragment: &Value) {
    let index = &fragment["index"];
    let id = string(&fragment["id"]);
    let name = string(&fragment["function"]["name"]);
    // Gemini gives calls no index, or all the same one. Then a name under another id begins a call.
    let continues = |call: &Value| {
        if name.is_empty() {
            true
        } else if id.is_empty() {
            !index.is_null()
        } else {
            call["id"] == id || call["id"].is_null()
        }
    };
    let latest = calls
        .iter()
        .rposition(|call| index.is_null() || call["index"] == *index);
    let position = match latest {
        Some(position) if continues(&calls[position]) => position,
        _ => {
            calls.push(json!({ "index": index }));
            calls.len() - 1
        }
    };
    let call = &mut calls[position];
    if !id.is_empty() {
        call["id"] = id.into();
    }
    if !name.is_empty() {
        call["function"]["name"] = name.into();
    }
    append(
        &mut call["function"]["arguments"],
        &fragment["function"]["arguments"],
    );
    append(&mut call[EXTRA], &fragment[EXTRA]);
}

/// The message that stands for `received` in the rest of the conversation.
fn assistant_message(received: &Value, text: &str, calls: &[ToolCall]) -> Value {
    let content = if text.trim().is_empty() && calls.is_empty() {
        NO_REPLY
    } else {
        text
    };
    let mut message = json!({ "role": "assistant", "content": content });
    copy_field(EXTRA, received, &mut message);
    if calls.is_empty() {
        return message;
    }
    let mut tool_calls = Vec::new();
    for (call, original) in calls.iter().zip(items(&received["tool_calls"])) {
        let function = json!({ "name": call.name, "arguments": openai::arguments(call) });
        let mut tool_call = json!({ "id": call.id, "type": "function", "function": function });
        copy_field(EXTRA, original, &mut tool_call);
        tool_calls.push(tool_call);
    }
    message["tool_calls"] = tool_calls.into();
    for field in THINKING.into_iter().chain(["reasoning_details"]) {
        copy_field(field, received, &mut message);
    }
    message
}

fn copy_field(field: &str, from: &Value, to: &mut Value) {
    if !from[field].is_null() {
        to[field] = from[field].clone();
    }
}

fn refusal(choice: &Value) -> Option<String> {
    let explanation = string(&choice["message"]["refusal"]);
    if !explanation.is_empty() {
        return Some(format!("refusal: {explanation}"));
    }
    // Gemini adds its category, as in `content_filter: RECITATION`.
    let reason = string(&choice["finish_reason"]);
    (reason.starts_with("content_filter") || reason == "refusal").then(|| reason.to_owned())
}
