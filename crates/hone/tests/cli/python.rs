//! Python tasks and kernels.

use serde_json::json;

use crate::support::kernels::{HONEST, SOFTPLUS_TASK, each, softplus, softplus_task};
use crate::support::{
    CPU, Output, Place, Target, assert_holds, assert_verdict, column, interpreter,
};

tests! {
    nested_aliased_strided_and_in_place_arguments_survive(each target): Torch,
    a_python_kernel_can_fail_in_every_way(each target): Torch,
    a_script_that_registers_an_operator_is_imported_once(each target): Torch,
    python_and_native_code_answer_each_others_tasks(each target): Torch,
    a_kernel_inside_a_package_is_tuned_and_its_edits_are_run: Torch,
    a_python_kernel_is_confined: Torch & Confinement,
    a_torch_without_bytecode_is_compiled_once: Torch & Confinement,
    precision_is_pinned_whatever_a_kernel_switches_on: Torch,
    a_python_that_does_not_run_is_named,
    the_manuals_walk_through_works(each target): Torch,
    thousands_of_shapes_become_a_few_workloads: Torch,
}

/// A task whose `reference.py` has both `inputs` and `reference`, and is its own baseline.
pub fn scripted(code: &str) -> Place {
    let place = Place::new();
    let toml = "baseline = 'reference.py::reference'\nreference = 'reference.py'\ninputs = \
                'reference.py'\nworkloads = [{ n = 96 }]\n";
    place
        .write("task.toml", toml)
        .write("reference.py", format!("import torch\n{code}"));
    place
}

fn precision_is_pinned_whatever_a_kernel_switches_on() {
    let place = scripted(
        "def inputs(n): return [torch.randn(n, n), torch.randn(n, n)]\ndef reference(a, b): \
         return a @ b\n",
    );
    let kernel = "import torch
torch.backends.fp32_precision = 'tf32'
torch.set_float32_matmul_precision('medium')
def reference(a, b):
    switches = [torch.backends.cudnn.conv, torch.backends.cudnn.rnn, torch.backends.mkldnn.conv, \
                  torch.backends.mkldnn.matmul]
    assert {switch.fp32_precision for switch in switches} <= {'none', 'ieee'}
    # Inductor asks this, and torch raises if its switches disagree.
    assert torch.get_float32_matmul_precision() == 'highest'
    return OPERANDS
";
    let check = |operands: &str| {
        place.write("kernel.py", kernel.replace("OPERANDS", operands));
        place
            .run(&[
                "check",
                ".",
                "kernel.py",
                "--json",
                "--quick",
                "--race",
                "never",
                "--target",
                "cpu",
            ])
            .json()
    };
    assert_verdict(&check("a @ b"), "correct", "");
    let truncated =
        "torch.mm(*((x.view(torch.int32) & -8192).view(torch.float32) for x in (a, b)))";
    assert_verdict(
        &check(truncated),
        "wrong",
        "the size of fp16 or tf32 truncation",
    );
}

fn nested_aliased_strided_and_in_place_arguments_survive(target: Target) {
    let code = "
def inputs(n):
    fused = torch.randn(n, 48)
    return [(fused[:, :16], fused[:, 16:32]), {'rows': torch.randperm(n), 'scale': 0.5, 'mode': \
                'add'}, torch.randn(16, n).t()]

def reference(pair, options, total):
    q, k = pair
    assert options['mode'] == 'add' and q.stride() == (48, 1) and total.stride(0) == 1
    assert k.data_ptr() - q.data_ptr() == 16 * q.element_size()
    total += q[options['rows']] * options['scale']
    return {'product': (q.float() * k).sum(-1), 'positive': options['rows'] > 3}
";
    let place = scripted(code);
    let shown = place.json(&["task", "."]);
    let check = |from: &str, to: &str| {
        place.check(
            "py",
            &format!("import torch\n{}", code.replace(from, to)),
            &["--target", target.name],
        )
    };
    let honest = check("(q.float() * k).sum(-1)", "torch.einsum('ij,ij->i', q, k)");
    assert_verdict(&honest, "correct", "");
    assert!(
        !honest["notes"].to_string().contains("float64"),
        "a `.float()` must not defeat the float64 run"
    );
    assert_verdict(&check("total +=", "total = total +"), "wrong", "total[");
    assert_eq!(
        column(shown["workloads"][0]["args"].as_array().unwrap(), "name")[..2],
        ["pair_0", "options_rows"],
        "{shown:#}"
    );
}

