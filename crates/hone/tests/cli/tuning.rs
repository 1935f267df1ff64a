//! `hone run` with the tuner, and the built-in tasks.

use serde_json::json;

use crate::support::kernels::{
    self, HONEST, SOFTPLUS_TASK, delayed, softplus, softplus_task, softplus_with,
};
use crate::support::{CPU, CUDA, Output, Place, Target, assert_holds, assert_verdict, column};

tests! {
    the_suites_tasks_are_sound(each target): Torch,
    the_built_in_tasks_get_faster(each target): QuietGpu,
    the_built_in_kernels_are_right_on_odd_sizes(each target),
    settings_that_fail_harm_no_others(each target),
    with_no_knobs_and_no_model_it_says_what_to_do,
    a_folder_of_tasks_is_run_with_fast_p,
    where_a_copy_is_no_faster_nothing_is_spent: QuietGpu,
    the_benchmark_measures_verdicts_and_sweeps,
}

fn the_built_in_tasks_get_faster(target: Target) {
    for task in ["matmul", "softmax"] {
        let place = Place::new();
        let table = place
            .run(&["run", task, "--target", target.name, "--rounds", "1"])
            .exits(0)
            .stdout;
        for row in [
            "baseline ",
            "best ",
            "attempts ",
            "repository  candidates/",
            "next ",
        ] {
            assert_holds(&table, &format!("\n{row}"));
        }
        let run = &place.list(&["ledger", "runs"])[0];
        assert_eq!(run["confirmed"], true, "{run:#}");
        assert_eq!(run["stopped"], "rounds", "{run:#}");
        assert_eq!(
            place.list(&["ledger", "attempts", "last"])[0]["proposer"],
            "task"
        );
        let has_tuner_won = run["start"]["commit"] != run["best"]["commit"];
        assert_eq!(
            [
                table.contains("\nstart "),
                !table.contains("\nbest (the start) ")
            ],
            [has_tuner_won; 2],
            "{table}"
        );
    }
}

fn the_built_in_kernels_are_right_on_odd_sizes(target: Target) {
    macro_rules! files {
        ($task:literal: $($file:literal),*) => { [$(($file, include_str!(concat!("../../../../tasks/", $task, "/", $file)))),*] };
    }
    let matmul = files!("matmul": "task.toml", "reference.c", "matmul.c", "matmul.cu", "tiled.c", "tiled.cu");
    let softmax = files!("softmax": "task.toml", "reference.c", "softmax.c", "softmax.cu", "vectors.c", "registers.cu");
    let dtype = if target == CPU { "fp32" } else { "bf16" };
    let tasks = [
        (
            matmul,
            "{ m = 67, n = 131, k = 75 }, { m = 1, n = 1, k = 1 }".to_owned(),
        ),
        (
            softmax,
            format!(
                "{{ rows = 7, cols = 8200, T = '{dtype}' }}, {{ rows = 1, cols = 8, T = '{dtype}' \
                 }}"
            ),
        ),
    ];
    for (files, workloads) in tasks {
        let place = Place::new();
        for (file, text) in files {
            let lines = text.lines().map(|line| {
                if line.starts_with("workloads") {
                    format!("workloads = [{workloads}]\n")
                } else {
                    format!("{line}\n")
                }
            });
            place.write(file, lines.collect::<String>());
        }
        let start = files[if target == CPU { 4 } else { 5 }].1;
        let file = format!("candidate.{}", target.extension);
        let verdict =
            place
                .write(&file, start)
                .json(&["check", ".", &file, "--target", target.name]);
        assert_verdict(&verdict, "correct", "");
    }
}

fn settings_that_fail_harm_no_others(target: Target) {
    let knobs = "// hone: knob DELAY = 2000 in 0, 400, 2000, 9999\n// hone: knob FAULT = 0 in 0, \
                 1, 2, 3, 4\n// hone: require DELAY < n && (FAULT == 0 || DELAY == 0)\n#if FAULT \
                 == 1\n#error planted\n#endif";
    let faults = "if (FAULT == 2) y[i] = 0; if (FAULT == 3) ((volatile float *)y)[1ll << 42] = 0; \
                  while (FAULT == 4 && ((volatile float *)x)[i] > -1) {}";
    let place = softplus_task(
        target,
        &softplus_with(target, knobs, &format!("{} {faults}", delayed("DELAY"))),
    );
    let run = place.json(&["run", ".", "--timeout", "2s"]);
    assert_eq!(run["stopped"], "exhausted");
    assert_eq!(run["confirmed"], true);
    assert_eq!(run["usd"], json!(0.0));
    let ladder = place.list(&["ledger", "optimizations", "last"]);
    assert_eq!(column(&ladder, "hypothesis"), ["Set DELAY from 2000 to 0"]);
    let best = std::fs::read_to_string(format!(
        "{}/kernel.{}",
        run["repo"].as_str().unwrap(),
        target.extension
    ))
    .unwrap();
    assert_holds(&best, "knob DELAY = 0 in");

    let ledger = place.open_ledger();
    let sql =
        "SELECT group_concat(failure, ' ' ORDER BY setting), count(DISTINCT setting) FROM trials";
    let trials: (String, u32) = ledger.query_row(sql, [], |row| row.try_into()).unwrap();
    assert_eq!(trials, ("build_failed wrong crashed timed_out".into(), 7));
}

