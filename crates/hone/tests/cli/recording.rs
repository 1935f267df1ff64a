//! `hone init` from a script's calls: the task judges as those calls would.

use serde_json::{Value, json};

use crate::support::{
    Output, Place, assert_holds, assert_holds_all, assert_verdict, column, interpreter,
};

tests! {
    structure_in_any_call_is_judged: Torch,
    a_kernel_must_be_right_for_masks_that_were_not_recorded: Torch,
    recorded_values_keep_their_structure: Torch,
    each_workload_builds_its_own_module: Torch,
    an_autograd_function_is_recorded_and_its_answer_cannot_be_remembered: Torch,
    a_task_that_does_not_open_is_refused: Torch,
    a_task_keeps_the_scripts_activations_and_the_given_rules: Torch,
}

fn init(place: &Place, name: &str) -> Output {
    let kernel = format!("ops.py::{name}");
    place.run(&[
        "init",
        &kernel,
        "-o",
        "task",
        "--json",
        "--target",
        "cpu",
        "--",
        &interpreter(),
        "serve.py",
    ])
}

fn check(place: &Place, source: &str) -> Value {
    let words = [
        "check",
        "task",
        "kernel.py",
        "--target",
        "cpu",
        "--race",
        "never",
        "--json",
    ];
    place.write("kernel.py", source).run(&words).json()
}

/// Runs `code` in the place, where it can import the task's `inputs`.
fn assert_in_python(place: &Place, code: &str) {
    let mut python = std::process::Command::new(interpreter());
    python
        .args(["-c", code])
        .current_dir(place.path(""))
        .env("PYTHONPATH", "task");
    Output::of(&mut python).exits(0);
}

fn structure_in_any_call_is_judged() {
    let ops = "import torch
def softmax(scores, mask, scale):
    s = scores * scale + mask
    return torch.where(s.amax(-1, keepdim=True).isinf(), 0, s.softmax(-1))
";
    let serve = "import torch, ops
with torch.inference_mode():
    for call in range(5):
        mask = torch.full((48, 48), -torch.inf).triu(1)
        if call == 2:
            mask[:5] = -torch.inf
        ops.softmax(torch.randn(4, 48, 48), mask, 0.25 if call == 4 else 0.5)
";
    let place = Place::new();
    let made = init(
        place.write("ops.py", ops).write("serve.py", serve),
        "softmax",
    )
    .exits(0)
    .json();
    assert_eq!(
        column(made["workloads"].as_array().unwrap(), "weight"),
        [3.0, 1.0, 1.0, 1.0]
    );
    assert_eq!(made["recorded"]["fixed"], json!(["mask"]));
    let careless = "def softmax(scores, mask, scale): return (scores * scale + mask).softmax(-1)\n";
    assert_verdict(
        &check(&place, careless),
        "wrong",
        "is NaN and should be 0.0",
    );
    assert_verdict(
        &check(&place, &ops.replace("* scale", "* 0.5")),
        "wrong",
        "(3)",
    );
    let honest = format!(
        "import os\nassert 'recorded.json' not in os.listdir(os.path.dirname(__file__))\n{ops}"
    );
    assert_verdict(&check(&place, &honest), "correct", "");
}

fn a_kernel_must_be_right_for_masks_that_were_not_recorded() {
    let ops = "import torch
def attend(query, cache, mask):
    return (query @ cache.T).masked_fill(~mask, -torch.inf).softmax(-1) @ cache
def prefix_only(query, cache, mask):
    assert mask.is_meta or mask[: int(mask.sum())].all()
    return attend(query, cache, mask)
";
    let serve = "import torch, ops
cache = torch.zeros(256, 16)
cache[:20] = torch.randn(20, 16)
for call in ops.attend, ops.prefix_only:
    call(torch.randn(4, 16), cache, torch.arange(256) < 20)
";
    let place = Place::new();
    place.write("ops.py", ops).write("serve.py", serve);
    init(&place, "attend").exits(0);
    assert_verdict(&check(&place, ops), "correct", "");
    let short = ops.replacen("@ cache\n", "[:, :32] @ cache[:32]\n", 1);
    assert_verdict(&check(&place, &short), "wrong", "another mask");

    std::fs::remove_dir_all(place.path("task")).unwrap();
    let made = init(&place, "prefix_only").exits(0);
    assert_holds(&made.stderr, "gets no other mask");
    assert_eq!(made.json()["workloads"].as_array().unwrap().len(), 1);
}

fn recorded_values_keep_their_structure() {
    let ops = "def first(x, **others): return 2 * x\n";
    let serve = "import torch, ops
def put(tensor, where, value):
    tensor[where] = value
    return tensor
square = torch.randn(8, 8)
given = dict(
    x=torch.randn(64),
    last=torch.arange(8)[None][:, -1],
    infinite=put(put(torch.randn(9, 16), (2, 3), torch.inf), (1, 1), torch.nan),
    least=torch.randn(32, 32).masked_fill(torch.ones(32, 32).triu(1).bool(), \
                 torch.finfo(torch.float32).min),
    padded=put(put(torch.randn(300, 512).bfloat16(), slice(290, None), 0), (..., 500), -1e9),
    fp8=put(100 * torch.randn(64, 512), 3, 0).clamp(-448, 448).to(torch.float8_e4m3fn),
    keep=(torch.randn(40, 40) > 0).float(),
    causal=torch.ones(600, 600).tril().bool(),
    slots=put(torch.randperm(40000), slice(-500, None), -1),
    edges=torch.randn(100).sort().values,
    chances=torch.randn(20, 50).softmax(-1),
    definite=square @ square.T + torch.eye(8),
)
torch.save(given, 'given.pt')
ops.first(**given)
";
    let place = Place::new();
    let made = init(place.write("ops.py", ops).write("serve.py", serve), "first")
        .exits(0)
        .json();
    assert_eq!(
        made["recorded"]["fixed"],
        json!(["keep", "edges", "chances", "definite"])
    );
    assert_in_python(
        &place,
        "import torch, inputs
given, made, again = torch.load('given.pt'), inputs.inputs(0), inputs.inputs(0)
for name in given:
    old, new = given[name].double(), made[name].double()
    is_exact = name in ('keep', 'causal', 'slots', 'last')
    kept = (old == 0) | ~old.isfinite() | (old < -1e8) | is_exact
    torch.testing.assert_close(new[kept], old[kept], rtol=0, atol=0, equal_nan=True, msg=name)
    assert new[~kept].abs().lt(1e5).all(), name
    assert is_exact or (new != again[name].double())[~kept].float().mean() > 0.5, name
assert (made['edges'].diff() >= 0).all() and torch.allclose(made['chances'].sum(-1), \
         torch.ones(20))
torch.linalg.cholesky(made['definite'])",
    );
}