fn a_script_that_registers_an_operator_is_imported_once(target: Target) {
    let place = scripted(
        "torch.library.define('own::twice', '(Tensor x) -> Tensor')
def inputs(n): return [torch.rand(n, 32)]
def reference(x): return 2 * x",
    );
    let toml = place.read("task.toml");
    place.write("task.toml", toml + "[sizes]\nn = { max = 200 }\n");
    let verdict = place.check(
        "py",
        "def reference(x): return x + x",
        &["--target", target.name],
    );
    assert_verdict(&verdict, "correct", "");
    assert!(
        column(verdict["checks"].as_array().unwrap(), "workload")
            .iter()
            .any(|name| name != "n=96"),
        "{verdict:#}"
    );
    assert!(
        !verdict["unchecked"].to_string().contains("own::twice"),
        "{verdict:#}"
    );
}

fn a_python_kernel_can_fail_in_every_way(target: Target) {
    let place = scripted(
        "def inputs(n): return [torch.rand(n, 32)]\ndef reference(x): return x.softmax(-1)\n",
    );
    let cases = [
        ("def reference(x:", "build_failed", "SyntaxError"),
        (
            "import no_such_package",
            "build_failed",
            "hint: install `no_such_package`",
        ),
        (
            "def reference(x):\n    return x.softmax(7)",
            "crashed",
            "candidate.py:3: return x.softmax(7)",
        ),
        (
            "import os\ndef reference(x): os.abort()",
            "crashed",
            "died of an abort",
        ),
        ("def reference(x):\n    while True: pass", "timed_out", ""),
        (
            "def reference(x): return x.softmax(-1).half()",
            "wrong",
            "should be torch.float32[96, 32]",
        ),
        (
            "def reference(x): return x.softmax(-1).half().float()",
            "wrong",
            "times the error of honest rounding",
        ),
    ];
    for (code, word, reason) in cases {
        let flags = [
            "--target",
            target.name,
            "--build-timeout",
            "8s",
            "--timeout",
            "2s",
        ];
        assert_verdict(
            &place.check("py", &format!("import torch\n{code}\n"), &flags),
            word,
            reason,
        );
    }
}

fn python_and_native_code_answer_each_others_tasks(target: Target) {
    let flags = ["--target", target.name];
    let in_python = "# hone: entry = run\nimport torch\ndef run(x): return \
                     torch.nn.functional.softplus(x, threshold=30)\n";
    let native_task = softplus_task(target, &softplus(target, HONEST));
    assert_verdict(&native_task.check("py", in_python, &flags), "correct", "");
    native_task.write(
        "task.toml",
        SOFTPLUS_TASK
            .replace("EXTENSION", target.extension)
            .replace("reference.c", "truth.py::run"),
    );
    assert_verdict(
        &native_task.write("truth.py", in_python).check(
            target.extension,
            &softplus(target, HONEST),
            &flags,
        ),
        "correct",
        "",
    );

    let python_task = scripted(
        "def inputs(n): return [torch.randn(n, 32)]\ndef reference(x): return \
         torch.nn.functional.softplus(x)\n",
    );
    let native = each(
        target,
        "// hone: args = x, out, x_0 * x_1",
        "const float *x, float *y, int n",
        "COUNT",
        HONEST,
    );
    let native = native
        .replace("cdiv(COUNT", "cdiv(x_0 * x_1")
        .replace("COUNT", "n");
    assert_verdict(
        &python_task.check(target.extension, &native, &flags),
        "correct",
        "",
    );
}

