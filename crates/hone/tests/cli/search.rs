//! The plan, the brief, lineages, a round's tools, and review.

use std::fs;

use serde_json::{Value, json};

use crate::support::kernels::{HONEST, delayed, slow_task, softplus, softplus_with};
use crate::support::server::{Line, Server, last_turn, turns};
use crate::support::{CPU, Output, assert_holds, assert_holds_all, column};

tests! {
    a_user_edits_the_plan_first_and_a_model_adds_to_it,
    a_new_structure_is_gone_on_from_though_it_is_slower,
    a_model_improves_its_kernel_in_the_same_conversation,
    knobs_are_swept_before_a_race_and_duplicates_cost_nothing,
    each_tool_answers_and_a_probe_is_never_promoted,
    a_reviewer_can_object_and_never_sees_a_failure,
    the_brief_does_not_grow_with_the_run,
    a_direction_that_a_model_declines_is_not_offered_again,
    prompts_can_be_overridden,
    a_round_waits_for_four_commits_and_its_call_is_on_the_disk_first,
}

fn a_user_edits_the_plan_first_and_a_model_adds_to_it() {
    let add = (
        "plan",
        json!({ "directions": "- Take the delay out (50x): it does nothing" }),
    );
    let server = Server::start("chat", vec![Line::Call(vec![add])]);
    let place = slow_task(CPU);
    let planned = server
        .run(
            &place,
            &[
                "--plan-only",
                "--guidance",
                "No intrinsics.",
                "--parallel",
                "1",
                "--research-sources",
                "0",
            ],
        )
        .exits(0)
        .json();
    assert!(planned["stopped"] == "planned" && server.requests().is_empty());
    let file = planned["plan"].as_str().unwrap();
    let before = place.json(&["plan", "last"]);
    assert!(
        before["directions"]
            .as_array()
            .unwrap()
            .iter()
            .all(|direction| direction["gain"].as_f64() >= Some(1.0))
    );
    let edited = fs::read_to_string(file).unwrap().replace(
        "## Directions\n",
        "Keep it short.\n## Directions\n- My own idea\n",
    );
    fs::write(file, edited.replace('\n', "\r\n")).unwrap();

    place.json(&["resume", "last", "--rounds", "3"]);
    let briefs = Vec::from_iter(
        server
            .bodies()
            .iter()
            .filter(|body| turns(body).len() == 1)
            .map(last_turn),
    );
    assert_holds(&briefs[0], "No intrinsics.\n\nKeep it short.");
    assert_holds(&briefs[0], "Bottleneck: scalar code");
    assert_holds(&briefs[1], "Its direction: My own idea.");
    assert_holds(
        &briefs[2],
        "Its direction: Take the delay out. it does nothing",
    );
    let git = git2::Repository::open(planned["repo"].as_str().unwrap()).unwrap();
    let kept = git
        .revparse_single("notes:PLAN.md")
        .unwrap()
        .peel_to_blob()
        .unwrap();
    assert_holds(
        &String::from_utf8_lossy(kept.content()),
        "2. Take the delay out (50.00x)",
    );
}

fn a_new_structure_is_gone_on_from_though_it_is_slower() {
    let anew = |steps| {
        format!(
            "// hone: entry = other\n#include <math.h>\nstatic float one(float v, int steps) {{\n  \
             volatile float waste = v;\n  \
             for (int k = 0; k < steps; k++) waste = waste * 0.5f + 1;\n  \
             return fmaxf(v, 0) + log1pf(expf(-fabsf(v)));\n}}\n\
             void other(float *x, float *y, int n) {{\n  \
             while (n--) y[n] = one(x[n], n % 8 ? 0 : {steps});\n}}\n"
        )
    };
    let server = Server::answering("chat", move |body| match last_turn(body) {
        brief if brief.contains("which is not yet as fast as the baseline") => {
            Line::fenced("Mend it.", &anew(0))
        }
        brief if brief.contains("First add to the plan") => Line::fenced("Begin anew.", &anew(260)),
        _ => Line::nothing(),
    });
    let place = slow_task(CPU);
    server
        .run(&place, &["--rounds", "4", "--parallel", "1"])
        .exits(0);
    let attempts = place.list(&["ledger", "attempts", "last"]);
    assert_eq!(column(&attempts, "round"), vec![json!(1), json!(4)]);
    assert_eq!(
        column(&attempts, "promoted"),
        vec![json!(false), json!(true)]
    );
    assert_eq!(attempts[1]["parent_commit"], attempts[0]["commit"]);
    assert_eq!(place.json(&["ledger", "diff", "last", "2"])["from"], 1);
}

