//! Knowledge in the loop: the first pass, research at a plateau, provenance and lessons.

use std::collections::HashSet;

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::kernels::{HONEST, SOFTPLUS_TASK, delayed, slow_task, softplus, softplus_with};
use crate::support::server::{Line, Server, last_turn, turns};
use crate::support::upstream::{GitHub, MIT, Upstream, kernel};
use crate::support::{CPU, Output, Place, assert_holds, assert_holds_all, column};

tests! {
    two_plateaus_each_take_fifty_new_sources_before_an_edit,
    readers_turn_sources_into_directions,
    a_shortfall_is_recorded_and_the_run_goes_on,
    cited_code_is_fetched_when_it_is_needed,
    the_tuner_leaves_a_reading_list,
    copied_code_is_traced_and_needs_a_licence,
    a_cpu_tasks_brief_has_earlier_lessons_and_no_pages,
}

const STAGES: [&str; 6] = [
    "repository",
    "topic",
    "watchlist",
    "companion",
    "write_up",
    "prose",
];

/// A task that is routed to normalization and FlashInfer.
pub fn norm_task() -> Place {
    let place = slow_task(CPU);
    place.write(
        "task.toml",
        SOFTPLUS_TASK
            .replace("EXTENSION", "c")
            .replace("\"softplus\"", "\"rms_norm\""),
    );
    place
}

/// With a synced repository for each stage.
fn stocked(each: usize) -> Place {
    let place = norm_task();
    for name in ["flashinfer-ai/flashinfer", "our/kernels", "karpathy/llm.c"] {
        let upstream = Upstream::new(place.path("clones").join(name));
        for number in 90_000..90_000 + each {
            upstream.merge(number, &format!("rms_norm_{number}"));
            upstream.commit(
                "Test",
                &[(&format!("tests/rms_norm_{number}.cu"), &kernel("test"))],
            );
        }
        place.json(&[
            "knowledge",
            "sync",
            &format!("{name}={}", upstream.folder.display()),
        ]);
    }
    place
}

pub fn sources(place: &Place) -> Vec<Value> {
    place.list(&["ledger", "sources", "last"])
}

fn two_plateaus_each_take_fifty_new_sources_before_an_edit() {
    let place = stocked(30);
    let mut edits = 900..;
    let mut all = Vec::new();
    let submit = |steps: u32| {
        place
            .write("edit.c", softplus(CPU, &delayed(&steps.to_string())))
            .run(&["submit", "last", "edit.c", "-m", "Wait."])
    };
    place.json(&["run", ".", "--agent", "manual", "--round-misses", "0"]);
    for expansion in [1, 2] {
        for steps in edits.by_ref().take(2) {
            submit(steps).exits(0);
        }
        let mut delivered = Vec::new();
        loop {
            if delivered.len() < 50 {
                submit(1).refuses("no edit is accepted until this research is done");
            }
            let next = place.json(&["next", "last"]);
            let Some(keys) = next["research"]["sources"].as_array() else {
                break;
            };
            let code_sources = keys.len().min(50_usize.saturating_sub(delivered.len()));
            let brief = next["brief"].as_str().unwrap();
            assert!(brief.matches("__shfl_xor_sync").count() >= code_sources);
            delivered.extend(keys.clone());
        }
        let logged = Vec::from_iter(
            sources(&place)
                .into_iter()
                .filter(|source| source["expansion"] == expansion),
        );
        assert_eq!(column(&logged, "key"), delivered);
        assert!(logged.iter().all(|source| source["read"] == true));
        let code = logged.iter().take_while(|source| source["code"] == true);
        assert_eq!(code.count(), 50);
        let mut stages = column(&logged, "stage");
        stages.dedup();
        // The first plateau may have read all the prose that fits.
        let count = if expansion == 1 { STAGES.len() } else { 4 };
        assert_eq!(stages[..count], STAGES[..count]);
        all.extend(delivered);
    }
    assert_eq!(HashSet::<&Value>::from_iter(&all).len(), all.len());
    assert_eq!(place.list(&["ledger", "attempts", "last"]).len(), 4);
    submit(1).exits(0);
}

