//! People and coding agents: `hone next` and `hone submit`, commands, MCP, and the real clients.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::kernels::{HONEST, delayed, slow_task, softplus};
use crate::support::server::{KEY, Line, Server};
use crate::support::{CPU, Output, Place, assert_holds, assert_holds_all, column};

tests! {
    a_person_takes_the_loop_a_step_at_a_time,
    a_persons_round_goes_on_until_the_run_has_had_its_attempts,
    a_finished_run_says_when_it_opens_again,
    edits_in_the_folder_are_never_lost,
    a_run_is_found_from_its_own_folder_and_by_its_task,
    the_task_cannot_be_changed_under_a_run,
    a_command_may_call_hone_or_only_edit,
    a_command_that_fails_or_hangs_is_named,
    skills_are_installed_with_paths_and_commands_that_work,
    claude_code_completes_a_round: Agents,
    codex_completes_a_round: Agents,
    the_mcp_inspector_lists_and_calls_the_tools: Agents,
}

/// A task with a run that waits, and its kernel's file.
fn waiting(flags: &[&str]) -> (Place, PathBuf) {
    let place = slow_task(CPU);
    let begun = place.json(&[&["run", ".", "--agent", "manual"], flags].concat());
    assert_eq!(begun["stopped"], "manual");
    (
        place,
        Path::new(begun["repo"].as_str().unwrap()).join("kernel.c"),
    )
}

fn a_person_takes_the_loop_a_step_at_a_time() {
    let (place, file) = waiting(&["--rounds", "2", "--round-misses", "0"]);
    let submit = |body: &str, flags: &[&str]| {
        fs::write(&file, softplus(CPU, body)).unwrap();
        place.run(&[&["submit", "last", "--json", "-m", "- my idea"], flags].concat())
    };
    let brief = place.run(&["next", "last"]).exits(0).stdout;
    assert_holds_all(
        &brief,
        &["hone submit softplus-", "step < 200", "Next edit: "],
    );
    assert_eq!(
        submit("y[i] = 0;", &["--check"]).exits(1).json()["verdict"],
        "wrong"
    );
    assert_eq!(submit("y[i] = 0;", &[]).exits(1).json()["attempt"], 1);
    let probe = submit("y[i] = 1;", &["--probe"]).exits(0).json();
    assert_eq!(probe["speed"], "faster");
    assert_eq!(probe["promoted"], false);
    let slower = submit(&delayed("900"), &[]).exits(0).json();
    assert_eq!(slower["speed"], "slower");
    assert_eq!(slower["round_over"], true);

    assert_holds(
        place.json(&["next", "last"])["brief"].as_str().unwrap(),
        "attempt 1, - my idea → wrong",
    );
    assert_eq!(
        fs::read_to_string(&file).unwrap(),
        softplus(CPU, &delayed("200")),
        "the round begins from the best"
    );
    place
        .run(&["submit", "last", "-m", "Nothing."])
        .refuses("nothing has been changed");
    assert_eq!(
        place
            .write("mine.c", softplus(CPU, HONEST))
            .json(&["submit", "last", "mine.c", "-m", "Go."])["promoted"],
        true
    );
    assert!(
        place
            .run(&["profile", "last"])
            .exits(0)
            .stdout
            .lines()
            .last()
            .unwrap()
            .starts_with("Next edit: ")
    );
    submit(&delayed("1"), &[]).refuses("the run has had its rounds");
    let summary = place.json(&["finish", "last"]);
    assert_eq!(summary["confirmed"], true);
    assert_eq!(summary["attempts"], 4);
}

fn a_persons_round_goes_on_until_the_run_has_had_its_attempts() {
    let (place, file) = waiting(&["--attempts", "3"]);
    let submit = |body: &str| {
        fs::write(&file, softplus(CPU, body)).unwrap();
        place.run(&["submit", "-m", "Try."])
    };
    let slower = submit(&delayed("900")).exits(0).stdout;
    assert_holds_all(
        &slower,
        &["Next edit: ", "round goes on", "2 attempts left"],
    );
    assert!(!slower.contains("new best"));
    // A kernel from elsewhere does not wait for a profile.
    place.write("mine.c", softplus(CPU, HONEST));
    let won = place.json(&["submit", "last", "mine.c", "-m", "Go."]);
    assert!(won["promoted"] == true && won["round_over"] == false && won["profile"].is_null());
    assert_holds(&submit("y[i] = 0;").exits(1).stdout, "The round is over.");
    submit(&delayed("1")).refuses("the run has had its attempts");

    let summary = place.json(&["next"]);
    assert!(summary["stopped"] == "attempts" && summary["confirmed"] == true);
    assert_eq!(summary["rounds"], 1);
    assert!(summary["judging_seconds"].as_f64() > Some(0.0));
}