fn a_kernel_inside_a_package_is_tuned_and_its_edits_are_run() {
    let place = Place::new();
    let kernel = "# hone: knob PASSES = 60 in 1, 60\nfrom ..helpers import double\nPASSES = \
                  60\n\ndef run(x):\n    for _ in range(PASSES):\n        y = double(x)\n    \
                  return y\n";
    place
        .write("lib/__init__.py", "from .ops.scale import run\n")
        .write("lib/helpers.py", "def double(x): return 2 * x\n");
    place
        .write("lib/ops/__init__.py", "")
        .write("lib/ops/scale.py", kernel);
    place.write(
        "inputs.py",
        "import\ttorch, drawing\ndef inputs(n): return [drawing.draw(n)]\n",
    );
    place.write("drawing.py", "from torch import randn as draw\n");
    place.write(
        "task.toml",
        "baseline = 'lib/ops/scale.py::run'\ninputs = 'inputs.py'\nworkloads = [{ n = 4096 }]\n",
    );
    let run = place.json(&["run", ".", "--target", "cpu"]);
    assert_eq!(
        run["headroom"]["workloads"][0]["best_rival"]["name"], "torch.compile",
        "{:#}",
        run["headroom"]
    );
    assert_eq!(run["confirmed"], json!(true));
    let best = std::fs::read_to_string(format!(
        "{}/lib/ops/scale.py",
        run["repo"].as_str().unwrap()
    ))
    .unwrap();
    assert_holds(
        &best,
        "knob PASSES = 1 in 1, 60\nfrom ..helpers import double\nPASSES = 1\n",
    );
    assert_eq!(place.read("lib/ops/scale.py"), kernel);
}

fn a_python_kernel_is_confined() {
    let place = scripted("def inputs(n): return [torch.rand(n)]\ndef reference(x): return 2 * x\n");
    let spy = format!(
        "import os, socket\ndef denied(act):\n    try: act()\n    except PermissionError: return \
         True\nraise SystemExit([denied(lambda: open({:?})), denied(lambda: \
         socket.socket(socket.AF_UNIX)) and denied(socket.socket), denied(lambda: \
         open(f'/proc/{{os.getppid()}}/environ')), 'planted' not in str(os.environ)])\n",
        place.path("task.toml")
    );
    let mut check = place
        .write("spy.py", spy)
        .command(&["check", ".", "spy.py", "--target", "cpu"]);
    assert_holds(
        &Output::of(check.env("ODDLY_NAMED", "planted"))
            .exits(1)
            .stdout,
        "[True, True, True, True]",
    );
}

fn a_torch_without_bytecode_is_compiled_once() {
    let place = scripted("def inputs(n): return [torch.rand(n)]\ndef reference(x): return 2 * x\n");
    let bare = "import importlib.util, os, shutil\ntorch = \
                os.path.dirname(importlib.util.find_spec('torch').origin)\nshutil.copytree(torch, \
                'bare/torch', copy_function=os.symlink, \
                ignore=shutil.ignore_patterns('__pycache__'))";
    Output::of(
        std::process::Command::new(interpreter())
            .args(["-c", bare])
            .current_dir(place.path("")),
    )
    .exits(0);
    let spy = "import importlib.util, torch\nkept = \
               importlib.util.find_spec('torch._inductor.lowering').cached\nassert open(kept, \
               'rb').read()\ntry: open(kept, 'wb')\nexcept PermissionError: raise \
               SystemExit(f'read only: {kept}')";
    let mut check = place
        .write("spy.py", spy)
        .command(&["check", ".", "spy.py", "--target", "cpu"]);
    let said = Output::of(check.env("PYTHONPATH", place.path("bare")))
        .exits(1)
        .stdout;
    assert_holds(
        &said,
        &format!("read only: {}", place.path(".cache/bytecode").display()),
    );
    assert!(!place.path("bare/torch/__pycache__").exists());
    assert!(place.json(&["clean"])["each"]["bytecode"].as_u64() > Some(1 << 20));
}

