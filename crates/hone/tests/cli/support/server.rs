//! A scripted model server on loopback. It speaks each API, and streams if it is asked to.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::runtime::Runtime;
use wiremock::matchers::{method, path};
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use super::{Output, Place};

pub const INPUT_TOKENS: u64 = 1000;
pub const OUTPUT_TOKENS: u64 = 3000;
pub const KEY: &str = "sk-planted-0123456789abcdef";
pub const APIS: [&str; 3] = ["messages", "chat", "responses"];

pub enum Line {
    Say(String),
    /// Tools' names and inputs.
    Call(Vec<(&'static str, Value)>),
    Raw(ResponseTemplate),
    /// The first half of its stream.
    Cut(Box<Line>),
    Late(Duration, Box<Line>),
}

impl Line {
    pub fn fenced(hypothesis: &str, source: &str) -> Self {
        Self::Say(format!("{hypothesis}\n\n```c\n{source}```\n"))
    }

    pub fn nothing() -> Self {
        Self::Say("I have no further idea.".into())
    }
}

pub struct Server {
    mock: MockServer,
    runtime: Runtime,
    api: &'static str,
}

impl Server {
    /// After the script's end, the model has nothing more to say.
    pub fn start(api: &'static str, script: Vec<Line>) -> Self {
        let mut script = VecDeque::from(script);
        Self::answering(api, move |_| script.pop_front().unwrap_or_else(Line::nothing))
    }

    pub fn answering(api: &'static str, answer: impl FnMut(&Value) -> Line + Send + 'static) -> Self {
        let (runtime, answer) =
            (tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap(), Mutex::new(answer));
        let respond = move |request: &Request| {
            let body: Value = request.body_json().unwrap();
            response(api, answer.lock().unwrap()(&body), body["stream"] == true, 1)
        };
        let mock = runtime.block_on(MockServer::builder().start());
        let endpoint = format!("/v1/{}", if api == "chat" { "chat/completions" } else { api });
        runtime.block_on(Mock::given(method("POST")).and(path(endpoint)).respond_with(respond).mount(&mock));
        Self { mock, runtime, api }
    }

    pub fn url(&self) -> String {
        self.mock.uri()
    }

    /// `hone run` on the task in `place`, with this server's model.
    pub fn command(&self, place: &Place, flags: &[&str]) -> std::process::Command {
        let agent = if self.api == "messages" { ["--agent", "anthropic"] } else { ["--api", self.api] };
        let mut command = place.command(
            &[&["run", ".", "--json", "--base-url", &self.url(), "--price", "1,10"], &agent[..], flags].concat(),
        );
        command.env("ANTHROPIC_API_KEY", KEY).env("OPENAI_API_KEY", KEY);
        command.env(if self.api == "messages" { "ANTHROPIC_BASE_URL" } else { "OPENAI_BASE_URL" }, self.url());
        command
    }

    pub fn run(&self, place: &Place, flags: &[&str]) -> Output {
        Output::of(&mut self.command(place, flags))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.runtime.block_on(self.mock.received_requests()).unwrap()
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.requests().iter().filter_map(|request| request.body_json().ok()).collect()
    }
}

/// A request's turns, the instructions aside.
pub fn turns(body: &Value) -> Vec<&Value> {
    let all = body.get("input").unwrap_or(&body["messages"]).as_array().unwrap();
    all.iter().filter(|turn| turn["role"] != "system").collect()
}

/// The text of a request's last turn, tool results included.
pub fn last_turn(body: &Value) -> String {
    let last = turns(body).pop().unwrap();
    last["content"].as_str().map_or_else(|| last.to_string(), str::to_owned)
}

fn response(api: &str, line: Line, streams: bool, part: usize) -> ResponseTemplate {
    let (text, calls) = match line {
        Line::Raw(response) => return response,
        Line::Cut(line) => return response(api, *line, streams, 2),
        Line::Late(delay, line) => return response(api, *line, streams, part).set_delay(delay),
        Line::Say(text) => (text, Vec::new()),
        Line::Call(calls) => (String::new(), calls),
    };
    let calls =
        Vec::from_iter(calls.into_iter().map(|(name, input)| (format!("call_{}", rand::random::<u32>()), name, input)));
    let (whole, events) = match api {
        "messages" => message(&text, &calls),
        "chat" => completion(&text, &calls),
        _ => responses(&text, &calls),
    };
    if !streams {
        return ResponseTemplate::new(200).set_body_json(whole);
    }
    let event = |event: &Value| match event["type"].as_str() {
        Some(kind) => format!("event: {kind}\ndata: {event}\n\n"),
        None => format!(": waiting\r\n\r\ndata: {event}\r\n\r\n"),
    };
    let stream = String::from_iter(events.iter().map(event).chain((api == "chat").then(|| "data: [DONE]\n\n".into())));
    ResponseTemplate::new(200).set_body_raw(&stream.as_bytes()[..stream.len() / part], "text/event-stream")
}

type Calls<'a> = [(String, &'a str, Value)];