fn a_finished_run_says_when_it_opens_again() {
    let (place, _) = waiting(&[]);
    let is_reopened = || {
        place
            .run(&["next"])
            .exits(0)
            .stderr
            .contains("had finished, and is open again")
    };
    assert!(!is_reopened());
    place.json(&["finish"]);
    assert!(is_reopened());
}

fn edits_in_the_folder_are_never_lost() {
    let (place, file) = waiting(&[]);
    let saved = format!("\u{feff}{}", softplus(CPU, HONEST).replace('\n', "\r\n"));
    fs::write(&file, &saved)
        .and_then(|()| fs::write(file.with_file_name("a.out"), [0; 9]))
        .unwrap();
    // Agents like to commit.
    let git = git2::Repository::open(file.parent().unwrap()).unwrap();
    let mut index = git.index().unwrap();
    let who = git2::Signature::now("agent", "agent@localhost").unwrap();
    index
        .add_path(Path::new("kernel.c"))
        .and_then(|()| index.write())
        .unwrap();
    let tree = git.find_tree(index.write_tree().unwrap()).unwrap();
    let parent = git.head().unwrap().peel_to_commit().unwrap();
    git.commit(Some("HEAD"), &who, &who, "mine", &tree, &[&parent])
        .unwrap();
    assert_eq!(place.json(&["next", "last"])["kept_edits"], true);
    assert_eq!(fs::read_to_string(&file).unwrap(), saved);
    let judged = place.json(&["submit", "last", "-m", "Go."]);
    assert_eq!(
        judged["commit"],
        git.head().unwrap().target().unwrap().to_string()
    );
    assert_eq!(git.head().unwrap().peel_to_tree().unwrap().len(), 1);
}

fn a_run_is_found_from_its_own_folder_and_by_its_task() {
    let (place, file) = waiting(&[]);
    Output::of(
        place
            .command(&["ledger", "show", "last"])
            .current_dir(file.parent().unwrap()),
    )
    .exits(0);
    place.run(&["ledger", "show", "tasks/softplus/"]).exits(0);
    place
        .run(&["submit", "kernel.c", "-m", "Go"])
        .refuses("is a file, not a run");
    place
        .write("softplus", "a program")
        .run(&["submit", "softplus", "--check"])
        .exits(0);
    let short = place.check("c", "void kernel(float *x) {}", &[]);
    assert_holds(
        short["reason"].as_str().unwrap(),
        "must take the task's arguments in order",
    );
}

fn the_task_cannot_be_changed_under_a_run() {
    let (place, file) = waiting(&[]);
    fs::write(file, softplus(CPU, "y[i] = x[i];")).unwrap();
    place.write(
        "reference.c",
        "void reference(const real *x, real *y, int n) { hone_parallel_for(i, n) y[i] = x[i]; }",
    );
    assert_eq!(
        place
            .run(&["submit", "last", "-m", "Copy.", "--json"])
            .exits(1)
            .json()["verdict"],
        "wrong"
    );
    let ledger = place.open_ledger();
    ledger
        .execute(
            "UPDATE run SET task = replace(task, '+ log1p', '+ 0 * log1p')",
            [],
        )
        .unwrap();
    place
        .run(&["submit", "last", "-m", "Copy."])
        .refuses("no longer has the hash");
}

