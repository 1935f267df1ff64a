//! Caps on dollars, tokens and time.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::kernels::{HONEST, SOFTPLUS_TASK, slow_task, softplus};
use crate::support::server::{Line, Server};
use crate::support::{CPU, assert_holds, column};

tests! {
    no_call_is_made_that_could_pass_the_cap,
    a_cap_is_never_passed_under_parallel_calls,
    slow_calls_are_cut_off_in_time_to_confirm_the_best,
    a_server_that_miscounts_cannot_pass_the_cap,
    the_default_cap_holds_beside_a_reviewer_of_unknown_price,
    a_folder_s_tasks_share_the_cap,
    codex_is_charged_for_cache_writes_and_failed_rounds,
}

fn no_call_is_made_that_could_pass_the_cap() {
    let server = Server::start("messages", Vec::new());
    let place = slow_task(CPU);
    assert_eq!(
        server.run(&place, &["--max-usd", "0.11"]).exits(0).json()["stopped"],
        "budget"
    );
    // Each call costs $0.031. The longest reply that is asked for shrinks to what is left.
    let longest: Vec<u64> = server
        .bodies()
        .iter()
        .map(|body| body["max_tokens"].as_u64().unwrap())
        .collect();
    assert_eq!(longest.len(), 3);
    for (calls_before, tokens) in longest.into_iter().enumerate() {
        assert!(calls_before as f64 * 0.031 + tokens as f64 * 10e-6 < 0.11);
    }
    assert_eq!(place.json(&["resume", "last"])["stopped"], "budget");
    assert_eq!(server.requests().len(), 3, "what was spent is remembered");
}

fn a_cap_is_never_passed_under_parallel_calls() {
    const DELAY: Duration = Duration::from_millis(400);
    for (cap, most, ending) in [
        ("--max-usd", 1.5, "budget"),
        ("--max-total-tokens", 200_000.0, "tokens"),
    ] {
        // The server bills the worst that it may: a token for each byte, and the longest reply.
        let billed = Arc::new(Mutex::new(Vec::new()));
        let bills = Arc::clone(&billed);
        let server = Server::answering("chat", move |body: &Value| {
            let input = body.to_string().len() as f64;
            let output = body["max_tokens"].as_f64().unwrap();
            bills.lock().unwrap().push((
                Instant::now(),
                if ending == "tokens" {
                    input + output
                } else {
                    (input + 10.0 * output) / 1e6
                },
            ));
            let usage =
                json!({ "prompt_tokens": input as u64, "completion_tokens": output as u64 });
            let reply = json!({ "choices": [{ "message": { "content": "Hm." } }], "usage": usage });
            Line::Raw(
                ResponseTemplate::new(200)
                    .set_body_json(reply)
                    .set_delay(DELAY),
            )
        });
        let summary = server
            .run(
                &slow_task(CPU),
                &[
                    cap,
                    &most.to_string(),
                    "--parallel",
                    "8",
                    "--rounds",
                    "50",
                    "--max-tokens",
                    "16000",
                ],
            )
            .exits(0)
            .json();
        let billed = billed.lock().unwrap();
        let total: f64 = billed.iter().map(|(_, bill)| bill).sum();
        assert!(
            summary["stopped"] == ending && total <= most && total > 0.8 * most,
            "{total}: {summary:#}"
        );
        assert!(
            billed
                .windows(2)
                .any(|calls| calls[1].0 - calls[0].0 < DELAY),
            "calls overlapped"
        );
    }
}

fn slow_calls_are_cut_off_in_time_to_confirm_the_best() {
    let never = || Line::Late(Duration::from_secs(600), Line::nothing().into());
    let server = Server::start(
        "chat",
        vec![
            Line::fenced("Go.", &softplus(CPU, HONEST)),
            never(),
            never(),
            never(),
        ],
    );
    let place = slow_task(CPU);
    let summary = server.run(&place, &["--time", "12s"]).exits(0).json();
    assert_eq!(summary["stopped"], "time");
    assert_eq!(summary["confirmed"], true);
    assert!(
        column(&place.list(&["ledger", "transcript", "last"]), "state")[1..]
            .iter()
            .all(|state| state == "lost")
    );
}

