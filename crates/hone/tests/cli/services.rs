//! What hosted model services do besides answering, and their wire formats. All against a scripted
//! server.

use std::process::Command;

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::kernels::{HONEST, slow_task, softplus};
use crate::support::server::{APIS, Fault, Line, Server, turns};
use crate::support::{CPU, Output, Place, assert_holds, column};

tests! {
    a_reply_cut_off_while_thinking_is_never_asked_for_at_the_same_limit,
    a_refusal_ends_the_run_and_is_not_replayed,
    errors_in_a_stream_are_told_apart,
    caps_that_failures_use_up_are_no_success,
    gemini_gets_one_limit_and_its_signatures_back,
    the_doctor_tries_a_model_when_asked,
    the_sdks_accept_both_sides: Sdks,
}

fn read() -> Line {
    Line::Call(vec![
        ("read_file", json!({ "path": "kernel.c" })),
        ("read_file", json!({ "path": "missing.c" })),
    ])
}

fn limits(server: &Server) -> Vec<u64> {
    let limit = |body: &Value| {
        body["max_tokens"]
            .as_u64()
            .or(body["max_output_tokens"].as_u64())
            .unwrap()
    };
    server.bodies().iter().map(limit).collect()
}

fn a_reply_cut_off_while_thinking_is_never_asked_for_at_the_same_limit() {
    for (api, flags, expected) in [
        ("messages", &[][..], &[64_000, 128_000][..]),
        ("chat", &["--model", "unlisted"], &[16_000, 64_000, 128_000]),
        ("responses", &["--max-tokens", "9000"], &[9000]),
    ] {
        let server = Server::answering(api, |_| Line::Overthink);
        let output = server.run(&slow_task(CPU), flags).exits(3);
        assert_holds(
            &output.stderr,
            &format!("cut off at {} tokens", expected.last().unwrap()),
        );
        assert_eq!(limits(&server), expected);
    }
    // Nor is one whose tool call is cut off asked for without end.
    let call = json!({ "id": "a", "function": { "name": "write_file", "arguments": "{\"pa" } });
    let cut =
        [json!({ "choices": [{ "delta": { "tool_calls": [call] }, "finish_reason": "length" }] })];
    let server = Server::answering("chat", move |_| stream(&cut));
    assert_holds(
        &server.run(&slow_task(CPU), &[]).exits(3).stderr,
        "cut off at 128000 tokens",
    );
    assert_eq!(limits(&server), [64_000, 128_000]);

    let server = Server::start(
        "messages",
        vec![
            Line::Overthink,
            read(),
            Line::fenced("Go.", &softplus(CPU, HONEST)),
        ],
    );
    assert_eq!(
        server
            .run(&slow_task(CPU), &["--rounds", "1"])
            .exits(0)
            .json()["attempts"],
        1
    );
    assert_eq!(limits(&server), [64_000, 128_000, 128_000]);
}

fn a_refusal_ends_the_run_and_is_not_replayed() {
    for (api, word) in APIS
        .into_iter()
        .zip(["refusal", "content_filter", "content_filter"])
    {
        let server = Server::start(api, vec![Line::Refuse]);
        let place = slow_task(CPU);
        let summary = server.run(&place, &["--rounds", "1"]).exits(3).json();
        assert_holds(
            summary["error"].as_str().unwrap(),
            &format!("would not answer ({word})"),
        );
        assert_eq!(server.requests().len(), 1);
        assert_eq!(summary["usd"], json!(0.031));
        assert_eq!(place.json(&["resume"])["stopped"], "rounds");
    }
}

fn errors_in_a_stream_are_told_apart() {
    for api in APIS {
        let script = [Fault::Overload, Fault::TooLong, Fault::NoCredit].map(Line::FailInStream);
        let server = Server::start(api, script.into());
        let place = slow_task(CPU);
        let output = server.run(&place, &[]).exits(3);
        for part in [
            "trying again in",
            "trying a shorter brief",
            "hint: add credit",
        ] {
            assert_holds(&output.stderr, part);
        }
        assert_eq!(
            column(&place.list(&["ledger", "transcript", "last"]), "usd"),
            [0.0; 3]
        );
    }
    // One that comes after some output is charged for what may have been written, and no more.
    let events = [
        json!({ "type": "message_start", "message": { "usage": { "input_tokens": 1000, "output_tokens": 1 } } }),
        json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": "a".repeat(500) } }),
        json!({ "type": "error", "error": { "type": "overloaded_error", "message": "Overloaded" } }),
    ];
    let server = Server::start(
        "messages",
        vec![stream(&events), Line::Fail(Fault::NoCredit)],
    );
    let summary = server.run(&slow_task(CPU), &[]).exits(3).json();
    assert!(
        (0.006..0.1).contains(&summary["usd"].as_f64().unwrap()),
        "{summary:#}"
    );
    assert_holds(summary["hint"].as_str().unwrap(), "add credit");
}

