//! A model's server that fails for a while, stays down, or refuses a part of a request.

use std::time::Duration;

use serde_json::json;
use wiremock::ResponseTemplate;

use crate::support::kernels::{HONEST, slow_task, softplus};
use crate::support::server::{APIS, Fault, Line, Server, last_turn};
use crate::support::{CPU, assert_holds, column};

tests! {
    passing_faults_lose_no_attempt,
    a_server_that_stays_down_ends_the_run_with_its_summary,
    a_short_context_gets_a_shorter_brief_and_loses_no_edit,
    a_field_that_a_server_refuses_is_left_out,
    calls_that_are_in_flight_together_all_leave_it_out,
}

fn passing_faults_lose_no_attempt() {
    // Each spends most of its time waiting to retry.
    std::thread::scope(|scope| {
        for api in APIS {
            scope.spawn(move || outlasts_passing_faults(api, &[]));
        }
        outlasts_passing_faults("chat", &["--no-stream"]);
    });
}

fn outlasts_passing_faults(api: &'static str, flags: &[&str]) {
    let raw = |body: &str, kind| Line::Raw(ResponseTemplate::new(200).set_body_raw(body, kind));
    let write = || {
        Line::Call(vec![(
            "write_file",
            json!({ "path": "kernel.c", "content": softplus(CPU, HONEST) }),
        )])
    };
    let overloaded =
        "event: error\ndata: {\"type\":\"error\",\"error\":{\"message\":\"Overloaded\"}}\n\n";
    let cut = if flags.is_empty() {
        Line::Cut(write().into())
    } else {
        raw("{\"choices\": [", "application/json")
    };
    let submit = Line::Call(vec![("submit", json!({ "hypothesis": "Go." }))]);
    let garbage = [
        raw("<html>", "text/html"),
        raw(overloaded, "text/event-stream"),
    ];
    let script = [Line::retry_soon(429), cut, write(), Line::retry_soon(529)]
        .into_iter()
        .chain(garbage)
        .chain([submit]);
    let server = Server::start(api, script.collect());
    let place = slow_task(CPU);
    let summary = server
        .run(&place, &[&["--rounds", "1"], flags].concat())
        .exits(0)
        .json();
    assert_eq!(summary["attempts"], 1);
    assert_eq!(summary["optimizations"], 1);
    let calls = place.list(&["ledger", "transcript", "last"]);
    assert_eq!(
        column(&calls, "state"),
        [
            "refused", "lost", "answered", "refused", "lost", "refused", "answered"
        ]
    );
    assert_eq!(calls[0]["usd"], 0.0);
    assert!(
        calls[1]["usd"].as_f64() > Some(0.16),
        "a cut stream is charged its reservation"
    );
}

fn a_server_that_stays_down_ends_the_run_with_its_summary() {
    let script = [Line::fenced("Go.", &softplus(CPU, HONEST))]
        .into_iter()
        .chain((0..20).map(|_| Line::retry_soon(503)));
    let output = Server::start("chat", script.collect())
        .run(&slow_task(CPU), &["--retries", "2"])
        .exits(3);
    assert_holds(&output.stderr, "`hone resume softplus-");
    assert_eq!(output.json()["stopped"], "failed");
    assert_eq!(output.json()["confirmed"], true);
    assert_holds(output.json()["error"].as_str().unwrap(), "failed 3 times");
}

fn refusal(field: Option<&str>) -> Line {
    Line::Raw(
        ResponseTemplate::new(400)
            .set_body_json(json!({ "error": { "message": "no", "param": field } })),
    )
}

fn a_short_context_gets_a_shorter_brief_and_loses_no_edit() {
    let edit = Line::Call(vec![(
        "edit_file",
        json!({ "path": "kernel.c", "old": "step < 200", "new": "step < 0" }),
    )]);
    let server = Server::start(
        "chat",
        vec![Line::Fail(Fault::TooLong), edit, Line::Fail(Fault::TooLong)],
    );
    assert_eq!(
        server
            .run(&slow_task(CPU), &["--rounds", "1"])
            .exits(0)
            .json()["optimizations"],
        1
    );
    let bodies = server.bodies();
    assert!(
        last_turn(&bodies[1]).len() < last_turn(&bodies[0]).len()
            && bodies[1]["max_tokens"] == 4096
    );
    Server::answering("chat", |_| refusal(None))
        .run(&slow_task(CPU), &[])
        .refuses("add `--no-tools`");
}

fn a_field_that_a_server_refuses_is_left_out() {
    let renamed = json!({ "error": { "message": "Unsupported parameter. Use 'max_completion_tokens' instead." } });
    let renamed = Line::Raw(ResponseTemplate::new(400).set_body_json(renamed));
    let server = Server::start("chat", vec![renamed, refusal(Some("stream_options"))]);
    server.run(&slow_task(CPU), &["--rounds", "1"]).exits(0);
    let sent = |field| {
        Vec::from_iter(
            server.bodies()[..3]
                .iter()
                .map(|body| body.get(field).is_some()),
        )
    };
    assert_eq!(
        [
            sent("max_tokens"),
            sent("stream_options"),
            sent("max_completion_tokens")
        ],
        [
            [true, false, false],
            [true, true, false],
            [false, true, true]
        ]
    );
}

fn calls_that_are_in_flight_together_all_leave_it_out() {
    // The first round is alone, so only later ones are refused.
    let server = Server::answering("chat", |body| {
        match body.get("stream_options").is_some() && body.to_string().contains("Its direction:") {
            true => Line::Late(
                Duration::from_secs(1),
                refusal(Some("stream_options")).into(),
            ),
            false => Line::nothing(),
        }
    });
    let run = server.run(&slow_task(CPU), &["--rounds", "4"]).exits(0);
    assert!(
        run.stderr.matches("round ").count() >= 4 && !run.stderr.contains("a shorter brief"),
        "{}",
        run.stderr
    );
}
