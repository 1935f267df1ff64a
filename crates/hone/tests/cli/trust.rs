//! Other people's folders and runs, and the user's keys.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::kernels::{HONEST, SOFTPLUS_TASK, delayed, slow_task, softplus, softplus_with};
use crate::support::server::{KEY, Server};
use crate::support::{CPU, Output, Place, assert_holds, interpreter};

tests! {
    a_local_file_runs_nothing_until_it_is_approved,
    files_are_layered_and_raise_no_cap_unasked,
    a_strangers_run_needs_approval,
    a_key_goes_only_where_it_was_named_for,
    a_key_in_a_command_or_a_url_is_not_stored,
    a_bundle_carries_only_what_its_kernels_need,
    an_export_from_scratch_holds_no_baseline_and_no_escape_code,
    a_python_export_from_scratch_refuses_what_was_not_verified: Torch,
}

fn stored_settings(place: &Place) -> Value {
    let row = place
        .list(&["ledger", "sql", "SELECT settings FROM run"])
        .remove(0);
    serde_json::from_str(row["settings"].as_str().unwrap()).unwrap()
}

/// A command that leaves a file in `place`.
fn touch(place: &Place, file: &str) -> String {
    format!("touch '{}'", place.path(file).display())
}

fn a_local_file_runs_nothing_until_it_is_approved() {
    let place = slow_task(CPU);
    place.script("snake", &touch(&place, "python-ran"));
    let file = format!(
        "python = './snake'\ncommand = \"{}\"\n",
        touch(&place, "command-ran")
    );
    place.write("hone.toml", &file);
    let run = |args: &[&str]| Output::of(place.command(args).env_remove("HONE_PYTHON"));
    assert_holds(
        &run(&["doctor"]).exits(0).stderr,
        "not in effect: `python`, `command`",
    );
    run(&["run", "."]).refuses("command = \"touch");
    assert!(!place.path("python-ran").exists() && !place.path("command-ran").exists());

    assert_eq!(
        place.json(&["trust"])["settings"].as_array().unwrap().len(),
        2
    );
    place.write(
        "hone.toml",
        format!("{file}rounds = 1 # needs no new approval\n"),
    );
    run(&["run", "."]).exits(0);
    run(&["doctor"]).exits(0);
    assert!(place.path("python-ran").exists() && place.path("command-ran").exists());

    // The approval is of that path, with that content.
    place.write("other/hone.toml", &file);
    assert_holds(
        &run(&["doctor", "--home", "other"]).stderr,
        "not approved in other/hone.toml",
    );
    place
        .write("hone.toml", file.replace("touch", "rm"))
        .run(&["run", "."])
        .refuses("hone trust hone.toml");
    assert_holds(
        &place.run(&["trust", "--list"]).stdout,
        "hone.toml\n  python = ",
    );
    assert_eq!(
        place.write("hone.toml", &file).json(&["trust", "--revoke"])["revoked"],
        true
    );
    place.run(&["run", "."]).refuses("have not approved");

    symlink(place.path(".."), place.path("up")).unwrap();
    for setting in [
        "agent = 'codex'",
        "base-url = 'http://localhost:1'",
        "key-variable = 'HOME'",
        "reviewer-base-url = 'http://localhost:1'",
        "price = [0, 0]",
        "model = 'of-unknown-price'",
        "on = 'ssh://localhost:1'",
        "setup = 'true'",
        "remote-hone = 'true'",
        "slurm.option = '--prolog=true'",
        "include = 'up'",
        "notes = '..'",
    ] {
        place
            .write("hone.toml", setting)
            .run(&["run", "no-such-task"])
            .refuses("have not approved");
    }
}

