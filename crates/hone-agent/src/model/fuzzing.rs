//! Nothing that a model or its server says makes a reader panic.

use hone_core::mutants;
use serde_json::Value;

use super::failure::Failure;
use super::{Api, prose};
use crate::Plan;

#[test]
fn prose_and_plans() {
    let sample = "<think>a</think>Be brief.\n## Directions\n1. Tile it (1.4x): why\n   more\n- \
                  Fuse (+20%)\n````cuda\nint a;\n````\n";
    mutants::each(sample, 3000, |input| {
        prose::fenced_file(prose::without_thinking(input));
        Plan::parse(&Plan::parse(input).to_string());
    });
}

#[test]
fn streams() {
    let sample = r#"{"type":"message_start","message":{"content":[],"usage":{"input_tokens":1}}}
{"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":"a","input":{}}}
{"type":"content_block_delta","index":0,"delta":{"type":"input_json_delta","partial_json":"{}"}}
{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"output_tokens":2}}
{"choices":[{"delta":{"content":"a","tool_calls":[{"index":0,"function":{"name":"b","arguments":"{}"}}]},"finish_reason":"stop"}]}
{"type":"response.completed","response":{"status":"completed","output":[{"type":"function_call","arguments":"{}"}]}}
{"type":"message_stop"}"#;
    /// Damage to the text seldom leaves JSON, so each value is also given another type in turn.
    fn retyped(value: &Value) -> Vec<Value> {
        let mut all = vec![
            Value::Null,
            4_000_000_000_u64.into(),
            "a".into(),
            vec![0].into(),
            serde_json::json!({}),
        ];
        let with = |pointer: &str, new| {
            let mut whole = value.clone();
            whole
                .pointer_mut(pointer)
                .map(|old| *old = new)
                .map(|()| whole)
        };
        let fields = value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, inner)| (format!("/{name}"), inner));
        let items = value
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
            .map(|(place, inner)| (format!("/{place}"), inner));
        fields.chain(items).for_each(|(pointer, inner)| {
            all.extend(
                retyped(inner)
                    .into_iter()
                    .filter_map(|new| with(&pointer, new)),
            )
        });
        all
    }
    let events = |text: &str| {
        Vec::from_iter(
            text.lines()
                .filter_map(|line| serde_json::from_str::<Value>(line).ok()),
        )
    };
    let read = |events: &[Value]| {
        for api in [Api::Messages, Api::Chat, Api::Responses] {
            (1..=events.len())
                .filter_map(|count| api.assembled(&events[..count], true))
                .chain(events.to_vec())
                .for_each(|body| {
                    drop((api.reply(&body), api.usage(&body), Failure::of(None, &body)))
                });
        }
    };
    mutants::each(sample, 500, |input| read(&events(input)));
    retyped(&events(sample).into())
        .iter()
        .filter_map(Value::as_array)
        .for_each(|events| read(events));
}
