//! Nothing that a server sends makes a wire format panic.

use hone_core::mutants;
use serde_json::{Value, json};

use crate::api::Api;
use crate::failure::ServerError;

/// Events of all the APIs, one after another.
const SAMPLE: &str = r#"
{"type":"message_start","message":{"content":[],"usage":{"input_tokens":1}}}
{"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":"a","input":{}}}
{"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"{}"}}
{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":2}}
{"choices":[{"delta":{"content":"a",
 "tool_calls":[{"index":0,"function":{"name":"b","arguments":"{}"}}]},"finish_reason":"stop"}]}
{"type":"response.completed",
 "response":{"status":"completed","output":[{"type":"function_call","arguments":"{}"}]}}
{"type":"message_stop"}"#;

/// The events that are still JSON. An indented line continues the one before it.
fn parse_events(text: &str) -> Vec<Value> {
    text.replace("\n ", "")
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

fn read_with_every_api(events: &[Value]) {
    for api in Api::ALL {
        let format = api.format();
        let assembled = (1..=events.len()).filter_map(|count| format.assemble(&events[..count]));
        for body in assembled.chain(events.iter().cloned()) {
            format.reply(&body);
            format.usage(&body);
            format.output_bytes(&body);
            ServerError::new(None, &body);
        }
    }
}

/// Copies of `value` in which one part, at any depth, has another type.
fn retyped(value: &Value) -> Vec<Value> {
    let pointers: Vec<String> = match value {
        Value::Object(fields) => fields.keys().map(|name| format!("/{name}")).collect(),
        Value::Array(items) => (0..items.len()).map(|index| format!("/{index}")).collect(),
        _ => Vec::new(),
    };
    let mut copies = vec![
        json!(null),
        json!(4_000_000_000_u64),
        json!("a"),
        json!([0]),
        json!({}),
    ];
    for pointer in pointers {
        for part in retyped(value.pointer(&pointer).unwrap()) {
            let mut copy = value.clone();
            *copy.pointer_mut(&pointer).unwrap() = part;
            copies.push(copy);
        }
    }
    copies
}

#[test]
fn damaged_streams_cause_no_panic() {
    mutants::each(SAMPLE, 500, |text| read_with_every_api(&parse_events(text)));
}

#[test]
fn values_of_the_wrong_type_cause_no_panic() {
    for events in retyped(&parse_events(SAMPLE).into()) {
        if let Value::Array(events) = events {
            read_with_every_api(&events);
        }
    }
}
