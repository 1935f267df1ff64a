//! Anthropic's Messages.

use std::collections::BTreeMap;

use hone_core::text;
use serde_json::{Value, json};

use super::{Reply, Request, SILENCE, ToolCall, extend, string, tokens};
use crate::model::Usage;

pub fn body(
    Request {
        model,
        instructions,
        messages,
        tools,
        max_tokens,
    }: &Request,
) -> Value {
    let tools = tools
        .iter()
        .map(|tool| json!({ "name": tool.name, "description": tool.description, "input_schema": tool.schema() }));
    // The first mark serves every round of the run; the second, this round's later turns.
    json!({
        "max_tokens": max_tokens,
        "tools": Value::from_iter(tools),
        "system": [{ "type": "text", "text": instructions, "cache_control": { "type": "ephemeral" } }],
        "cache_control": { "type": "ephemeral" },
        "thinking": model.effort.as_ref().map(|_| json!({ "type": "adaptive" })),
        "output_config": model.effort.as_ref().map(|effort| json!({ "effort": effort })),
        "messages": messages,
    })
}

pub fn assembled(events: &[Value]) -> Option<Value> {
    events
        .last()
        .filter(|last| last["type"] == "message_stop")?;
    let (mut blocks, mut usage, mut stop) = (BTreeMap::new(), serde_json::Map::new(), &Value::Null);
    for event in events {
        let (index, delta) = (event["index"].as_u64(), &event["delta"]);
        let counts = [&event["message"]["usage"], &event["usage"]]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten();
        // Counts only grow. Some gateways repeat as zero what they have given before.
        for (name, count) in counts {
            if count.as_u64() > usage.get(name).and_then(Value::as_u64) {
                usage.insert(name.clone(), count.clone());
            }
        }
        match (event["type"].as_str(), blocks.get_mut(&index)) {
            (Some("content_block_start"), _) => blocks.extend(
                event["content_block"]
                    .is_object()
                    .then(|| (index, event["content_block"].clone())),
            ),
            (Some("content_block_delta"), Some(block)) => {
                for field in ["text", "thinking", "signature", "partial_json"]
                    .into_iter()
                    .filter(|field| delta[field].is_string())
                {
                    extend(&mut block[field], &delta[field]);
                }
            }
            (Some("message_delta"), _) => stop = delta,
            _ => {}
        }
    }
    for block in blocks.values_mut() {
        let input = block
            .as_object_mut()
            .and_then(|block| block.remove("partial_json"))
            .map(|input| string(&input));
        if let Some(input) = input.filter(|input| !input.is_empty()) {
            block["input"] = serde_json::from_str(&input).unwrap_or_default();
        }
    }
    Some(
        json!({ "content": Value::from_iter(blocks.into_values()), "stop_reason": stop["stop_reason"], "stop_details": stop["stop_details"], "usage": usage }),
    )
}

pub fn usage(usage: &Value) -> Option<Usage> {
    usage["output_tokens"].is_u64().then(|| Usage {
        fresh_input: tokens(&usage["input_tokens"]),
        cache_writes: tokens(&usage["cache_creation_input_tokens"]),
        cache_reads: tokens(&usage["cache_read_input_tokens"]),
        output: tokens(&usage["output_tokens"]),
    })
}

fn refusal(body: &Value) -> Option<String> {
    let details = &body["stop_details"];
    let words = [
        &body["stop_reason"],
        &details["category"],
        &details["explanation"],
    ];
    (body["stop_reason"] == "refusal")
        .then(|| text::join(words.into_iter().filter_map(Value::as_str), ": "))
}

pub fn reply(body: &Value) -> Option<Reply> {
    let mut blocks = body["content"].as_array()?.clone();
    blocks.retain(|block| {
        block.is_object() && (block["type"] != "text" || !string(&block["text"]).trim().is_empty())
    });
    let mut calls = Vec::new();
    for block in blocks
        .iter_mut()
        .filter(|block| block["type"] == "tool_use")
    {
        calls.push(ToolCall {
            id: string(&block["id"]),
            name: string(&block["name"]),
            input: block["input"].clone(),
        });
        if !block["input"].is_object() {
            block["input"] = json!({});
        }
    }
    let text: String = blocks
        .iter()
        .filter(|block| block["type"] == "text")
        .map(|block| string(&block["text"]))
        .collect();
    // Thinking that was cut off has no signature, and would be refused.
    let content = if text.is_empty() && calls.is_empty() {
        json!(SILENCE)
    } else {
        json!(blocks)
    };
    Some(Reply {
        text,
        calls,
        truncated: ["max_tokens", "model_context_window_exceeded"]
            .iter()
            .any(|reason| body["stop_reason"] == *reason),
        refusal: refusal(body),
        usage: usage(&body["usage"]),
        separate_reasoning: 0,
        messages: vec![json!({ "role": "assistant", "content": content })],
    })
}