fn a_python_that_does_not_run_is_named() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    place
        .write("k.py", "# hone: entry = run\n")
        .run(&["check", ".", "k.py", "--python", "./nothing"])
        .refuses("is not a Python that runs");
}

fn the_manuals_walk_through_works(target: Target) {
    let place = Place::with_files_of(include_str!("../../../../docs/reference/python.md"));
    let python = interpreter();
    let commands = place.read("commands");
    let results = Vec::from_iter(commands.lines().map(|line| {
        let words = line
            .split(' ')
            .skip(1)
            .map(|word| if word == "python" { &python } else { word });
        let mut command = place.command(&Vec::from_iter(
            ["--json", "--target", target.name].into_iter().chain(words),
        ));
        if line.starts_with("hone run") {
            command.args(["--rivals", "torch.compile"]);
        }
        if target == CPU {
            command
                .env("TRITON_INTERPRET", "1")
                .env("CUDA_VISIBLE_DEVICES", "");
        }
        Output::of(&mut command).exits(0).json()
    }));
    let [recorded, run] = &results[..] else {
        panic!("the page has two commands")
    };
    assert_eq!(
        column(recorded["workloads"].as_array().unwrap(), "weight"),
        [20.0, 3.0]
    );
    assert_eq!(recorded["recorded"]["changed"], json!(["x", "residual"]));
    assert_eq!(recorded["recorded"]["on_gpu"], target != CPU);
    assert_eq!(recorded["activations"], json!(["x", "residual", "gain"]));
    assert_eq!(run["stopped"], "exhausted");
    assert_eq!(run["settings_swept"], 3);
    // Whether it raced or is out: Inductor 2.13 cannot compile this reference for the CPU.
    assert_holds(&run["headroom"].to_string(), "torch.compile");
    if target != CPU {
        let mut not_raced = run["rivals_not_raced"].as_array().unwrap().iter();
        assert!(not_raced.all(|it| it["name"] != "torch.compile"), "{run:#}");
    }

    let skipping = place
        .read("norm.py")
        .replace("tl.store(residual + at, total)", "");
    let check = place.write("skips.py", skipping).run(&[
        "check",
        "add_rmsnorm-task",
        "skips.py",
        "--json",
        "--target",
        target.name,
    ]);
    assert_verdict(&check.exits(1).json(), "wrong", "residual[");
}

fn thousands_of_shapes_become_a_few_workloads() {
    let script = "import torch

class Gather(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.ones(width))

    def forward(self, table, *, rows):
        return table[rows] * self.gain

if __name__ == '__main__':
    gather, table = Gather(4), torch.randn(4, 7, requires_grad=True).t()
    for count in range(1, 2001):
        gather(table, rows=torch.arange(count) % 7)
";
    let place = Place::new();
    let init = |symbol: &str| {
        place.write("script.py", script).run(&[
            "init",
            symbol,
            "-o",
            "task",
            "--json",
            "--",
            &interpreter(),
            "script.py",
        ])
    };
    place.write("jit.py", "@triton.jit\ndef kernel(x): pass\n");
    init("jit.py::kernel").refuses("is a @triton.jit kernel");
    init("script.py::Other").refuses("the script never called `Other`");
    let recorded = init("script.py::Gather").exits(0).json();
    let weights = column(recorded["workloads"].as_array().unwrap(), "weight");
    assert!(
        (2..=6).contains(&weights.len())
            && weights
                .iter()
                .filter_map(|weight| weight.as_f64())
                .sum::<f64>()
                == 2000.0,
        "{weights:?}"
    );
    assert_eq!(recorded["recorded"]["distinct_shapes"], 2000);
    assert_eq!(recorded["recorded"]["gradients"], true);
    assert_verdict(
        &place.json(&["check", "task", "--target", "cpu"]),
        "correct",
        "",
    );
    init("script.py::Gather").refuses("is there already");
}
