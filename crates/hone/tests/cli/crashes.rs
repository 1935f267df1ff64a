//! Kills, full disks and changed machines: nothing is lost, doubled, or paid for twice.

use std::collections::HashSet;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rand::prelude::*;
use serde_json::Value;

use crate::support::cluster::is_in_use;
use crate::support::kernels::{HONEST, delayed, slow_task, softplus};
use crate::support::server::{Line, Server, turns};
use crate::support::{
    CPU, Output, Place, Running, assert_holds, binary, column, is_unshared, until,
};

tests! {
    a_run_is_killed_fifty_times,
    a_kill_ends_what_a_compiler_started,
    a_login_scripts_job_is_spared,
    what_a_kill_leaves_in_git_is_mended,
    a_reply_that_finds_the_disk_full_is_kept: Namespaces,
    a_changed_machine_is_measured_again,
    cleaning_frees_caches_and_nothing_else,
}

/// Git and the ledger agree. Returns the attempts.
#[track_caller]
fn assert_agreement(place: &Place) -> Vec<Value> {
    // With no scratch folder, it takes the run over and gets no further.
    assert_holds(
        &Output::of(place.command(&["resume"]).env("TMPDIR", "/nowhere"))
            .exits(3)
            .stderr,
        "set TMPDIR",
    );
    let run = place.list(&["ledger", "runs"]).remove(0);
    let attempts = place.list(&["ledger", "attempts"]);
    let git = git2::Repository::open(run["repo"].as_str().unwrap()).unwrap();
    let commit = |name: &str| {
        git.revparse_single(name)
            .unwrap()
            .peel_to_commit()
            .unwrap()
            .id()
            .to_string()
    };
    assert_eq!(git.tag_names(None).unwrap().len(), attempts.len());
    for attempt in &attempts {
        assert_eq!(
            attempt["commit"],
            commit(&format!("attempt/{}", attempt["attempt"]))
        );
    }
    assert_eq!(
        run["best"].get("commit").unwrap_or(&run["baseline_commit"]),
        &commit("main")
    );
    assert!(
        git.statuses(Some(&mut git2::StatusOptions::new()))
            .unwrap()
            .is_empty(),
        "the folder holds the best"
    );
    assert_eq!(
        place.count("SELECT count(*) FROM pragma_integrity_check WHERE integrity_check = 'ok'"),
        1
    );
    attempts
}

fn is_cleared(scratch: &Path) -> bool {
    !is_in_use(scratch) && fs::read_dir(scratch).unwrap().count() == 0
}

fn a_run_is_killed_fifty_times() {
    let place = slow_task(CPU);
    let mut rng = StdRng::seed_from_u64(7);
    let mut replies = 0_u32;
    // Each reply is a kernel of its own: a wrong one, and then a right one, which now and then
    // wins.
    let server = Server::answering("chat", move |body| {
        replies += 1;
        let right = delayed(&(200 >> (replies / 8).min(8)).to_string());
        let body = if turns(body).len() == 1 {
            "y[i] = 0;"
        } else {
            &right
        };
        Line::fenced(
            &format!("Idea {replies}."),
            &format!("{}// {replies}\n", softplus(CPU, body)),
        )
    });
    let reviewer = Server::answering("chat", |_| Line::Say("APPROVE".into()));
    let flags = [
        "--rounds",
        "999",
        "--max-usd",
        "999",
        "--research-sources",
        "0",
        "--plan-only",
        "--parallel",
        "2",
        "--reviewer",
        "r",
    ];
    server
        .run(
            &place,
            &[
                &flags[..],
                &[
                    "--reviewer-base-url",
                    &reviewer.url(),
                    "--reviewer-price",
                    "1,1",
                ],
            ]
            .concat(),
        )
        .exits(0);
    let ledger = place.ledger().unwrap();
    let scratch = place.path("scratch");
    let mut before = Vec::<Value>::new();
    fs::create_dir(&scratch).unwrap();
    let written = || ledger.metadata().unwrap().modified().unwrap();
    for _ in 0..50 {
        let mut run = Running::start(place.command(&["resume"]).env("TMPDIR", &scratch));
        // Most of a run is waiting, and what can go wrong is near its writes.
        for _ in 0..rng.random_range(0..10) {
            let last = written();
            until("a write", || written() != last || run.has_ended());
        }
        let longest = if rng.random_bool(0.7) { 8_000 } else { 400_000 };
        std::thread::sleep(Duration::from_micros(rng.random_range(0..longest)));
        assert!(!run.has_ended(), "{}", run.stderr());
        drop(run);
        until("its workers to go", || is_cleared(&scratch));
        let now = assert_agreement(&place);
        for (place, earlier) in before.iter().enumerate() {
            let same = |field: &str| earlier[field] == now[place][field];
            assert!(
                same("commit")
                    && (earlier["verdict"] == "pending" || (same("reason") && same("promoted"))),
                "{earlier}"
            );
        }
        assert_eq!(
            HashSet::<Value>::from_iter(column(&now, "hypothesis")).len(),
            now.len(),
            "none is doubled"
        );
        assert!(
            place.count(
                "SELECT coalesce(max(n), 0) FROM (SELECT count(*) AS n FROM model_calls WHERE \
                 state = 'answered' AND about IS NULL GROUP BY round)"
            ) <= 2
        );
        assert_eq!(
            place.count(
                "SELECT count(about) - count(DISTINCT about) FROM model_calls WHERE state = \
                 'answered'"
            ),
            0
        );
        assert!(
            place.count("SELECT count(*) FROM model_calls") as usize
                >= server.requests().len() + reviewer.requests().len()
        );
        before = now;
    }
    let summary = place.json(&[
        "resume",
        "last",
        "--rounds",
        &place.count("SELECT max(number) FROM rounds").to_string(),
    ]);
    let attempts = assert_agreement(&place);
    assert!(
        summary["confirmed"] == true
            && attempts.len() >= 10
            && attempts
                .iter()
                .all(|attempt| attempt["verdict"] != "pending")
    );
    let answered = place.count(
        "SELECT count(*) FROM model_calls WHERE state = 'answered' AND purpose = 'proposal'",
    );
    assert_eq!(
        answered as usize,
        attempts.len(),
        "every reply became an attempt"
    );
}