fn stream(events: &[Value]) -> Line {
    let text = String::from_iter(events.iter().map(|event| format!("data: {event}\n\n")));
    Line::Raw(ResponseTemplate::new(200).set_body_raw(text, "text/event-stream"))
}

fn caps_that_failures_use_up_are_no_success() {
    let cut = Server::answering("chat", |_| Line::Cut(Line::nothing().into()));
    let output = cut.run(&slow_task(CPU), &["--max-usd", "0.5"]).exits(3);
    assert_holds(
        &output.stderr,
        "ran out of budget with no attempt: the stream",
    );

    let short = Server::answering("chat", |body| {
        if turns(body).len() == 1 {
            read()
        } else {
            Line::Fail(Fault::TooLong)
        }
    });
    short
        .run(&slow_task(CPU), &["--rounds", "1"])
        .refuses("a longer context");

    let place = slow_task(CPU);
    let result = json!({ "type": "result", "subtype": "success", "is_error": true, "result": "Credit balance is too low" });
    let claude = place.script("claude", &format!("echo '{result}'"));
    let output = place
        .run(&[
            "run",
            ".",
            "--agent",
            "claude",
            "--command",
            claude.to_str().unwrap(),
        ])
        .exits(3);
    assert_holds(&output.stderr, "claude failed: Credit balance is too low");
}

fn gemini_gets_one_limit_and_its_signatures_back() {
    let signature = json!({ "google": { "thought_signature": "c2lnbmVk" } });
    let chunk = |call: Value| json!({ "choices": [{ "delta": { "tool_calls": [call] }, "finish_reason": "stop" }] });
    let function = json!({ "name": "read_file", "arguments": r#"{"path":"kernel.c"}"# });
    let events = [
        chunk(json!({ "index": 0, "id": "a", "function": function })),
        chunk(json!({ "extra_content": signature })),
        chunk(json!({ "index": 0, "id": "b", "function": function })),
    ];
    let server = Server::start("chat", vec![stream(&events)]);
    server
        .run(&slow_task(CPU), &["--model", "gemini", "--rounds", "1"])
        .exits(0);
    let body = &server.bodies()[1];
    let calls = turns(body)[1]["tool_calls"].as_array().unwrap();
    assert_eq!(column(calls, "extra_content"), [signature, Value::Null]);
    assert_eq!(column(calls, "function"), [function.clone(), function]);
    assert!(body.get("max_tokens").is_some() && body.get("max_completion_tokens").is_none());
}

fn the_doctor_tries_a_model_when_asked() {
    let ping = Line::Call(vec![("ping", json!({ "word": "hello" }))]);
    let server = Server::start(
        "chat",
        vec![ping, Line::nothing(), Line::Fail(Fault::NoCredit)],
    );
    let place = Place::new();
    place
        .run(&["doctor", "--try-model"])
        .refuses("no model is configured");
    place.write(
        ".config/hone/hone.toml",
        format!(
            "model = 'mine'\nbase-url = '{}'\nprice = [1, 10]",
            server.url()
        ),
    );
    place.json(&["doctor"]);
    assert!(server.requests().is_empty());

    let tried = &place.json(&["doctor", "--try-model"])["models"][0];
    assert_eq!(tried["ok"], true);
    assert_eq!(tried["cost"]["usd"], json!(0.031));
    assert!(server.requests()[0].body.len() < 1000);
    assert_holds(
        &place
            .run(&["doctor", "--try-model", "--model", "other"])
            .exits(3)
            .stderr,
        "other answered, but made no",
    );
    assert_holds(
        &place.run(&["doctor", "--try-model"]).exits(3).stderr,
        "hint: add credit",
    );
}

fn the_sdks_accept_both_sides() {
    let mut exchanges = Vec::new();
    for api in APIS {
        let streamed = [
            Line::FailInStream(Fault::Overload),
            Line::FailInStream(Fault::TooLong),
            Line::Refuse,
        ];
        let whole = [Line::Fail(Fault::Overload), Line::Refuse];
        let talk = || [Line::Overthink, read(), Line::nothing()];
        let script = talk()
            .into_iter()
            .chain(streamed)
            .chain(talk())
            .chain(whole);
        let server = Server::start(api, script.collect());
        let place = slow_task(CPU);
        server
            .run(&place, &["--rounds", "2", "--effort", "high"])
            .exits(3);
        server.run(&place, &["--no-stream"]).exits(3);
        assert_eq!(server.replies().len(), 11, "the whole script was played");
        exchanges
            .push(json!({ "api": api, "requests": server.bodies(), "replies": server.replies() }));
    }
    let place = Place::new();
    place
        .write("check.py", include_str!("support/sdk_types.py"))
        .write("all.json", json!(exchanges).to_string());
    let python = std::env::var_os("HONE_TEST_SDKS").unwrap();
    Output::of(
        Command::new(python)
            .arg(place.path("check.py"))
            .arg(place.path("all.json")),
    )
    .exits(0);
}
