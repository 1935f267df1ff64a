//! Reviewing a run: in the terminal, and as a report in a real browser.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::browser::in_browser;
use crate::support::kernels::{HONEST, delayed, slow_task, softplus};
use crate::support::{CPU, Output, Place, assert_holds, assert_holds_all, column};

tests! {
    attempts_are_filtered_shown_and_queried,
    a_long_list_is_whole_and_in_order,
    a_report_shows_html_as_text_and_sorts_and_filters: Chromium,
    a_shell_completes_the_commands,
}

const HOSTILE: &str = "=1+1; @SUM(1) </script><img src=x onerror=\"document.title='owned'\"><!--";

/// A run that has not ended: a failed build, a slower kernel, and a winner.
fn reviewed() -> Place {
    let place = slow_task(CPU);
    let flags = ["--research-sources", "0", "--round-misses", "0"];
    place.json(&[&["run", ".", "--agent", "manual"], &flags[..]].concat());
    let broken = "#error <h1 id=\"planted\">100%</h1>\n".to_owned() + &softplus(CPU, HONEST);
    for (hypothesis, source) in [
        (HOSTILE, broken),
        ("Wait more", softplus(CPU, &delayed("900"))),
        ("Do not wait", softplus(CPU, HONEST)),
    ] {
        place.write("edit.c", source).run(&[
            "submit",
            "last",
            "edit.c",
            "-m",
            hypothesis,
            "--source",
            "routing/topics/rope.md",
        ]);
    }
    place
}

