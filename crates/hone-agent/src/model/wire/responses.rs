//! OpenAI's Responses, with nothing stored on the server.

use serde_json::{Value, json};

use super::{Reply, Request, SILENCE, ToolCall, items, openai_usage, separate_reasoning, string};

pub const COUNTS: [&str; 2] = ["input_tokens", "output_tokens"];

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
        json!({ "type": "function", "name": tool.name, "description": tool.description, "parameters": tool.schema(), "strict": false })
    });
    json!({
        "max_output_tokens": max_tokens,
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "reasoning": model.effort.as_ref().map(|effort| json!({ "effort": effort })),
        "tools": Value::from_iter(tools),
        "instructions": instructions,
        "input": messages,
    })
}

pub fn assembled(events: &[Value]) -> Option<Value> {
    let last = events.last().filter(|last| {
        last["type"] == "response.completed" || last["type"] == "response.incomplete"
    })?;
    let mut response = Value::Object(last["response"].as_object()?.clone());
    if items(&response["output"]).next().is_none() {
        let done = events
            .iter()
            .filter(|event| event["type"] == "response.output_item.done");
        response["output"] = done.map(|event| event["item"].clone()).collect();
    }
    Some(response)
}

pub fn reply(body: &Value) -> Option<Reply> {
    let output = body["output"]
        .as_array()
        .filter(|_| body["status"] != "failed")?;
    let (mut text, mut calls, mut messages) = (String::new(), Vec::new(), Vec::new());
    for (place, item) in output.iter().enumerate() {
        match item["type"].as_str() {
            Some("message") => {
                text.extend(items(&item["content"]).map(|part| string(&part["text"])))
            }
            Some("function_call") => calls.push(ToolCall::of_openai(&item["call_id"], place, item)),
            // Without its content, reasoning would be looked for on the server, where it is not
            // kept.
            Some("reasoning") if item["encrypted_content"].is_string() => {}
            _ => continue,
        }
        messages.push(item.clone());
        if let Some((call, item)) = calls
            .last()
            .zip(messages.last_mut())
            .filter(|_| item["type"] == "function_call")
        {
            (item["call_id"], item["arguments"]) = (json!(call.id), json!(call.arguments()));
        }
    }
    // Reasoning with nothing after it would be refused.
    while messages
        .pop_if(|item| item["type"] == "reasoning")
        .is_some()
    {}
    if messages.is_empty() {
        messages.push(json!({ "role": "assistant", "content": SILENCE }));
    }
    let refused = output
        .iter()
        .flat_map(|item| items(&item["content"]))
        .find(|part| part["type"] == "refusal");
    let refusal = match refused {
        Some(part) => Some(format!("refusal: {}", string(&part["refusal"]))),
        None if body["incomplete_details"]["reason"] == "content_filter" => {
            Some("content_filter".into())
        }
        None => None,
    };
    Some(Reply {
        text,
        calls,
        truncated: body["status"] == "incomplete" && refusal.is_none(),
        refusal,
        usage: openai_usage(&body["usage"], COUNTS),
        separate_reasoning: separate_reasoning(&body["usage"], COUNTS),
        messages,
    })
}
