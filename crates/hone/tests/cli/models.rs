//! `hone run` with a model: a scripted server, and a real llama.cpp one.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::kernels::{HONEST, delayed, slow_task, softplus};
use crate::support::server::{
    APIS, Fault, INPUT_TOKENS, KEY, Line, OUTPUT_TOKENS, Server, last_turn, turns,
};
use crate::support::{CPU, Output, Target, assert_holds, column};

tests! {
    four_attempts_and_one_optimization(each target),
    a_fenced_file_replaces_the_kernel,
    mistaken_tool_calls_are_answered_and_reach_no_disk,
    passing_faults_lose_no_attempt,
    a_resumed_run_changes_only_what_is_named,
    a_model_that_takes_a_run_over_gets_the_usual_caps,
    a_resumed_run_sends_no_key_astray,
    a_round_is_not_replayed_over_another_api,
    a_refused_key_is_named_and_never_stored,
    a_server_that_stays_down_ends_the_run_with_its_summary,
    a_short_context_gets_a_shorter_brief_and_loses_no_edit,
    a_field_that_a_server_refuses_is_left_out,
    calls_that_are_in_flight_together_all_leave_it_out,
    a_reply_is_not_paid_for_twice_after_a_kill,
    nothing_is_spent_on_a_doubtful_request,
    a_real_server_completes_rounds_over_each_api: Llama,
}

fn four_attempts_and_one_optimization(target: Target) {
    let hypotheses = [
        "Use a name that is not there",
        "Write zeros",
        "Wait longer; '); DROP TABLE attempts; --",
        "Do not wait",
    ];
    let sources = ["y[i] = z;", "y[i] = 0;", &delayed("2000"), &delayed("0")]
        .map(|body| softplus(target, body));
    let file = format!("kernel.{}", target.extension);
    for api in APIS {
        let submit = |nth: usize| ("submit", json!({ "hypothesis": hypotheses[nth] }));
        let write = |nth: usize| {
            Line::Call(vec![
                (
                    "write_file",
                    json!({ "path": file, "content": sources[nth] }),
                ),
                submit(nth),
            ])
        };
        let edit = (
            "edit_file",
            json!({ "path": file, "old": "step < 200", "new": "step < 0" }),
        );
        let server = Server::start(
            api,
            vec![
                write(0),
                write(1),
                write(2),
                Line::Call(vec![edit, submit(3)]),
            ],
        );
        let place = slow_task(target);
        let summary = server.run(&place, &["--rounds", "2"]).exits(0).json();
        assert_eq!(summary["stopped"], "rounds");
        assert_eq!(summary["confirmed"], true);

        let attempts = place.list(&["ledger", "attempts", "last"]);
        assert_eq!(
            column(&attempts, "verdict"),
            ["build_failed", "wrong", "correct", "correct"]
        );
        assert_eq!(
            column(&attempts, "speed"),
            [json!(null), json!(null), json!("slower"), json!("faster")]
        );
        assert_eq!(column(&attempts, "hypothesis"), hypotheses);
        assert_eq!(
            column(&attempts, "usd"),
            [(INPUT_TOKENS + 10 * OUTPUT_TOKENS) as f64 / 1e6; 4]
        );
        let ladder = place.list(&["ledger", "optimizations", "last"]);
        assert_eq!(column(&ladder, "commit"), [attempts[3]["commit"].clone()]);

        let git = git2::Repository::open(summary["repo"].as_str().unwrap()).unwrap();
        for (nth, attempt) in attempts.iter().enumerate() {
            let commit = git
                .revparse_single(&format!("attempt/{}", nth + 1))
                .unwrap()
                .peel_to_commit()
                .unwrap();
            assert_eq!(attempt["commit"], commit.id().to_string());
            assert_eq!(
                commit.message_bytes(),
                format!("{}\n", hypotheses[nth]).as_bytes()
            );
            let blob = git
                .revparse_single(&format!("{}:{file}", commit.id()))
                .unwrap()
                .peel_to_blob()
                .unwrap();
            assert_eq!(blob.content(), sources[nth].as_bytes());
        }
        let mut main = git.revwalk().unwrap();
        main.push_ref("refs/heads/main").unwrap();
        let main: Vec<Value> = main
            .map(|commit| commit.unwrap().to_string().into())
            .collect();
        assert_eq!(
            main,
            [
                attempts[3]["commit"].clone(),
                summary["baseline_commit"].clone()
            ]
        );
        assert!(
            git.statuses(Some(git2::StatusOptions::new().include_untracked(true)))
                .unwrap()
                .is_empty(),
            "the folder holds the best kernel"
        );

        let ledger = place.open_ledger();
        let sql = "SELECT count(*) FROM judgements j JOIN environments e ON e.id = j.environment \
                   WHERE attempt = 4
                   AND json_array_length(verdict, \
                   '$.finding.correct.workloads[0].samples.candidate') >= 12
                   AND e.environment ->> '$.device.target' = ?";
        assert_eq!(
            ledger.query_row(sql, [target.name], |row| row.get(0)),
            Ok(3),
            "verdict, promotion and final"
        );

        // The model saw each verdict, and the second round began afresh with the first's dead ends.
        let bodies = server.bodies();
        assert_holds(&last_turn(&bodies[1]), "Verdict: build_failed");
        assert_holds(&last_turn(&bodies[2]), "is 0.0 and should be");
        assert_holds(&last_turn(&bodies[3]), "Write zeros → wrong");
        assert!(
            bodies[1].to_string().contains("signed"),
            "thinking goes back as it came"
        );
        assert_eq!(turns(&bodies[3]).len(), 1);
        let (header, value) = if api == "messages" {
            ("x-api-key", KEY.into())
        } else {
            ("authorization", format!("Bearer {KEY}"))
        };
        assert_eq!(server.requests()[0].headers[header], value);
    }
}

