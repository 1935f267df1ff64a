//! `hone run` with a model, against a scripted server.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::kernels::{HONEST, delayed, slow_task, softplus};
use crate::support::server::{
    APIS, INPUT_TOKENS, KEY, Line, OUTPUT_TOKENS, Server, last_turn, turns,
};
use crate::support::{CPU, Target, assert_holds, column};

tests! {
    four_attempts_and_one_optimization(each target),
    a_fenced_file_replaces_the_kernel,
    mistaken_tool_calls_are_answered_and_reach_no_disk,
    a_refused_key_is_named_and_never_stored,
    nothing_is_spent_on_a_doubtful_request,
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