fn files_are_layered_and_raise_no_cap_unasked() {
    let place = slow_task(CPU);
    place.write(
        ".config/hone/hone.toml",
        "max-usd = 1\nrounds = 7\ntries = 5\nagent = 'manual'",
    );
    let begin = |local: &str| {
        for folder in ["ledgers", "candidates"] {
            drop(fs::remove_dir_all(place.path(folder)));
        }
        (
            place.write("hone.toml", local).run(&["run", "."]).exits(0),
            stored_settings(&place),
        )
    };
    let (output, settings) = begin("rounds = 2\nmax-usd = 50");
    assert_eq!(
        json!([
            settings["budget"]["usd"],
            settings["budget"]["rounds"],
            settings["tries"]
        ]),
        json!([1.0, 2, 5])
    );
    assert_holds(&output.stderr, "not in effect: `max-usd`");
    assert_holds(
        &output.stdout,
        "settings    .config/hone/hone.toml\n            hone.toml\n",
    );
    place.json(&["trust"]);
    assert_eq!(begin("max-usd = 50").1["budget"]["usd"], 50.0);
    assert_eq!(begin("max-usd = 0.5").1["budget"]["usd"], 0.5);
}

fn a_strangers_run_needs_approval() {
    let place = slow_task(CPU);
    let flags = [
        "--plan-only",
        "--rounds",
        "1",
        "--python",
        "python3",
        "--command",
        &touch(&place, "ran"),
    ];
    place.json(&[&["run", "."], &flags[..]].concat());
    let stranger = |args: &[&str]| {
        Output::of(
            place
                .command(args)
                .env("XDG_STATE_HOME", place.path(".stranger"))
                .env_remove("HONE_PYTHON"),
        )
    };
    stranger(&["resume"]).refuses("command = \"touch");
    stranger(&["next"]).refuses("python = \"python3\"");
    stranger(&["finish"]).refuses("hone trust ");
    stranger(&["ledger", "show"]).exits(0);
    // Giving one setting approves no other.
    stranger(&["finish", "--python", "python3"]).exits(0);
    stranger(&["resume"]).refuses("command = \"touch");
    assert!(!place.path("ran").exists());
    stranger(&["trust", "last"]).exits(0);
    stranger(&["resume"]).exits(0);
    assert!(place.path("ran").exists());
}

fn a_key_goes_only_where_it_was_named_for() {
    let place = slow_task(CPU);
    let run = |url: &str, flags: &[&str]| {
        let args = [
            &[
                "run",
                ".",
                "--rounds",
                "1",
                "--model",
                "mine",
                "--base-url",
                url,
            ],
            flags,
        ]
        .concat();
        Output::of(
            place
                .command(&args)
                .env("OPENAI_API_KEY", KEY)
                .env("ANTHROPIC_API_KEY", KEY),
        )
    };
    let has_key = |server: &Server| {
        let requests = server.requests();
        assert!(!requests.is_empty());
        requests
            .iter()
            .flat_map(|request| request.headers.values())
            .any(|value| value.to_str().unwrap().contains(KEY))
    };
    for (api, agent) in [("chat", "openai"), ("messages", "anthropic")] {
        let server = Server::start(api, Vec::new());
        run(&server.url(), &["--agent", agent]).exits(0);
        assert!(!has_key(&server));
    }
    let server = Server::start("chat", Vec::new());
    run(&server.url(), &["--key-variable", "OPENAI_API_KEY"]).exits(0);
    assert!(has_key(&server));

    // These are refused before any connection, and the name is one that never resolves.
    let far = "http://elsewhere.invalid/v1";
    run(far, &["--key-variable", "OPENAI_API_KEY"]).refuses("over plain HTTP");
    run(
        far,
        &["--agent", "claude", "--key-variable", "ANTHROPIC_API_KEY"],
    )
    .refuses("over plain HTTP");
    let reviewer = [
        "--reviewer",
        "other",
        "--reviewer-base-url",
        far,
        "--reviewer-key-variable",
        "OPENAI_API_KEY",
    ];
    run(&server.url(), &reviewer).refuses("over plain HTTP");

    let claude = place.script(
        "claude",
        &format!("env > '{}'", place.path("given").display()),
    );
    run(
        &server.url(),
        &["--agent", "claude", "--command", claude.to_str().unwrap()],
    );
    assert_holds(&place.read("given"), "ANTHROPIC_API_KEY=none");
}

/// Nothing that the run has stored, or that is made of it, holds `secret`.
fn assert_kept_nowhere(place: &Place, secret: &str) {
    place.json(&["report", "last"]);
    let files = ["ledgers", "candidates", "report.html"]
        .map(|name| walkdir::WalkDir::new(place.path(name)));
    for file in files
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_type().is_file())
    {
        assert!(
            !String::from_utf8_lossy(&fs::read(file.path()).unwrap()).contains(secret),
            "{:?}",
            file.path()
        );
    }
}

