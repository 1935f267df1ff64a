//! `hone scan`, and the ranges that a recorded task gives to sizes that varied.

use serde_json::{Value, json};

use crate::support::{Place, assert_holds, assert_verdict, column, interpreter};

tests! {
    a_scan_makes_tasks_with_ranges_and_leaves_out_what_it_cannot_record: Torch,
    a_range_in_which_the_reference_fails_is_dropped: Torch,
}

const NET: &str = "import torch
def smooth(x):
    for _ in range(20):
        x = x.tanh() + 0.5 * x
    return x
class Mixer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Identity()
    def forward(self, x):
        for _ in range(15):
            x = self.mix(x)
        return x
";

fn a_scan_makes_tasks_with_ranges_and_leaves_out_what_it_cannot_record() {
    // A module whose submodule has been replaced cannot be built again.
    let serve = "import torch, net
mixer = net.Mixer()
mixer.mix = torch.nn.Tanh()
for rows in (12, 40) * 10:
    net.smooth(mixer(torch.randn(rows, 256)))
";
    let place = Place::new();
    place.write("net.py", NET).write("serve.py", serve);
    let python = interpreter();
    let scan = [
        "scan", "--json", "--target", "cpu", "--", &python, "serve.py",
    ];
    let output = place.run(&scan).exits(0);
    assert_holds(&output.stderr, "`Mixer` gets no task");
    let printed = output.json();
    let regions = printed["regions"].as_array().unwrap();
    assert_eq!(column(regions, "task"), ["tasks/smooth", "tasks/Tanh"]);
    assert_eq!(regions[0]["calls"], 20);
    let stored: Value = serde_json::from_str(&place.read("tasks/scan.json")).unwrap();
    assert_eq!(stored["regions"][0]["task"], "smooth");
    assert!(!place.path("tasks/Mixer").exists());
    place.run(&scan).refuses("tasks is there already");

    // It is right for every recorded call, and wrong for an odd number of rows.
    let even = NET.replacen("return x", "x[len(x) // 2 * 2:] = 0\n    return x", 1);
    let check = [
        "check",
        "tasks/smooth",
        "even.py",
        "--target",
        "cpu",
        "--json",
    ];
    let verdict = place.write("even.py", even).run(&check).json();
    assert_verdict(&verdict, "wrong", "x_dim0=");
}

fn a_range_in_which_the_reference_fails_is_dropped() {
    let ops = "def pairs(x): return x.view(-1, 2).sum(1)\n";
    let serve = "import torch, ops\nfor n in (16, 64): ops.pairs(torch.randn(n))\n";
    let place = Place::new();
    place.write("ops.py", ops).write("serve.py", serve);
    let init = ["init", "ops.py::pairs", "--json", "--target", "cpu", "--"];
    let output = place.run(&[&init[..], &[&interpreter(), "serve.py"]].concat());
    assert_holds(&output.stderr, "`pairs` gets no ranges");
    assert_eq!(output.exits(0).json()["recorded"]["ranges"], json!([]));
}
