//! Runs that are stopped, killed and resumed, and ledgers that are not as they should be.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::json;

use crate::support::kernels::{delayed, softplus_task, softplus_with};
use crate::support::{CPU, Output, Place, assert_holds, column};

tests! {
    an_interrupted_run_ends_with_a_summary_and_resumes,
    an_attempt_cut_off_by_a_kill_is_judged_on_resuming,
    a_run_stops_when_its_time_is_up,
    a_ledger_from_a_newer_version_is_refused_untouched,
    the_users_checkout_stays_clean,
}

fn tunable() -> Place {
    softplus_task(
        CPU,
        &softplus_with(
            CPU,
            "// hone: knob DELAY = 400 in 0, 400",
            &delayed("DELAY"),
        ),
    )
}

/// Starts a run, and returns once it has printed `line`.
fn run_until(place: &Place, line: &str) -> Child {
    let mut run = place
        .command(&["run", ".", "--json"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(run.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|printed| printed.unwrap().contains(line)));
    run
}

fn an_interrupted_run_ends_with_a_summary_and_resumes() {
    let place = tunable();
    let run = run_until(&place, "softplus-");
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT {}", run.id())])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(
        Output::from(run.wait_with_output().unwrap())
            .exits(130)
            .json()["stopped"],
        "interrupted"
    );
    let resumed = place.json(&["resume", "last"]);
    assert_eq!(resumed["stopped"], "exhausted");
    assert_eq!(resumed["optimizations"], 1);
}

fn an_attempt_cut_off_by_a_kill_is_judged_on_resuming() {
    let place = tunable();
    let mut run = run_until(&place, "softplus-");
    place
        .run(&["resume", "last"])
        .refuses("another process is driving");
    let verdicts = || column(&place.list(&["ledger", "attempts", "last"]), "verdict");
    while verdicts().is_empty() {
        assert!(run.try_wait().unwrap().is_none());
    }
    run.kill().unwrap();
    run.wait().unwrap();
    assert_eq!(verdicts(), ["pending"]);
    assert_eq!(place.json(&["resume", "last"])["confirmed"], true);
    assert_eq!(verdicts(), ["correct"]);
}

fn a_run_stops_when_its_time_is_up() {
    let run = tunable().json(&["run", ".", "--time", "1ms"]);
    assert_eq!(run["stopped"], "time");
    assert_eq!(run["attempts"], 0);
    assert_eq!(run["speedup"], json!(1.0));
}

fn a_ledger_from_a_newer_version_is_refused_untouched() {
    let place = tunable();
    let [newer, other] = [(); 2].map(|()| place.json(&["run", ".", "--rounds", "0"]));
    let file = newer["ledger"].as_str().unwrap();
    rusqlite::Connection::open(file)
        .unwrap()
        .pragma_update(None, "user_version", 999)
        .unwrap();
    let before = std::fs::read(file).unwrap();
    place
        .run(&["resume", newer["run"].as_str().unwrap()])
        .refuses("written by a newer hone");
    place.write(
        "ledgers/notes.sqlite",
        "not a database, but long enough to be taken for the start of one",
    );
    let listed = place.run(&["ledger", "runs", "--json"]).exits(0);
    assert_eq!(
        column(listed.json().as_array().unwrap(), "run"),
        [other["run"].clone()]
    );
    assert_holds(&listed.stderr, "notes.sqlite");
    assert_eq!(std::fs::read(file).unwrap(), before);
}

fn the_users_checkout_stays_clean() {
    let place = tunable();
    let checkout =
        git2::Repository::init(place.write(".gitignore", ".cache\n.state").path("")).unwrap();
    let untracked = || {
        let statuses = checkout
            .statuses(Some(git2::StatusOptions::new().include_untracked(true)))
            .unwrap();
        statuses
            .iter()
            .map(|entry| entry.path_bytes().to_owned())
            .collect::<Vec<_>>()
    };
    let before = (untracked(), std::fs::read(place.path("kernel.c")).unwrap());
    assert_eq!(place.json(&["run", "."])["optimizations"], 1);
    assert_eq!(
        (untracked(), std::fs::read(place.path("kernel.c")).unwrap()),
        before
    );
    assert!(checkout.is_empty().unwrap());
}
