//! OpenAI's Responses API, which keeps a model's reasoning from one turn to the next. Nothing is
//! stored on the server.

use reqwest::{RequestBuilder, Url};
use serde_json::{Value, json};

use super::format::{
    FieldChange, NO_REPLY, Server, WireFormat, WireRequest, items, string, text_bytes, with_path,
};
use super::openai::{self, UsageFields};
use crate::conversation::{Reply, Tool, ToolResult};
use crate::usage::Usage;

const USAGE: UsageFields = UsageFields {
    input: "input_tokens",
    output: "output_tokens",
};

pub struct Responses;

impl WireFormat for Responses {
    fn endpoint(&self, base_url: &Url) -> Url {
        let path = openai::versioned_path(base_url);
        with_path(base_url, &format!("{path}/responses"))
    }

    fn authorize(&self, request: RequestBuilder, server: &Server) -> RequestBuilder {
        openai::authorize(request, server)
    }

    fn body(&self, request: &WireRequest) -> Value {
        let question = request.question;
        json!({
            "max_output_tokens": request.max_output,
            "store": false,
            "include": ["reasoning.encrypted_content"],
            "reasoning": request.effort.map(|effort| json!({ "effort": effort })),
            "tools": question.tools.iter().map(describe_tool).collect::<Value>(),
            "instructions": question.instructions,
            "input": question.messages,
            "model": request.model,
            "stream": request.stream,
        })
    }

    fn tool_results(&self, results: Vec<ToolResult>) -> Vec<Value> {
        let item = |result: ToolResult| {
            let output = openai::result_text(result.outcome);
            json!({ "type": "function_call_output", "call_id": result.id, "output": output })
        };
        results.into_iter().map(item).collect()
    }

    fn ends_stream(&self, event: &Value) -> bool {
        matches!(
            string(&event["type"]),
            "response.completed" | "response.incomplete"
        ) && event["response"].is_object()
    }

    fn assemble(&self, events: &[Value]) -> Option<Value> {
        let last = events.last().filter(|last| self.ends_stream(last))?;
        let mut response = last["response"].clone();
        if items(&response["output"]).next().is_none() {
            response["output"] = events
                .iter()
                .filter(|event| event["type"] == "response.output_item.done")
                .map(|event| event["item"].clone())
                .collect();
        }
        Some(response)
    }

    fn reply(&self, body: &Value) -> Option<Reply> {
        if body["status"] == "failed" {
            return None;
        }
        let mut text = String::new();
        let mut calls = Vec::new();
        let mut messages = Vec::new();
        for (index, item) in body["output"].as_array()?.iter().enumerate() {
            let mut item = item.clone();
            match string(&item["type"]) {
                "message" => text.extend(items(&item["content"]).map(|part| string(&part["text"]))),
                "function_call" => {
                    let call = openai::tool_call(&item["call_id"], index, &item);
                    item["call_id"] = json!(call.id);
                    item["arguments"] = json!(openai::arguments(&call));
                    calls.push(call);
                }
                // Given reasoning without its content, the server would look for a stored copy.
                "reasoning" if item["encrypted_content"].is_string() => {}
                _ => continue,
            }
            messages.push(item);
        }
        // The server would refuse reasoning with nothing after it.
        while messages
            .last()
            .is_some_and(|item| item["type"] == "reasoning")
        {
            messages.pop();
        }
        if messages.is_empty() {
            messages.push(json!({ "role": "assistant", "content": NO_REPLY }));
        }
        let refusal = refusal(body);
        Some(Reply {
            text,
            calls,
            truncated: body["status"] == "incomplete" && refusal.is_none(),
            refusal,
            usage: USAGE.read(&body["usage"]),
            separate_reasoning: USAGE.separate_reasoning(&body["usage"]),
            messages,
        })
    }

    fn usage(&self, body: &Value) -> Option<Usage> {
        USAGE
            .read(&body["usage"])
            .or_else(|| USAGE.read(&body["response"]["usage"]))
    }

    fn output_bytes(&self, event: &Value) -> Option<u64> {
        let bytes = text_bytes(&event["delta"]);
        (bytes > 0 || event["item"].is_object()).then_some(bytes)
    }

    fn fallbacks(&self) -> &'static [FieldChange] {
        &[FieldChange::Omit("include"), FieldChange::Omit("store")]
    }

    fn text_field(&self) -> &'static str {
        "output"
    }

    fn is_spoken_at(&self, base_url: &str) -> bool {
        openai::is_openai(base_url) || base_url.ends_with("/responses")
    }
}

fn describe_tool(tool: &Tool) -> Value {
    json!({
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.schema(),
        "strict": false,
    })
}

fn refusal(body: &Value) -> Option<String> {
    let mut parts = items(&body["output"]).flat_map(|item| items(&item["content"]));
    if let Some(part) = parts.find(|part| part["type"] == "refusal") {
        return Some(format!("refusal: {}", string(&part["refusal"])));
    }
    (body["incomplete_details"]["reason"] == "content_filter").then(|| "content_filter".into())
}