fn a_key_in_a_command_or_a_url_is_not_stored() {
    let place = slow_task(CPU);
    let agent = place.script(
        "agent",
        &format!(
            "echo \"$2\" | tee -a '{}' >&2",
            place.path("seen").display()
        ),
    );
    let command = format!("'{}' --api-key planted-word", agent.display());
    place.json(&["run", ".", "--rounds", "1", "--command", &command]);
    place.json(&["resume", "--rounds", "2"]);
    assert_eq!(place.read("seen"), "planted-word\n".repeat(2));
    assert_kept_nowhere(&place, "planted-word");
    assert_holds(&place.run(&["trust", "--list"]).stdout, "--api-key [key]");
    Output::of(
        place
            .command(&["resume"])
            .env("XDG_STATE_HOME", place.path(".stranger")),
    )
    .refuses("give `--command` again");

    let place = slow_task(CPU);
    let server = Server::start("chat", Vec::new());
    let url = format!(
        "{}/v1?sig=planted-query",
        server.url().replace("//", "//planted-user@")
    );
    place.json(&[
        "run",
        ".",
        "--rounds",
        "1",
        "--model",
        "mine",
        "--base-url",
        &url,
    ]);
    let asked = server.requests().len();
    place.json(&["resume", "--rounds", "2"]);
    assert_eq!(
        server.requests()[asked].url.query(),
        Some("sig=planted-query")
    );
    let lost = place.run(&[
        "resume",
        "--rounds",
        "3",
        "--base-url",
        &url.replace("/v1", "/nowhere"),
        "--json",
    ]);
    assert_holds(&lost.stderr, "sig=[key]");
    assert!(!(lost.stdout + &lost.stderr).contains("planted"));
    assert_kept_nowhere(&place, "planted");
    let tried = place.run(&[
        "doctor",
        "--try-model",
        "--model",
        "mine",
        "--base-url",
        &url.replace("/v1", "/nowhere"),
    ]);
    assert_holds(&tried.stderr, "sig=[key]");
    assert!(!(tried.stdout + &tried.stderr).contains("planted"));
    let refused = place
        .run(&["run", ".", "--key-variable", "sk-planted-by-mistake"])
        .exits(2);
    assert!(!refused.stderr.contains("planted"), "{}", refused.stderr);
}

fn a_bundle_carries_only_what_its_kernels_need() {
    let place = slow_task(CPU);
    place
        .write("lib/first.h", "#include \"deep/second.tbl\"\n")
        .write("lib/deep/second.tbl", "// Empty.\n");
    for unrelated in [
        "lib/unused.h",
        "lib/notes.txt",
        "lib/train.py",
        "lib/other/private.c",
    ] {
        place.write(unrelated, "private");
    }
    let python = place.script("snake", &touch(&place, "python-ran"));
    let flags = [
        "--on",
        "bundle",
        "--include",
        "lib",
        "--python",
        python.to_str().unwrap(),
    ];
    place.write("k.c", softplus_with(CPU, "#include <first.h>", HONEST));
    place
        .run(&[&["check", ".", "k.c", "--quick"], &flags[..]].concat())
        .exits(4);
    place.json(&["bundle", "write"]);
    let jobs = place.read("jobs.hone");
    let bundle: Value = serde_json::from_str(jobs.lines().nth(1).unwrap()).unwrap();
    let carried = bundle["tasks"][0]["heading"]["parcel"]["folders"]["0"]
        .as_object()
        .unwrap();
    assert_eq!(
        Vec::from_iter(carried.keys()),
        ["deep/second.tbl", "first.h"]
    );

    fs::remove_file(place.path("lib/first.h")).unwrap();
    symlink("gone.h", place.path("lib/first.h")).unwrap();
    place
        .run(&["bundle", "write"])
        .refuses("first.h must go to the other machine, and cannot be read");

    let ran = Output::of(place.command(&["bundle", "run"]).env_remove("HONE_PYTHON")).exits(0);
    assert_holds(&ran.stderr, "this machine's own Python is used");
    assert!(!place.path("python-ran").exists());
    place.json(&["bundle", "read"]);
    assert_eq!(
        place.json(&[&["check", ".", "k.c", "--quick"], &flags[..]].concat())["verdict"],
        "correct"
    );
}

