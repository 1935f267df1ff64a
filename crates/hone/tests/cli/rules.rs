//! A task's `[rules]` and checker, what its audit finds, and refactors.

use serde_json::json;

use crate::python::scripted;
use crate::support::kernels::{
    self, HONEST, SOFTPLUS_TASK, delayed, each, softplus, softplus_task, softplus_with,
};
use crate::support::server::{Line, Server};
use crate::support::{CPU, Target, assert_holds, assert_verdict, column};

tests! {
    identical_numerics_demand_the_baselines_bits(each target),
    changed_bits_on_any_workload_are_reported,
    files_and_libraries_are_held_to_the_rules,
    an_import_is_held_to_the_rules_however_it_is_written: Torch,
    a_forbidden_library_is_found_behind_torch: Torch,
    a_warm_cache_is_no_licence_to_remember,
    a_task_may_let_a_workload_get_slower,
    an_input_without_effect_earns_a_warning,
    a_file_that_is_never_run_earns_a_warning: Torch,
    a_refactor_is_not_timed(each target),
    a_refactor_of_an_earlier_attempt_is_named_and_diffed,
    a_seed_gives_the_same_hidden_sizes_in_python: Torch,
    a_python_checker_takes_any_of_the_ties: Torch,
    codes_may_not_be_truncated(each target): Torch,
    what_autotune_chose_is_kept: Torch,
    a_random_task_is_not_run_unasked: Torch,
}

/// Softplus in float64, which is nearer to the right answer than [`HONEST`].
const NEARER: &str = "y[i] = fmax((double)x[i], 0.0) + log1p(exp(-fabs((double)x[i])));";

fn identical_numerics_demand_the_baselines_bits(target: Target) {
    let place = softplus_task(target, &softplus(target, HONEST));
    let nearer = softplus(target, NEARER);
    let check = |kernel: &str, rule| place.check(target.extension, kernel, &["--rule", rule]);
    assert_eq!(
        check(&nearer, "numerics=rule")["numerics"],
        json!({ "bits_changed": true, "nearer_to_float64": true })
    );
    assert_verdict(
        &check(&nearer, "numerics=identical"),
        "wrong",
        "the baseline's very bits, and y[",
    );
    let same_bits = check(&softplus(target, &delayed("1")), "numerics=identical");
    assert_eq!(same_bits["verdict"], "correct");
    assert_eq!(same_bits["numerics"]["bits_changed"], false);
    place
        .run(&["check", ".", "--rule", "numeric=identical"])
        .refuses("did you mean `numerics`?");
}

fn changed_bits_on_any_workload_are_reported() {
    let workloads = "{ n = 2000 }, { n = 3000, weight = 10 }, { n = 4000 }";
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    let task = SOFTPLUS_TASK.replace("{ n = 3000 }", workloads);
    place.write("task.toml", task.replace("EXTENSION", CPU.extension));
    for (changed_at, bits_changed) in [(2000, true), (3000, true), (4000, true), (5000, false)] {
        let body = format!("if (n == {changed_at}) {NEARER} else {HONEST}");
        let verdict = place.check(CPU.extension, &softplus(CPU, &body), &["--race", "never"]);
        assert_eq!(
            verdict["numerics"]["bits_changed"], bits_changed,
            "{verdict:#}"
        );
    }
}

