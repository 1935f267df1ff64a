//! How each API writes a reply, whole and as a stream, and an error. The test
//! `services::the_sdks_accept_both_sides` holds these to the types of the official SDKs.

use serde_json::{Value, json};

use super::server::{Fault, INPUT_TOKENS, OUTPUT_TOKENS};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stop {
    Done,
    Refusal,
    Limit,
}

pub type Calls<'a> = [(String, &'a str, Value)];

fn fragments(text: &str) -> Vec<String> {
    Vec::from_iter(text.chars())
        .chunks(23)
        .map(String::from_iter)
        .collect()
}

pub fn message(text: &str, calls: &Calls, stop: Stop) -> (Value, Vec<Value>) {
    let mut content = vec![json!({ "type": "thinking", "thinking": "hm", "signature": "signed" })];
    content.extend((!text.is_empty()).then(|| json!({ "type": "text", "text": text })));
    content.extend(calls.iter().map(
        |(id, name, input)| json!({ "type": "tool_use", "id": id, "name": name, "input": input }),
    ));
    let stop_reason = match stop {
        Stop::Refusal => "refusal",
        Stop::Limit => "max_tokens",
        Stop::Done if calls.is_empty() => "end_turn",
        Stop::Done => "tool_use",
    };
    let message = |content: &[Value], output| {
        json!({ "id": format!("msg_{}", rand::random::<u32>()), "type": "message", "role": "assistant", "model": "claude-sonnet-5", "content": content,
                "stop_reason": (output > 1).then_some(stop_reason), "usage": { "input_tokens": INPUT_TOKENS, "output_tokens": output } })
    };
    let mut events = vec![
        json!({ "type": "message_start", "message": message(&[], 1) }),
        json!({ "type": "ping" }),
    ];
    for (index, block) in content.iter().enumerate() {
        let mut empty = block.clone();
        let mut deltas = Vec::new();
        for (field, whole) in block.as_object().unwrap().iter().filter(|(field, _)| {
            ["text", "thinking", "signature", "input"].contains(&field.as_str())
        }) {
            let (kind, name, all) = match whole.as_str().filter(|_| field != "input") {
                Some(text) => (format!("{field}_delta"), field.as_str(), text.to_owned()),
                None => ("input_json_delta".into(), "partial_json", whole.to_string()),
            };
            empty[field] = if field == "input" {
                json!({})
            } else {
                json!("")
            };
            deltas.extend(fragments(&all).into_iter().map(
                |part| json!({ "type": "content_block_delta", "index": index, "delta": { "type": kind, name: part } }),
            ));
        }
        events
            .push(json!({ "type": "content_block_start", "index": index, "content_block": empty }));
        events.extend(
            deltas
                .into_iter()
                .chain([json!({ "type": "content_block_stop", "index": index })]),
        );
    }
    events.push(json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": { "output_tokens": OUTPUT_TOKENS } }));
    events.push(json!({ "type": "message_stop" }));
    (message(&content, OUTPUT_TOKENS), events)
}

pub fn completion(text: &str, calls: &Calls, stop: Stop) -> (Value, Vec<Value>) {
    let finish_reason = match stop {
        Stop::Refusal => "content_filter",
        Stop::Limit => "length",
        Stop::Done if calls.is_empty() => "stop",
        Stop::Done => "tool_calls",
    };
    let usage = json!({ "prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS });
    let body = |object: &str, choices: Value, usage: &Value| json!({ "id": "chat_1", "object": object, "created": 1, "model": "scripted", "choices": choices, "usage": usage });
    let chunk = |delta: Value, finish_reason: Option<&str>| {
        body(
            "chat.completion.chunk",
            json!([{ "index": 0, "delta": delta, "finish_reason": finish_reason }]),
            &Value::Null,
        )
    };
    let mut deltas = vec![
        json!({ "role": "assistant", "content": null }),
        json!({ "reasoning_content": "signed" }),
    ];
    deltas.extend(
        fragments(text)
            .into_iter()
            .map(|part| json!({ "content": part })),
    );
    for (index, (id, name, input)) in calls.iter().enumerate() {
        deltas.push(json!({ "tool_calls": [{ "index": index, "id": id, "type": "function", "function": { "name": name, "arguments": "" } }] }));
        deltas.extend(fragments(&input.to_string()).into_iter().map(
            |part| json!({ "tool_calls": [{ "index": index, "function": { "arguments": part } }] }),
        ));
    }
    let last = [
        chunk(json!({}), Some(finish_reason)),
        body("chat.completion.chunk", json!([]), &usage),
    ];
    let calls = calls.iter().map(|(id, name, input)| json!({ "id": id, "type": "function", "function": { "name": name, "arguments": input.to_string() } }));
    let message = json!({ "role": "assistant", "content": text, "reasoning_content": "signed", "tool_calls": Value::from_iter(calls) });
    let events = deltas
        .into_iter()
        .map(|delta| chunk(delta, None))
        .chain(last)
        .collect();
    let choices = json!([{ "index": 0, "message": message, "finish_reason": finish_reason }]);
    (body("chat.completion", choices, &usage), events)
}

pub fn response(text: &str, calls: &Calls, stop: Stop) -> (Value, Vec<Value>) {
    let mut output = vec![
        json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "signed" }),
    ];
    if !text.is_empty() {
        let part = json!({ "type": "output_text", "text": text, "annotations": [] });
        output.push(
            json!({ "type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [part] }),
        );
    }
    output.extend(calls.iter().map(|(id, name, input)| {
        let mut call = json!({ "type": "function_call", "call_id": id, "name": name, "arguments": input.to_string() });
        // A tool of an MCP server's is in that server's namespace.
        if let Some((namespace, name)) = name.rsplit_once('.') {
            call["namespace"] = json!(namespace);
            call["name"] = json!(name);
        }
        call
    }));
    let status = if stop == Stop::Done {
        "completed"
    } else {
        "incomplete"
    };
    let mut whole = empty_response(status);
    whole["output"] = json!(output);
    whole["usage"] = json!({
        "input_tokens": INPUT_TOKENS,
        "input_tokens_details": { "cached_tokens": 0, "cache_write_tokens": 0 },
        "output_tokens": OUTPUT_TOKENS,
        "output_tokens_details": { "reasoning_tokens": 1 },
        "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    });
    whole["incomplete_details"] = match stop {
        Stop::Done => Value::Null,
        Stop::Refusal => json!({ "reason": "content_filter" }),
        Stop::Limit => json!({ "reason": "max_output_tokens" }),
    };
    let mut events =
        vec![json!({ "type": "response.created", "response": empty_response("in_progress") })];
    for (index, item) in output.iter().enumerate() {
        events.push(
            json!({ "type": "response.output_item.done", "output_index": index, "item": item }),
        );
    }
    events.push(json!({ "type": format!("response.{status}"), "response": whole }));
    for (number, event) in events.iter_mut().enumerate() {
        event["sequence_number"] = json!(number);
    }
    (whole, events)
}

fn empty_response(status: &str) -> Value {
    json!({
        "id": "resp_1", "object": "response", "created_at": 1, "model": "scripted", "status": status, "error": null,
        "output": [], "parallel_tool_calls": true, "tool_choice": "auto", "tools": [],
    })
}

/// Its status and body.
pub fn error(api: &str, fault: Fault) -> (u16, Value) {
    const INVALID: &str = "invalid_request_error";
    if api == "messages" {
        let (status, kind, message) = match fault {
            Fault::Overload => (529, "overloaded_error", "Overloaded"),
            Fault::NoCredit => (
                400,
                INVALID,
                "Your credit balance is too low to access the Anthropic API.",
            ),
            Fault::TooLong => (
                400,
                INVALID,
                "prompt is too long: 9000 tokens > 8000 maximum",
            ),
        };
        return (
            status,
            json!({ "type": "error", "error": { "type": kind, "message": message } }),
        );
    }
    let (status, kind, code) = match fault {
        Fault::Overload => (503, "server_error", "server_error"),
        Fault::NoCredit => (429, "insufficient_quota", "insufficient_quota"),
        Fault::TooLong => (400, INVALID, "context_length_exceeded"),
    };
    (
        status,
        json!({ "error": { "type": kind, "code": code, "param": null, "message": "No." } }),
    )
}

pub fn error_event(api: &str, fault: Fault) -> Value {
    let (_, body) = error(api, fault);
    let code = &body["error"]["code"];
    let message = &body["error"]["message"];
    match (api, fault) {
        ("responses", Fault::Overload) => {
            let mut response = empty_response("failed");
            response["error"] = json!({ "code": code, "message": message });
            json!({ "type": "response.failed", "sequence_number": 1, "response": response })
        }
        ("responses", _) => {
            json!({ "type": "error", "sequence_number": 1, "code": code, "message": message })
        }
        _ => body,
    }
}
