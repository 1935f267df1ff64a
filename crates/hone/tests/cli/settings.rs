//! `hone.toml`, `--from-scratch` and `--in-place`.

use serde_json::json;

use crate::support::kernels::{
    self, HONEST, SOFTPLUS_TASK, delayed, slow_task, softplus, softplus_task, softplus_with,
};
use crate::support::server::{Line, Server, last_turn};
use crate::support::{CPU, Place, assert_holds};

tests! {
    a_file_gives_defaults_that_flags_override,
    a_marker_in_the_baseline_is_in_no_request_from_scratch,
    nor_is_it_in_a_traceback: Torch,
    from_scratch_needs_something_else_to_go_by,
    in_place_writes_the_winner_as_the_file_was_saved,
}

const MARKER: &str = "zq_marker_41";

fn a_file_gives_defaults_that_flags_override() {
    let server = Server::start("chat", Vec::new());
    let place = slow_task(CPU);
    let file = format!(
        "rounds = 1\n[model]\nmodel = 'mine'\nbase_url = '{}'\nprice = [1, 10]\nno-tools = \
         true\nmax-tokens = 5000\n",
        server.url()
    );
    place.write("hone.toml", &file).json(&["trust"]);
    assert_eq!(place.json(&["run", "."])["rounds"], 1);
    assert_eq!(
        place.json(&[
            "run",
            ".",
            "--rounds",
            "2",
            "--max-tokens",
            "7000",
            "--no-tools=false"
        ])["rounds"],
        2
    );
    let asked = |nth: usize| {
        server.bodies().get(nth).map(|body| {
            (
                body["model"].clone(),
                body["max_tokens"].clone(),
                body.get("tools").is_some(),
            )
        })
    };
    assert_eq!(
        [asked(0), asked(2)],
        [
            Some((json!("mine"), json!(5000), false)),
            Some((json!("mine"), json!(7000), true))
        ]
    );
    place
        .run(&["run", ".", "--agent", "tuner"])
        .refuses("has no knobs");
    for (line, complaint) in [
        ("round = 1", "did you mean `rounds`"),
        ("time = 'soon'", "hone.toml:2: invalid value 'soon'"),
        ("api_key = 'x'", "from the environment"),
    ] {
        place
            .write("hone.toml", format!("\n{line}"))
            .run(&["run", "."])
            .refuses(complaint);
    }
}

/// In the ledger's copy of the task alone may the marker stand.
fn assert_unseen(server: &Server, summary: &serde_json::Value) {
    assert!(
        server
            .requests()
            .iter()
            .all(|request| !String::from_utf8_lossy(&request.body).contains(MARKER))
    );
    let git = git2::Repository::open(summary["repo"].as_str().unwrap()).unwrap();
    let objects = git.odb().unwrap();
    objects
        .foreach(|id| !String::from_utf8_lossy(objects.read(*id).unwrap().data()).contains(MARKER))
        .unwrap();
}

fn a_marker_in_the_baseline_is_in_no_request_from_scratch() {
    let baseline = format!(
        "// {MARKER}\n{}",
        softplus(CPU, &delayed("200")).replace("int n) {", &format!("int n) {{ // {MARKER}"))
    );
    let place = softplus_task(CPU, &baseline);
    place.write(
        "task.toml",
        format!("include = ['.']\n{}", place.read("task.toml")),
    );
    let write = |content: String| {
        (
            "write_file",
            json!({ "path": "kernel.c", "content": content }),
        )
    };
    let prying = format!(
        "// hone: entry = kernel\nint kernel;\n#include \"{}\"\n",
        place.path("kernel.c").display()
    );
    let script = vec![
        Line::Call(vec![
            ("read_file", json!({ "path": "kernel.c" })),
            ("read_file", json!({ "path": "kernel.c", "attempt": 0 })),
            ("profile", json!({ "attempt": "best" })),
        ]),
        Line::Call(vec![
            write(prying),
            ("build", json!({})),
            ("submit", json!({ "hypothesis": "Pry." })),
        ]),
        Line::fenced("Write it.", &softplus(CPU, HONEST)),
    ];
    let server = Server::start("chat", script);
    let reviewer = Server::start("chat", vec![Line::Say("APPROVE".into())]);
    let summary = server
        .run(
            &place,
            &[
                "--from-scratch",
                "--rounds",
                "2",
                "--reviewer",
                "other",
                "--reviewer-base-url",
                &reviewer.url(),
            ],
        )
        .exits(0)
        .json();
    assert_eq!(summary["confirmed"], true);
    assert_eq!(reviewer.bodies().len(), 1);
    assert_holds(&last_turn(&server.bodies()[2]), "[of the baseline]");
    for server in [&server, &reviewer] {
        assert_unseen(server, &summary);
    }
    assert!(
        !place
            .run(&["ledger", "diff", "last"])
            .exits(0)
            .stdout
            .contains(MARKER)
    );

    let server = Server::start("chat", Vec::new());
    server.run(&place, &["--rounds", "1"]).exits(0);
    assert_holds(&last_turn(&server.bodies()[0]), MARKER);
}

