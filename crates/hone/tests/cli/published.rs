//! Runs that others have published: a ledger and a git bundle, read and raced again.

use std::process::Command;

use serde_json::Value;

use crate::support::browser::in_browser;
use crate::support::kernels::{HONEST, SOFTPLUS_TASK, delayed, softplus, softplus_task};
use crate::support::{CPU, Output, Place, Target, assert_holds, assert_holds_all, column};

tests! {
    a_run_opens_from_its_ledger_and_a_git_bundle,
    a_last_race_is_run_again_only_if_it_was_disturbed,
    the_suites_runs_open_without_a_gpu,
    the_first_releases_gpu_runs_open,
    a_result_leads_with_the_best_rival,
    a_faster_rival_is_the_first_thing_said,
    a_report_measures_against_the_best_rival: Chromium,
    a_report_follows_links_filters_and_keeps_the_focus: Chromium,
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

/// A run's id, ledger and bundle, from these folders within the tests' own.
macro_rules! run_in {
    ($ledgers:literal, $bundles:literal, $run:literal) => {
        (
            $run,
            &include_bytes!(concat!("../", $ledgers, "/", $run, ".sqlite"))[..],
            &include_bytes!(concat!("../", $bundles, "/", $run, ".bundle"))[..],
        )
    };
}

macro_rules! published {
    ($run:literal) => {
        run_in!("../../../ledgers", "../../../candidates", $run)
    };
}

/// A run that the first release made on a GPU.
macro_rules! released {
    ($run:literal) => {
        run_in!("stored/1-gpu", "stored/1-gpu", $run)
    };
}

fn home_with(runs: &[(&str, &[u8], &[u8])]) -> Place {
    let place = Place::new();
    for (run, ledger, bundle) in runs {
        place
            .write(&format!("ledgers/{run}.sqlite"), ledger)
            .write(&format!("candidates/{run}.bundle"), bundle);
    }
    place
}

/// Reads, reports and exports a run. Returns its summary.
fn opened_whole(place: &Place, run: &str) -> Value {
    let summary = place.json(&["ledger", "show", run]);
    assert_eq!(summary["confirmed"], true);
    let first = place.json(&["ledger", "diff", run, "1"]);
    assert_holds(first["diff"].as_str().unwrap(), "hone: knob");
    place.json(&["report", run]);
    place.json(&["export", run]);
    assert!(place.path(run).join("test_kernel.py").is_file());
    summary
}

fn the_suites_runs_open_without_a_gpu() {
    let runs = [
        published!("add_rmsnorm-20270102-170941"),
        published!("decode_attention-20270102-170941"),
        published!("gemm-20270102-170941"),
        published!("layernorm-20270102-171348"),
        published!("long_softmax-20270102-171301"),
        published!("quantize_fp8-20270102-171355"),
        published!("silu_mul-20270102-170939"),
    ];
    let place = home_with(&runs);
    for (run, ..) in runs {
        let summary = opened_whole(&place, run);
        let workloads = summary["over_rival"]["workloads"].as_array().unwrap();
        assert!(workloads.iter().all(|it| it["derived"] == false), "{run}");
        assert_eq!(summary["rivals_not_raced"], serde_json::json!([]));
    }
}

fn the_first_releases_gpu_runs_open() {
    let runs = [
        released!("decode_attention-20261227-110007"),
        released!("gemm-20261227-105738"),
        released!("layernorm-20261227-105741"),
    ];
    let place = home_with(&runs);
    for (run, ..) in runs {
        opened_whole(&place, run);
    }
    assert_holds(
        &place.read("layernorm-20261227-105741/PULL_REQUEST.md"),
        "# Make layernorm 1.08x as fast as torch.compile\n",
    );
}

/// A home with one run, whose kernel is 64.58x as fast as its baseline and barely beats cuBLAS.
fn gemm_home() -> Place {
    home_with(&[released!("gemm-20261227-105738")])
}

/// Gives cuBLAS's race to a rival named `<b>`, and makes that far faster on the last workload.
fn plant_a_faster_rival(place: &Place) {
    let plant = "UPDATE rivals SET name = '<b>', verdict = json_set(verdict, \
                 '$.finding.correct.workloads[2].speedup', 200.0) WHERE name = 'cuBLAS'";
    place.open_ledger().execute(plant, []).unwrap();
}

/// The run's summary, the list of runs, the package's README and the draft of a pull request.
fn texts_about_the_result(place: &Place) -> [String; 4] {
    place.json(&["export", "gemm", "-o", "out"]);
    [
        place.run(&["ledger", "show"]).exits(0).stdout,
        place.run(&["ledger", "runs"]).exits(0).stdout,
        place.read("out/README.md"),
        place.read("out/PULL_REQUEST.md"),
    ]
}

#[track_caller]
fn assert_in_order(text: &str, first: &str, second: &str) {
    assert_holds_all(text, &[first, second]);
    assert!(text.find(first) < text.find(second), "{text}");
}

fn a_result_leads_with_the_best_rival() {
    let place = gemm_home();
    let summary = place.json(&["ledger", "show"]);
    let workloads = summary["over_rival"]["workloads"].as_array().unwrap();
    assert_eq!(summary["over_rival"]["speed"], "faster");
    assert_eq!(column(workloads, "speed"), ["slower", "slower", "faster"]);
    assert_eq!(column(workloads, "weight"), [1.0, 4.0, 4.0]);
    for text in texts_about_the_result(&place) {
        assert_in_order(&text, "1.016x (1.013 to 1.019)", "64.58x");
        assert_holds_all(
            &text,
            &[
                "on m=4096 n=4096 k=4096, to cuBLAS: 0.971x",
                "on m=16 n=14336 k=4096, to torch.compile: 0.983x",
            ],
        );
    }
}

fn a_faster_rival_is_the_first_thing_said() {
    let place = gemm_home();
    plant_a_faster_rival(&place);
    let [summary, runs, readme, draft] = texts_about_the_result(&place);
    assert_holds(&runs, "slower: 0.74x");
    for (text, name) in [(summary, "<b>"), (readme, r"\<b\>"), (draft, r"\<b\>")] {
        assert_in_order(&text, &format!("You would do better with {name}"), "0.74x");
        assert_holds(&text, "cuBLAS (the run has not raced it");
    }
}

fn a_report_measures_against_the_best_rival() {
    let place = gemm_home();
    place.json(&["report", "gemm"]);
    let page = in_browser(&place, "");
    assert_in_order(&page, "1.016×", "64.58×");
    assert_eq!(page.matches("<rect class=\"fail\"").count(), 2);
    assert_holds_all(&page, &["177 µs, 0.971×", "1.01×</text>", ">58.5 µs</td>"]);
    assert!(!page.contains("66.49"), "the product of the steps is shown");

    plant_a_faster_rival(&place);
    place.json(&["report"]);
    let follow = "document.body.dataset.overview = document.querySelector('tbody').textContent;
                  location.hash = document.querySelector('td a').hash; show()";
    let page = in_browser(&place, follow);
    assert_holds_all(
        &page,
        &["0.74× slower", "Not raced: cuBLAS", "All runs</a>"],
    );
    assert_holds(&page, "\"warning\">You would do better with &lt;b&gt;");
}

fn a_report_follows_links_filters_and_keeps_the_focus() {
    let place = gemm_home();
    place.json(&["report", "gemm"]);
    let script = "
        const seen = [];
        const rows = () => [...document.querySelectorAll('tr.row')].map((row) => row.dataset.attempt);
        location.hash = 'open=4';
        dispatchEvent(new Event('hashchange'));
        seen.push(Math.abs(document.querySelector('tr.open').getBoundingClientRect().top) < 2);
        document.activeElement.dispatchEvent(new KeyboardEvent('keydown', { key: 'Enter' }));
        seen.push(document.activeElement.dataset.attempt, document.activeElement.ariaExpanded);
        const byTime = document.querySelector('[data-focus=sort-seconds]');
        byTime.focus();
        byTime.click();
        document.activeElement.click();
        seen.push(rows().join(''));
        const find = document.querySelector('input');
        for (const words of ['TMA wgmma', 'promoted', 'not promoted', 'unresolved L2', '#3', 'wrong']) {
            find.value = words;
            find.dispatchEvent(new Event('input'));
            seen.push(rows().join(''));
        }
        document.body.dataset.seen = seen.join()";
    assert_holds_all(
        &in_browser(&place, script),
        &["\"true,4,false,54123,1,541,23,2,3,\"", "No attempt matches"],
    );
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
    let summary = place.json(&["ledger", "show"]);
    assert_eq!(summary["over_rival"], Value::Null);
    assert_eq!(summary["rivals_not_raced"].as_array().unwrap().len(), 3);
    assert_holds(
        &place.run(&["ledger", "runs"]).stdout,
        "Not raced: idle (the run was started without rivals)",
    );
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