fn attempts_are_filtered_shown_and_queried() {
    let place = reviewed();
    for (flags, expected) in [
        (&["--verdict", "build_failed,wrong"][..], &[1][..]),
        (&["--grep", "WAIT"], &[2, 3]),
        (&["--grep", "0%<"], &[1]),
        (&["--grep", "w_it"], &[]),
        (&["--speed", "slower"], &[2]),
        (&["--promoted"], &[3]),
        (&["--round", "1", "--last", "1"], &[2]),
        (&["--proposer", "' OR 1 --"], &[]),
    ] {
        assert_eq!(
            json!(column(
                &place.list(&[&["ledger", "attempts"], flags].concat()),
                "attempt"
            )),
            json!(expected),
            "{flags:?}"
        );
    }
    let shown = place.run(&["ledger", "show", "last", "3"]).exits(0).stdout;
    assert_holds_all(
        &shown,
        &[
            "and promoted",
            "n=3000: ",
            "routing/topics/rope.md",
            "step < 200",
        ],
    );
    assert_eq!(place.json(&["ledger", "show"])["attempts"], 3);
    place
        .run(&["ledger", "show", "last", "9"])
        .refuses("no attempt 9");

    let sheet = place.run(&["ledger", "attempts", "--csv"]).exits(0).stdout;
    assert_holds_all(&sheet, &["speedup,low,high,", "\"'=1+1;' @SUM"]);
    let count = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000) SELECT i, \
                 nullif(i, 1) AS interval FROM n";
    let lines = String::from_iter((2..=3000).map(|row| format!("{row},{row}\n")));
    assert_eq!(
        place
            .run(&["ledger", "sql", count, "--csv"])
            .exits(0)
            .stdout,
        format!("i,interval\n1,\n{lines}")
    );
    let before = fs::read(place.ledger().unwrap()).unwrap();
    assert_eq!(
        place.json(&[
            "ledger",
            "sql",
            "SELECT count(*) AS n, -1 AS n FROM attempts"
        ]),
        json!([{ "n": 3, "n:2": -1 }])
    );
    for writing in [
        "DELETE FROM ideas RETURNING 1",
        "PRAGMA user_version = 9",
        "ATTACH 'new.db' AS x",
        "VACUUM INTO 'new.db'",
    ] {
        place
            .run(&["ledger", "sql", "last", writing])
            .refuses("only be read");
    }
    place
        .run(&["ledger", "sql", "SELECT 1; DELETE FROM ideas"])
        .refuses("ultiple statements");
    assert!(before == fs::read(place.ledger().unwrap()).unwrap() && !place.path("new.db").exists());

    let latin = place.path(std::ffi::OsStr::from_bytes(b"caf\xe9"));
    fs::create_dir_all(latin.join("ledgers")).unwrap();
    let ledger = place.ledger().unwrap();
    fs::copy(
        &ledger,
        latin.join("ledgers").join(ledger.file_name().unwrap()),
    )
    .unwrap();
    for view in [&["attempts"][..], &["sql", "SELECT number FROM attempts"]] {
        let listed = Output::of(
            place
                .command(&[&["ledger", "--json"], view].concat())
                .env("HONE_HOME", &latin),
        );
        assert_eq!(listed.exits(0).json().as_array().unwrap().len(), 3);
    }

    let mut closed = place
        .command(&["ledger", "attempts", "--csv"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(closed.stdout.take());
    assert_eq!(
        Output::from(closed.wait_with_output().unwrap())
            .exits(0)
            .stderr,
        ""
    );
    let narrow = Output::of(place.command(&["ledger", "attempts"]).env("COLUMNS", "70")).stdout;
    assert!(
        narrow.lines().all(|line| line.chars().count() <= 70),
        "{narrow}"
    );
}

fn a_long_list_is_whole_and_in_order() {
    let place = reviewed();
    let columns =
        "proposer, hypothesis, commit_id, parent_commit, main_file, source_hash, probe, created_at";
    let copies = format!(
        "WITH n(i) AS (SELECT 4 UNION ALL SELECT i + 1 FROM n WHERE i < 20000) INSERT INTO \
         attempts ({columns}, verdict)
         SELECT {columns}, iif(i % 9000, 'wrong', 'crashed') FROM n, attempts WHERE number = 2"
    );
    place.open_ledger().execute(&copies, []).unwrap();
    for (flags, expected) in [
        (&[][..], Vec::from_iter(1..=20000)),
        (&["--verdict", "crashed"], vec![9000, 18000]),
        (&["--last", "2000"], Vec::from_iter(18001..=20000)),
    ] {
        let command = [&["ledger", "attempts"], flags].concat();
        assert!(
            json!(column(&place.list(&command), "attempt")) == json!(expected),
            "{flags:?}"
        );
        let sheet = place
            .run(&[&command[..], &["--csv"]].concat())
            .exits(0)
            .stdout;
        let numbers = Vec::from_iter(
            sheet
                .lines()
                .filter_map(|line| line.split(',').next()?.parse::<u32>().ok()),
        );
        assert!(
            numbers == expected && sheet.matches("attempt,round,").count() == 1,
            "{flags:?}"
        );
    }
}

fn a_report_shows_html_as_text_and_sorts_and_filters() {
    let place = reviewed();
    place.json(&["report", "last"]);
    let rows =
        |dom: &str| String::from_iter(dom.split("data-attempt=\"").skip(1).map(|rest| &rest[..1]));
    let first = in_browser(&place, "document.querySelector('tr.row').click()");
    let parts = [
        "<title>softplus",
        "So far",
        "&lt;img src=x",
        "error: #error &lt;h1 id=\"planted\"&gt;",
        "class=\"added\"",
        "Not promoted: it was slower",
        "no data race in global memory",
    ];
    for part in parts {
        assert_holds(&first, part);
    }
    assert!(!first.contains("NaN") && !first.contains("undefined"));
    assert!(!first.contains("<img") && !first.contains("<h1 id") && rows(&first) == "123");

    place.json(&["finish"]);
    place.json(&["report", "last"]);
    let script = "document.querySelectorAll('th button')[4].click(); const find = \
                  document.querySelector('input'); find.value = 'wait'; find.dispatchEvent(new \
                  Event('input')); document.querySelector('tr.row').click()";
    let sorted = in_browser(&place, script);
    assert_eq!(rows(&sorted), "32");
    assert_holds_all(
        &sorted,
        &["99.9% confidence", "its control", "routing/topics/rope.md"],
    );
    assert!(!sorted.contains("NaN") && !sorted.contains("undefined"));

    place.json(&["report"]);
    assert_holds(&in_browser(&place, ""), "1 of 1");
    place
        .run(&["report", "last", "-o", "task.toml"])
        .refuses("would be lost");
}

fn a_shell_completes_the_commands() {
    let place = Place::new();
    place.write(
        "completions",
        place.run(&["completions", "bash"]).exits(0).stdout,
    );
    let script = ". ./completions; COMP_WORDS=(hone ledger opt); COMP_CWORD=2; _hone hone opt \
                  ledger; echo $COMPREPLY";
    assert_eq!(
        Output::of(
            Command::new("bash")
                .args(["-c", script])
                .current_dir(place.path(""))
        )
        .stdout,
        "optimizations\n"
    );
}
