//! What released versions have stored, which every later version must be able to use. The files in
//! `tests/stored/` are never made anew: another format gets a folder of its own beside them.
//! `published.rs` opens those that were made on a GPU.

use std::process::Command;

use include_dir::{Dir, include_dir};

use crate::support::{Output, Place, assert_holds, column};

tests! {
    a_released_run_opens,
    a_released_run_is_exported,
    a_released_run_resumes,
    a_released_bundle_runs,
}

static FORMAT_1: Dir = include_dir!("$CARGO_MANIFEST_DIR/tests/stored/1");

/// A home with one finished run, whose first attempt was wrong and whose second won.
fn released_home() -> Place {
    let place = Place::new();
    FORMAT_1.extract(place.path("")).unwrap();
    let run = place.list(&["ledger", "runs"]).remove(0);
    let mut clone = Command::new("git");
    clone.args(["clone", "-q", "repository.bundle"]);
    clone.arg(run["repo"].as_str().unwrap());
    Output::of(clone.current_dir(place.path(""))).exits(0);
    place
}

fn verdicts(place: &Place) -> Vec<serde_json::Value> {
    column(&place.list(&["ledger", "attempts"]), "verdict")
}

fn a_released_run_opens() {
    let place = released_home();
    let run = place.list(&["ledger", "runs"]).remove(0);
    assert_eq!(place.json(&["task", "task"])["hash"], run["task_hash"]);
    assert_eq!(verdicts(&place), ["wrong", "correct"]);
    assert_eq!(run.get("over_rival"), Some(&serde_json::Value::Null));
    let winner = place.json(&["ledger", "show", "last", "2"]);
    assert_holds(winner["diff"].as_str().unwrap(), "-// hone: knob STEPS");
    place.json(&["report", "last"]);
}

fn a_released_run_is_exported() {
    let place = released_home();
    place.json(&["export", "last", "-o", "out"]);
    assert_holds(&place.read("out/change.patch"), "-// hone: knob STEPS");
    let mut build = Command::new("sh");
    Output::of(build.arg(place.path("out/scale_kernel/native/build.sh"))).exits(0);
}

fn a_released_run_resumes() {
    let place = released_home();
    assert_eq!(place.json(&["resume", "last"])["stopped"], "manual");
    let slower = place
        .read("task/scale.c")
        .replace("= 200 in", "= 30 in 30,");
    place.write("scale.c", slower);
    let submit = ["submit", "last", "scale.c", "-m", "Wait a little", "--json"];
    assert_eq!(place.run(&submit).json()["speed"], "slower");

    let summary = place.json(&["finish"]);
    assert_eq!(summary["confirmed"], true);
    assert_eq!(summary["best"]["attempt"], 2);
    assert_eq!(verdicts(&place), ["wrong", "correct", "correct"]);
}

fn a_released_bundle_runs() {
    let place = released_home();
    let ran = place.json(&["bundle", "run", "jobs.hone", "-o", "new.hone"]);
    assert_eq!(ran["jobs"], 2);
    place
        .run(&["bundle", "read", "results.hone"])
        .refuses("from another home");
}
