//! Resuming a run that a model drives: what is replayed, and which settings carry over.

use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::kernels::{HONEST, slow_task, softplus};
use crate::support::server::{Line, Server, turns};
use crate::support::{CPU, Output, column};

tests! {
    a_resumed_run_changes_only_what_is_named,
    a_model_that_takes_a_run_over_gets_the_usual_caps,
    a_resumed_run_sends_no_key_astray,
    a_round_is_not_replayed_over_another_api,
    a_reply_is_not_paid_for_twice_after_a_kill,
}

fn a_reply_is_not_paid_for_twice_after_a_kill() {
    let write = (
        "write_file",
        json!({ "path": "kernel.c", "content": softplus(CPU, "y[i] = z;") }),
    );
    let mend = (
        "edit_file",
        json!({ "path": "kernel.c", "old": "y[i] = z;", "new": HONEST }),
    );
    let submit = || ("submit", json!({ "hypothesis": "Go." }));
    let never = Line::Late(Duration::from_secs(600), Line::nothing().into());
    let server = Server::start(
        "responses",
        vec![
            Line::Call(vec![write, submit()]),
            never,
            Line::Call(vec![mend, submit()]),
        ],
    );
    let place = slow_task(CPU);
    let mut run = server
        .command(&place, &["--rounds", "1"])
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while server.requests().len() < 2 {
        assert!(run.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(20));
    }
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_eq!(place.json(&["resume", "last"])["optimizations"], 1);
    assert_eq!(
        column(&place.list(&["ledger", "attempts", "last"]), "verdict"),
        ["build_failed", "correct"]
    );
    assert_eq!(
        column(&place.list(&["ledger", "transcript", "last"]), "state"),
        ["answered", "lost", "answered"]
    );
    assert_eq!(
        turns(&server.bodies()[2])[..3],
        turns(&server.bodies()[1])[..3]
    );
}

fn a_resumed_run_changes_only_what_is_named() {
    let down = Server::start("chat", vec![Line::retry_soon(503)]);
    let place = slow_task(CPU);
    let flags = [
        "--model",
        "mine",
        "--reviewer",
        "other",
        "--max-tokens",
        "777",
        "--retries",
        "0",
        "--rounds",
        "1",
    ];
    down.run(&place, &flags).exits(3);
    let moved = Server::start("chat", vec![Line::fenced("Go.", &softplus(CPU, HONEST))]);
    assert_eq!(
        place.json(&["resume", "--base-url", &moved.url(), "--agent", "openai"])["optimizations"],
        1
    );
    let bodies = moved.bodies();
    assert_eq!(
        column(&bodies, "model"),
        vec![json!("mine"), json!("other")]
    );
    assert_eq!(bodies[0]["max_tokens"], 777);
    assert_eq!(down.requests().len(), 1);
    // The price was the other model's.
    place
        .run(&["resume", "--model", "third", "--max-usd", "1"])
        .refuses("the price of `third` is not known");
}

fn a_model_that_takes_a_run_over_gets_the_usual_caps() {
    let server = Server::start("chat", Vec::new());
    let place = slow_task(CPU);
    place.json(&[
        "run",
        ".",
        "--agent",
        "manual",
        "--research-sources",
        "0",
        "--parallel",
        "1",
    ]);
    let resume =
        |flags: &[&str]| place.json(&[&["resume", "--base-url", &server.url()], flags].concat());
    let dear = resume(&["--model", "dear", "--price", "0,500"]);
    assert!(
        dear["stopped"] == "budget" && !server.requests().is_empty(),
        "{dear}"
    );
    let closed = || place.count("SELECT count(closed_at) FROM rounds");
    assert!(closed() < 10);
    assert_eq!(
        resume(&["--model", "free", "--price", "0,0"])["stopped"],
        "rounds"
    );
    assert_eq!(closed(), 10);
    resume(&["--model", "another", "--price", "0,0"]);
    assert_eq!(closed(), 20);
}

fn a_resumed_run_sends_no_key_astray() {
    let [first, second, reviewer] =
        ["responses", "messages", "chat"].map(|api| Server::start(api, Vec::new()));
    let place = slow_task(CPU);
    let reviewers_url = reviewer.url();
    let flags = [
        "--rounds",
        "1",
        "--key-variable",
        "OWN_KEY",
        "--reviewer",
        "one",
        "--reviewer-base-url",
        &reviewers_url,
    ];
    Output::of(first.command(&place, &flags).env("OWN_KEY", "own")).exits(0);
    let resume = |flags: &[&str]| {
        Output::of(
            place
                .command(&[&["resume"], flags].concat())
                .env("OWN_KEY", "own"),
        )
    };
    let stored = || {
        let row = place
            .list(&["ledger", "sql", "SELECT settings FROM run"])
            .remove(0);
        serde_json::from_str::<Value>(row["settings"].as_str().unwrap()).unwrap()
    };

    resume(&[
        "--base-url",
        &format!("{}/v1", first.url()),
        "--reviewer",
        "two",
    ])
    .exits(0);
    let kept = stored();
    assert_eq!(
        [&kept["agent"]["key_variable"], &kept["agent"]["api"]],
        ["OWN_KEY", "responses"]
    );
    assert_eq!(
        [&kept["reviewer"]["name"], &kept["reviewer"]["base_url"]],
        ["two", &reviewers_url]
    );
    resume(&["--base-url", &first.url().replace("127.0.0.1", "localhost")]).refuses("OWN_KEY");
    let with_password = reviewers_url.replace("//", "//me:secret@");
    resume(&["--on", "bundle", "--reviewer-base-url", &with_password]).refuses("holds a password");
    assert_eq!(stored(), kept);

    resume(&[
        "--model",
        "claude-opus-5-5",
        "--base-url",
        &second.url(),
        "--rounds",
        "2",
    ])
    .exits(0);
    assert!(!second.requests().is_empty() && stored()["agent"]["key_variable"].is_null());
}

fn a_round_is_not_replayed_over_another_api() {
    let look = Line::Call(vec![("read_file", json!({ "path": "kernel.c" }))]);
    let chat = Server::start("chat", vec![look, Line::retry_soon(503)]);
    let place = slow_task(CPU);
    chat.run(&place, &["--retries", "0", "--rounds", "2"])
        .exits(3);
    let responses = Server::start("responses", Vec::new());
    place.json(&[
        "resume",
        "--api",
        "responses",
        "--base-url",
        &responses.url(),
    ]);
    assert_eq!(turns(&responses.bodies()[0]).len(), 1);
}
