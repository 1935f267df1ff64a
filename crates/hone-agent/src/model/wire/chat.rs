//! OpenAI's chat completions, as it and other servers speak them.

use serde_json::{Value, json};

use super::{
    Reply, Request, SILENCE, ToolCall, extend, items, openai_usage, separate_reasoning, string,
};

/// Where servers put a model's thinking. Some demand it back beside its tool calls.
const THINKING: [&str; 2] = ["reasoning_content", "reasoning"];
/// Where Gemini puts its `thought_signature`, which must go back with the same tool call or
/// message.
const EXTRA: &str = "extra_content";
pub const COUNTS: [&str; 2] = ["prompt_tokens", "completion_tokens"];

pub fn body(
    Request {
        model,
        instructions,
        messages,
        tools,
        max_tokens,
    }: &Request,
) -> Value {
    let tools = tools.iter().map(|tool| {
        json!({ "type": "function", "function": { "name": tool.name, "description": tool.description, "parameters": tool.schema() } })
    });
    let messages = [
        &[json!({ "role": "system", "content": instructions })],
        *messages,
    ]
    .concat();
    json!({
        // The client renames it for a server that wants `max_completion_tokens`. Gemini rejects a request with both.
        "max_tokens": max_tokens,
        "stream_options": model.stream.then(|| json!({ "include_usage": true })),
        "reasoning_effort": model.effort,
        "tools": Value::from_iter(tools),
        "messages": messages,
    })
}

pub fn assembled(events: &[Value]) -> Option<Value> {
    let choices = || events.iter().map(|event| &event["choices"][0]);
    let finish_reason = choices()
        .map(|choice| &choice["finish_reason"])
        .rfind(|reason| reason.is_string())?;
    let mut message = json!({});
    let mut calls = Vec::new();
    let mut details = Vec::new();
    for delta in choices().map(|choice| &choice["delta"]) {
        for field in ["content", "refusal", EXTRA].into_iter().chain(THINKING) {
            extend(&mut message[field], &delta[field]);
        }
        details.extend(items(&delta["reasoning_details"]));
        items(&delta["tool_calls"]).for_each(|fragment| add_fragment(&mut calls, fragment));
    }
    message["tool_calls"] = calls.into();
    message["reasoning_details"] = json!((!details.is_empty()).then_some(details));
    let usage = events
        .iter()
        .map(|event| &event["usage"])
        .rfind(|usage| usage.is_object());
    Some(
        json!({ "choices": [{ "message": message, "finish_reason": finish_reason }], "usage": usage }),
    )
}

fn add_fragment(calls: &mut Vec<Value>, fragment: &Value) {
    let (index, id, name) = (
        &fragment["index"],
        &fragment["id"],
        &fragment["function"]["name"],
    );
    // Gemini gives calls no index, or all the same one. Then a name under another id begins a call.
    let is_continued = |call: &Value| match (string(name).is_empty(), string(id).is_empty()) {
        (true, _) => true,
        (false, true) => !index.is_null(),
        (false, false) => call["id"] == *id || call["id"].is_null(),
    };
    let last = calls
        .iter()
        .rposition(|call| index.is_null() || call["index"] == *index);
    let place = last
        .filter(|place| is_continued(&calls[*place]))
        .unwrap_or_else(|| {
            calls.push(json!({ "index": index }));
            calls.len() - 1
        });
    let call = &mut calls[place];
    if !string(id).is_empty() {
        call["id"] = id.clone();
    }
    if !string(name).is_empty() {
        call["function"]["name"] = name.clone();
    }
    extend(
        &mut call["function"]["arguments"],
        &fragment["function"]["arguments"],
    );
    extend(&mut call[EXTRA], &fragment[EXTRA]);
}

pub fn reply(body: &Value) -> Option<Reply> {
    let choice = &body["choices"][0];
    let said = choice
        .get("message")
        .filter(|message| message.is_object())?;
    let text = match &said["content"] {
        Value::Array(parts) => parts.iter().map(|part| string(&part["text"])).collect(),
        content => string(content),
    };
    let calls = Vec::from_iter(
        items(&said["tool_calls"])
            .enumerate()
            .map(|(place, call)| ToolCall::of_openai(&call["id"], place, &call["function"])),
    );
    let mut message = json!({ "role": "assistant", "content": if text.trim().is_empty() && calls.is_empty() { SILENCE } else { &text } });
    copy_field(EXTRA, said, &mut message);
    if !calls.is_empty() {
        let written = |(call, original): (&ToolCall, &Value)| {
            let function = json!({ "name": call.name, "arguments": call.arguments() });
            let mut written = json!({ "id": call.id, "type": "function", "function": function });
            copy_field(EXTRA, original, &mut written);
            written
        };
        message["tool_calls"] = calls
            .iter()
            .zip(items(&said["tool_calls"]))
            .map(written)
            .collect();
        THINKING
            .into_iter()
            .chain(["reasoning_details"])
            .for_each(|field| copy_field(field, said, &mut message));
    }
    // Gemini adds its category, as in `content_filter: RECITATION`.
    let finish_reason = string(&choice["finish_reason"]);
    let refusal = match string(&said["refusal"]) {
        refusal if !refusal.is_empty() => Some(format!("refusal: {refusal}")),
        _ if finish_reason.starts_with("content_filter") || finish_reason == "refusal" => {
            Some(finish_reason.clone())
        }
        _ => None,
    };
    Some(Reply {
        text,
        calls,
        truncated: finish_reason == "length",
        refusal,
        usage: openai_usage(&body["usage"], COUNTS),
        separate_reasoning: separate_reasoning(&body["usage"], COUNTS),
        messages: vec![message],
    })
}

fn copy_field(field: &str, from: &Value, to: &mut Value) {
    if !from[field].is_null() {
        to[field] = from[field].clone();
    }
}