fn a_command_may_call_hone_or_only_edit() {
    let script = r#"grep -q 'step < 200' && first=yes; env
        if [ -z "$first" ]; then sed -i 's/step < 40/step < 0/' "$HONE_KERNEL"; exec echo 'Do not wait.'; fi
        hone next | grep -q '# This round' && sed -i 's/step < 200/step < z/' kernel.c && ! hone submit "$HONE_RUN" -m Broken &&
        sed -i 's/step < z/step < 40/' kernel.c && hone submit -m Mended && echo >> kernel.c && ! hone submit -m 'Too late'"#;
    let place = slow_task(CPU);
    let mut command = place.command(&[
        "run",
        ".",
        "--json",
        "--rounds",
        "2",
        "--round-misses",
        "0",
        "--max-usd",
        "1",
        "--command",
        &script.replace("; env", "; env >&2"),
    ]);
    let output = Output::of(command.env("OPENAI_API_KEY", KEY)).exits(0);
    assert_holds(&output.stderr, "a command does not say what it spends");
    assert_eq!(output.json()["optimizations"], 2);
    assert_eq!(
        column(&place.list(&["ledger", "attempts", "last"]), "hypothesis"),
        ["Broken", "Mended", "Do not wait."]
    );
    let transcript = place
        .run(&["ledger", "transcript", "last", "1"])
        .exits(0)
        .stdout;
    assert_holds_all(&transcript, &["OPENAI_API_KEY=[key]", "this round is over"]);
}

fn a_command_that_fails_or_hangs_is_named() {
    let place = slow_task(CPU);
    assert_holds(
        &place
            .run(&["run", ".", "--command", "echo not logged in >&2; exit 7"])
            .exits(3)
            .stderr,
        "exit status: 7: not logged in",
    );
    assert_holds(
        &place
            .run(&["run", ".", "--command", "sleep 600", "--round-time", "1s"])
            .exits(3)
            .stderr,
        "was stopped after 1s",
    );
    place.write("agent.sh", "#!/bin/sh\necho nothing to do");
    fs::set_permissions(
        place.path("agent.sh"),
        std::os::unix::fs::PermissionsExt::from_mode(0o755),
    )
    .unwrap();
    let idle = place
        .run(&["run", ".", "--command", "./agent.sh now", "--rounds", "1"])
        .exits(0);
    assert_holds(&idle.stderr, "the agent handed in nothing new");
    place
        .run(&["run", ".", "--agent", "command"])
        .refuses("needs a command");
    place
        .run(&["run", ".", "--agent", "codex", "--max-usd", "1"])
        .refuses("is not known");
    assert_holds(
        &place
            .run(&["run", ".", "--agent", "claude", "--command", "./nothing"])
            .exits(3)
            .stderr,
        "npm install",
    );
}

fn skills_are_installed_with_paths_and_commands_that_work() {
    let (place, file) = waiting(&[]);
    fs::write(file, softplus(CPU, HONEST)).unwrap();
    assert_eq!(
        place.json(&["skills", "install"]),
        place.json(&["skills", "install"])
    );
    for name in [
        ".agents/skills/kernel-optimize",
        ".claude/skills/kernel-profile",
    ] {
        let skill = fs::read_to_string(place.path(name).join("SKILL.md")).unwrap();
        let commands = Vec::from_iter(
            skill
                .lines()
                .filter(|line| line.contains(" --home ") && line.contains(" last")),
        );
        assert!(skill.starts_with("---\nname: kernel-") && commands.len() >= 3);
        for line in commands {
            Output::of(
                Command::new("sh")
                    .args(["-c", line])
                    .current_dir("/")
                    .env("HONE_CACHE", place.path(".cache")),
            )
            .exits(0);
        }
    }
    place
        .write(".agents/skills/kernel-profile/SKILL.md", "mine")
        .run(&["skills", "install"])
        .refuses("is not as hone left it");
}

fn agents() -> PathBuf {
    std::env::var_os("HONE_TEST_AGENTS").unwrap().into()
}

/// These programs call home, so only loopback may be reached.
fn is_isolated(test: &str) -> bool {
    const LOOPBACK_UP: &str = "import fcntl, os, socket, struct, sys; \
                               fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', \
                               1)); os.execv(sys.argv[1], sys.argv[1:])";
    crate::support::is_unshared(
        &format!("outside::{test}"),
        &["--net", "python3", "-c", LOOPBACK_UP],
    )
}

/// With nothing of the user's.
fn bare<'c>(command: &'c mut Command, place: &Place) -> &'c mut Command {
    let path = std::env::join_paths(
        [agents()]
            .into_iter()
            .chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())),
    )
    .unwrap();
    fs::create_dir_all(place.path("user")).unwrap();
    command
        .env_clear()
        .env("PATH", path)
        .env("HOME", place.path("user"))
        .env("HONE_CACHE", place.path(".cache"));
    command.envs([
        ("ANTHROPIC_API_KEY", KEY),
        ("OPENAI_API_KEY", KEY),
        ("HONE_OFFLINE", "1"),
        ("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1"),
    ])
}

