//! Dispatchers, and results that work without `hone`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::kernels::{HONEST, SOFTPLUS_TASK, delayed, slow_task, softplus, softplus_with};
use crate::support::server::{Line, Server};
use crate::support::{
    CPU, CUDA, Output, Place, Target, assert_holds, assert_holds_all, assert_verdict, column,
    interpreter,
};

tests! {
    winners_on_different_workloads_are_dispatched(each target): QuietGpu,
    a_dispatcher_is_reviewed_and_owes_what_its_kernels_do,
    a_dispatcher_is_checked_at_its_borders,
    an_exported_kernel_installs_and_passes_its_own_tests(each target): Torch & QuietGpu,
    an_exported_triton_kernel_updates_its_arguments(each target): Torch & QuietGpu,
    a_modules_weights_are_arguments_of_its_op: Torch,
    the_benchmark_races_the_best_rival: Torch,
    c_users_get_a_library_and_the_checkout_a_patch,
    a_cuda_library_builds: CudaTools,
}

fn ranged(target: Target) -> Place {
    let workloads = "workloads = [{ n = 2000 }, { n = 32000, weight = 0.0625 }]\nsizes = { n = { \
                     max = 65536 } }";
    let place = slow_task(target);
    place.write(
        "task.toml",
        SOFTPLUS_TASK
            .replace("EXTENSION", target.extension)
            .replace("workloads = [{ n = 3000 }]", workloads),
    );
    place
}

/// A run in which each of `kernels` is handed in. Returns its summary.
fn finished(place: &Place, task: &[&str], kernels: &[(&str, String)]) -> Value {
    place.start_manual_run(task);
    for (file, source) in kernels {
        place
            .write(file, source)
            .json(&["submit", "last", file, "-m", "=cmd|' <b>x</b>"]);
    }
    place.json(&["finish"])
}

/// Each is fast on one workload, and slower than the baseline on the other.
fn dispatched(target: Target) -> Place {
    let place = ranged(target);
    let file = format!("edit.{}", target.extension);
    let tuned = |steps| softplus_with(target, "// hone: knob SLOW = 400 in 400", &delayed(steps));
    let summary = finished(
        &place,
        &["."],
        &[
            (&file, tuned("(n < 20000 ? 0 : SLOW)")),
            (&file, tuned("(n > 4000 ? 0 : SLOW)")),
        ],
    );
    assert_eq!(
        summary["confirmed"],
        true,
        "{:#}",
        place.json(&["ledger", "attempts"])
    );
    place
}

fn winners_on_different_workloads_are_dispatched(target: Target) {
    let place = dispatched(target);
    let attempts = place.list(&["ledger", "attempts"]);
    assert_eq!(column(&attempts, "promoted"), [false, false, true]);
    assert_eq!(
        attempts[2]["hypothesis"],
        "Dispatch by size: attempt-1 if n <= 8000, else attempt-2"
    );

    // By luck, a kernel may have been timed faster than the dispatcher that runs it.
    let ledger = place.open_ledger();
    let lucky = "UPDATE judgements SET verdict = json_replace(verdict, ?1, 1000.0) WHERE attempt \
                 = 1 AND verdict -> ?1 NOT NULL";
    assert_ne!(
        ledger
            .execute(lucky, ["$.finding.correct.workloads[0].interval[0]"])
            .unwrap(),
        0
    );
    assert_eq!(place.json(&["finish"])["attempts"], 3);
    place.json(&["profile"]);
}

fn a_dispatcher_is_reviewed_and_owes_what_its_kernels_do() {
    let place = ranged(CPU);
    let reviewer = Server::start("chat", vec![Line::Say("APPROVE".into())]);
    let flags = [
        "--research-sources",
        "0",
        "--reviewer",
        "local",
        "--reviewer-base-url",
        &reviewer.url(),
    ];
    place.json(&[&["run", ".", "--agent", "manual"], &flags[..]].concat());
    for (steps, source) in [
        ("(n < 20000 ? 0 : 400)", "a-paper"),
        ("(n > 4000 ? 0 : 400)", "a-talk"),
    ] {
        place.write("edit.c", softplus(CPU, &delayed(steps)));
        place.json(&[
            "submit",
            "last",
            "edit.c",
            "-m",
            "Wait less",
            "--source",
            source,
        ]);
    }
    place.json(&["finish"]);
    assert_eq!(
        column(&place.list(&["ledger", "attempts"]), "review"),
        [json!(null), json!(null), json!("approved")]
    );
    place.json(&["export", "last", "-o", "out"]);
    let notice = place.read("out/NOTICE");
    assert_holds_all(&notice, &["a-paper", "a-talk"]);
}