fn a_model_improves_its_kernel_in_the_same_conversation() {
    let versions = [&delayed("900"), HONEST].map(|body| Line::fenced("Go.", &softplus(CPU, body)));
    let server = Server::start("chat", versions.into());
    let place = slow_task(CPU);
    let flags = ["--rounds", "1", "--round-misses", "2"];
    server.run(&place, &flags).exits(0);
    let attempts = place.list(&["ledger", "attempts"]);
    assert_eq!(column(&attempts, "promoted"), [false, true]);
    assert_eq!(attempts[1]["parent_commit"], attempts[0]["commit"]);
    let bodies = server.bodies();
    assert_holds_all(&last_turn(&bodies[1]), &["round goes on", "Next edit: "]);
    assert_eq!(bodies.len(), 3, "a reply with no kernel ends the round");
}

fn knobs_are_swept_before_a_race_and_duplicates_cost_nothing() {
    let guessed = softplus_with(
        CPU,
        "// hone: knob DELAY = 900 in 0, 900",
        &delayed("DELAY"),
    );
    let server = Server::start(
        "chat",
        [(); 3].map(|()| Line::fenced("Guess.", &guessed)).into(),
    );
    let place = slow_task(CPU);
    let summary = server.run(&place, &["--rounds", "2"]).exits(0).json();
    assert_eq!(summary["attempts"], 1);
    assert_eq!(summary["optimizations"], 1);
    assert_eq!(
        place.list(&["ledger", "attempts", "last"])[0]["hypothesis"],
        "Guess.\n\nThe tuner set DELAY from 900 to 0."
    );
    let ledger = place.open_ledger();
    let in_second_round = "SELECT (SELECT count(*) FROM trials WHERE round = 2) + (SELECT \
                           count(*) FROM judgements) - 3";
    assert_eq!(
        ledger.query_row(in_second_round, [], |row| row.get(0)),
        Ok(0)
    );
    assert_holds(&last_turn(&server.bodies()[2]), "the same as attempt 1");
}

fn each_tool_answers_and_a_probe_is_never_promoted() {
    let write = |header, body: &str| {
        (
            "write_file",
            json!({ "path": "kernel.c", "content": softplus_with(CPU, header, body) }),
        )
    };
    let plain = |name| (name, json!({}));
    let calls = [
        (
            vec![write("", "y[i] = z;"), plain("build")],
            "Verdict: build_failed",
        ),
        (
            vec![write("", "y[i] = x[i];"), plain("build")],
            "It builds.",
        ),
        (vec![plain("check")], "Verdict: wrong"),
        (
            vec![("probe", json!({ "hypothesis": "Only copy." }))],
            "Verdict: probe\nfaster",
        ),
        (
            vec![(
                "read_file",
                json!({ "path": "kernel.c", "attempt": "best" }),
            )],
            "step < 200",
        ),
        (vec![plain("tune")], "has no knobs"),
        (
            vec![
                write("// hone: knob DELAY = 900 in 0, 900", &delayed("DELAY")),
                plain("tune"),
            ],
            "DELAY=0: ",
        ),
        (vec![plain("profile")], "Next edit: "),
        (
            vec![("read_file", json!({ "path": "kernel.c" }))],
            "knob DELAY = 0",
        ),
        (
            vec![("submit", json!({ "hypothesis": "Do not wait." }))],
            "",
        ),
    ];
    let (script, answers): (Vec<_>, Vec<_>) = calls
        .into_iter()
        .map(|(calls, answer)| (Line::Call(calls), answer))
        .unzip();
    let server = Server::start("chat", script);
    let place = slow_task(CPU);
    server.run(&place, &["--rounds", "1"]).exits(0);
    for (body, answer) in server.bodies()[1..].iter().zip(answers) {
        assert_holds(&last_turn(body), answer);
    }
    let attempts = place.list(&["ledger", "attempts", "last"]);
    assert_eq!(
        column(&attempts, "verdict"),
        vec![json!("probe"), json!("correct")]
    );
    assert_eq!(
        column(&attempts, "promoted"),
        vec![json!(false), json!(true)]
    );
}