/// A C compiler that gives `name` as its version, and otherwise runs `command`.
fn compiler(place: &Place, name: &str, command: &str) -> PathBuf {
    place.script(
        &format!("{name}/bin/cc-{name}"),
        &format!("case $1 in --version) echo '{name}';; *) {command};; esac"),
    )
}

fn a_kill_ends_what_a_compiler_started() {
    let place = slow_task(CPU);
    let scratch = place.path("scratch");
    fs::create_dir(&scratch).unwrap();
    // As gcc waits for cc1. The child's name is what `is_in_use` finds.
    let child = scratch.join("pass");
    let slow = compiler(
        &place,
        "slow",
        &format!("sh -c 'sleep 300; :' '{}' & wait", child.display()),
    );
    let run = Running::start(
        place
            .command(&["check", "."])
            .env("CC", slow)
            .env("TMPDIR", &scratch),
    );
    until("the compiler's child", || is_in_use(&child));
    drop(run);
    until("it to go", || is_cleared(&scratch));
}

/// A shell that becomes the station hands its children on to it.
fn a_login_scripts_job_is_spared() {
    let place = Place::new();
    let ended = place.path("ended");
    let answer = place.path("answer");
    let job = r#"for _ in $(seq 600); do [ -e "$1" ] && break; sleep 0.1; done; touch "$2""#;
    let login = format!(
        r#"({job}) >/dev/null 2>&1 & exec "$0" {} station </dev/null"#,
        hone_sandbox::INTERNAL
    );
    Output::of(
        Command::new("sh")
            .args(["-c", &login])
            .arg(binary())
            .args([&ended, &answer]),
    )
    .exits(0);
    fs::write(ended, "").unwrap();
    until("the job's answer", || answer.exists());
}

fn what_a_kill_leaves_in_git_is_mended() {
    let place = slow_task(CPU);
    let run = place.json(&["run", ".", "--agent", "manual"]);
    let git = |file| format!("{}/.git/{file}", run["repo"].as_str().unwrap());
    for lock in [
        "index.lock",
        "refs/heads/main.lock",
        "refs/heads/notes.lock",
        "refs/tags/attempt/1.lock",
    ] {
        place.write(&git(lock), "");
    }
    assert!(
        assert_agreement(place.write(
            &git("refs/tags/attempt/1"),
            run["baseline_commit"].as_str().unwrap()
        ))
        .is_empty()
    );
    assert_eq!(
        place
            .write("k.c", softplus(CPU, HONEST))
            .json(&["submit", "last", "k.c", "-m", "Go."])["promoted"],
        true
    );
}

