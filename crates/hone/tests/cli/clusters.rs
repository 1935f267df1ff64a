//! Jobs on other machines: over a real sshd and a real Slurm, with the CPU as the device.

use std::fs;
use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::support::cluster::{Slurm, Sshd, is_in_use, signal};
use crate::support::kernels::{HONEST, SOFTPLUS_TASK, delayed, slow_task, softplus, softplus_with};
use crate::support::server::{Line, Server};
use crate::support::{CPU, Output, Place, Running, assert_holds, column, until};

tests! {
    the_loop_runs_over_ssh_and_outlives_a_cut: Sshd,
    a_lost_machine_pauses_the_run_and_a_kill_leaves_nothing_on_it: Sshd,
    one_allocation_serves_the_loop_and_a_cancelled_one_is_asked_for_again: Slurm,
    the_queue_is_waited_in_and_left_through_a_login_node: Slurm & Sshd,
    a_folder_of_tasks_spreads_over_allocations_and_idle_ones_go_back: Slurm,
    several_devices_share_the_tuners_field,
    a_place_that_cannot_be_had_is_named,
}

const PENDING: &str = "SELECT count(*) FROM attempts WHERE verdict = 'pending'";

/// Correct, and so slow that there is time to break something in its verdict.
fn lingering() -> String {
    softplus_with(
        CPU,
        "#include <unistd.h>",
        &format!("if (i == 0) usleep(40000); {HONEST}"),
    )
}

fn wait_for_a_verdict_to_begin(place: &Place) {
    until("a pending attempt", || place.count(PENDING) > 0);
    std::thread::sleep(Duration::from_millis(500));
}

/// A slow kernel in the first round, and a winner in the second.
fn two_rounds() -> Server {
    Server::start(
        "chat",
        vec![
            Line::fenced("Linger.", &lingering()),
            Line::fenced("Go.", &softplus(CPU, HONEST)),
        ],
    )
}

fn assert_nothing_was_lost(place: &Place, output: Output) {
    assert_holds(&output.stderr, "the job will be done again");
    assert_eq!(output.exits(0).json()["confirmed"], true);
    assert_eq!(
        column(&place.list(&["ledger", "attempts", "last"]), "verdict"),
        ["correct", "correct"]
    );
}

fn the_loop_runs_over_ssh_and_outlives_a_cut() {
    let sshd = Sshd::start(None);
    let place = slow_task(CPU);
    let server = two_rounds();
    place
        .write("headers/ours.h", "#define STEPS 200\n")
        .write("headers/.env", "secret");
    place.write(
        "kernel.c",
        softplus_with(CPU, "#include <ours.h>", &delayed("STEPS")),
    );
    let setup = "echo \"it's $USER\"; export CC=cc";
    let mut command = server.command(
        &place,
        &[
            "--on",
            "ssh://box",
            "--include",
            "headers",
            "--rounds",
            "2",
            "--setup",
            setup,
        ],
    );
    // This machine needs no compiler.
    let run = Running::start(sshd.reached_by(&mut command).env("CC", "/nowhere"));
    wait_for_a_verdict_to_begin(&place);
    assert_eq!(sshd.logins(), 1);
    fs::remove_dir_all(place.path("headers")).unwrap();
    sshd.cut();
    let output = run.output();
    assert_eq!(
        output.stderr.matches("copying hone").count(),
        1,
        "{}",
        output.stderr
    );
    assert_eq!(sshd.logins(), 2, "{}", output.stderr);
    assert_nothing_was_lost(&place, output);
    let kept = Vec::from_iter(
        fs::read_dir(sshd.far("tasks"))
            .unwrap()
            .map(|task| task.unwrap().path()),
    );
    assert!(
        kept.len() == 1 && kept[0].join("0/ours.h").exists() && !kept[0].join("0/.env").exists()
    );
}

