//! Jobs that are carried in files to a machine that has only the binary.

use std::fs;

use serde_json::{Value, json};

use crate::support::kernels::{HONEST, delayed, slow_task, softplus, softplus_with};
use crate::support::server::{Line, Server, last_turn};
use crate::support::{
    CPU, Output, Place, Running, Target, assert_holds, assert_holds_all, column, until,
};

tests! {
    the_tuner_needs_two_trips_a_round(each target),
    several_kernels_travel_together,
    a_trip_that_is_cut_off_keeps_its_results,
    no_job_travels_twice_after_a_trip_that_was_cut_off,
    a_person_needs_one_trip_an_attempt,
    the_race_against_the_best_rival_travels_with_the_attempt,
    several_homes_share_each_trip,
    a_model_is_not_paid_again_after_a_trip,
    results_that_do_not_belong_are_turned_away,
    a_scripts_arguments_are_found_on_the_far_machine: Torch,
}

/// Has the waiting jobs done in a folder of their own, and leaves the results in `results.hone`.
fn carry(place: &Place) {
    let far = Place::new();
    place.json(&["bundle", "write"]);
    far.write("jobs.hone", fs::read(place.path("jobs.hone")).unwrap())
        .json(&["bundle", "run"]);
    place.write("results.hone", fs::read(far.path("results.hone")).unwrap());
}

fn trip(place: &Place) -> Value {
    carry(place);
    place.json(&["bundle", "read"])
}

/// At home there is no compiler.
fn at_home(place: &Place, args: &[&str]) -> Output {
    Output::of(
        place
            .command(&[args, &["--json"]].concat())
            .env("CC", "/nowhere")
            .env("CUDA_VISIBLE_DEVICES", ""),
    )
}

fn the_tuner_needs_two_trips_a_round(target: Target) {
    let place = slow_task(target);
    let file = format!("kernel.{}", target.extension);
    place.write(
        &file,
        softplus_with(
            target,
            "// hone: knob STEPS = 900 in 0, 400, 900",
            &delayed("STEPS"),
        ),
    );
    let run = ["run", ".", "--on", "bundle", "--rounds", "1"];
    assert_holds(&at_home(&place, &run).exits(4).stderr, "hone bundle write");
    trip(&place);
    assert_eq!(at_home(&place, &run).exits(4).json()["stopped"], "waiting");
    trip(&place);
    assert_eq!(at_home(&place, &["resume"]).exits(4).json()["attempts"], 1);
    trip(&place);
    let summary = at_home(&place, &["resume"]).exits(0).json();
    assert_eq!(summary["confirmed"], true);
    assert_eq!(summary["attempts"], 1);
    assert_eq!(
        place.count("SELECT count(DISTINCT verdict ->> 'seed') FROM judgements"),
        3
    );
    place.run(&["bundle", "write"]).refuses("no job is waiting");
}

fn waiting_for_kernels() -> Place {
    let place = slow_task(CPU);
    let run = ["run", ".", "--on", "bundle", "--agent", "manual"];
    at_home(&place, &run).exits(4);
    trip(&place);
    at_home(&place, &run).exits(0);
    place
}

fn submit(place: &Place, body: &str) -> Output {
    at_home(place, &["next"]).exits(0);
    at_home(
        place.write("edit.c", softplus(CPU, body)),
        &["submit", "last", "edit.c", "-m", "Try."],
    )
    .exits(4)
}

fn several_kernels_travel_together() {
    let place = waiting_for_kernels();
    let said = [&delayed("50"), "y[i] = 0;", HONEST].map(|body| submit(&place, body).stderr);
    assert_holds(&said[2], "Still without a verdict: 3 kernels.");
    assert_holds(&said[2], "`hone next` gives the verdict");
    let attempts = |field| column(&place.list(&["ledger", "attempts"]), field);
    trip(&place);
    at_home(&place, &["resume"]).exits(0);
    // The other winner has yet to meet the new best.
    assert_eq!(attempts("verdict"), ["pending", "wrong", "correct"]);
    assert_eq!(attempts("promoted"), [false, false, true]);
    trip(&place);
    assert_eq!(
        at_home(&place, &["finish"]).exits(0).json()["confirmed"],
        true
    );
    assert_eq!(attempts("speed")[0], "slower");
}

