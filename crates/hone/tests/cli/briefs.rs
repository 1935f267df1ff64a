//! What a brief says of a Python task, and that its advice works when it is followed.

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::support::server::{Line, Server, last_turn};
use crate::support::{Place, assert_holds, assert_holds_all, interpreter};

tests! {
    a_recorded_class_is_shown_alone_with_each_workloads_arguments: Torch,
    a_model_may_answer_a_python_task_in_c_and_sees_whole_files_without_tools: Torch,
    a_kernelbench_problem_is_shown_once: Torch,
}

/// Doubles a tensor of any rank.
const DOUBLING: &str = "#include <hone.h>
int hone_launch(const hone_call *call) {
    const hone_arg *x = &call->args[0], *y = &call->args[call->arg_count - 1];
    long count = 1;
    for (int axis = 0; axis < x->rank; axis++) count *= x->shape[axis];
    for (long i = 0; i < count; i++) ((float *)y->data)[i] = 2 * ((const float *)x->data)[i];
    return 0;
}
";

/// `code`, and then a long function that it does not use.
fn long_file(code: &str) -> String {
    let body = "    x = x + 12345\n".repeat(300);
    format!("import torch\n{code}\ndef unrelated(x):\n{body}")
}

fn a_recorded_class_is_shown_alone_with_each_workloads_arguments() {
    let class = "class Twice(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
    def forward(self, x, mode):
        return 2 * x";
    let script = "import torch
from ops import Twice
for _ in range(2): Twice(64)(torch.randn(4, 64), 'fast')
Twice(64)(1000 * torch.randn(4, 64), 'fast')
Twice(32)(torch.randn(8, 4, 32), 'exact')
";
    let place = Place::new();
    place.write("ops.py", long_file(class));
    place.write("serve.py", script);
    let init = ["init", "ops.py::Twice", "-o", "task", "--target", "cpu"];
    let python = interpreter();
    let init = [&init[..], &["--", &python, "serve.py"]].concat();
    place.run(&init).exits(0);
    place.start_manual_run(&["task", "--target", "cpu"]);

    let next = place.json(&["next"]);
    let brief = next["brief"].as_str().unwrap();
    let task = place.path("task").canonicalize().unwrap();
    assert_holds_all(
        brief,
        &[
            "- Workload 1, x=4x64 (1): ",
            "50% of the calls",
            "x: fp32[4, 64]",
            "- Workload 2, x=4x64 (2): ",
            "the shapes and scalars of workload 1, but other data",
            "x: fp32[8, 4, 32]",
            "`(x, \"exact\")`",
            "settings `([32], {}",
            "At fp32, keep operands",
            "; torch: ",
            "class Twice",
            "# [lines 7 to 307 are left out: unrelated]",
            "Write `ops.c`, and delete `ops.py`.",
            task.to_str().unwrap(),
        ],
    );
    for words in ["12345", "call=", "declared ranges", "float64"] {
        assert!(!brief.contains(words), "{words} is in {brief}");
    }

    let file = Path::new(next["file"].as_str().unwrap());
    fs::remove_file(file).unwrap();
    fs::write(file.with_extension("c"), DOUBLING.replace("long count", "")).unwrap();
    let failed = place.run(&["submit", "--build"]).exits(1);
    assert_holds(&failed.stdout, "count");
    fs::write(file.with_extension("c"), DOUBLING).unwrap();
    assert_eq!(place.json(&["submit", "--build"])["built"], true);
    let submitted = place.json(&["submit", "-m", "In C."]);
    assert_eq!(submitted["verdict"], "correct");
    assert_eq!(submitted["attempt"], 1);
}

fn a_model_may_answer_a_python_task_in_c_and_sees_whole_files_without_tools() {
    let place = Place::new();
    let toml = "baseline = 'ops.py::twice'\ninputs = 'inputs.py'\nworkloads = [{ n = 96 }]\n";
    let inputs = "import torch\ndef inputs(n): return [torch.randn(n)]\n";
    place.write("task.toml", toml).write("inputs.py", inputs);
    place.write("ops.py", long_file("def twice(x): return 2 * x"));
    let flags = ["--rounds", "1", "--no-rivals", "--go-on"];

    let calls = vec![
        (
            "write_file",
            json!({ "path": "ops.c", "content": DOUBLING }),
        ),
        ("write_file", json!({ "path": "ops.py", "content": "" })),
        ("submit", json!({ "hypothesis": "In C." })),
    ];
    let server = Server::start("chat", vec![Line::Call(calls)]);
    server.run(&place, &flags).exits(0);
    let first = &server.bodies()[0];
    assert_holds(&first.to_string(), "Write `ops.c`, and empty `ops.py`.");
    assert!(!last_turn(first).contains("12345"));
    let correct = "SELECT count(*) FROM attempts WHERE verdict = 'correct'";
    assert_eq!(place.count(correct), 1);

    let server = Server::start("chat", Vec::new());
    server.run(&place, &[&flags[..], &["--no-tools"]].concat());
    assert_holds(&last_turn(&server.bodies()[0]), "12345");
}

fn a_kernelbench_problem_is_shown_once() {
    let problem = "import torch
class Model(torch.nn.Module):
    def forward(self, x): return torch.relu(x)
def get_inputs(): return [torch.randn(16, 64)]
def get_init_inputs(): return []
";
    let place = Place::new();
    place.write("relu.py", problem);
    place.start_manual_run(&["relu.py", "--target", "cpu", "--precision", "tf32"]);
    let brief = place.run(&["next"]).exits(0).stdout;
    assert_eq!(brief.matches("torch.relu(x)").count(), 1, "{brief}");
    assert_holds_all(
        &brief,
        &[
            "`model_new.py` is the reference shown above, with `Model` renamed `ModelNew`",
            "In every workload: x: fp32[16, 64]",
            "may take tf32 operands",
        ],
    );
}