fn readers_turn_sources_into_directions() {
    let reader = Server::answering("chat", |body| match last_turn(body) {
        source if source.starts_with("# Source our/kernels#") => {
            Line::Say("KEY: Take the delay out (9x): theirs has none".into())
        }
        _ => Line::Say("KEY: nothing".into()),
    });
    let server = Server::answering("chat", |body| {
        match last_turn(body).contains("Its direction: Take the delay out") {
            true => Line::fenced("No delay.", &softplus(CPU, HONEST)),
            false => Line::nothing(),
        }
    });
    let place = stocked(12);
    let url = reader.url();
    let flags = [
        "--rounds",
        "4",
        "--parallel",
        "1",
        "--research-sources",
        "10",
        "--reader",
        "cheap",
        "--reader-base-url",
        &url,
    ];
    let run = || {
        let summary = server
            .run(&place, &[&flags[..], &["--reader-price", "1,1"]].concat())
            .exits(0)
            .json();
        (summary, sources(&place))
    };
    let (summary, first) = run();
    assert_eq!(summary["optimizations"], 1);
    assert_eq!(reader.bodies().len(), first.len());
    assert_eq!(
        reader
            .bodies()
            .iter()
            .filter(|body| last_turn(body).contains("__shfl_xor_sync(~0u, x[0]"))
            .count(),
        10
    );
    let credited = first
        .iter()
        .find(|source| source["result"].is_string())
        .unwrap();
    assert_eq!(credited["repository"], "our/kernels");
    assert_eq!(credited["hypothesis"], "No delay.");
    assert!(
        credited["pr"].is_u64()
            && credited["symbol"].is_string()
            && credited["attempts"][0]["promoted"] == true
    );

    let read = column(&first, "key");
    let second = run().1;
    assert!(
        second.len() >= 10 && second.iter().all(|source| !read.contains(&source["key"])),
        "the task's next run reads others"
    );
}

fn a_shortfall_is_recorded_and_the_run_goes_on() {
    let server = Server::start("chat", Vec::new());
    let place = stocked(2);
    let output = server
        .run(&place, &["--rounds", "2", "--plateau-rounds", "1"])
        .exits(0);
    assert_eq!(output.json()["rounds"], 2);
    let mut read = sources(&place);
    read.retain(|source| source["code"] == true);
    let told = format!("only {} of 50", read.len());
    assert_holds_all(&output.stderr, &[&*told, "hone knowledge sync"]);
    assert_holds(
        &place.run(&["ledger", "sources", "last"]).stdout,
        &format!("read {} of 50", read.len()),
    );
}

fn cited_code_is_fetched_when_it_is_needed() {
    let github = GitHub::answering(|request, _| match request.url.path().contains("/raw/") {
        true => ResponseTemplate::new(404),
        false => ResponseTemplate::new(200)
            .set_body_string("diff --git a/k.cu b/k.cu\n@@ -1 +1 @@\n+zebra();\n"),
    });
    let server = Server::start("chat", Vec::new());
    let place = norm_task();
    let mut command = server.command(
        &place,
        &[
            "--rounds",
            "2",
            "--plateau-rounds",
            "1",
            "--research-sources",
            "10",
        ],
    );
    let stderr = Output::of(github.serving(&mut command)).exits(0).stderr;
    assert_eq!(stderr.matches("fetching code from 127.0.0.1").count(), 1);
    assert_eq!(
        server
            .bodies()
            .iter()
            .filter(|body| last_turn(body).contains("+zebra();"))
            .count(),
        10
    );
    assert_eq!(
        sources(&place)
            .iter()
            .filter(|source| source["code"] == true && source["read"] == true)
            .count(),
        10
    );
}

fn the_tuner_leaves_a_reading_list() {
    let place = norm_task();
    let knobs = ["A", "B", "C"]
        .map(|name| format!("// hone: knob {name} = 1 in 1, 2, 3, 4, 5\n"))
        .concat();
    place.write("kernel.c", softplus_with(CPU, &knobs, HONEST));
    let summary = place.json(&["run", ".", "--plateau-rounds", "1", "--plateau-gain", "90"]);
    let listed = sources(&place);
    assert_eq!(summary["stopped"], "plateau");
    assert_eq!(listed.len(), 50);
    assert!(listed.iter().all(|source| source["read"] == false));
    assert_eq!(summary["reading_list"][0], listed[0]["key"]);
}