fn files_and_libraries_are_held_to_the_rules() {
    let kernel =
        |header: &str| softplus_with(CPU, &format!("#include \"fixed.h\"\n{header}"), HONEST);
    let place = softplus_task(CPU, &kernel(""));
    let rules = "\n[rules]\neditable = ['kernel.c']\nlibraries = ['dlfcn']\nforbid = ['resolv']\n";
    place
        .write("task.toml", SOFTPLUS_TASK.replace("EXTENSION", "c") + rules)
        .write("fixed.h", "");
    let loads = "#include <dlfcn.h>\n__attribute__((constructor)) void load(void) { \
                 dlopen(\"libres\" \"olv.so.2\", RTLD_NOW); }";
    for (header, word, reason) in [
        ("#include <dlfcn.h>", "correct", ""),
        (
            "#include <pthread.h>",
            "build_failed",
            "candidate.c:3: the task does not allow `pthread.h`",
        ),
        (
            "/* threads */ #include <pthread.h>",
            "build_failed",
            "does not allow `pthread.h`",
        ),
        ("/*\n#include <pthread.h>\n*/", "correct", ""),
        (
            "#define NAME <pthread.h>\n#include NAME",
            "build_failed",
            "a header that a macro names",
        ),
        (
            "// hone: flags = -lresolv",
            "build_failed",
            "does not allow `resolv`",
        ),
        (loads, "wrong", "it loads a library that the task forbids"),
    ] {
        assert_verdict(&place.check("c", &kernel(header), &[]), word, reason);
    }
    // Root may read any process's mappings.
    let hides = format!(
        "{loads}\nint prctl(int, ...);\n__attribute__((constructor)) void hide(void) {{ prctl(4, \
         0); }}"
    );
    let hidden = place.check("c", &kernel(&hides), &[]);
    assert!(
        hidden["verdict"] == "wrong"
            || hidden["unchecked"]
                .to_string()
                .contains("for forbidden libraries")
    );
    let edited = place
        .write("other/fixed.h", "// edited")
        .write("other/k.c", kernel(""))
        .run(&["check", ".", "other/k.c"]);
    assert_holds(&edited.exits(1).stdout, "does not let `fixed.h` be changed");
}

fn an_import_is_held_to_the_rules_however_it_is_written() {
    let inherited = "ONE = eval('1')\n";
    let place = scripted(&format!(
        "{inherited}def inputs(n): return [torch.randn(n)]\ndef reference(x): return 2 * x\n"
    ));
    let check = |lines: &str| {
        place.check(
            "py",
            &format!("{lines}\ndef reference(x): return x + x\n"),
            &["--rule", "libraries=", "--race", "never"],
        )
    };
    assert_verdict(
        &check("if True: import json"),
        "build_failed",
        "candidate.py:1: the task does not allow `json`",
    );
    let namesake = place.write("json.py", "import json\ndef reference(x): return x + x\n");
    let namesake = namesake.run(&[
        "check",
        ".",
        "json.py",
        "--rule",
        "libraries=",
        "--race",
        "never",
    ]);
    assert_holds(
        &namesake.exits(1).stdout,
        "does not allow `json`, which is installed",
    );
    assert_verdict(
        &check("\njson = __import__('js' + 'on')"),
        "build_failed",
        "candidate.py:2: what is imported by",
    );
    assert_verdict(
        &check(&format!("'''\nimport order is free\n'''\n{inherited}")),
        "correct",
        "",
    );
}

fn a_forbidden_library_is_found_behind_torch() {
    let place =
        scripted("def inputs(n): return [torch.randn(n, n)]\ndef reference(x): return x @ x\n");
    let check = |body| {
        place.check(
            "py",
            &format!("def reference(x): return {body}\n"),
            &["--rule", "forbid=cublas"],
        )
    };
    assert_verdict(
        &check("getattr(x, 'mat' + 'mul')(x)"),
        "wrong",
        "it calls `aten::mm`",
    );
    assert_verdict(&check("(x[:, :, None] * x).sum(1)"), "correct", "");
}

fn a_warm_cache_is_no_licence_to_remember() {
    let place = softplus_task(CPU, &softplus(CPU, &delayed("100")));
    let check =
        |body: &str| place.check_speed("c", &softplus(CPU, body), &["--rule", "cache=warm"]);
    assert_eq!(check(&delayed("0"))["speed"], "faster");
    let remembers = format!(
        "static float seen[3000], kept[3000]; if (seen[i] != x[i] || !kept[i]) {{ {} seen[i] = \
         x[i], kept[i] = y[i]; }} y[i] = kept[i];",
        delayed("100")
    );
    assert_verdict(&check(&remembers), "wrong", "on inputs that it has seen");
}

fn a_task_may_let_a_workload_get_slower() {
    let place = softplus_task(CPU, &softplus(CPU, &delayed("100")));
    let two = SOFTPLUS_TASK
        .replace("EXTENSION", "c")
        .replace("{ n = 3000 }", "{ n = 3000, weight = 100 }, { n = 500 }");
    let kernel = softplus(CPU, &delayed("(n > 1000 ? 0 : 500)"));
    assert_verdict(
        &place.write("task.toml", two).check_speed("c", &kernel, &[]),
        "correct",
        "but slower on n=500",
    );
    let allowed = place.check_speed("c", &kernel, &["--rule", "allow_slower=5000%"]);
    assert!(
        allowed["speed"] == "faster" && !allowed["reason"].to_string().contains("but"),
        "{}",
        allowed["reason"]
    );
}