fn a_lost_machine_pauses_the_run_and_a_kill_leaves_nothing_on_it() {
    let mut sshd = Sshd::start(None);
    let place = slow_task(CPU);
    let assert_left_alone = |sshd: &Sshd| {
        until("nothing to be left", || {
            !is_in_use(&sshd.far("")) && fs::read_dir(sshd.far("tmp")).unwrap().count() == 0
        })
    };
    // After the first round, one hands a kernel in while another only talks.
    let mut script = vec![
        Line::fenced("Linger.", &lingering()),
        Line::nothing(),
        Line::nothing(),
    ];
    let server = Server::answering("chat", move |_| {
        script.pop().unwrap_or_else(|| {
            Line::Late(
                Duration::from_millis(400),
                Box::new(Line::Call(vec![("plan", json!({ "directions": "" }))])),
            )
        })
    });
    let run = Running::start(
        sshd.reached_by(&mut server.command(&place, &["--on", "ssh://box", "--rounds", "3"])),
    );
    wait_for_a_verdict_to_begin(&place);
    sshd.stop();
    until("the pause", || {
        run.stderr().contains("paused, spending nothing")
    });
    assert_left_alone(&sshd);
    std::thread::sleep(Duration::from_millis(200));
    let calls = server.requests().len();
    std::thread::sleep(Duration::from_secs(2));
    assert_eq!(server.requests().len(), calls);
    sshd.listen();
    until("calls to go on", || server.requests().len() > calls);
    drop(run);
    assert_left_alone(&sshd);

    let run = Running::start(sshd.reached_by(&mut place.command(&[
        "resume",
        "last",
        "--patience",
        "1s",
    ])));
    until("the run to open", || run.stderr().contains("softplus-"));
    sshd.stop();
    assert_holds(&run.output().exits(3).stderr, "Connection refused");
    assert_eq!(
        place.json(&["resume", "last", "--on", "local", "--rounds", "1"])["attempts"],
        1
    );
    assert_eq!(place.count(PENDING), 0);
}

const SLURM: &str = "on = 'slurm'\n[slurm]\npartition = 'fast'\naccount = \"lab $(true)\"\ngres = \
                     'card:1'\ntime = '2h'\n";

fn on<'c>(slurm: &Slurm, command: &'c mut Command) -> &'c mut Command {
    command.env("SLURM_CONF", slurm.configuration())
}

fn one_allocation_serves_the_loop_and_a_cancelled_one_is_asked_for_again() {
    let slurm = Slurm::start();
    let place = slow_task(CPU);
    let server = two_rounds();
    let run = Running::start(on(
        &slurm,
        &mut server.command(
            place.write(".config/hone/hone.toml", SLURM),
            &["--rounds", "2"],
        ),
    ));
    wait_for_a_verdict_to_begin(&place);
    let job = slurm.jobs("running").remove(0);
    assert!(
        job.starts_with("fast lab $(true) 2:00:00 ") && job.ends_with("card:1"),
        "{job}"
    );
    Output::of(&mut slurm.command(&["scancel", "--name=hone"])).exits(0);
    assert_nothing_was_lost(&place, run.output());
    assert_eq!(slurm.jobs("all").len(), 2);
    assert_eq!(slurm.jobs("pending,running").len(), 0);
}

fn the_queue_is_waited_in_and_left_through_a_login_node() {
    let slurm = Slurm::start();
    let sshd = Sshd::start(Some(&slurm));
    let place = slow_task(CPU);
    let hog = Running::start(&mut slurm.command(&[
        "srun",
        "-p",
        "fast",
        "--gres=card:2",
        "sh",
        "-c",
        "echo on >&2; exec sleep 170",
    ]));
    until("the node to be full", || hog.stderr().contains("on\n"));
    place
        .write(".config/hone/hone.toml", SLURM)
        .write("k.c", softplus(CPU, HONEST));
    let queued = |args: &[&str]| {
        let waiting =
            Running::start(sshd.reached_by(
                &mut place.command(&[args, &["--on", "slurm://box", "--json"]].concat()),
            ));
        until("a job in the queue", || slurm.jobs("pending").len() == 1);
        waiting
    };
    for name in ["INT", "KILL"] {
        let run = queued(&["run", ".", "--agent", "manual"]);
        signal(name, run.id());
        until("the job to be cancelled", || {
            slurm.jobs("pending").is_empty()
        });
    }
    let check = queued(&["check", ".", "k.c", "--quick", "--timeout", "4s"]);
    until("a wait longer than a kernel's deadline", || {
        check.stderr().contains("waiting in Slurm's queue")
    });
    signal("TERM", hog.id());
    assert_eq!(check.output().exits(0).json()["speed"], "faster");
}

