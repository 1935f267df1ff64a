//! Which rivals a run races, and how its result meets the best of them.

use serde_json::{Value, json};

use crate::support::kernels::{HONEST, SOFTPLUS_TASK, delayed, softplus, softplus_task};
use crate::support::{CPU, Place, assert_holds, assert_holds_all, column};

tests! {
    the_result_races_each_workloads_best_rival_directly,
    a_rival_that_fails_its_last_race_leaves_the_derived_figure,
    a_kernel_that_crashes_in_its_race_with_a_rival_is_withdrawn,
    only_a_rival_that_says_so_may_overwrite_its_inputs,
    a_rival_that_is_not_installed_is_listed: Torch,
}

/// The softplus task with two workloads and a slow baseline. Each rival is a name and a body.
fn task_with(rivals: &[(&str, &str)]) -> Place {
    let place = softplus_task(CPU, &softplus(CPU, &delayed("2000")));
    let mut task = SOFTPLUS_TASK
        .replace("[{ n = 3000 }]", "[{ n = 1000 }, { n = 3000 }]")
        .replace("EXTENSION", "c");
    task += "[rivals]\n";
    for (name, body) in rivals {
        task += &format!("{name} = '{name}.c'\n");
        place.write(&format!("{name}.c"), softplus(CPU, body));
    }
    place.write("task.toml", task);
    place
}

/// Promotes a kernel in the manual run that is open, and returns the run's summary.
fn finished(place: &Place) -> Value {
    place.write("best.c", softplus(CPU, &delayed("200")));
    let verdict = place.json(&["submit", "last", "best.c", "-m", "Wait less"]);
    assert_eq!(verdict["promoted"], true, "{verdict:#}");
    place.json(&["finish", "last"])
}

fn over_rival(summary: &Value, field: &str) -> Vec<Value> {
    let workloads = summary["over_rival"]["workloads"].as_array().unwrap();
    column(workloads, field)
}

fn the_result_races_each_workloads_best_rival_directly() {
    let place = task_with(&[
        ("short", &delayed("(n < 2000 ? 10 : 2000)")),
        ("long", &delayed("(n < 2000 ? 2000 : 800)")),
        ("beaten", &delayed("(n < 2000 ? 800 : 4000)")),
        ("unnamed", HONEST),
    ]);
    let run = ["run", ".", "--agent", "manual", "--rivals"];
    place
        .run(&[&run[..], &["shorts"]].concat())
        .refuses("unknown rival");
    place.json(&[&run[..], &["short,long,beaten"]].concat());
    let brief = place.run(&["next"]).exits(0).stdout;
    assert_holds(&brief, "- The best rival, short or long: ");

    let summary = finished(&place);
    assert_eq!(over_rival(&summary, "rival"), ["short", "long"]);
    let speedups = over_rival(&summary, "speedup");
    let wins = speedups.iter().map(|speedup| speedup.as_f64() > Some(1.0));
    assert_eq!(Vec::from_iter(wins), [false, true], "{speedups:?}");
    assert_eq!(over_rival(&summary, "derived"), [false, false]);
    assert_eq!(
        summary["rivals_not_raced"],
        json!([{ "name": "unnamed", "reason": "the run was started with other rivals" }])
    );
    place.json(&["finish", "last"]);
    let races = "SELECT count(*) FROM judgements WHERE purpose = 'final_over_rival'";
    assert_eq!(place.count(races), 2);
    place.json(&["export", "-o", "out"]);
    assert_holds(&place.read("out/README.md"), "best rival directly");

    place
        .run(&["compare", "--rivals", "longs"])
        .refuses("unknown rival");
    let compared = place.json(&["compare", "--rivals", "beaten"]);
    assert_eq!(compared["runs"][0]["workloads"][0]["rival"], "beaten");
}

/// A kernel that crashes once the file `switch` exists.
fn breakable(place: &Place, switch: &str, delay: &str) -> String {
    let body = format!(
        "extern int access(const char *, int); if (i == 0 && access({:?}, 0) == 0) \
         __builtin_trap(); {}",
        place.path(switch),
        delayed(delay)
    );
    softplus(CPU, &body)
}

/// A manual run whose rival raced the baseline, and crashes from now on.
fn with_a_broken_rival() -> Place {
    let place = task_with(&[("flaky", HONEST)]);
    place.write("flaky.c", breakable(&place, "broken", "800"));
    place.json(&["run", ".", "--agent", "manual"]);
    place.write("broken", "");
    place
}

fn a_kernel_that_crashes_in_its_race_with_a_rival_is_withdrawn() {
    let place = with_a_broken_rival();
    place.write("best.c", breakable(&place, "crashes", "200"));
    place.json(&["submit", "last", "best.c", "-m", "Wait less"]);
    assert_eq!(place.json(&["finish", "last"])["confirmed"], true);

    // The race with the baseline stands, so only that with the rival is run now.
    std::fs::remove_file(place.path("broken")).unwrap();
    place.write("crashes", "");
    let summary = place.run(&["finish", "last", "--json"]).json();
    assert!(summary["best"].is_null(), "{summary:#}");
}

fn a_rival_that_fails_its_last_race_leaves_the_derived_figure() {
    let place = with_a_broken_rival();
    let summary = finished(&place);
    assert_eq!(summary["confirmed"], true);
    assert_eq!(over_rival(&summary, "derived"), [true, true]);
    assert_holds(&place.run(&["ledger", "show"]).stdout, "This is derived");
}

fn only_a_rival_that_says_so_may_overwrite_its_inputs() {
    let overwriting = format!("{} x[i] += 1;", delayed("800"));
    let place = task_with(&[("silent", &overwriting)]);
    let declared = "declared = { kernel = 'declared.c', in_place = true }\n";
    // A warm cache would otherwise have calls use the same inputs again.
    let task = place.read("task.toml") + declared + "[rules]\ncache = 'warm'\n";
    place.write("task.toml", task);
    place.write("declared.c", softplus(CPU, &overwriting));
    place.json(&["run", ".", "--agent", "manual"]);

    let copy = place.run(&["submit", "last", "declared.c", "-m", "Copy it"]);
    assert_holds(&copy.stdout, "the input `x` was overwritten");
    let summary = finished(&place);
    assert_eq!(over_rival(&summary, "rival"), ["declared", "declared"]);
    assert_eq!(over_rival(&summary, "derived"), [false, false]);
    assert_holds_all(
        &summary["rivals_not_raced"].to_string(),
        &["silent", "the input `x` was overwritten"],
    );
}

fn a_rival_that_is_not_installed_is_listed() {
    let place = task_with(&[]);
    let rivals = "absent = 'absent.py::run'\nunsuited = 'unsuited.py::run'\n";
    place
        .write("task.toml", place.read("task.toml") + rivals)
        .write("absent.py", "from no_such_kernels.ops import run\n")
        .write(
            "unsuited.py",
            "def run(x): raise NotImplementedError('this GPU has no PDL')\n",
        );
    place.json(&["run", ".", "--agent", "manual"]);
    finished(&place);
    place.json(&["export", "-o", "out"]);
    for text in [
        place.run(&["ledger", "show"]).stdout,
        place.run(&["ledger", "runs"]).stdout,
        place.read("out/README.md").replace('\\', ""),
        place.read("out/PULL_REQUEST.md").replace('\\', ""),
    ] {
        assert_holds_all(
            &text,
            &[
                "absent (no_such_kernels is not installed)",
                "unsuited (this GPU has no PDL)",
            ],
        );
    }
}