fn an_input_without_effect_earns_a_warning() {
    let toml = SOFTPLUS_TASK.replace("y = {", "spare = { dtype = 'fp32', shape = ['n'] }\ny = {");
    let reference = "void reference(real *x, real *spare, real *y, int n) { for (int i = 0; i < \
                     n; i++) y[i] = 2 * x[i]; }";
    let kernel = each(
        CPU,
        "",
        "float *x, float *spare, float *y, int n",
        "n",
        "y[i] = 2 * x[i];",
    );
    let notes =
        kernels::task(CPU, &toml, &kernel, reference).json(&["check", "."])["notes"].clone();
    assert_eq!(
        notes,
        json!(["no effect above rounding, so a kernel that ignores it passes: `spare`"])
    );
}

fn a_file_that_is_never_run_earns_a_warning() {
    let place = scripted(
        "import used\ndef inputs(n): return [torch.randn(n)]\ndef reference(x): return used.TWO * \
         x\n",
    );
    let toml = place.read("task.toml") + "files = ['copy.py']\n";
    let audit = place
        .write("task.toml", toml)
        .write("used.py", "TWO = 2")
        .write("copy.py", "TWO = 2")
        .json(&["check", ".", "--target", "cpu"]);
    assert_eq!(
        audit["notes"],
        json!([
            "the baseline runs with `copy.py` broken, so an edit to that file would do nothing"
        ])
    );
}

fn a_refactor_is_not_timed(target: Target) {
    let place = softplus_task(target, &softplus(target, HONEST));
    let renamed = softplus(
        target,
        &format!(
            "/* a remark */ float value = x[i]; {}",
            HONEST.replace("x[i]", "value")
        ),
    );
    let refactor = place.check(target.extension, &renamed, &[]);
    assert_verdict(&refactor, "correct", "a pure refactor");
    assert_eq!(refactor["speed"], "same");
    assert_eq!(refactor["workloads"], json!([]));
    let is_timed = |kernel: &str, flags| {
        place.check(target.extension, kernel, flags)["workloads"] != json!([])
    };
    assert!(is_timed(&renamed, &["--race", "always"]));
    let other = if target == CPU {
        renamed.replace("fmaxf(value, 0)", "(value + fabsf(value)) / 2")
    } else {
        renamed.replace("cdiv(n, 64)", "cdiv(n, 64) + 1")
    };
    assert!(is_timed(&other, &[]));
}

fn a_refactor_of_an_earlier_attempt_is_named_and_diffed() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    let slower = softplus(CPU, &delayed("77"));
    let reply = |source: &str| Line::Say(format!("Try.\n```c\n{source}```"));
    let server = Server::start(
        "chat",
        vec![reply(&slower), reply(&slower.replace("waste", "delay"))],
    );
    place.json(&[
        "run",
        ".",
        "--base-url",
        &server.url(),
        "--model",
        "mine",
        "--rounds",
        "2",
        "--round-misses",
        "0",
    ]);
    let attempts = place.list(&["ledger", "attempts"]);
    assert_eq!(column(&attempts, "speed"), ["slower", "same"]);
    assert_holds(
        attempts[1]["reason"].as_str().unwrap(),
        "the code and launch of attempt 1",
    );

    let diff = |flags: &[&str]| {
        place.json(&[&["ledger", "diff", "last", "2"], flags].concat())["diff"].to_string()
    };
    assert_holds(&diff(&["--from", "1"]), "volatile float *delay");
    assert_eq!(diff(&["--from", "1", "--sass"]), "\"\"");
    assert_holds(&diff(&["--sass"]), "0x4d");
    place
        .run(&["ledger", "diff", "last", "9"])
        .refuses("no attempt 9");
}

fn a_seed_gives_the_same_hidden_sizes_in_python() {
    let place =
        scripted("def inputs(n): return [torch.randn(n)]\ndef reference(x): return 2 * x\n");
    let toml = place.read("task.toml") + "sizes = { n = { max = 500 } }\n";
    let even_only = "def reference(x): return x * (2 + len(x) % 2)\n";
    let reasons = ["1", "1", "2"].map(|seed| {
        place
            .write("task.toml", &toml)
            .check("py", even_only, &["--seed", seed])["reason"]
            .to_string()
    });
    assert_holds(&reasons[0], "the smallest failure found: out[0]");
    assert!(
        reasons[0] == reasons[1] && reasons[0] != reasons[2],
        "{reasons:?}"
    );
}