fn a_folder_of_tasks_spreads_over_allocations_and_idle_ones_go_back() {
    let slurm = Slurm::start();
    let place = slow_task(CPU);
    for name in ["a", "b", "c"] {
        place.write(
            &format!("all/{name}/task.toml"),
            SOFTPLUS_TASK
                .replace("EXTENSION", "c")
                .replace("softplus", name),
        );
        for file in ["kernel.c", "reference.c"] {
            place.write(
                &format!("all/{name}/{file}"),
                fs::read(place.path(file)).unwrap(),
            );
        }
    }
    // Each round's agent thinks until it is told to go on.
    let agent = format!(
        "until test -e '{}'; do sleep 0.1; done; sed -i 's/step < 200/step < 0/' kernel.c",
        place.path("go").display()
    );
    let flags = [
        "run",
        "all",
        "--json",
        "--rounds",
        "1",
        "--command",
        &agent,
        "--slurm-allocations",
        "2",
        "--slurm-idle",
        "3s",
    ];
    let run = Running::start(on(
        &slurm,
        &mut place.write(".config/hone/hone.toml", SLURM).command(&flags),
    ));
    until("two allocations", || slurm.jobs("running").len() == 2);
    until("both to be given back", || slurm.jobs("running").is_empty());
    place.write("go", "");
    let report = run.output().exits(0).json();
    assert_eq!(
        column(report["runs"].as_array().unwrap(), "task"),
        ["a", "b", "c"]
    );
    assert_eq!(report["fast_p"]["2.0"], 1.0);
}

fn several_devices_share_the_tuners_field() {
    let knobs =
        "// hone: knob A = 9 in 0, 1, 2, 3, 4, 5, 6, 7, 8, 9\n// hone: knob B = 1 in 1, 2, 3, 4, 5";
    let place = slow_task(CPU);
    place.write(
        "kernel.c",
        softplus_with(CPU, knobs, &delayed("20 * A + B")),
    );
    let summary = place.json(&["run", ".", "--on", "local,local", "--rounds", "1"]);
    assert_eq!(summary["settings_swept"], 49);
    assert_eq!(summary["confirmed"], true);
    assert_eq!(
        place.count("SELECT count(DISTINCT environment) FROM trials"),
        2
    );
    assert_eq!(
        place.count(
            "SELECT count(DISTINCT environment) FROM trials WHERE id > (SELECT max(id) - 2 FROM \
             trials)"
        ),
        1
    );
}

fn a_place_that_cannot_be_had_is_named() {
    let place = slow_task(CPU);
    for (wrong, why) in [
        ("shh://box", "is no place"),
        ("ssh://-oProxyCommand=x", "no host"),
        ("ssh://a b", "no host"),
        ("ssh://me:pw@box", "no host"),
    ] {
        assert_holds(
            &place.run(&["check", ".", "--on", wrong]).exits(2).stderr,
            why,
        );
    }
    place
        .run(&["check", ".", "--on", "bundle,local"])
        .refuses("among others");
    for (on, lacking) in [
        ("slurm", "running srun failed"),
        ("ssh://box", "running ssh failed"),
    ] {
        assert_holds(
            &Output::of(
                place
                    .command(&["check", ".", "--on", on])
                    .env("PATH", place.path("")),
            )
            .exits(3)
            .stderr,
            lacking,
        );
    }
}