fn a_server_that_miscounts_cannot_pass_the_cap() {
    const REASONING: u64 = 15_000;
    let zero = json!({ "prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0 });
    let apart =
        json!({ "prompt_tokens": 1000, "completion_tokens": 10, "total_tokens": 1010 + REASONING });
    for (usage, is_limited) in [(zero, true), (apart, false)] {
        let reply = json!({ "choices": [{ "message": { "content": "Hm." } }], "usage": usage });
        let server = Server::answering("chat", move |_| {
            Line::Raw(ResponseTemplate::new(200).set_body_json(&reply))
        });
        let summary = server
            .run(&slow_task(CPU), &["--max-usd", "1", "--parallel", "1"])
            .exits(0)
            .json();
        let output = |body: &Value| {
            if is_limited {
                body["max_tokens"].as_u64().unwrap()
            } else {
                REASONING + 10
            }
        };
        let billed = server
            .bodies()
            .iter()
            .map(|body| 1000 + 10 * output(body))
            .sum::<u64>() as f64
            / 1e6;
        assert!(
            summary["stopped"] == "budget" && (0.7..=1.0).contains(&billed),
            "{billed}: {summary:#}"
        );
    }
}

fn the_default_cap_holds_beside_a_reviewer_of_unknown_price() {
    let server = Server::start("chat", Vec::new());
    let place = slow_task(CPU);
    let dear = [
        "--base-url",
        &server.url(),
        "--model",
        "dear",
        "--price",
        "0,1000",
        "--reviewer",
        "local",
    ];
    let summary = place.json(&[&["run", "."], &dear[..]].concat());
    assert_eq!(summary["stopped"], "budget");
    assert_eq!(summary["usd"], json!(24.0));
}

fn a_folder_s_tasks_share_the_cap() {
    let server = Server::start("chat", Vec::new());
    let place = slow_task(CPU);
    let task = SOFTPLUS_TASK
        .replace("kernel.EXTENSION", "../../kernel.c")
        .replace("reference.c", "../../reference.c");
    place
        .write("set/a/task.toml", &task)
        .write("set/b/task.toml", &task);
    let url = server.url();
    let report = place.json(&[
        "run",
        "set",
        "--base-url",
        &url,
        "--model",
        "m",
        "--price",
        "1,10",
        "--max-usd",
        "0.4",
    ]);
    let spent = Vec::from_iter(
        report["runs"]
            .as_array()
            .unwrap()
            .iter()
            .map(|run| run["usd"].as_f64().unwrap()),
    );
    assert!(
        spent.len() == 2 && spent[0] <= 0.2 && spent[0] + spent[1] <= 0.4,
        "{spent:?}"
    );
    let second = rusqlite::Connection::open(report["runs"][1]["ledger"].as_str().unwrap()).unwrap();
    let cap: f64 = second
        .query_row("SELECT settings ->> '$.budget.usd' FROM run", [], |row| {
            row.get(0)
        })
        .unwrap();
    assert!(
        spent[1] > 0.1 && (cap + spent[0] - 0.4).abs() < 1e-9,
        "the second gets what is left: {cap}, {spent:?}"
    );
}

fn codex_is_charged_for_cache_writes_and_failed_rounds() {
    let place = slow_task(CPU);
    let usage = json!({ "input_tokens": 400_000, "cached_input_tokens": 0, "cache_write_input_tokens": 400_000, "output_tokens": 1000 });
    let completed = json!({ "type": "turn.completed", "usage": usage });
    let worked = json!({ "type": "item.completed", "item": { "type": "agent_message", "text": "Looking." } });
    let failed = |message: &str| json!({ "type": "turn.failed", "error": { "message": message } });
    let run = |script: &str| {
        let codex = place.script("codex", script);
        let agent = [
            "--agent",
            "codex",
            "--model",
            "gpt-6.2-sol",
            "--command",
            codex.to_str().unwrap(),
        ];
        place
            .run(&[&["run", ".", "--json", "--max-usd", "2"], &agent[..]].concat())
            .exits(3)
            .json()
    };
    // Only the first round succeeds, and the second does not say so by its exit status.
    let mark = place.path("once");
    let summary = run(&format!(
        "if mkdir '{}'; then echo '{completed}'; else echo '{worked}'; echo '{}'; fi",
        mark.display(),
        failed("at capacity")
    ));
    assert_holds(
        summary["error"].as_str().unwrap(),
        "ran out of budget with no attempt: codex failed: at capacity",
    );
    assert_eq!(
        column(&place.list(&["ledger", "transcript", "last"]), "usd"),
        [1.01, 0.99]
    );
    assert_eq!(
        run(&format!(
            "echo '{}'; exit 1",
            failed("unexpected status 401 Unauthorized")
        ))["usd"],
        0.0
    );
}