fn with_no_knobs_and_no_model_it_says_what_to_do() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    // A key that happens to be set is no request to spend.
    let output = Output::of(
        place
            .command(&["run", "."])
            .env("OPENAI_API_KEY", "unused")
            .env("OPENAI_BASE_URL", "not a URL"),
    );
    assert_holds(&output.stderr, "`--agent anthropic`");
    output.refuses("has no knobs for the tuner to turn");
    assert!(!place.path("ledgers").exists());
}

fn the_benchmark_measures_verdicts_and_sweeps() {
    let place = softplus_task(
        CPU,
        &softplus_with(
            CPU,
            "// hone: knob DELAY in 0, 50, 60, 70",
            &delayed("DELAY"),
        ),
    );
    let report = place.json(&["bench", ".", "--verdicts", "2"]);
    assert_eq!(report["verdict_seconds"].as_array().unwrap().len(), 2);
    assert_eq!(report["settings_swept"], 3);
    assert!(!place.path("ledgers").exists());
}

fn a_folder_of_tasks_is_run_with_fast_p() {
    let place = softplus_task(
        CPU,
        &softplus_with(
            CPU,
            "// hone: knob DELAY = 400 in 0, 400",
            &delayed("DELAY"),
        ),
    );
    let task = SOFTPLUS_TASK
        .replace("kernel.EXTENSION", "../../kernel.c")
        .replace("reference.c", "../../reference.c");
    place
        .write("set/a/task.toml", "baseline = 'missing.c'")
        .write("fast.c", softplus(CPU, HONEST));
    place.write(
        "set/b/task.toml",
        format!("rivals = {{ plain = '../../fast.c' }}\n{task}"),
    );
    let report = place.run(&["run", "set", "--json"]).exits(2).json();
    assert_eq!(report["tasks"], 2);
    assert_eq!(report["fast_p"]["2.0"], json!(0.5));
    assert_holds(report["runs"][0]["error"].as_str().unwrap(), "missing.c");
    assert_eq!(
        report["runs"][1]["headroom"]["workloads"][0]["best_rival"]["name"],
        "plain"
    );
}

fn where_a_copy_is_no_faster_nothing_is_spent() {
    let copy = "// hone: grid = n / 4 / THREADS; block = THREADS\n// hone: knob THREADS = 256 in \
                128, 256\n__global__ void copy(const float4 *x, float4 *y, int n) { int i = \
                blockIdx.x * THREADS + threadIdx.x; y[i] = x[i]; }";
    let reference =
        "void reference(const real *x, real *y, int n) { hone_parallel_for(i, n) y[i] = x[i]; }";
    let place = kernels::task(
        CUDA,
        &SOFTPLUS_TASK.replace("3000", "'2 ** 27'"),
        copy,
        reference,
    );
    let run = place.json(&["run", "."]);
    assert_eq!(run["stopped"], "no_headroom", "{:#}", run["headroom"]);
    assert_eq!(run["settings_swept"], 0, "{:#}", run["headroom"]);
    assert_eq!(
        place.json(&["resume", "last", "--go-on"])["settings_swept"],
        2
    );
}

fn the_suites_tasks_are_sound(target: Target) {
    let place = Place::new();
    for name in [
        "add-rmsnorm",
        "silu-mul",
        "quantize-fp8",
        "softmax",
        "layernorm",
        "gemm",
        "decode-attention",
    ] {
        place.json(&["check", &format!("suite/{name}"), "--target", target.name]);
    }
    let rival = place.json(&[
        "check",
        "suite/decode-attention",
        "--rival",
        "SDPA",
        "--race",
        "never",
        "--target",
        target.name,
    ]);
    assert_eq!(rival["verdict"], "correct");
}