/// Kills a trip as soon as its results hold `text`, and brings those home.
fn trip_cut_off_after(place: &Place, text: &str) {
    place.json(&["bundle", "write"]);
    let mut running = Running::start(&mut place.command(&["bundle", "run", "-o", "cut.hone"]));
    until(text, || {
        let results = fs::read_to_string(place.path("cut.hone"));
        results.is_ok_and(|results| results.contains(text))
    });
    assert!(!running.has_ended());
    drop(running);

    place.json(&["bundle", "read", "cut.hone"]);
    fs::remove_file(place.path("cut.hone")).unwrap();
    at_home(place, &["resume"]);
}

fn no_job_travels_twice_after_a_trip_that_was_cut_off() {
    let place = waiting_for_kernels();
    let knob = "// hone: knob STEPS = 900 in 0, 900";
    place.write("edit.c", softplus_with(CPU, knob, &delayed("STEPS")));
    at_home(&place, &["submit", "last", "edit.c", "-m", "Try."]).exits(4);
    for depth in ["verdict", "promotion"] {
        trip_cut_off_after(&place, &format!("\"depth\":\"{depth}\""));
        place.json(&["bundle", "write"]);
        let file = place.read("jobs.hone");
        let bundle: Value = serde_json::from_str(file.split_once('\n').unwrap().1).unwrap();
        let chains = bundle["tasks"][0]["chains"].as_array().unwrap();
        assert_eq!(chains.len(), 1, "after the {depth}");
    }
}

fn a_trip_that_is_cut_off_keeps_its_results() {
    let place = waiting_for_kernels();
    submit(&place, "y[i] = 0;");
    submit(&place, HONEST);
    // The winner has four jobs, so some are left whichever kernel goes first.
    trip_cut_off_after(&place, "\"wrong\"");
    let verdicts = || column(&place.list(&["ledger", "attempts"]), "verdict");
    assert_eq!(verdicts(), ["wrong", "pending"]);
    trip(&place);
    let summary = at_home(&place, &["finish"]).exits(0).json();
    assert_eq!(summary["confirmed"], true);
    assert_eq!(verdicts(), ["wrong", "correct"]);
}

fn a_person_needs_one_trip_an_attempt() {
    let place = slow_task(CPU);
    at_home(&place, &["run", ".", "--on", "bundle", "--agent", "manual"]).exits(4);
    at_home(&place, &["next"]).exits(4);
    trip(&place);
    let brief = at_home(&place, &["next"]).exits(0).json();
    let file = brief["file"].as_str().unwrap();
    let submit = || at_home(&place, &["submit", "-m", "Wait less."]);

    fs::write(file, softplus(CPU, &delayed("60"))).unwrap();
    // Where there is a compiler, a build takes no trip.
    place.json(&["submit", "--build"]);
    submit().exits(4);
    submit().exits(4);
    trip(&place);
    let said = place.run(&["next"]).exits(0).stdout;
    let folder = file.trim_end_matches("/kernel.c");
    let going_on = format!("Go on from the files in {folder},");
    assert_holds_all(&said, &["noise floor, of 16 allowed", &going_on]);
    assert_eq!(submit().exits(0).json()["promoted"], true);

    fs::write(
        file,
        softplus_with(
            CPU,
            "// hone: knob STEPS = 900 in 0, 900",
            &delayed("STEPS"),
        ),
    )
    .unwrap();
    submit().exits(4);
    assert_eq!(
        at_home(&place, &["next"]).exits(0).json()["kept_edits"],
        false
    );
    at_home(&place, &["finish"]).exits(4);
    trip(&place);
    let verdict = &at_home(&place, &["resume"]).exits(0).json()["verdicts"][0];
    assert_eq!(verdict["attempt"], 2);
    assert_eq!(verdict["promoted"], true);
    assert_holds(&fs::read_to_string(file).unwrap(), "STEPS = 0");
    assert_eq!(
        at_home(&place, &["finish"]).exits(0).json()["confirmed"],
        true
    );
    place.run(&["bundle", "write"]).refuses("no job is waiting");
}