fn nor_is_it_in_a_traceback() {
    let place = Place::new();
    place.write("ops/__init__.py", "").write(
        "ops/double.py",
        format!("def run(x):\n    return x + x  # {MARKER}\n"),
    );
    let args = "[args]\nx = { dtype = 'fp32', shape = ['n'] }\ny = { dtype = 'fp32', shape = \
                ['n'], role = 'out' }";
    place.write(
        "task.toml",
        format!("baseline = 'ops/double.py::run'\nworkloads = [{{ n = 5000 }}]\n{args}"),
    );
    let prying = format!(
        "def run(x):\n    raise ValueError(open({:?}).read())\n",
        place.path("ops/double.py")
    );
    let server = Server::start("chat", vec![Line::fenced("Pry.", &prying)]);
    let flags = [
        "--from-scratch",
        "--describe",
        "Doubles x.",
        "--rounds",
        "1",
        "--no-rivals",
        "--target",
        "cpu",
    ];
    let summary = server.run(&place, &flags).exits(0).json();
    assert_holds(&last_turn(&server.bodies()[1]), "[of the baseline]");
    assert_unseen(&server, &summary);
}

fn from_scratch_needs_something_else_to_go_by() {
    let place = kernels::task(
        CPU,
        &SOFTPLUS_TASK.replace("reference = \"reference.c\"", ""),
        &softplus(CPU, HONEST),
        "",
    );
    place
        .run(&["run", ".", "--from-scratch", "--agent", "manual"])
        .refuses("nothing would say what the kernel must compute");
    place
        .run(&["run", ".", "--from-scratch"])
        .refuses("the tuner writes no kernel");
    let begun = place
        .run(&[
            "run",
            ".",
            "--from-scratch",
            "--agent",
            "manual",
            "--describe",
            "Softplus.",
        ])
        .exits(0);
    assert_holds(&begun.stderr, "cannot be enforced on an agent with a shell");
}

fn in_place_writes_the_winner_as_the_file_was_saved() {
    let source = softplus_with(
        CPU,
        "// hone: knob DELAY = 400 in 0, 400",
        &delayed("DELAY"),
    )
    .replace('\n', "\r\n");
    let place = softplus_task(CPU, &source);
    assert_eq!(
        place.json(&["run", ".", "--in-place"])["applied"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    let expected = source.replace("// hone: knob DELAY = 400 in 0, 400", "#define DELAY 0\r\n");
    assert_eq!(place.read("kernel.c"), expected);
    place.run(&["check", "."]).exits(0);

    let place = softplus_task(CPU, &source);
    place
        .run(&["run", ".", "--in-place", "--rounds", "0"])
        .refuses("nothing was written");
    let mine = format!("{source}// mine\n");
    place
        .write("kernel.c", &mine)
        .run(&["resume", "last", "--rounds", "1"])
        .refuses("has changed since the run began");
    assert_eq!(place.read("kernel.c"), mine);
    place
        .run(&["run", "matmul", "--in-place"])
        .refuses("no file of yours");
}