fn a_fenced_file_replaces_the_kernel() {
    let headerless = softplus(CPU, HONEST).replace("// hone: entry = kernel\n", "");
    let two_blocks = Line::Say("```c\nint a;\n```\nor\n```c\nint b;\n```".into());
    let script = vec![
        two_blocks,
        Line::fenced("Drop the delay.", &headerless),
        Line::fenced("Again.", &headerless),
    ];
    let server = Server::start("chat", script);
    let place = slow_task(CPU);
    assert_eq!(
        server
            .run(&place, &["--rounds", "2", "--no-tools"])
            .exits(0)
            .json()["optimizations"],
        1
    );
    assert_eq!(
        column(&place.list(&["ledger", "attempts", "last"]), "hypothesis"),
        ["Drop the delay."]
    );
    let bodies = server.bodies();
    assert_eq!(bodies[0].get("tools"), None);
    assert_holds(&last_turn(&bodies[1]), "in one fenced code block");
    assert_holds(&last_turn(&bodies[3]), "the same as attempt 1");
}

fn mistaken_tool_calls_are_answered_and_reach_no_disk() {
    let place = slow_task(CPU);
    let outside = place.path("escaped.c");
    let calls = vec![
        ("write_file", json!({ "path": outside, "content": "" })),
        (
            "write_file",
            json!({ "path": "../../escaped.c", "content": "" }),
        ),
        ("read_file", json!({ "path": "../../task.toml" })),
        (
            "edit_file",
            json!({ "path": "kernel.c", "old": "float", "new": "" }),
        ),
        ("submit", json!("no object")),
        ("bash", json!({})),
    ];
    let server = Server::start("messages", vec![Line::Call(calls)]);
    assert_eq!(
        server.run(&place, &["--rounds", "1"]).exits(0).json()["attempts"],
        0
    );
    let results = server.bodies()[1]["messages"][2]["content"]
        .as_array()
        .unwrap()
        .clone();
    assert_eq!(column(&results, "is_error"), [true; 6]);
    assert!(!outside.exists());
}