fn a_reviewer_can_object_and_never_sees_a_failure() {
    let versions =
        ["y[i] = 0;", &delayed("1"), HONEST].map(|body| Line::fenced("Go.", &softplus(CPU, body)));
    let reviewer = Server::start(
        "messages",
        vec![
            Line::Say("OBJECT: it still waits".into()),
            Line::Say("Fine.\nAPPROVE".into()),
        ],
    );
    let server = Server::start("chat", versions.into());
    let place = slow_task(CPU);
    let flags = [
        "--rounds",
        "1",
        "--guidance",
        "Never wait.",
        "--reviewer",
        "claude-haiku-4-5",
        "--reviewer-base-url",
        &reviewer.url(),
    ];
    assert_eq!(
        server.run(&place, &flags).exits(0).json()["optimizations"],
        1
    );
    let attempts = place.list(&["ledger", "attempts", "last"]);
    assert_eq!(
        column(&attempts, "review"),
        [json!(null), json!("objected"), json!("approved")]
    );
    assert_eq!(column(&attempts, "promoted"), [false, false, true]);
    assert_holds(
        &last_turn(&server.bodies()[2]),
        "the reviewer objects: it still waits",
    );
    assert_eq!(reviewer.bodies().len(), 2);
    assert_holds_all(
        &last_turn(&reviewer.bodies()[0]),
        &["Never wait.", "step < 1;"],
    );
}

fn the_brief_does_not_grow_with_the_run() {
    let mut calls = 0;
    // Each round adds to the plan, and hands in a version that does not build, under a long
    // hypothesis.
    let server = Server::answering("chat", move |body: &Value| {
        calls += 1;
        let long = format!("Idea {calls}: {}", "with many words to it ".repeat(100));
        match turns(body).len() {
            1 => Line::Call(vec![
                (
                    "plan",
                    json!({ "directions": format!("- {long} (1.{calls}x): {long}") }),
                ),
                (
                    "write_file",
                    json!({ "path": "kernel.c", "content": format!("// hone: nonsense{calls} = 1\n") }),
                ),
                ("submit", json!({ "hypothesis": long })),
            ]),
            _ => Line::nothing(),
        }
    });
    let summary = server
        .run(
            &slow_task(CPU),
            &["--rounds", "80", "--max-usd", "1000", "--tries", "1"],
        )
        .exits(0)
        .json();
    assert_eq!(summary["rounds"], 80);
    assert_eq!(summary["attempts"], 80);
    let firsts = Vec::from_iter(
        server
            .bodies()
            .into_iter()
            .filter(|body| turns(body).len() == 1)
            // At a plateau, a source to read begins a conversation too.
            .filter(|body| last_turn(body).contains("# This round")),
    );
    let longest = |briefs: &[Value]| {
        briefs
            .iter()
            .map(|brief| last_turn(brief).len())
            .max()
            .unwrap()
    };
    assert!(last_turn(&firsts[79]).len() <= 2 * last_turn(&firsts[9]).len());
    // Once each part is full, even a few bytes a round would show.
    assert!(longest(&firsts[60..]) <= longest(&firsts[10..30]) + 100);
    assert_holds(&last_turn(&firsts[79]), "# Dead ends");
    assert_eq!(
        firsts[79]["messages"][0], firsts[0]["messages"][0],
        "what is cached stays the same"
    );
}