fn the_race_against_the_best_rival_travels_with_the_attempt() {
    let place = slow_task(CPU);
    let task = place.read("task.toml") + "[rivals]\nquick = 'quick.c'\n";
    place
        .write("task.toml", task)
        .write("quick.c", softplus(CPU, &delayed("20")))
        .write("best.c", softplus(CPU, HONEST));
    let run = ["run", ".", "--on", "bundle", "--agent", "manual"];
    at_home(&place, &run).exits(4);
    trip(&place);
    at_home(&place, &run).exits(0);
    at_home(&place, &["submit", "last", "best.c", "-m", "Wait less"]).exits(4);
    trip(&place);
    let summary = at_home(&place, &["finish", "last"]).exits(0).json();
    let workload = &summary["over_rival"]["workloads"][0];
    assert_eq!(workload["rival"], "quick");
    assert_eq!(workload["derived"], false);

    let compare = || at_home(&place, &["compare", "--on", "bundle"]);
    compare().exits(4);
    trip(&place);
    let compared = compare().exits(0).json();
    assert_eq!(compared["runs"][0]["workloads"][0]["rival"], "quick");
}

fn several_homes_share_each_trip() {
    let place = slow_task(CPU);
    let task = place.read("task.toml") + "[rivals]\nquick = 'quick.c'\n";
    place
        .write("task.toml", task)
        .write("quick.c", softplus(CPU, &delayed("20")));
    let in_home = |home, args: &[&str]| at_home(&place, &[args, &["--home", home]].concat());
    let run = ["run", ".", "--on", "bundle", "--agent", "manual"];
    fs::create_dir(place.path("out")).unwrap();
    for home in ["a", "b"] {
        in_home(home, &[&run[..], &["--defer-last-races"]].concat()).exits(4);
        in_home(home, &["bundle", "write", &format!("out/{home}.hone")]).exits(0);
    }
    place.json(&["bundle", "run", "out", "--parallel", "2"]);
    for (home, body) in [("a", HONEST), ("b", &delayed("900"))] {
        let read = in_home(home, &["bundle", "read"]).exits(0).json();
        assert_eq!(read["owners"], json!(["run-softplus"]));
        let brief = in_home(home, &["next"]).exits(0).json();
        fs::write(brief["file"].as_str().unwrap(), softplus(CPU, body)).unwrap();
        in_home(home, &["submit", "-m", "Try."]).exits(4);
    }
    let trip = || {
        place.json(&["bundle", "write", "--homes", "a", "b"]);
        let jobs = place.json(&["bundle", "run", "--parallel", "2"])["jobs"].clone();
        place.json(&["bundle", "read", "--homes", "a", "b"]);
        jobs
    };
    // Each is opened, judged and profiled, and the winner is confirmed.
    assert_eq!(trip(), 7);
    for (home, promoted) in [("a", true), ("b", false)] {
        let next = in_home(home, &["next"]).exits(0).json();
        let verdict = &next["verdicts"][0];
        assert!(verdict["promoted"] == promoted && verdict["profile"]["next_edit"].is_string());
        assert_eq!(next["round"], 1, "hearing a verdict gives no round up");
    }
    in_home("a", &["resume"]).exits(0);
    in_home("a", &["finish"]).exits(4);
    assert_eq!(trip(), 3);
    let summary = in_home("a", &["finish"]).exits(0).json();
    assert_eq!(summary["over_rival"]["workloads"][0]["derived"], false);
    assert_eq!(summary["trip_seconds"].as_array().unwrap().len(), 3);
    let timings = "SELECT count(DISTINCT audit -> 'baseline_seconds') AS audits FROM environments";
    let rows = in_home("a", &["ledger", "sql", "last", timings]).json();
    assert_eq!(rows[0]["audits"], 1, "only the first trip audits the task");
}