fn a_dispatcher_is_checked_at_its_borders() {
    let place = ranged(CPU);
    let check = |small: &str, lines: &str| {
        place
            .write("a/k.c", softplus(CPU, small))
            .write("b/k.c", softplus(CPU, HONEST))
            .check_speed("c", lines, &[])
    };
    let lines = "// hone: dispatch a/k.c if n <= 7777\n// hone: dispatch b/k.c\n";
    assert_verdict(
        &check(&format!("{HONEST} if (n > 7777) y[i] = 0;"), lines),
        "correct",
        "faster",
    );
    assert_verdict(
        &check(&format!("{HONEST} if (n == 7777) y[i] = 0;"), lines),
        "wrong",
        "n=7777",
    );
    assert_verdict(
        &check(HONEST, "// hone: dispatch a/k.c if n <= 7777\n"),
        "build_failed",
        "but the last needs a test",
    );
}

/// Installs the export elsewhere, and leaves only its tests and its benchmark where it was.
fn installed(place: &Place) -> impl Fn(&[&str]) -> Output {
    let module = place.json(&["export", "last", "-o", "out"])["module"]
        .as_str()
        .unwrap()
        .to_owned();
    let python = move |args: &[&str]| {
        let mut command = Command::new(interpreter());
        command
            .args(args)
            .current_dir(place.path("out"))
            .env("PYTHONPATH", place.path("site"));
        // Inductor's own builds cannot take a space in a path.
        let plain = tempfile::tempdir().unwrap();
        if place.path("cpu").exists() {
            command.env("TRITON_INTERPRET", "1");
        }
        Output::of(command.env("TORCHINDUCTOR_CACHE_DIR", plain.path()))
    };
    python(&[
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        "../site",
        ".",
    ])
    .exits(0);
    fs::remove_dir_all(place.path("out").join(module)).unwrap();
    python
}

/// How near the two figures are is a benchmark's matter, so they are only shown.
fn assert_its_benchmark_finds_a_gain(python: impl Fn(&[&str]) -> Output, target: Target) {
    for row in python(&["benchmark.py", "--json"])
        .exits(0)
        .json()
        .as_array()
        .unwrap()
    {
        let [own, ledgers] =
            ["speedup", "ledger_speedup"].map(|field| row[field].as_f64().unwrap());
        println!("{}: {row}", target.name);
        assert_eq!(row["timing"], row["ledger_timing"]);
        assert!(own > 1.2 && ledgers > 1.2, "{row}");
    }
}

fn an_exported_kernel_installs_and_passes_its_own_tests(target: Target) {
    let place = dispatched(target);
    let python = installed(&place);
    assert_holds(&python(&["test_kernel.py"]).exits(0).stderr, "Ran 3 tests");
    let odd_calls = format!(
        "import torch, unittest, softplus_kernel as k\ntorch.set_default_device('{}')\nfor x in \
         torch.rand(7), torch.rand(70000), torch.rand(4001)[1:], torch.rand(4000)[::2]:\n    \
         torch.testing.assert_close(k.softplus(x), torch.nn.functional.softplus(x))\nassert not \
         k._is_verified(70000) and k._is_verified(7)\nfor x in torch.rand(7).double(), \
         torch.rand(2, 2):\n    unittest.TestCase().assertRaises(ValueError, k.softplus, \
         x)\ntorch.library.opcheck(torch.ops.softplus_kernel.softplus, \
         [torch.rand(9)])\nunittest.TestCase().assertRaises(RuntimeError, \
         k.softplus(torch.rand(9, requires_grad=True)).sum().backward)",
        target.name
    );
    python(&["-c", &odd_calls]).exits(0);
    assert_its_benchmark_finds_a_gain(&python, target);

    let planted = place.path(format!(
        "site/softplus_kernel/native/part_1/kernel.{}",
        target.extension
    ));
    fs::write(
        &planted,
        fs::read_to_string(&planted)
            .unwrap()
            .replace("log1pf", "1.01f * log1pf"),
    )
    .unwrap();
    fs::remove_file(place.path("site/softplus_kernel/native/libsoftplus_kernel.so")).unwrap();
    assert_holds(
        &python(&["test_kernel.py", "Kernel.test_eagerly"])
            .exits(1)
            .stderr,
        "[n=32000]",
    );
}

