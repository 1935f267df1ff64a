//! A scripted model server on loopback. It speaks each API, and streams if it is asked to.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::runtime::Runtime;
use wiremock::matchers::{method, path};
use wiremock::{Mock, MockServer, Request, ResponseTemplate};

use super::wire::{self, Stop};
use super::{Output, Place};

pub const INPUT_TOKENS: u64 = 1000;
pub const OUTPUT_TOKENS: u64 = 3000;
pub const KEY: &str = "sk-planted-0123456789abcdef";
pub const APIS: [&str; 3] = ["messages", "chat", "responses"];

pub enum Line {
    Say(String),
    /// Tools' names and inputs.
    Call(Vec<(&'static str, Value)>),
    Refuse,
    /// It thinks until the limit on tokens.
    Overthink,
    /// With an HTTP status.
    Fail(Fault),
    /// In a stream that has begun with 200, before any output.
    FailInStream(Fault),
    Raw(ResponseTemplate),
    /// The first half of its stream.
    Cut(Box<Line>),
    Late(Duration, Box<Line>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Overload,
    NoCredit,
    TooLong,
}

impl Line {
    pub fn fenced(hypothesis: &str, source: &str) -> Self {
        Self::Say(format!("{hypothesis}\n\n```c\n{source}```\n"))
    }

    pub fn nothing() -> Self {
        Self::Say("I have no further idea.".into())
    }

    /// An error that asks for another try at once.
    pub fn retry_soon(status: u16) -> Self {
        Self::Raw(ResponseTemplate::new(status).insert_header("retry-after-ms", "1"))
    }
}

pub struct Server {
    mock: MockServer,
    runtime: Runtime,
    api: &'static str,
    replies: Arc<Mutex<Vec<Value>>>,
}

impl Server {
    /// After the script's end, the model has nothing more to say.
    pub fn start(api: &'static str, script: Vec<Line>) -> Self {
        let mut script = VecDeque::from(script);
        Self::answering(api, move |_| {
            script.pop_front().unwrap_or_else(Line::nothing)
        })
    }

    pub fn answering(
        api: &'static str,
        answer: impl FnMut(&Value) -> Line + Send + 'static,
    ) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        let answer = Mutex::new(answer);
        let replies = Arc::new(Mutex::new(Vec::new()));
        let record = Arc::clone(&replies);
        let respond = move |request: &Request| {
            let body: Value = request.body_json().unwrap();
            response(
                api,
                answer.lock().unwrap()(&body),
                body["stream"] == true,
                1,
                &mut record.lock().unwrap(),
            )
        };
        let mock = runtime.block_on(MockServer::builder().start());
        let endpoint = format!(
            "/v1/{}",
            if api == "chat" {
                "chat/completions"
            } else {
                api
            }
        );
        runtime.block_on(
            Mock::given(method("POST"))
                .and(path(endpoint))
                .respond_with(respond)
                .mount(&mock),
        );
        Self {
            mock,
            runtime,
            api,
            replies,
        }
    }

    pub fn url(&self) -> String {
        self.mock.uri()
    }

    /// `hone run` on the task in `place`, with this server's model.
    pub fn command(&self, place: &Place, flags: &[&str]) -> std::process::Command {
        let agent = if self.api == "messages" {
            ["--agent", "anthropic"]
        } else {
            ["--api", self.api]
        };
        let name = if self.api == "messages" {
            "claude-opus-5-5"
        } else {
            "gpt-6.2-sol"
        };
        let model = if flags.contains(&"--model") {
            &[][..]
        } else {
            &["--model", name]
        };
        // A script has a line for each call, so by default none follows a correct kernel.
        let misses = if flags.contains(&"--round-misses") {
            &[][..]
        } else {
            &["--round-misses", "0"]
        };
        let mut command = place.command(
            &[
                &[
                    "run",
                    ".",
                    "--json",
                    "--base-url",
                    &self.url(),
                    "--price",
                    "1,10",
                ],
                &agent[..],
                model,
                misses,
                flags,
            ]
            .concat(),
        );
        command
            .env("ANTHROPIC_API_KEY", KEY)
            .env("OPENAI_API_KEY", KEY);
        command.env(
            if self.api == "messages" {
                "ANTHROPIC_BASE_URL"
            } else {
                "OPENAI_BASE_URL"
            },
            self.url(),
        );
        command
    }

    pub fn run(&self, place: &Place, flags: &[&str]) -> Output {
        Output::of(&mut self.command(place, flags))
    }

    pub fn requests(&self) -> Vec<Request> {
        self.runtime
            .block_on(self.mock.received_requests())
            .unwrap()
    }

    /// What it has answered, but for raw lines: each a `body`, an `error` or the `events` of a
    /// stream.
    pub fn replies(&self) -> Vec<Value> {
        self.replies.lock().unwrap().clone()
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.requests()
            .iter()
            .filter_map(|request| request.body_json().ok())
            .collect()
    }
}

/// A request's turns, the instructions aside.
pub fn turns(body: &Value) -> Vec<&Value> {
    let all = body
        .get("input")
        .unwrap_or(&body["messages"])
        .as_array()
        .unwrap();
    all.iter().filter(|turn| turn["role"] != "system").collect()
}

/// The text of a request's last turn, tool results included.
pub fn last_turn(body: &Value) -> String {
    let last = turns(body).pop().unwrap();
    last["content"]
        .as_str()
        .map_or_else(|| last.to_string(), str::to_owned)
}

fn response(
    api: &str,
    line: Line,
    streams: bool,
    part: usize,
    record: &mut Vec<Value>,
) -> ResponseTemplate {
    let reply = |text: &str, calls: &wire::Calls, stop| match api {
        "messages" => wire::message(text, calls, stop),
        "chat" => wire::completion(text, calls, stop),
        _ => wire::response(text, calls, stop),
    };
    let (whole, events) = match line {
        Line::Raw(response) => return response,
        Line::Cut(line) => return response(api, *line, streams, 2, record),
        Line::Late(delay, line) => {
            return response(api, *line, streams, part, record).set_delay(delay);
        }
        Line::Fail(fault) => {
            let (status, body) = wire::error(api, fault);
            record.push(json!({ "error": body }));
            return ResponseTemplate::new(status).set_body_json(body);
        }
        Line::FailInStream(fault) => {
            let opening = reply("", &[], Stop::Done).1.remove(0);
            (Value::Null, vec![opening, wire::error_event(api, fault)])
        }
        Line::Say(text) => reply(&text, &[], Stop::Done),
        Line::Refuse => reply("", &[], Stop::Refusal),
        Line::Overthink => reply("", &[], Stop::Limit),
        Line::Call(calls) => {
            let with_id = |(name, input)| (format!("call_{}", rand::random::<u32>()), name, input);
            reply(
                "",
                &Vec::from_iter(calls.into_iter().map(with_id)),
                Stop::Done,
            )
        }
    };
    if !streams {
        record.push(json!({ "body": whole }));
        return ResponseTemplate::new(200).set_body_json(whole);
    }
    record.push(json!({ "events": events }));
    let event = |event: &Value| match event["type"].as_str() {
        Some(kind) => format!("event: {kind}\ndata: {event}\n\n"),
        None => format!(": waiting\r\n\r\ndata: {event}\r\n\r\n"),
    };
    let stream = String::from_iter(
        events
            .iter()
            .map(event)
            .chain((api == "chat").then(|| "data: [DONE]\n\n".into())),
    );
    ResponseTemplate::new(200).set_body_raw(
        &stream.as_bytes()[..stream.len() / part],
        "text/event-stream",
    )
}