fn a_model_is_not_paid_again_after_a_trip() {
    let tunable = softplus_with(
        CPU,
        "// hone: knob STEPS = 900 in 0, 900",
        &delayed("STEPS"),
    );
    let script = vec![
        Line::Call(vec![
            (
                "write_file",
                json!({ "path": "kernel.c", "content": tunable }),
            ),
            ("tune", json!({})),
        ]),
        Line::Call(vec![("check", json!({}))]),
        Line::Call(vec![("submit", json!({ "hypothesis": "Tuned." }))]),
    ];
    let server = Server::start("chat", script);
    let place = slow_task(CPU);
    let run = || {
        server
            .run(
                &place,
                &["--on", "bundle", "--rounds", "1", "--round-misses", "2"],
            )
            .exits(4)
    };
    run();
    trip(&place);
    run();
    for code in [4, 4, 0] {
        trip(&place);
        at_home(&place, &["resume"]).exits(code);
    }
    let bodies = server.bodies();
    assert_eq!(bodies.len(), 4);
    assert_holds_all(&last_turn(&bodies[3]), &["new best", "Next edit: "]);
    assert_eq!(
        column(&place.list(&["ledger", "attempts"]), "promoted"),
        vec![json!(true)]
    );
}

fn results_that_do_not_belong_are_turned_away() {
    let place = slow_task(CPU);
    let check = ["check", ".", "k.c", "--on", "bundle", "--quick"];
    at_home(place.write("k.c", softplus(CPU, "y[i] = 0;")), &check).exits(4);
    carry(&place);
    let results = place.read("results.hone");
    let read = |content: &str| {
        place
            .write("other.hone", content)
            .run(&["bundle", "read", "other.hone"])
    };
    read(&results[..results.len() / 2]).refuses("cut short");
    read(&results.replace("\"wrong\"", "\"crashed\"")).refuses("changed on its way");
    read(&results.replacen(" 1 ", " 2 ", 1)).refuses("newer hone");
    read("").refuses("is no bundle");
    place
        .run(&["bundle", "read", "jobs.hone"])
        .refuses("holds jobs");
    place
        .run(&["bundle", "write", "k.c"])
        .refuses("would be lost");
    place
        .run(&["bundle", "read", "--home", "elsewhere"])
        .refuses("from another home");
    let reference = place.read("reference.c");
    for (text, is_as_it_was) in [(format!("{reference}\n// new"), false), (reference, true)] {
        at_home(place.write("reference.c", text), &check).exits(4);
        if !is_as_it_was {
            read(&results).refuses("another version of this one");
        }
    }
    read(&format!("\u{feff}{}", results.replace('\n', "\r\n"))).exits(0);
    assert_holds(&read(&results).exits(0).stdout, "have been read before");
    assert_eq!(at_home(&place, &check).exits(1).json()["verdict"], "wrong");

    // A kernel that is carried twice has a new opponent by the time that the second results come.
    let place = waiting_for_kernels();
    for body in [HONEST, &delayed("50")] {
        submit(&place, body);
    }
    carry(&place);
    fs::rename(place.path("results.hone"), place.path("late.hone")).unwrap();
    trip(&place);
    at_home(&place, &["resume"]).exits(0);
    assert_holds(
        &place.run(&["bundle", "read", "late.hone"]).exits(0).stdout,
        "stale",
    );
    assert_eq!(
        place.count("SELECT count(*) FROM attempts WHERE verdict = 'pending'"),
        1
    );
}

fn a_scripts_arguments_are_found_on_the_far_machine() {
    let model = "import torch\nclass Model(torch.nn.Module):\n    def forward(self, x): return 2 \
                 * x\ndef get_inputs(): return [torch.rand(4096)]\ndef get_init_inputs(): return \
                 []\n";
    let place = Place::new();
    let run = || {
        let flags = [
            "run",
            "1_twice.py",
            "--on",
            "bundle",
            "--target",
            "cpu",
            "--agent",
            "manual",
            "--no-rivals",
            "--python",
            "/nowhere",
        ];
        at_home(&place, &flags)
    };
    place.write("1_twice.py", model);
    run().exits(4);
    trip(&place);
    run().exits(0);
    assert_holds(
        at_home(&place, &["next"]).exits(0).json()["brief"]
            .as_str()
            .unwrap(),
        "x: fp32[4096]",
    );

    // With those arguments, a kernel is compiled at home.
    let kernel = "// hone: entry = k\n// hone: args = x, out\nvoid k(float *x, float *out) {}\n";
    place.write("k.c", kernel).json(&["build", "last", "k.c"]);
    place.json(&["build", "1_twice.py", "k.c", "--target", "cpu"]);
    // The run's own Python is not here, so its own build must travel.
    place.run(&["submit", "last", "k.c", "--build"]).exits(4);
}