fn fragments(text: &str) -> Vec<String> {
    Vec::from_iter(text.chars()).chunks(23).map(String::from_iter).collect()
}

fn message(text: &str, calls: &Calls) -> (Value, Vec<Value>) {
    let mut content = vec![json!({ "type": "thinking", "thinking": "hm", "signature": "signed" })];
    content.extend((!text.is_empty()).then(|| json!({ "type": "text", "text": text })));
    content.extend(
        calls.iter().map(|(id, name, input)| json!({ "type": "tool_use", "id": id, "name": name, "input": input })),
    );
    let stop_reason = if calls.is_empty() { "end_turn" } else { "tool_use" };
    let message = |content: &[Value], output| {
        json!({ "id": format!("msg_{}", rand::random::<u32>()), "type": "message", "role": "assistant", "model": "claude-sonnet-5", "content": content,
                "stop_reason": (output > 1).then_some(stop_reason), "usage": { "input_tokens": INPUT_TOKENS, "output_tokens": output } })
    };
    let mut events = vec![json!({ "type": "message_start", "message": message(&[], 1) }), json!({ "type": "ping" })];
    for (index, block) in content.iter().enumerate() {
        let (mut empty, mut deltas) = (block.clone(), Vec::new());
        for (field, whole) in block
            .as_object()
            .unwrap()
            .iter()
            .filter(|(field, _)| ["text", "thinking", "signature", "input"].contains(&field.as_str()))
        {
            let (kind, name, all) = match whole.as_str().filter(|_| field != "input") {
                Some(text) => (format!("{field}_delta"), field.as_str(), text.to_owned()),
                None => ("input_json_delta".into(), "partial_json", whole.to_string()),
            };
            empty[field] = if field == "input" { json!({}) } else { json!("") };
            deltas.extend(fragments(&all).into_iter().map(
                |part| json!({ "type": "content_block_delta", "index": index, "delta": { "type": kind, name: part } }),
            ));
        }
        events.push(json!({ "type": "content_block_start", "index": index, "content_block": empty }));
        events.extend(deltas.into_iter().chain([json!({ "type": "content_block_stop", "index": index })]));
    }
    events.push(json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": { "output_tokens": OUTPUT_TOKENS } }));
    events.push(json!({ "type": "message_stop" }));
    (message(&content, OUTPUT_TOKENS), events)
}

fn completion(text: &str, calls: &Calls) -> (Value, Vec<Value>) {
    let (finish_reason, usage) = (
        if calls.is_empty() { "stop" } else { "tool_calls" },
        json!({ "prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS }),
    );
    let mut deltas = vec![json!({ "role": "assistant", "content": null, "reasoning_content": "signed" })];
    deltas.extend(fragments(text).into_iter().map(|part| json!({ "content": part })));
    for (index, (id, name, input)) in calls.iter().enumerate() {
        deltas.push(json!({ "tool_calls": [{ "index": index, "id": id, "type": "function", "function": { "name": name, "arguments": "" } }] }));
        deltas.extend(
            fragments(&input.to_string())
                .into_iter()
                .map(|part| json!({ "tool_calls": [{ "index": index, "function": { "arguments": part } }] })),
        );
    }
    let last = [
        json!({ "choices": [{ "delta": {}, "finish_reason": finish_reason }] }),
        json!({ "choices": [], "usage": usage }),
    ];
    let calls = calls.iter().map(|(id, name, input)| json!({ "id": id, "type": "function", "function": { "name": name, "arguments": input.to_string() } }));
    let message = json!({ "role": "assistant", "content": text, "reasoning_content": "signed", "tool_calls": Value::from_iter(calls) });
    let events =
        deltas.into_iter().map(|delta| json!({ "choices": [{ "delta": delta, "finish_reason": null }] })).chain(last);
    (json!({ "choices": [{ "message": message, "finish_reason": finish_reason }], "usage": usage }), events.collect())
}

fn responses(text: &str, calls: &Calls) -> (Value, Vec<Value>) {
    let mut output = vec![json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "signed" })];
    output.extend((!text.is_empty()).then(|| json!({ "type": "message", "id": "msg_1", "role": "assistant", "content": [{ "type": "output_text", "text": text }] })));
    output.extend(calls.iter().map(|(id, name, input)| {
        // A tool of an MCP server's is in that server's namespace.
        let (namespace, name) = name.rsplit_once('.').map_or((None, *name), |(namespace, name)| (Some(namespace), name));
        json!({ "type": "function_call", "call_id": id, "namespace": namespace, "name": name, "arguments": input.to_string() })
    }));
    let usage = json!({ "input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS });
    let whole = json!({ "id": "resp_1", "status": "completed", "output": output, "usage": usage, "error": null });
    let mut events = vec![json!({ "type": "response.created", "response": { "id": "resp_1", "error": null } })];
    events.extend(output.iter().map(|item| json!({ "type": "response.output_item.done", "item": item })));
    events.push(json!({ "type": "response.completed", "response": whole }));
    (whole, events)
}