fn copied_code_is_traced_and_needs_a_licence() {
    let lines = |name: &str| {
        String::from_iter(
            (0..8).map(|step| format!("\n  float {name}_{step} = x[i] * {step}.25f;")),
        )
    };
    let place = slow_task(CPU);
    let upstream = Upstream::new(place.path("clone"));
    let [free, bound] = [
        (MIT, "free"),
        ("// SPDX-License-Identifier: GPL-3.0-only\n", "bound"),
    ]
    .map(|(licence, name)| {
        format!(
            "{licence}__global__ void k() {{{}\n  __syncthreads();\n}}\n",
            lines(name)
        )
    });
    let commit = upstream.commit("Add", &[("free.cu", &free), ("bound.cu", &bound)]);
    let sync = |licence| {
        place
            .run(&[
                "knowledge",
                "sync",
                "our/kernels=clone",
                "--licence",
                licence,
            ])
            .exits(0)
            .stderr
    };
    assert_holds(&sync("ours"), "gives ideas only");
    assert!(!sync("MIT").contains("warning"));
    place.json(&["run", ".", "--agent", "manual"]);
    let submit = |name: &str, key: &str| {
        place.write(
            "edit.c",
            softplus(CPU, &format!("{}\n{HONEST}", lines(name))),
        );
        place.run(&["submit", "last", "edit.c", "-m", "Theirs.", "--source", key])
    };
    submit("bound", "our/kernels:bound.cu").refuses("only its ideas may be taken");
    submit("free", "our/kernels:free.cu,our/kernels:bound.cu").exits(0);
    let lineage = place.list(&["ledger", "lineage", "last"]);
    let debt = |file: &str| lineage.iter().find(|debt| debt["path"] == file).unwrap();
    assert_eq!(debt("bound.cu")["copied"], false);
    assert_eq!(debt("bound.cu")["may_ship"], true);
    let expected = json!({ "licence": "MIT", "source_commit": commit[..12], "files": ["kernel.c"], "in_best": true });
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&debt("free.cu")[field], value);
    }
    assert_holds(
        debt("free.cu")["notice"].as_str().unwrap(),
        "2024 The Project",
    );
    assert_holds(debt("free.cu")["delta"].as_str().unwrap(), "8 of the");
}

fn a_cpu_tasks_brief_has_earlier_lessons_and_no_pages() {
    let script = vec![
        Line::Call(vec![(
            "search",
            json!({ "query": "bank conflicts", "kind": "manual" }),
        )]),
        Line::Call(vec![(
            "read_source",
            json!({ "key": "routing/topics/rope.md" }),
        )]),
        Line::fenced("Feed the zebra.", &softplus(CPU, "y[i] = 0;")),
        Line::fenced("Feed the okapi.", &softplus(CPU, HONEST)),
    ];
    let server = Server::start("chat", script);
    let place = norm_task();
    let run = server.run(&place, &["--rounds", "1"]).exits(0).json();
    let said = Vec::from_iter(server.bodies().iter().map(last_turn));
    let plan = place.run(&["plan", "last"]).exits(0).stdout;
    // The pages are about GPUs.
    for text in [&said[0], &plan] {
        assert!(
            !text.contains("routing/") && !text.contains("flashinfer"),
            "{text}"
        );
    }
    assert_holds(&said[1], "references/manuals/");
    assert_eq!(column(&sources(&place), "key"), ["routing/topics/rope.md"]);
    place
        .run(&[
            "knowledge",
            "show",
            place.json(&["profile", "last"])["page"].as_str().unwrap(),
        ])
        .exits(0);

    let lesson = place.list(&["knowledge", "search", "zebra"]).remove(0);
    let page = place
        .run(&["knowledge", "show", lesson["key"].as_str().unwrap()])
        .exits(0)
        .stdout;
    assert_holds_all(
        &page,
        &[
            "n=3000",
            "Feed the zebra. → wrong",
            "What won\n- Feed the okapi.",
        ],
    );
    let names_it = |flags: &[&str]| {
        server
            .run(&place, &[&["--rounds", "1"], flags].concat())
            .exits(0);
        last_turn(
            server
                .bodies()
                .iter()
                .rfind(|body| turns(body).len() == 1)
                .unwrap(),
        )
        .contains(run["run"].as_str().unwrap())
    };
    assert!(names_it(&[]) && !names_it(&["--from-scratch"]));

    // A later step writes the page again, in a process that has looked nothing up.
    let id = run["run"].as_str().unwrap();
    place.json(&["finish", id]);
    assert_holds(
        &place.read(format!("ledgers/{id}.md")),
        r#"["normalization"]"#,
    );
}