/// The agent's scripted model calls our tools by these names.
fn round_of(agent: &str, api: &'static str, [write, submit]: [&'static str; 2], flags: &[&str]) {
    let calls = [
        (
            write,
            json!({ "path": "kernel.c", "content": softplus(CPU, HONEST) }),
        ),
        (submit, json!({ "hypothesis": "Do not wait." })),
    ];
    let mut calls = calls.into_iter();
    let place = slow_task(CPU);
    let server = Server::answering(api, move |body: &Value| {
        let next = body["tools"]
            .to_string()
            .contains("mcp__hone")
            .then(|| calls.next())
            .flatten();
        next.map_or_else(Line::nothing, |call| Line::Call(vec![call]))
    });
    let url = format!(
        "{}{}",
        server.url(),
        if agent == "codex" { "/v1" } else { "" }
    );
    let args = [
        "run",
        ".",
        "--json",
        "--target",
        "cpu",
        "--rounds",
        "1",
        "--max-usd",
        "3",
        "--agent",
        agent,
        "--base-url",
        &url,
    ];
    let summary = Output::of(bare(&mut place.command(&[&args, flags].concat()), &place))
        .exits(0)
        .json();
    let transcript = place.run(&["ledger", "transcript", "last"]).stdout;
    assert_eq!(summary["stopped"], "rounds", "{transcript}");
    assert_eq!(summary["confirmed"], true, "{transcript}");
    assert!(
        summary["usd"].as_f64() > Some(0.0) && summary["output_tokens"].as_u64() >= Some(9000),
        "{summary:#}"
    );
    let attempts = place.list(&["ledger", "attempts", "last"]);
    assert!(
        attempts[0]["hypothesis"] == "Do not wait."
            && attempts[0]["proposer"].as_str().unwrap().starts_with(agent)
    );
    assert_holds(&server.bodies().last().unwrap().to_string(), "promoted");
}

fn claude_code_completes_a_round() {
    if is_isolated("claude_code_completes_a_round") {
        round_of(
            "claude",
            "messages",
            ["mcp__hone__write_file", "mcp__hone__submit"],
            &[],
        );
    }
}

fn codex_completes_a_round() {
    if is_isolated("codex_completes_a_round") {
        round_of(
            "codex",
            "responses",
            ["mcp__hone.write_file", "mcp__hone.submit"],
            &["--model", "scripted", "--price", "1,10"],
        );
    }
}

fn the_mcp_inspector_lists_and_calls_the_tools() {
    if !is_isolated("the_mcp_inspector_lists_and_calls_the_tools") {
        return;
    }
    let place = slow_task(CPU);
    let inspect = |args: &[&str]| {
        let mut inspector = Command::new(agents().join("mcp-inspector"));
        inspector
            .arg("--cli")
            .arg(place.command(&[]).get_program())
            .args(["mcp", "--method"])
            .args(args)
            .current_dir(place.path(""));
        Output::of(bare(&mut inspector, &place)).json()
    };
    let call = |tool, argument: &[&str]| {
        inspect(
            &[
                &["tools/call", "--tool-name", tool],
                &argument
                    .iter()
                    .flat_map(|one| ["--tool-arg", one])
                    .collect::<Vec<_>>()[..],
            ]
            .concat(),
        )
    };
    let tools = column(
        inspect(&["tools/list"])["tools"].as_array().unwrap(),
        "name",
    );
    assert!(
        ["start", "next", "submit", "probe", "profile", "finish"]
            .iter()
            .all(|name| tools.contains(&json!(name)))
    );
    assert_holds(
        call("search", &["query=rope"])["content"][0]["text"]
            .as_str()
            .unwrap(),
        "routing/topics/rope.md",
    );
    assert_eq!(call("next", &[])["isError"], true);
    place.write(
        "hone.toml",
        "guidance = 'No atomics'\nmodel = 'claude-opus-5-5'",
    );
    call("start", &["task=./task.toml"]);
    let brief = call("next", &[])["content"][0]["text"].to_string();
    assert_holds_all(&brief, &["call `submit`", "No atomics"]);
    call(
        "edit_file",
        &["path=kernel.c", "old=step < 200", "new=step < 0"],
    );
    assert_eq!(
        call("submit", &["hypothesis=Do not wait."])["structuredContent"]["promoted"],
        true
    );
    assert_eq!(call("finish", &[])["structuredContent"]["confirmed"], true);
}