const MARKER: &str = "zq_marker_41";

/// Hands `kernel` to a run from scratch, and exports it into `out`. Returns all that was written
/// and printed.
fn exported_from_scratch(place: &Place, task: &str, kernel: &str) -> String {
    let flags = [
        "--from-scratch",
        "--describe",
        "As its name says.",
        "--agent",
        "manual",
        "--no-rivals",
        "--go-on",
    ];
    place.json(&[&["run", task, "--target", "cpu"], &flags[..]].concat());
    place.json(&["plan", "last", "--guidance", "Be \u{1b}[31mquick"]);
    let mut all = place
        .run(&[
            "submit",
            "last",
            kernel,
            "-m",
            "Wait \u{9b}2J less",
            "--json",
        ])
        .exits(0)
        .stdout;
    let summary = place.json(&["finish"]);
    assert_eq!(
        place.json(&["export", "last", "-o", "out"])["no_package"],
        json!(null)
    );
    let written = walkdir::WalkDir::new(place.path("out"))
        .into_iter()
        .flatten()
        .map(walkdir::DirEntry::into_path);
    for file in written
        .filter(|path| path.is_file())
        .chain([summary["plan"].as_str().unwrap().into()])
    {
        let text = fs::read_to_string(&file).unwrap();
        assert!(!text.contains(MARKER), "{file:?}");
        all += &text;
    }
    all
}

fn an_export_from_scratch_holds_no_baseline_and_no_escape_code() {
    let place = slow_task(CPU);
    let task = SOFTPLUS_TASK.replace(
        "{ n = 3000 }",
        r#"{ n = 3000, name = "red\u001b[31m\u0007\u009b\nname" }"#,
    );
    place
        .write("task.toml", task.replace("EXTENSION", "c"))
        .write("mine.c", softplus(CPU, HONEST));
    place.write(
        "kernel.c",
        format!("// {MARKER}\n{}", softplus(CPU, &delayed("200"))),
    );
    let all = exported_from_scratch(&place, ".", "mine.c");
    assert!(!all.contains(['\u{1b}', '\u{7}', '\u{9b}']) && !all.contains("step < 200"));
    assert_holds(&place.read("out/change.patch"), "+++ b/optimized/kernel.c");
    let build = walkdir::WalkDir::new(place.path("out"))
        .into_iter()
        .flatten()
        .find(|it| it.file_name() == "build.sh");
    Output::of(Command::new("sh").arg(build.unwrap().path())).exits(0);
}

fn a_python_export_from_scratch_refuses_what_was_not_verified() {
    let place = Place::new();
    let slow = format!(
        "def run(x):\n    for _ in range(200):  # {MARKER}\n        y = x + x\n    return y\n"
    );
    place
        .write("ops/__init__.py", "")
        .write("ops/double.py", slow)
        .write("mine.py", "def run(x):\n    return x + x\n");
    let args = "[args]\nx = { dtype = 'fp32', shape = ['n'] }\ny = { dtype = 'fp32', shape = \
                ['n'], role = 'out' }";
    place.write(
        "task.toml",
        format!(
            "name = 'twice'\nbaseline = 'ops/double.py::run'\nworkloads = [{{ n = 5000 }}]\n{args}"
        ),
    );
    exported_from_scratch(&place, ".", "mine.py");
    let calls = "import torch, twice_kernel as it; print(it.twice(torch.ones(5000)).sum()); \
                 it.twice(torch.ones(7))";
    let mut python = Command::new(interpreter());
    let called = Output::of(python.args(["-c", calls]).current_dir(place.path("out"))).exits(1);
    assert_holds(&called.stdout, "10000");
    assert_holds(&called.stderr, "there is no baseline to fall back on");

    // In KernelBench's format, the file that makes the inputs is the baseline too.
    let place = Place::new();
    place.write(
        "gated.py",
        format!("# {MARKER}\n{}", include_str!("shipped/packed/gated.py")),
    );
    exported_from_scratch(
        place.write("new.py", include_str!("shipped/packed/new.py")),
        "gated.py",
        "new.py",
    );
}