fn an_exported_triton_kernel_updates_its_arguments(target: Target) {
    let kernel = |steps| {
        format!(
            "import torch, triton, triton.language as tl\n@triton.jit\ndef kernel(x, y, scale):\n    at = tl.program_id(0) * 512 + tl.arange(0, 512)\n    \
             tl.store(y + at, tl.load(x + at) * scale)\n    tl.store(x + at, tl.load(x + at) + 1)\n\
             def step(x, scale):\n    y = torch.empty_like(x)\n    for _ in range({steps}):\n        kernel[(x.numel() // 512,)](x.clone(), y, scale)\n    \
             kernel[(x.numel() // 512,)](x, y, scale)\n    return y\n"
        )
    };
    let task = "name = '2 steps'\nbaseline = 'k.py::step'\nreference = \
                'inputs.py::reference'\ninputs = 'inputs.py'\nworkloads = [{ rows = 1 }, { rows = \
                2 }]\nsizes = { rows = { max = 4 } }";
    let script = "import torch\ndef inputs(rows): return [torch.rand(rows, 1024), 0.5]\ndef \
                  reference(x, scale):\n    y = x * scale\n    x += 1\n    return y\n";
    let place = Place::new();
    place
        .write("task.toml", task)
        .write("inputs.py", script)
        .write("k.py", kernel(3))
        .write(target.name, "");
    assert_eq!(
        finished(
            &place,
            &[".", "--target", target.name],
            &[("edit.py", kernel(0))]
        )["confirmed"],
        true
    );
    let python = installed(&place);
    python(&["test_kernel.py"]).exits(0);
    let other_shapes = format!(
        "import torch, steps_kernel as k\nfor shape, scale, is_fast in ((3, 1024), 0.5, True), \
         ((3, 1024), 3.0, False), ((9, 1024), 0.5, False), ((1, 512), 0.5, False):\n    x = \
         torch.ones(shape, device='{}')\n    assert (k.steps(x, scale) == scale).all() and (x == \
         2).all()\n    assert is_fast == (k._read(x, scale) is not None and \
         k._is_verified(*k._read(x, scale)))",
        target.name
    );
    python(&["-c", &other_shapes]).exits(0);
    assert_its_benchmark_finds_a_gain(&python, target);
}

fn a_modules_weights_are_arguments_of_its_op() {
    let model = |name, waste| {
        format!(
            "import time, torch\nclass {name}(torch.nn.Module):\n    def __init__(self, n):\n        super().__init__()\n        self.layer = torch.nn.Linear(n, n)\n    \
             def forward(self, x):\n        time.sleep({waste} / 1000)\n        return self.layer(x)\n\
             def get_inputs(): return [torch.rand(4, 8)]\ndef get_init_inputs(): return [8]\n"
        )
    };
    let place = Place::new();
    finished(
        place.write("1_Layer.py", model("Model", 3)),
        &["1_Layer.py", "--target", "cpu"],
        &[("new.py", model("ModelNew", 0))],
    );
    let python = installed(&place);
    python(&["test_kernel.py", "Kernel.test_eagerly"]).exits(0);
    let call = "import torch, layer_kernel as k\nx, w, b = torch.rand(4, 8), torch.rand(8, 8), \
                torch.rand(8)\ntorch.testing.assert_close(k.layer(x, layer_weight=w, \
                layer_bias=b), x @ w.T + b)";
    python(&["-c", call]).exits(0);
}

fn the_benchmark_races_the_best_rival() {
    let kernel = |milliseconds| {
        format!("import time\ndef f(x):\n    time.sleep({milliseconds} / 1000)\n    return 2 * x\n")
    };
    let task = "name = 'twice'\nbaseline = 'k.py::f'\ninputs = 'inputs.py'\nworkloads = [{ n = 8 \
                }]\nrivals = { quick = 'quick.py::f' }";
    let inputs = "import torch\ndef inputs(n): return [torch.rand(n)]\n";
    let place = Place::new();
    place
        .write("task.toml", task)
        .write("inputs.py", inputs)
        .write("k.py", kernel(6))
        .write("quick.py", kernel(2))
        .write("edit.py", kernel(0));
    let run = ["run", ".", "--target", "cpu", "--agent", "manual"];
    place.json(&[&run[..], &["--rivals", "quick", "--research-sources", "0"]].concat());
    place.json(&["submit", "last", "edit.py", "-m", "Do not sleep"]);
    place.json(&["finish"]);
    place.json(&["export", "last", "-o", "out"]);

    let mut benchmark = Command::new(interpreter());
    benchmark.arg(place.path("out/benchmark.py")).arg("--json");
    let row = &Output::of(&mut benchmark).exits(0).json()[0];
    assert_eq!([&row["rival"], &row["timing"]], ["quick", "eager"]);
    let times = ["seconds", "rival_seconds", "baseline_seconds"];
    let times = times.map(|field| row[field].as_f64().unwrap());
    assert!(times.is_sorted(), "{row}");
}