fn a_direction_that_a_model_declines_is_not_offered_again() {
    let mut has_submitted = false;
    let server = Server::answering("chat", move |_| {
        if std::mem::replace(&mut has_submitted, true) {
            return Line::Say("The best does that already.".into());
        }
        Line::fenced("Drop the delay.", &softplus(CPU, HONEST))
    });
    let place = slow_task(CPU);
    let alone = ["--parallel", "1", "--research-sources", "0"];
    server
        .run(&place, &[&alone[..], &["--plan-only"]].concat())
        .exits(0);
    for direction in ["Drop the delay (900x)", "Use threads (800x)"] {
        place.json(&["plan", "last", "--add", direction]);
    }
    let resume = ["resume", "last", "--rounds", "8", "--attempts", "5"];
    place.json(&resume);

    let offered = "SELECT count(*) FROM rounds WHERE direction = 'Use threads'";
    assert_eq!(place.count(offered), 1);
    let calls = place.count("SELECT count(*) FROM model_calls WHERE round = 2");
    assert_eq!(calls, 1, "it needs no reminder");
    let third = last_turn(&server.bodies()[2]);
    assert_holds(&third, "- Use threads: The best does that already.");
    assert_holds(&third, "The run has 4 attempts left.");
}

fn prompts_can_be_overridden() {
    let server = Server::start("chat", Vec::new());
    let place = slow_task(CPU);
    place.run(&["prompts", "mine"]).exits(0);
    let brief = place.read("mine/brief.md");
    server
        .run(
            place.write("mine/brief.md", format!("Ahoy, {{{{ main }}}}!\n{brief}")),
            &["--rounds", "1", "--prompts", "mine"],
        )
        .exits(0);
    assert!(last_turn(&server.bodies()[0]).starts_with("Ahoy, kernel.c!"));
    server
        .run(
            place.write("mine/brief.md", "\n{% if %}"),
            &["--prompts", "mine"],
        )
        .refuses("brief.md:2");
    Output::of(&mut server.command(&place, &["--prompts", "elsewhere"])).refuses("holds none of");
}

fn a_round_waits_for_four_commits_and_its_call_is_on_the_disk_first() {
    let place = slow_task(CPU);
    let (tell, told) = std::sync::mpsc::channel();
    let ledgers = place.path("ledgers");
    let server = Server::answering("chat", move |_| {
        let mut files = fs::read_dir(&ledgers)
            .unwrap()
            .map(|file| file.unwrap().path());
        let file = files
            .find(|file| file.extension() == Some("sqlite".as_ref()))
            .unwrap();
        let sql =
            "SELECT round FROM model_calls JOIN rounds ON number = round WHERE state = 'open'";
        let round: u32 = rusqlite::Connection::open(&file)
            .unwrap()
            .query_row(sql, [], |row| row.get(0))
            .unwrap();
        // SQLite counts commits in its header.
        tell.send(u32::from_be_bytes(
            fs::read(file).unwrap()[24..28].try_into().unwrap(),
        ))
        .unwrap();
        Line::fenced(
            "Wait longer.",
            &softplus(CPU, &delayed(&(1000 + round).to_string())),
        )
    });
    server
        .run(
            &place,
            &[
                "--rounds",
                "3",
                "--parallel",
                "1",
                "--research-sources",
                "0",
            ],
        )
        .exits(0);
    let commits = Vec::from_iter(told.try_iter());
    assert_eq!(commits[2] - commits[1], 4);
    assert_eq!(
        place.count("SELECT count(*) FROM rounds WHERE closed_at NOT NULL"),
        3
    );
}
