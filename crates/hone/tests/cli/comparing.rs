//! A whole program: one budget for a scan's tasks, and `hone compare PACKAGE -- COMMAND`.

use serde_json::json;

use crate::support::kernels::{HONEST, SOFTPLUS_TASK, softplus, softplus_task};
use crate::support::{CPU, Output, Place, assert_holds, assert_holds_all, column, interpreter};

tests! {
    a_script_is_raced_with_the_regions_that_are_right: Torch,
    a_comparison_that_cannot_be_made_is_refused: Torch,
    a_scans_tasks_share_one_budget,
}

/// The little of torch that the watcher uses, since importing the real one in every run would take
/// most of a minute. `tests/python` tries the watcher on the real one.
const TORCH: &str = "import struct
from types import SimpleNamespace as Names
strided = int64 = None
class Tensor(list):
    layout = is_meta = is_nested = None
    dtype = 'torch.float32'
    shape = property(lambda self: [len(self)])
    detach = flatten = cpu = double = tolist = lambda self: self
    is_complex = lambda self: False
    is_floating_point = lambda self: True
    view = lambda self, _: Tensor(struct.unpack('q', struct.pack('d', x))[0] for x in self)
class Module:
    def __call__(self, x): return self.forward(x)
def no(*args): return False
manual_seed = compile = is_autocast_enabled = no
get_float32_matmul_precision = lambda: 'highest'
nn = Names(Module=Module)
autograd = Names(backward=no)
compiler = Names(is_compiling=no)
cuda = Names(is_initialized=no, CUDAGraph=Names(replay=no))
";

const SERVE: &str = "import os, time, torch
applied = os.environ.get('APPLIED', '')
class Model(torch.nn.Module):
    def forward(self, x):
        time.sleep(0.001 if 'Norm' in applied else 0.03)
        return torch.Tensor([x, 2.5 if 'Rope' in applied else 2.0])
for step in range(4):
    Model()(step)
";

const PACKAGE: &str = "import os, types
def apply(model=None, only=None):
    os.environ['APPLIED'] = ','.join(only)
    return types.SimpleNamespace(counts=lambda: {name: {'fast': 3, 'fallback': 1} for name in only})
";

fn program() -> Place {
    let regions = json!([
        { "name": "Rope", "run": "rope-1", "share": null, "speedup": null, "over_rival": null },
        { "name": "Norm", "run": "norm-1", "share": 0.75, "speedup": 3.0, "over_rival": 1.5 },
    ]);
    let place = Place::new();
    place
        .write("torch.py", TORCH)
        .write("serve.py", SERVE)
        .write("fast/fast/__init__.py", PACKAGE)
        .write("fast/fast/regions.json", regions.to_string());
    place
}

fn compare(place: &Place, words: &[&str]) -> Output {
    place.run(&[&["compare"], words, &["--", &interpreter(), "serve.py"]].concat())
}

fn a_script_is_raced_with_the_regions_that_are_right() {
    let flags = ["fast", "--pairs", "5", "--keep-all", "--json"];
    let report = compare(&program(), &flags).exits(1).json();
    assert_eq!(report["only"], json!(["Norm"]));
    let regions = report["regions"].as_array().unwrap();
    assert_eq!(column(regions, "left_out"), [json!("wrong"), json!(null)]);
    assert_holds(regions[0]["reason"].as_str().unwrap(), "step 0 differ");
    assert_eq!(regions[1]["calls"], json!({ "fast": 3, "fallback": 1 }));
    assert_eq!(report["timed_steps"], json!({ "first": 1, "last": 3 }));
    assert_eq!(report["outputs"]["steps_compared"], 4);
    assert!((report["predicted"].as_f64().unwrap() - 2.0).abs() < 1e-9);
    assert!(report["speedup"].as_f64().unwrap() > 1.0, "{report}");
}