fn soon(status: u16) -> Line {
    Line::Raw(ResponseTemplate::new(status).insert_header("retry-after-ms", "1"))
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
    let script = [soon(429), cut, write(), soon(529)]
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
        .chain((0..20).map(|_| soon(503)));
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
    let down = Server::start("chat", vec![soon(503)]);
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
    let chat = Server::start("chat", vec![look, soon(503)]);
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

fn a_refused_key_is_named_and_never_stored() {
    let refusal = ResponseTemplate::new(401)
        .set_body_json(json!({ "error": { "message": format!("bad key {KEY}") } }));
    let server = Server::start(
        "chat",
        vec![Line::fenced("Go.", "int z = ;\n"), Line::Raw(refusal)],
    );
    let place = slow_task(CPU);
    let output = server.run(&place, &[]);
    let ledger = std::fs::read(
        place.list(&["ledger", "runs"])[0]["ledger"]
            .as_str()
            .unwrap(),
    )
    .unwrap();
    assert!(
        ![
            &output.stdout,
            &output.stderr,
            &*String::from_utf8_lossy(&ledger)
        ]
        .concat()
        .contains(KEY)
    );
    output.refuses("the server answered 401: bad key [key]\nhint: check OPENAI_API_KEY");
}

fn nothing_is_spent_on_a_doubtful_request() {
    let server = Server::start("chat", Vec::new());
    let place = slow_task(CPU);
    let url = server.url();
    place
        .run(&[
            "run",
            ".",
            "--base-url",
            &url,
            "--model",
            "mine",
            "--max-usd",
            "1",
        ])
        .refuses("the price of `mine` is not known");
    place
        .run(&["run", ".", "--base-url", &url])
        .refuses("name it with `--model`");
    let reviewed = ["--model", "mine", "--reviewer", "mine", "--max-usd", "1"];
    server
        .run(&place, &reviewed)
        .refuses("the price of `mine` is not known");
    place
        .run(&["run", ".", "--base-url", "localhost:1", "--model", "mine"])
        .refuses("is not a URL");
    place
        .write("kernel.c", softplus(CPU, "y[i] = 1;"))
        .run(&["run", ".", "--base-url", &url, "--model", "mine"])
        .refuses("the baseline is wrong");
    assert!(server.requests().is_empty());
}

struct Llama(Child);

impl Drop for Llama {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The model is far too small to write a kernel. This tests the protocols, and the paths that
/// reject.
fn a_real_server_completes_rounds_over_each_api() {
    let folder = PathBuf::from(std::env::var_os("HONE_TEST_LLAMA").unwrap());
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();
    let mut server = Command::new(folder.join("llama-server"));
    server.arg("-m").arg(folder.join("model.gguf")).args([
        "--host",
        "127.0.0.1",
        "--port",
        &address.port().to_string(),
    ]);
    server.args([
        "-c",
        "3072",
        "-np",
        "1",
        "-t",
        "1",
        "--jinja",
        "--offline",
        "--api-key",
        KEY,
    ]);
    let _server = Llama(
        server
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap(),
    );
    let is_ready = || {
        std::thread::sleep(Duration::from_millis(200));
        let mut stream = TcpStream::connect(address).ok()?;
        let mut answer = String::new();
        stream
            .write_all(b"GET /health HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut answer))
            .ok()?;
        answer.contains(" 200 ").then_some(())
    };
    assert!(
        (0..300).any(|_| is_ready().is_some()),
        "llama-server did not start"
    );

    let url = format!("http://{address}");
    for api in APIS {
        let place = slow_task(CPU);
        let is_anthropic = api == "messages";
        let (choice, variable) = if is_anthropic {
            (["--agent", "anthropic"], "ANTHROPIC_API_KEY")
        } else {
            (["--api", api], "OPENAI_API_KEY")
        };
        // Reading the whole of a brief would take this server minutes.
        place
            .write("short/system.md", "Make it faster.")
            .write("short/brief.md", "{{ files[0].text }}");
        let args = [
            "run",
            ".",
            "--json",
            choice[0],
            choice[1],
            "--base-url",
            &url,
            "--model",
            "small",
            "--rounds",
            "1",
            "--max-tokens",
            "48",
            "--prompts",
            "short",
            "--key-variable",
            variable,
        ];
        let output = Output::of(place.command(&args).env(variable, KEY));
        let calls = place.list(&["ledger", "transcript", "last"]);
        // It may well ramble past the limit.
        let is_cut_off =
            calls.last().unwrap()["reply"]["truncated"] == true && output.json()["attempts"] == 0;
        let summary = output.exits(if is_cut_off { 3 } else { 0 }).json();
        let stopped = if is_cut_off { "failed" } else { "rounds" };
        assert_eq!(summary["stopped"], json!(stopped));
        assert_eq!(summary["usd"], json!(null));
        assert!(
            summary["input_tokens"].as_u64() > Some(500)
                && summary["output_tokens"].as_u64() > Some(0),
            "{summary:#}"
        );
        assert!(
            calls.len() > 1 && calls.iter().all(|call| call["state"] == "answered"),
            "{calls:#?}"
        );
        place.write("short/system.md", "Many words. ".repeat(3000));
        Output::of(place.command(&args).env(variable, KEY)).refuses("a longer context");
        Output::of(place.command(&args).env(variable, "wrong"))
            .refuses(&format!("check {variable}"));
    }
}
