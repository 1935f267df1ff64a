//! Other people's task formats. These fixtures are written here, in each format's shape.

use serde_json::json;

use crate::support::{Place, Target, assert_holds, assert_verdict, column};

tests! {
    kernelbench_weights_and_buffers_are_copied_by_name(each target): Torch,
    gpu_mode_outputs_may_be_preallocated(each target): Torch,
    trace_definitions_take_their_own_solutions(each target): Torch,
    a_folder_of_tasks_is_listed_with_each_refusal: Torch,
}

pub const PROBLEM: &str = "import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.first = nn.Linear(width, width); self.second = nn.Linear(width, width)
        self.norm = nn.BatchNorm1d(width)

    def forward(self, x):
        return self.norm(self.second(self.first(x).relu())).softmax(-1) / 1000

def get_inputs(): return [torch.rand(64, 32)]
def get_init_inputs(): return [32]
";

fn verdict(place: &Place, task: &str, candidate: &str, target: Target) -> serde_json::Value {
    let check = ["check", task, candidate, "--json", "--target", target.name];
    place.run(&check).json()
}

fn kernelbench_weights_and_buffers_are_copied_by_name(target: Target) {
    let place = Place::new();
    place.write("1_Small.py", PROBLEM);
    let check = |from: &str, to: &str| {
        verdict(
            place.write(
                "new.py",
                PROBLEM
                    .replace("class Model", "class ModelNew")
                    .replace(from, to),
            ),
            "1_Small.py",
            "new.py",
            target,
        )
    };
    let reordered = check(
        "self.first = nn.Linear(width, width); self.second",
        "self.second = nn.Linear(width, width); self.first",
    );
    assert_verdict(&reordered, "correct", "");
    assert_eq!(reordered["format_check"]["passed"], true);
    assert_verdict(
        &check("BatchNorm1d(width)", "BatchNorm1d(width, momentum=0.0)"),
        "wrong",
        "norm_running_mean",
    );
    // The task's own inputs are never negative, so this shows only if the other families have
    // weights too.
    assert_verdict(
        &check("self.first(x)", "self.first(x.abs())"),
        "wrong",
        "centred on zero",
    );
    // The format's own tolerance is wider than these outputs.
    let halved = check("/ 1000", "/ 1100");
    assert_eq!(halved["verdict"], "wrong");
    assert_eq!(halved["format_check"]["passed"], true);
}

fn gpu_mode_outputs_may_be_preallocated(target: Target) {
    let place = Place::new();
    let files = "files:\n  - {name: submission.py, source: '@SUBMISSION@'}\n  - {name: \
                 reference.py, source: reference.py}\n  - {name: utils.py, source: \
                 ../utils.py}\nlang: py\ndescription: Add.\nbenchmarks:\n  - {size: 8, seed: 1}\n  \
                 - {size: 500, seed: 2}\n";
    let reference = "import torch\nfrom utils import close\ndef generate_input(size, seed):\n    \
                     torch.manual_seed(seed)\n    return torch.randn(size), torch.randn(size), \
                     torch.empty(size)\ndef ref_kernel(data): return data[0] + data[1]\ndef \
                     check_implementation(data, output): return close(ref_kernel(data), output), \
                     'compared'\n";
    place
        .write("add/task.yml", files)
        .write("add/reference.py", reference)
        .write("utils.py", "from torch import allclose as close\n");
    let check = |operation: &str| {
        let submission = format!(
            "import torch, utils\ndef custom_kernel(data): return torch.{operation}(data[0], \
             data[1], out=data[2])\n"
        );
        verdict(
            place.write("submission.py", submission),
            "add",
            "submission.py",
            target,
        )
    };
    let right = check("add");
    let wrong = check("sub");
    assert_verdict(&right, "correct", "");
    assert_eq!(
        column(right["workloads"].as_array().unwrap(), "name"),
        ["size=500 seed=2"]
    );
    assert_eq!(wrong["verdict"], "wrong");
    assert_eq!(
        wrong["format_check"],
        json!({ "passed": false, "detail": "compared" })
    );
}

fn definition() -> String {
    let definition = json!({
        "name": "scale",
        "axes": { "rows": { "type": "var" }, "width": { "type": "const", "value": 16 }, "half": { "type": "expr", "expression": "width // 2" } },
        "inputs": { "x": { "shape": ["rows", "width"], "dtype": "bfloat16" }, "gain": { "shape": null, "dtype": "float32" } },
        "outputs": { "y": { "shape": ["rows", "half"], "dtype": "bfloat16" } },
        "reference": "import torch\ndef run(x, gain):\n    return (x.to(torch.float32)[:, :8] * gain).to(torch.bfloat16)\n",
    });
    definition.to_string()
}

fn trace_definitions_take_their_own_solutions(target: Target) {
    let place = Place::new();
    let workload = json!({ "uuid": "a", "axes": { "rows": 9 }, "inputs": { "gain": { "type": "scalar", "value": 1.5 } } });
    place
        .write("set/definitions/misc/scale.json", definition())
        .write("sol/definition.json", definition());
    place.write(
        "set/workloads/misc/scale.jsonl",
        format!("{0}\n{0}\n", json!({ "workload": workload })),
    );
    place.write("sol/workload.jsonl", workload.to_string());
    let source = json!({ "path": "k.py", "content": "def into(x, gain, y):\n    y.copy_(x[:, :8] * gain)\n" });
    place.write(
        "solution.json",
        json!({ "spec": { "entry_point": "k.py::into" }, "sources": [source] }).to_string(),
    );
    for (task, weight) in [("set/definitions/misc/scale.json", 2.0), ("sol", 1.0)] {
        let verdict = verdict(&place, task, "solution.json", target);
        assert_verdict(&verdict, "correct", "");
        assert_eq!(verdict["workloads"][0]["weight"], json!(weight));
        assert_eq!(verdict["format_check"]["passed"], true);
    }
}

fn a_folder_of_tasks_is_listed_with_each_refusal() {
    let place = Place::new();
    place
        .write(
            "set/10_Needs.py",
            format!("import absent_package\n{PROBLEM}"),
        )
        .write("set/2_Small.py", PROBLEM);
    place
        .write("set/notes.py", "")
        .write("set/trace/scale.json", definition());
    let tasks = place.list(&["task", "set"]);
    assert_eq!(
        column(&tasks, "name"),
        [json!("2_Small"), json!(null), json!("scale")]
    );
    assert_eq!(tasks[0]["described"], true);
    assert_holds(
        tasks[1]["error"].as_str().unwrap(),
        "No module named 'absent_package'",
    );

    // A definition says much without its code, so it is shown, but never run.
    place.write(
        "needs.json",
        definition().replace("import torch", "import absent_package"),
    );
    assert_eq!(
        place.json(&["task", "needs.json"])["missing_package"],
        "absent_package"
    );
    place
        .run(&["check", "needs.json", "--target", "cpu"])
        .refuses("install `absent_package`");
}