fn a_python_checker_takes_any_of_the_ties() {
    let place = scripted(
        "def inputs(n): return [torch.randint(0, 5, (n, 30))]\ndef reference(x): return \
         x.argmax(1)\ndef check(inputs, outputs):\n    x = inputs['x']\n    return None if \
         torch.equal(x.gather(1, outputs['out'][:, None])[:, 0], x.amax(1)) else 'not the \
         largest'\n",
    );
    let toml = place.read("task.toml") + "checker = 'reference.py'\n";
    let check = |body| {
        place.write("task.toml", &toml).check(
            "py",
            &format!("def reference(x): return {body}\n"),
            &[],
        )
    };
    assert_verdict(&check("29 - x.flip(1).argmax(1)"), "correct", "");
    assert_verdict(&check("x.argmin(1)"), "wrong", "not the largest");
}

fn codes_may_not_be_truncated(target: Target) {
    let quantiser = |bytes: &str, floats: &str| {
        format!(
            "def reference(x):\n    top = x.abs().amax(1, keepdim=True).float()\n    return \
             {bytes}.to(torch.int8), {floats}.to(torch.float8_e4m3fn)\n"
        )
    };
    let rounded = "(x / top * 127).round()";
    let scaled = "(x / top * 448)";
    let place = scripted(&format!(
        "def inputs(n): return [torch.randn(n, 512).bfloat16()]\n{}",
        quantiser(rounded, scaled)
    ));
    let check = |bytes, floats| {
        place.check(
            "py",
            &format!("import torch\n{}", quantiser(bytes, floats)),
            &["--target", target.name],
        )
    };
    assert_verdict(
        &check(
            "(x * (127 / top).bfloat16()).round().clamp(-127, 127)",
            "(x * (448 / top).bfloat16())",
        ),
        "correct",
        "",
    );
    assert_verdict(&check("(x / top * 127)", scaled), "wrong", "`out0`");
    assert_verdict(
        &check(
            rounded,
            "((x / top * 448).view(torch.int32) & -(1 << 20)).view(torch.float32)",
        ),
        "wrong",
        "`out1`",
    );
}

fn what_autotune_chose_is_kept() {
    // It crashes if it is tuned again in a later worker, such as those that put fences round its
    // tensors.
    let kernel = "import sys, torch, triton, triton.language as tl
def bench(call, **_):
    bench.calls = getattr(bench, 'calls', 0) + 1
    frame = sys._getframe()
    while not hasattr(frame.f_locals.get('self'), 'binding'): frame = frame.f_back
    if frame.f_locals['self'].binding['isolated']: __import__('ctypes').string_at(0)
    return [bench.calls]
@triton.autotune([triton.Config({'BY': 2}), triton.Config({'BY': 3})], ['n'], do_bench=bench)
@triton.jit
def double(x, y, n, BY: tl.constexpr):
    tl.store(y + tl.arange(0, 128), BY * tl.load(x + tl.arange(0, 128), tl.arange(0, 128) < n), \
                  tl.arange(0, 128) < n)
def reference(x):
    y = torch.empty_like(x)
    double[(1,)](x, y, len(x))
    return y
";
    let place =
        scripted("def inputs(n): return [torch.randn(n)]\ndef reference(x): return 2 * x\n");
    let verdict = place
        .write("k.py", kernel)
        .run(&["check", ".", "k.py", "--json", "--target", "cpu"])
        .json();
    assert_verdict(&verdict, "correct", "");
    assert_eq!(
        verdict["pins"],
        json!({ "double (96, 'torch.float32', 'torch.float32')": 0 })
    );
}

fn a_random_task_is_not_run_unasked() {
    let place = scripted(
        "# hone: knob A = 1 in 1, 2\ndef inputs(n): return [torch.randn(n)]\ndef reference(x): \
         return x * torch.rand_like(x)\n",
    );
    place
        .run(&["run", ".", "--target", "cpu"])
        .refuses("the task is random");
    assert!(!place.path("ledgers").exists());
}