fn c_users_get_a_library_and_the_checkout_a_patch() {
    let place = ranged(CPU);
    place.json(&["run", ".", "--agent", "manual"]);
    place.run(&["export"]).refuses("nothing in this run");
    let summary = finished(
        &place,
        &["."],
        &[(
            "edit.c",
            softplus_with(CPU, "// hone: knob STEPS = 0 in 0", &delayed("STEPS")),
        )],
    );
    place
        .run(&["export", "last", "-o", "."])
        .refuses("is not empty");
    let exported = place.json(&["export", "last", "-o", "out"]);
    let main = "#include <softplus_kernel.h>\nint main(void) {\n    _Alignas(256) float x[2] = \
                {0, 9}, y[2];\n    return softplus_kernel(2, x, y, 0, 0) || y[0] < 0.69f || y[0] \
                > 0.7f || softplus_kernel_is_verified(70000);\n}\n";
    let script = "n=out/softplus_kernel/native; sh $n/build.sh && cc main.c -I$n -L$n \
                  -lsoftplus_kernel && LD_LIBRARY_PATH=$n ./a.out && git apply out/change.patch \
                  && cc -c kernel.c";
    Output::of(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(place.write("main.c", main).path("")),
    )
    .exits(0);
    let read = |file| place.read(file);
    assert_holds(&read("kernel.c"), "#define STEPS 0");
    assert_holds_all(
        &read("out/PULL_REQUEST.md"),
        &[
            "n=32000",
            "may be a model",
            r"=cmd\|' \<b\>",
            "bit-identical to the baseline",
        ],
    );
    assert_holds(&read("out/ledgers/attempts.csv"), ",'=cmd|");

    let git = git2::Repository::open(summary["repo"].as_str().unwrap()).unwrap();
    let is_kept = |file: &Value| {
        git.revparse_single(&format!("standalone:{}", file.as_str().unwrap()))
            .is_ok()
    };
    assert_eq!(
        Vec::from_iter(
            exported["files"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|file| !is_kept(file))
        ),
        Vec::<&Value>::new()
    );
}

/// With no GPU to make such a run on, one on the CPU is given CUDA's kernels.
fn a_cuda_library_builds() {
    let place = ranged(CPU);
    let summary = finished(&place, &["."], &[("edit.c", softplus(CPU, HONEST))]);
    let ledger = place.open_ledger();
    let plain = "// hone: entry = run; workspace = 4 * SMS\n__global__ void k(float *y) { *y = 0; \
                 }\nvoid run(float *x, float *y, int n, int *w) { k<<<1, 1>>>(y); }\n";
    let baseline = json!({ "main": "k.cu", "files": { "k.cu": plain } }).to_string();
    ledger
        .execute(
            "UPDATE run SET task = json_set(task, '$.target', 'cuda', '$.baseline', json(?))",
            [baseline],
        )
        .unwrap();
    ledger
        .execute(
            "UPDATE environments SET environment = json_set(environment, '$.device.architecture', \
             'sm_90a')",
            [],
        )
        .unwrap();
    let git = git2::Repository::open(summary["repo"].as_str().unwrap()).unwrap();
    let mut tree = git.treebuilder(None).unwrap();
    let who = git2::Signature::now("a", "a@localhost").unwrap();
    let best = softplus_with(
        CUDA,
        "// hone: dependent = 1\n#include <hone/launch.cuh>",
        &format!("hone::wait_for_previous(); {HONEST}"),
    );
    tree.insert("k.cu", git.blob(best.as_bytes()).unwrap(), 0o100_644)
        .unwrap();
    let commit = git
        .commit(
            None,
            &who,
            &who,
            "",
            &git.find_tree(tree.write().unwrap()).unwrap(),
            &[],
        )
        .unwrap();
    ledger
        .execute_batch(&format!(
            "UPDATE optimizations SET commit_id = '{commit}'; UPDATE attempts SET main_file = \
             'k.cu'"
        ))
        .unwrap();
    place.json(&["export", "last", "-o", "out"]);
    Output::of(Command::new("sh").arg(place.path("out/softplus_kernel/native/build.sh"))).exits(0);
    let neighbour = "PATH=\"${CUDA_HOME:-/usr/local/cuda}/bin:$PATH\" nvcc -ptx -arch=sm_90 \
                     out/benchmarking/neighbour.cu";
    let mut shell = Command::new("sh");
    Output::of(shell.args(["-c", neighbour]).current_dir(place.path(""))).exits(0);
    let library = place.read("out/softplus_kernel/native/library.cu");
    assert_holds_all(
        &library,
        &[
            "{\"hone_dependent\", 1",
            "hone_on_the_stream(softplus_kernel_launch_part_0",
            "hone_beside_the_stream(softplus_kernel_launch_baseline",
        ],
    );
}
