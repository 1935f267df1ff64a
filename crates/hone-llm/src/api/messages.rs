//! Anthropic's Messages API.

use std::collections::BTreeMap;

use hone_core::text;
use reqwest::{RequestBuilder, Url};
use serde_json::{Map, Value, json};

use super::format::{
    FieldChange, NO_REPLY, Server, WireFormat, WireRequest, append, base_path, string, text_bytes,
    with_path,
};
use crate::conversation::{Reply, Tool, ToolCall, ToolResult};
use crate::usage::{Usage, token_count};

const DEFAULT_VERSION: &str = "2023-06-01";

pub struct Messages;

impl WireFormat for Messages {
    /// OpenAI's base URL ends in `/v1` and Anthropic's does not. People mix them up.
    fn endpoint(&self, base_url: &Url) -> Url {
        let path = base_path(base_url).trim_end_matches("/v1");
        with_path(base_url, &format!("{path}/v1/messages"))
    }

    fn authorize(&self, request: RequestBuilder, server: &Server) -> RequestBuilder {
        let version = server.api_version.unwrap_or(DEFAULT_VERSION);
        let request = request.header("anthropic-version", version);
        match server.key {
            None => request,
            Some(key) if key.is_bearer_token() => request.bearer_auth(&key.secret),
            Some(key) => request.header("x-api-key", &key.secret),
        }
    }

    fn body(&self, request: &WireRequest) -> Value {
        let question = request.question;
        // The cache mark on the system prompt serves every conversation that shares it. The mark on
        // the whole request serves this conversation's later turns.
        let cached = json!({ "type": "ephemeral" });
        json!({
            "max_tokens": request.max_output,
            "tools": question.tools.iter().map(describe_tool).collect::<Value>(),
            "system": [{ "type": "text", "text": question.instructions, "cache_control": cached }],
            "cache_control": cached,
            "thinking": request.effort.map(|_| json!({ "type": "adaptive" })),
            "output_config": request.effort.map(|effort| json!({ "effort": effort })),
            "messages": question.messages,
            "model": request.model,
            "stream": request.stream,
        })
    }

    fn tool_results(&self, results: Vec<ToolResult>) -> Vec<Value> {
        let blocks = results.into_iter().map(|result| {
            json!({
                "type": "tool_result",
                "tool_use_id": result.id,
                "is_error": result.outcome.is_err(),
                "content": result.outcome.unwrap_or_else(|text| text),
            })
        });
        vec![json!({ "role": "user", "content": blocks.collect::<Value>() })]
    }

    fn ends_stream(&self, event: &Value) -> bool {
        event["type"] == "message_stop"
    }

    fn assemble(&self, events: &[Value]) -> Option<Value> {
        if !self.ends_stream(events.last()?) {
            return None;
        }
        let stop = events
            .iter()
            .rfind(|event| event["type"] == "message_delta")
            .map_or(&Value::Null, |event| &event["delta"]);
        Some(json!({
            "content": assemble_blocks(events),
            "stop_reason": stop["stop_reason"],
            "stop_details": stop["stop_details"],
            "usage": assemble_usage(events),
        }))
    }

    fn reply(&self, body: &Value) -> Option<Reply> {
        let mut blocks = Vec::new();
        let mut text = String::new();
        let mut calls = Vec::new();
        for block in body["content"]
            .as_array()?
            .iter()
            .filter(|block| block.is_object())
        {
            let mut block = block.clone();
            match string(&block["type"]) {
                "text" if string(&block["text"]).trim().is_empty() => continue,
                "text" => text.push_str(string(&block["text"])),
                "tool_use" => {
                    calls.push(ToolCall {
                        id: string(&block["id"]).to_owned(),
                        name: string(&block["name"]).to_owned(),
                        input: block["input"].clone(),
                    });
                    if !block["input"].is_object() {
                        block["input"] = json!({});
                    }
                }
                _ => {}
            }
            blocks.push(block);
        }
        // Thinking that was cut off has no signature, and the server would refuse it.
        let content = if text.is_empty() && calls.is_empty() {
            json!(NO_REPLY)
        } else {
            json!(blocks)
        };
        Some(Reply {
            text,
            calls,
            truncated: matches!(
                string(&body["stop_reason"]),
                "max_tokens" | "model_context_window_exceeded"
            ),
            refusal: refusal(body),
            usage: anthropic_usage(&body["usage"]),
            separate_reasoning: 0,
            messages: vec![json!({ "role": "assistant", "content": content })],
        })
    }

    fn usage(&self, body: &Value) -> Option<Usage> {
        anthropic_usage(&body["usage"]).or_else(|| anthropic_usage(&body["message"]["usage"]))
    }

    fn output_bytes(&self, event: &Value) -> Option<u64> {
        let bytes = text_bytes(&event["delta"]);
        (bytes > 0 || event["content_block"].is_object()).then_some(bytes)
    }

    fn fallbacks(&self) -> &'static [FieldChange] {
        &[FieldChange::Omit("cache_control")]
    }
}

/// Reads a `usage` object as Anthropic's API, and Claude Code, write it.
pub fn anthropic_usage(usage: &Value) -> Option<Usage> {
    usage["output_tokens"].is_u64().then(|| Usage {
        fresh_input: token_count(&usage["input_tokens"]),
        cache_writes: token_count(&usage["cache_creation_input_tokens"]),
        cache_reads: token_count(&usage["cache_read_input_tokens"]),
        output: token_count(&usage["output_tokens"]),
    })
}

fn describe_tool(tool: &Tool) -> Value {
    json!({ "name": tool.name, "description": tool.description, "input_schema": tool.schema() })
}

fn assemble_blocks(events: &[Value]) -> Value {
    let mut blocks = BTreeMap::new();
    for event in events {
        let index = event["index"].as_u64();
        if event["type"] == "content_block_start" && event["content_block"].is_object() {
            blocks.insert(index, event["content_block"].clone());
        } else if event["type"] == "content_block_delta"
            && let Some(block) = blocks.get_mut(&index)
        {
            for field in ["text", "thinking", "signature", "partial_json"] {
                let fragment = &event["delta"][field];
                if fragment.is_string() {
                    append(&mut block[field], fragment);
                }
            }
        }
    }
    for block in blocks.values_mut().filter_map(Value::as_object_mut) {
        if let Some(Value::String(input)) = block.remove("partial_json")
            && !input.is_empty()
        {
            block.insert(
                "input".into(),
                serde_json::from_str(&input).unwrap_or_default(),
            );
        }
    }
    blocks.into_values().collect()
}

/// Takes the highest of each count, because some gateways repeat as zero what they gave before.
fn assemble_usage(events: &[Value]) -> Map<String, Value> {
    let reports = events
        .iter()
        .flat_map(|event| [&event["message"]["usage"], &event["usage"]])
        .filter_map(Value::as_object);
    let mut usage = Map::new();
    for (name, count) in reports.flatten() {
        if count.as_u64() > usage.get(name).and_then(Value::as_u64) {
            usage.insert(name.clone(), count.clone());
        }
    }
    usage
}

fn refusal(body: &Value) -> Option<String> {
    if body["stop_reason"] != "refusal" {
        return None;
    }
    let details = &body["stop_details"];
    let parts = [
        &body["stop_reason"],
        &details["category"],
        &details["explanation"],
    ];
    Some(text::join(
        parts.into_iter().filter_map(Value::as_str),
        ": ",
    ))
}