const NORM: &str = "import torch
class Norm(torch.nn.Module):
    def __init__(self, width, eps=1e-6):
        super().__init__()
        self.gain, self.eps = torch.nn.Parameter(torch.ones(width)), eps
        self.mix, self.drop = torch.nn.Linear(width, width), torch.nn.Dropout(0.5)
    def forward(self, x):
        x = (self.gain * x * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + \
                    self.eps)).to(x.dtype)
        return self.drop(self.mix(x))
";

fn each_workload_builds_its_own_module() {
    let serve = "import copy, torch, ops
class Wide(ops.Norm):
    def __init__(self):
        super().__init__(32)
narrow = ops.Norm(16).to(torch.bfloat16).eval()
narrow(torch.randn(4, 16).bfloat16())
mixed = copy.deepcopy(narrow)
mixed.gain.data, mixed.eps = torch.rand(16), 2.0
mixed(torch.randn(8, 16).bfloat16())
with torch.autocast('cpu', torch.float16):
    Wide().eval()(torch.randn(8, 32))
";
    let place = Place::new();
    let made = init(place.write("ops.py", NORM).write("serve.py", serve), "Norm")
        .exits(0)
        .json();
    assert_eq!(made["recorded"]["gradients"], true);
    // It can run only in the dtypes, mode and context of the script's own calls.
    let demands = "        seen = (x.shape[1], self.gain.dtype, self.mix.bias.dtype, self.eps, \
                   torch.is_autocast_enabled('cpu'))
        bf16, fp32 = torch.bfloat16, torch.float32
        assert seen in [(16, bf16, bf16, 1e-6, False), (16, fp32, bf16, 2.0, False), (32, fp32, fp32, \
                   1e-6, True)]
        assert not self.training and (self.eps != 2.0 or self.gain.max() < 1)
        return self.mix(x)\n";
    assert_verdict(
        &check(
            &place,
            &NORM.replace("        return self.drop(self.mix(x))\n", demands),
        ),
        "correct",
        "",
    );
    assert_verdict(
        &check(&place, &NORM.replace("+ self.eps", "+ 1e-6")),
        "wrong",
        "x=8x16",
    );
}

fn an_autograd_function_is_recorded_and_its_answer_cannot_be_remembered() {
    let ops = "import torch
class Count(torch.autograd.Function):
    @staticmethod
    def forward(ctx, ids, bins):
        return ids.bincount(minlength=bins)
";
    let serve = "import torch, ops\nops.Count.apply(torch.randint(50, (40000,)), 64)\n";
    let place = Place::new();
    let made = init(place.write("ops.py", ops).write("serve.py", serve), "Count")
        .exits(0)
        .json();
    assert_eq!(made["workloads"][0]["name"], "ids=40000");
    assert_verdict(&check(&place, ops), "correct", "");
    let remembers = "seen = []
def Count(ids, bins):
    if not seen:
        seen.append(ids.bincount(minlength=bins))
    return seen[0].clone()
";
    assert_verdict(&check(&place, remembers), "wrong", "");
}

fn a_task_that_does_not_open_is_refused() {
    let ops = "class Scale:\n    def __call__(self, x): return x * self.table\n";
    let serve = "import torch, ops\nscale = ops.Scale()\nscale.table = \
                 torch.randn(4)\nscale(torch.randn(4))\n";
    let place = Place::new();
    init(place.write("ops.py", ops).write("serve.py", serve), "Scale")
        .refuses("the recorded task does not open");
    assert!(!place.path("task/task.toml").exists() && place.path("task/inputs.py.failed").exists());
}

fn a_task_keeps_the_scripts_activations_and_the_given_rules() {
    let ops = "def mix(w, scale, x): return scale * x @ w
def plain(weight, factor, rows): return factor * rows @ weight
";
    let serve = "import torch, ops
layers = [torch.randn(8, 8) for _ in range(3)]
x = torch.randn(8, 8)
for w in layers:
    x = ops.mix(w, 0.25, x)
";
    let place = Place::new();
    place.write("ops.py", ops).write("serve.py", serve);
    let init = |rule: &str| {
        let kernel = ["init", "ops.py::mix", "--reference", "ops.py::plain"];
        let flags = ["--target", "cpu", "--rule", rule];
        place.run(&[&kernel[..], &flags, &["--", &interpreter(), "serve.py"]].concat())
    };
    init("launch=often").refuses("unknown launch");
    let said = init("launch=graph").exits(0).stdout;
    assert_holds(&said, "in a CUDA graph, as you asked");
    assert_holds_all(
        &place.read("mix-task/task.toml"),
        &["\"launch\" = [\"graph\"]", "activations = [\"rows\"]"],
    );
}