fn a_reply_that_finds_the_disk_full_is_kept() {
    if !is_unshared(
        "crashes::a_reply_that_finds_the_disk_full_is_kept",
        &["--mount"],
    ) {
        return;
    }
    let place = slow_task(CPU);
    fs::create_dir(place.path("disk")).unwrap();
    Output::of(
        Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=16m", "tmpfs"])
            .arg(place.path("disk")),
    )
    .exits(0);
    for (link, target) in [("ledgers", "disk/l"), ("candidates", "disk/c")] {
        fs::create_dir(place.path(target))
            .and_then(|()| std::os::unix::fs::symlink(target, place.path(link)))
            .unwrap();
    }
    let filler = place.path("disk/filler");
    let mut bodies = vec![HONEST, "y[i] = 0;"];
    let fill = |filler: &Path| {
        let mut file = fs::File::options()
            .create(true)
            .append(true)
            .open(filler)
            .unwrap();
        while file.write_all(&[0; 4096]).is_ok() {}
    };
    let theirs = filler.clone();
    let server = Server::answering("chat", move |_| {
        fill(&theirs);
        Line::fenced("Go.", &softplus(CPU, bodies.pop().unwrap()))
    });
    assert_holds(
        &server.run(&place, &["--rounds", "1"]).exits(3).stderr,
        "No space left",
    );
    assert_eq!(
        server.requests().len(),
        1,
        "no call is made whose reply might not fit"
    );
    fill(&filler);
    assert_holds(&place.run(&["resume"]).exits(3).stderr, "full");
    fs::remove_file(&filler).unwrap();
    place.run(&["resume"]);
    fs::remove_file(&filler).unwrap();
    assert_eq!(place.json(&["resume"])["confirmed"], true);
    assert_eq!(assert_agreement(&place).len(), 2);
    assert_eq!(server.requests().len(), 2);
    Output::of(Command::new("umount").arg(place.path("disk"))).exits(0);
}

fn a_changed_machine_is_measured_again() {
    let place = slow_task(CPU);
    let compiler =
        |name: &str, flags: &str| compiler(&place, name, &format!("exec cc \"$@\" {flags}"));
    let with = |compiler, args: &[&str]| {
        Output::of(
            place
                .command(&[args, &["--json"]].concat())
                .env("CC", compiler),
        )
    };
    let fragile = format!(
        "#ifdef OTHER\n#error not here\n#endif\n{}",
        softplus(CPU, HONEST)
    );
    place
        .write("best.c", fragile)
        .write("slow.c", softplus(CPU, &delayed("300")))
        .json(&["run", ".", "--agent", "manual"]);
    for file in ["best.c", "slow.c"] {
        place.json(&["submit", "last", file, "-m", "Go."]);
    }
    place.json(&["finish"]);
    let finals = || place.count("SELECT count(*) FROM judgements WHERE purpose = 'final'");
    place.json(&["resume"]);
    assert_eq!(finals(), 1);

    let newer = compiler("newer", "");
    assert_holds(
        &with(&newer, &["resume"]).exits(0).stderr,
        "will be timed again",
    );
    assert_eq!(finals(), 2);
    assert_eq!(
        with(&newer, &["submit", "last", "slow.c", "-m", "Again."])
            .exits(0)
            .json()["attempt"],
        3
    );
    let broken = with(&compiler("other", "-DOTHER"), &["resume"]).exits(3);
    assert_holds(&broken.stderr, "the best kernel fails here");
    assert_eq!(broken.json()["confirmed"], false);
}

fn cleaning_frees_caches_and_nothing_else() {
    let place = slow_task(CPU);
    // The worst case: the cache is the home.
    let run = |args: &[&str]| {
        Output::of(
            place
                .command(&[args, &["--json"]].concat())
                .env("HONE_CACHE", place.path("")),
        )
        .exits(0)
        .json()
    };
    place
        .write("tasks/mine/task.toml", "mine")
        .write("k.c", softplus(CPU, HONEST));
    run(&["run", ".", "--agent", "manual"]);
    run(&["submit", "last", "k.c", "-m", "Go."]);
    let bytes = run(&["clean", "--dry-run"])["bytes"].as_u64().unwrap();
    assert!(bytes > 0 && run(&["clean", "--older-than", "1d"])["bytes"] == 0);
    assert_eq!(run(&["clean"])["bytes"].as_u64(), Some(bytes));
    assert_eq!(fs::read_dir(place.path("builds")).unwrap().count(), 0);
    assert!(place.path("tasks/mine/task.toml").exists() && assert_agreement(&place).len() == 1);
}
