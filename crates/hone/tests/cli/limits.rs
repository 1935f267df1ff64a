//! What is past a limit is refused: a plan, a query, and a workload's slowdown.

use std::fs;

use serde_json::Value;

use crate::support::kernels::{SOFTPLUS_TASK, delayed, slow_task, softplus, softplus_task};
use crate::support::{CPU, Place, assert_holds, column};

tests! {
    a_plan_has_a_limit_wherever_it_comes_from,
    a_query_has_a_limit_on_memory,
    slowdowns_do_not_add_up_past_the_rule,
    a_best_that_breaks_the_rule_gives_way_to_one_that_keeps_it,
    a_best_that_its_last_race_finds_wrong_is_no_longer_the_one_to_beat,
}

fn a_plan_has_a_limit_wherever_it_comes_from() {
    let place = slow_task(CPU);
    let list = String::from_iter((0..510).map(|number| format!("- Idea {number} (1.1x)\n")));
    let whole = format!("## Directions\n{list}");
    place
        .run(&["run", ".", "--agent", "manual", "--guidance", &whole])
        .refuses("at most 500 directions");
    let begun = place.json(&["run", ".", "--agent", "manual"]);
    let file = begun["plan"].as_str().unwrap();
    let before = fs::read_to_string(file).unwrap();
    place
        .run(&["plan", "--add", &list])
        .refuses("at most 500 directions");
    assert_eq!(fs::read_to_string(file).unwrap(), before);
    fs::write(file, &whole).unwrap();
    for command in ["plan", "next", "resume"] {
        place
            .run(&[command])
            .refuses("PLAN.md: a plan may have at most 500 directions, and this makes 510");
    }
    assert_eq!(fs::read_to_string(file).unwrap(), whole);
}

fn a_query_has_a_limit_on_memory() {
    let place = slow_task(CPU);
    place.json(&["run", ".", "--agent", "manual"]);
    let run = |query: &str| {
        let endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";
        place.run(&["ledger", "sql", &format!("{endless} {query}")])
    };
    for (query, refusal) in [
        ("SELECT zeroblob(900000000)", "a value or a row of over"),
        (
            "SELECT group_concat(hex(zeroblob(100000))) FROM (SELECT i FROM n LIMIT 500)",
            "a value or a row of over",
        ),
        (
            "SELECT x, x, x, x FROM (SELECT hex(zeroblob(5000000)) AS x)",
            "a value or a row of over",
        ),
        (
            "SELECT hex(zeroblob(1000000)) FROM n",
            "the query gives over",
        ),
        (
            "SELECT i, hex(zeroblob(1000000)) FROM n ORDER BY -i",
            "of memory",
        ),
    ] {
        run(query).refuses(refusal);
    }
    let one_wide_cell =
        run("SELECT iif(i = 1, hex(zeroblob(30000)), 'x'), i FROM n LIMIT 2000").exits(0);
    assert!(one_wide_cell.stdout.len() < 100_000 && one_wide_cell.stdout.ends_with("x\t2000\n"));
}

/// The steps of delay on the workload that counts most, and on the other.
fn kernel(large: u32, small: u32) -> String {
    softplus(CPU, &delayed(&format!("(n > 100 ? {large} : {small})")))
}

fn waiting(allow_slower: &str) -> Place {
    let place = softplus_task(CPU, &kernel(2000, 100));
    let task = SOFTPLUS_TASK
        .replace("EXTENSION", "c")
        .replace("{ n = 3000 }", "{ n = 200, weight = 1000 }, { n = 20 }");
    place.write(
        "task.toml",
        format!("{task}[rules]\nallow_slower = '{allow_slower}'\n"),
    );
    place.json(&["run", ".", "--agent", "manual", "--in-place"]);
    place
}

fn submit(place: &Place, kernel: &str) -> Value {
    place
        .write("edit.c", kernel)
        .json(&["submit", "last", "edit.c", "-m", "Trade."])
}

fn slowdowns_do_not_add_up_past_the_rule() {
    // One step of ten times is within it, and two are not.
    let place = waiting("3000%");
    assert_eq!(submit(&place, &kernel(200, 1000))["promoted"], true);
    let second = submit(&place, &kernel(10, 10_000));
    assert_eq!(second["speed"], "faster");
    assert_eq!(second["promoted"], false);
    assert_holds(
        second["reason"].as_str().unwrap(),
        "but slower than the baseline on n=20",
    );
    assert_eq!(place.json(&["finish"])["confirmed"], true);
    assert_holds(&place.read("kernel.c"), "? 200 : 1000");
}

fn a_best_that_breaks_the_rule_gives_way_to_one_that_keeps_it() {
    let place = waiting("1000000%");
    submit(&place, &kernel(10, 1000));
    submit(&place, &kernel(200, 100));
    place.json(&["finish"]);
    // As if the last race had found it too slow.
    let sql = "UPDATE judgements SET verdict = json_set(verdict, \
               '$.finding.correct.allow_slower', 0.6) WHERE purpose = 'final'";
    place.open_ledger().execute(sql, []).unwrap();
    assert_eq!(place.json(&["ledger", "show", "last"])["confirmed"], false);
    place.write("kernel.c", kernel(2000, 100));
    let summary = place.json(&["finish"]);
    assert_eq!(summary["confirmed"], true);
    assert_eq!(summary["best"]["attempt"], 2);
    assert_eq!(
        column(&place.list(&["ledger", "attempts"]), "promoted"),
        [false, true]
    );
    for file in [
        place.path("kernel.c"),
        place
            .path(summary["repo"].as_str().unwrap())
            .join("kernel.c"),
    ] {
        assert_holds(&fs::read_to_string(file).unwrap(), "? 200 : 100");
    }
}

fn a_best_that_its_last_race_finds_wrong_is_no_longer_the_one_to_beat() {
    let place = slow_task(CPU);
    place.json(&["run", ".", "--agent", "manual"]);
    submit(&place, &softplus(CPU, &delayed("1")));
    place.json(&["finish"]);
    // As if that race's hidden sizes had been the first to show a fault.
    let finding = r#"{"rejected": {"failure": "wrong", "reason": "racecheck finds a hazard"}}"#;
    let sql = "UPDATE judgements SET verdict = json_set(verdict, '$.finding', json(?)) WHERE \
               purpose = 'final'";
    place.open_ledger().execute(sql, [finding]).unwrap();
    assert_eq!(place.json(&["resume"])["confirmed"], false);
    // The mended kernel is slower than the wrong one.
    assert_eq!(
        submit(&place, &softplus(CPU, &delayed("20")))["promoted"],
        true
    );
    let attempts = place.list(&["ledger", "attempts"]);
    assert_eq!(column(&attempts, "verdict"), ["wrong", "correct"]);
    assert_holds(
        attempts[0]["reason"].as_str().unwrap(),
        "withdrawn: racecheck finds a hazard",
    );
}
