//! A task that optimizes, or caps, the peak memory of its forward and backward pass.

use serde_json::Value;

use crate::support::{Place, assert_holds, assert_holds_all, assert_verdict};

tests! {
    a_lower_peak_wins_within_the_allowance_and_is_exported: Torch,
}

const TASK: &str = "
baseline = 'square.py::square'
reference = 'reference.py::square'
inputs = 'reference.py'
backward = true
workloads = [{ n = 8 }]
rules = { optimize = 'memory', allow_slower = '150%' }
";

const REFERENCE: &str = "
import torch

def square(x):
    return x * x

def inputs(n):
    return [torch.randn(n)]
";

/// A kernel whose peak and time are known.
fn kernel(mebibytes: u32, milliseconds: u32) -> String {
    format!(
        "import time

import torch

def square(x):
    torch.empty({mebibytes} << 20, dtype=torch.uint8)
    time.sleep({milliseconds} / 1000)
    return x * x
"
    )
}

fn submit(place: &Place, mebibytes: u32, milliseconds: u32) -> Value {
    place.write("edit/square.py", kernel(mebibytes, milliseconds));
    let submit = [
        "submit",
        "last",
        "edit/square.py",
        "-m",
        "Keep less",
        "--json",
    ];
    place.run(&submit).json()
}

fn a_lower_peak_wins_within_the_allowance_and_is_exported() {
    let place = Place::new();
    place.write("task.toml", TASK);
    place.write("reference.py", REFERENCE);
    place.write("square.py", kernel(8, 4));
    place.start_manual_run(&[".", "--target", "cpu"]);

    let lower = submit(&place, 2, 7);
    assert_eq!(lower["promoted"], true, "{lower:#}");
    assert_eq!(lower["memory"]["candidate_bytes"], 2 << 20);
    // This is within the allowance of the best, but not of the baseline.
    let too_slow = submit(&place, 1, 15);
    assert_eq!(too_slow["promoted"], false, "{too_slow:#}");
    let reason = too_slow["reason"].as_str().unwrap();
    assert_holds_all(reason, &["against the baseline", "breaks `allow_slower`"]);

    let summary = place.run(&["finish"]).exits(0).stdout;
    let saving = "against the baseline, at 8 MiB: 75.0% less";
    assert_holds_all(&summary, &["Peak memory: 2 MiB", saving, "hone export"]);
    let run = place.list(&["ledger", "runs"]).remove(0);
    assert!(run["speedup"].as_f64().unwrap() < 1.0, "{run:#}");

    place.json(&["export", "last", "-o", "out"]);
    let readme = place.read("out/README.md");
    assert_holds_all(&readme, &[saving, "--rule optimize=memory"]);
    let title = "from 8 MiB to 2 MiB, at 0.";
    assert_holds(&place.read("out/PULL_REQUEST.md"), title);
    assert_holds(&place.read("out/change.patch"), "2 << 20");

    let cap = ["--rule", "max_memory=1 MiB", "--target", "cpu"];
    let capped = place.check("py", &kernel(2, 0), &cap);
    assert_verdict(&capped, "wrong", "allocates 2 MiB at its peak");
}
