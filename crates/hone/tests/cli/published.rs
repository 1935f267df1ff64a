//! Runs that others have published: a ledger and a git bundle, read and raced again.

use std::process::Command;

use serde_json::Value;

use crate::support::kernels::{HONEST, SOFTPLUS_TASK, delayed, softplus, softplus_task};
use crate::support::{CPU, Output, Place, Target, assert_holds, column};

tests! {
    a_run_opens_from_its_ledger_and_a_git_bundle,
    a_last_race_is_run_again_only_if_it_was_disturbed,
    the_suites_runs_open_without_a_gpu,
    a_kernel_is_compared_with_each_workloads_best_rival(each target): QuietGpu,
}

/// Makes a run whose one optimization is `body`, and returns its id.
fn run_with(place: &Place, target: Target, body: &str) -> String {
    let file = format!("best.{}", target.extension);
    place.write(&file, softplus(target, body)).json(&[
        "run",
        ".",
        "--agent",
        "manual",
        "--no-rivals",
    ]);
    let verdict = place.json(&["submit", "last", &file, "-m", "Wait less"]);
    assert_eq!(verdict["promoted"], true, "{verdict:#}");
    place.json(&["finish", "last"])["run"]
        .as_str()
        .unwrap()
        .to_owned()
}

fn a_run_opens_from_its_ledger_and_a_git_bundle() {
    let author = softplus_task(CPU, &softplus(CPU, &delayed("200")));
    let reader = Place::new();
    let run = run_with(&author, CPU, HONEST);
    let [ledger, folder, bundle] = [
        format!("ledgers/{run}.sqlite"),
        format!("candidates/{run}"),
        format!("candidates/{run}.bundle"),
    ];
    let git = |place: &Place, args: &[&str]| {
        Output::of(
            Command::new("git")
                .args(args)
                .current_dir(place.path(&folder)),
        )
        .exits(0)
        .stdout
    };
    git(
        &author,
        &["bundle", "create", &format!("../{run}.bundle"), "--all"],
    );
    let [stored, packed] = [&ledger, &bundle].map(|file| std::fs::read(author.path(file)).unwrap());

    reader.write(&ledger, stored);
    for damaged in [
        &packed[..packed.len() - 30],
        &packed[..40],
        b"version https://git-lfs",
    ] {
        reader
            .write(&bundle, damaged)
            .run(&["ledger", "diff", "last"])
            .refuses("cannot unpack");
        assert_eq!(reader.list(&["ledger", "attempts", "last"]).len(), 1);
        assert_eq!(
            std::fs::read_dir(reader.path("candidates"))
                .unwrap()
                .count(),
            1
        );
    }
    reader.write(&bundle, packed);
    assert_eq!(
        reader.json(&["ledger", "diff", "last"]),
        author.json(&["ledger", "diff", "last"])
    );
    assert_eq!(git(&reader, &["show-ref"]), git(&author, &["show-ref"]));
    assert_eq!(git(&reader, &["status", "--short"]), "");
    assert!(
        ["PLAN.md", "kernel.c"]
            .iter()
            .all(|file| reader.path(&folder).join(file).is_file())
    );
}

fn a_last_race_is_run_again_only_if_it_was_disturbed() {
    let place = softplus_task(CPU, &softplus(CPU, &delayed("200")));
    let run = run_with(&place, CPU, HONEST);
    let races_after_finishing = || {
        place.json(&["finish"]);
        place
            .list(&[
                "ledger",
                "sql",
                "SELECT id FROM judgements WHERE purpose = 'final'",
            ])
            .len()
    };
    assert_eq!(races_after_finishing(), 1);
    let disturb = "UPDATE judgements SET verdict = json_set(verdict, ?1 || '.method', 'graph', ?1 \
                   || '.samples.best[0]', 1e-9)";
    let ledger = rusqlite::Connection::open(place.path(format!("ledgers/{run}.sqlite"))).unwrap();
    ledger
        .execute(disturb, ["$.finding.correct.workloads[0]"])
        .unwrap();
    assert_eq!([races_after_finishing(), races_after_finishing()], [2, 2]);
}

/// A run's id, ledger and bundle.
macro_rules! published {
    ($run:literal) => {
        (
            $run,
            &include_bytes!(concat!("../../../../ledgers/", $run, ".sqlite"))[..],
            &include_bytes!(concat!("../../../../candidates/", $run, ".bundle"))[..],
        )
    };
}

fn the_suites_runs_open_without_a_gpu() {
    let place = Place::new();
    for (run, ledger, bundle) in [
        published!("add_rmsnorm-20261227-110035"),
        published!("decode_attention-20261227-110007"),
        published!("gemm-20261227-105738"),
        published!("layernorm-20261227-105741"),
        published!("long_softmax-20261227-105740"),
        published!("quantize_fp8-20261227-110148"),
        published!("silu_mul-20261227-110057"),
    ] {
        place
            .write(&format!("ledgers/{run}.sqlite"), ledger)
            .write(&format!("candidates/{run}.bundle"), bundle);
        assert_eq!(place.json(&["ledger", "show", run])["confirmed"], true);
        assert_holds(
            place.json(&["ledger", "diff", run, "1"])["diff"]
                .as_str()
                .unwrap(),
            "hone: knob",
        );
        place.json(&["report", run]);
        place.json(&["export", run]);
        assert!(place.path(run).join("test_kernel.py").is_file());
    }
}

fn a_kernel_is_compared_with_each_workloads_best_rival(target: Target) {
    let place = softplus_task(target, &softplus(target, &delayed("2000")));
    let extension = target.extension;
    let rivals = "[{ n = 1000 }, { n = 3000 }]\nrivals = { short = \"short.EXTENSION\", long = \
                  \"long.EXTENSION\", idle = \"idle.EXTENSION\" }";
    place.write(
        "task.toml",
        SOFTPLUS_TASK
            .replace("[{ n = 3000 }]", rivals)
            .replace("EXTENSION", extension),
    );
    for (rival, body) in [
        ("short", delayed("(n < 2000 ? 10 : 2000)")),
        ("long", delayed("(n < 2000 ? 2000 : 800)")),
        ("idle", "y[i] = 0;".into()),
    ] {
        place.write(&format!("{rival}.{extension}"), softplus(target, &body));
    }
    place
        .run(&["compare"])
        .refuses("has both rivals and an optimization");
    run_with(&place, target, &delayed("200"));
    let before = std::fs::read(place.ledger().unwrap()).unwrap();

    let report = place.json(&["compare"]);
    let workloads = report["runs"][0]["workloads"].as_array().unwrap();
    assert_eq!(column(workloads, "rival"), ["short", "long"]);
    assert_eq!(column(workloads, "speed"), ["slower", "faster"]);
    let product: f64 = column(workloads, "speedup")
        .iter()
        .filter_map(Value::as_f64)
        .product();
    assert!(
        (report["geometric_mean"].as_f64().unwrap() - product.sqrt()).abs() < 1e-9,
        "{report}"
    );
    assert_holds(
        report["runs"][0]["out"][0].as_str().unwrap(),
        "idle is out (wrong",
    );
    assert!(std::fs::read(place.ledger().unwrap()).unwrap() == before);
}