fn a_comparison_that_cannot_be_made_is_refused() {
    let place = program();
    compare(&place, &[]).refuses("one package");
    compare(&place, &["missing"]).refuses("holds no package");
    compare(&place, &["fast", "--warm-up", "4"]).refuses("none of 4 steps");
    let without_script = place.run(&["compare", "fast"]);
    without_script.refuses("add `-- python");
    let without_python = place.run(&["compare", "fast", "--", "true"]);
    without_python.refuses("ran no Python");

    place.write("fast/fast/__init__.py", "import missing_library");
    let shown = compare(&place, &["fast"]).exits(1).stdout;
    assert_holds_all(&shown, &["missing_library", "the script as it is"]);

    place.write("fast/fast/__init__.py", PACKAGE);
    place.write("serve.py", "import fast");
    compare(&place, &["fast"]).refuses("imports the package itself");
    place.write("serve.py", "raise KeyError('no weights')");
    compare(&place, &["fast"]).refuses("no weights");
}

fn a_scans_tasks_share_one_budget() {
    let place = softplus_task(CPU, &softplus(CPU, HONEST));
    let task = SOFTPLUS_TASK
        .replace("kernel.EXTENSION", "../../kernel.c")
        .replace("reference.c", "../../reference.c");
    let scan = json!({ "seconds": 1.0, "regions": [
        { "name": "A", "share": 0.2, "calls": 1, "task": "a", "headroom": 2.0 },
        { "name": "B", "share": 0.4, "calls": 1, "task": "b", "headroom": 4.0 },
        { "name": "Gone", "share": 0.3, "calls": 1, "task": "gone", "headroom": 4.0 },
    ]});
    place
        .write("set/a/task.toml", "baseline = 'missing.c'")
        .write("set/b/task.toml", &task)
        .write("set/stray/task.toml", &task)
        .write("set/scan.json", scan.to_string());
    let words = ["run", "set", "--agent", "manual", "--time", "1h", "--json"];
    let output = place.run(&words).exits(2);
    assert_holds(&output.stderr, "set/stray is not in scan.json");
    let report = output.json();
    let runs = report["runs"].as_array().unwrap();
    assert_eq!(column(runs, "path"), ["set/b", "set/a"]);
    assert_eq!(report["predicted"], 1.0);
    // The first gets three quarters, and keeps them, since a manual run only pauses.
    let ledger = hone_ledger::Home::new(&place.path(""))
        .unwrap()
        .ledger("last");
    let settings: hone_agent::Settings = ledger.unwrap().settings().unwrap();
    let seconds = settings.budget.time.unwrap().as_secs();
    assert!((2690..=2700).contains(&seconds), "{seconds}");
    assert!((600.0..=900.0).contains(&runs[1]["allotted_seconds"].as_f64().unwrap()));

    // The first of nine runs out of its time, the others fail, and so it is resumed.
    let names = ["b", "c", "d", "e", "f", "g", "h", "i", "j"];
    for name in &names[1..] {
        place.write(&format!("set/{name}/task.toml"), "baseline = 'missing.c'");
    }
    let regions = names.map(|name| json!({ "name": name, "share": 0.1, "calls": 1, "task": name }));
    let scan = json!({ "seconds": 1.0, "regions": regions });
    place.write("set/scan.json", scan.to_string());
    let once = "test -e \"$0.ran\" && exit\ntouch \"$0.ran\"\nexec sleep 60";
    let agent = place.script("agent", once);
    let agent = hone_core::text::quoted(agent.to_str().unwrap());
    let caps = ["run", "set", "--time", "30s", "--rounds", "1", "--go-on"];
    let output = place.run(&[&caps[..], &["--agent", "command", "--command", &agent]].concat());
    let stderr = output.exits(2).stderr;
    assert_eq!(stderr.matches("set/b gets").count(), 2, "{stderr}");

    place.write("set/scan.json", "{");
    place.run(&words).refuses("scan.json");
}
