//! JIT builds: made side by side, and carried from one worker to another.
//!
//! Most kernels here have a stand-in for a JIT, which builds a file in Triton's cache.

use serde_json::Value;

use crate::support::{Place, Target, assert_holds, assert_verdict};

tests! {
    rivals_build_side_by_side_and_later_runs_reuse_their_builds(each target): Torch,
    a_sweep_builds_ahead_and_its_winner_gets_no_other_settings_builds(each target): Torch,
    a_setting_that_crashes_or_hangs_its_build_worker_fails_alone: Torch,
    a_promotion_gets_its_verdicts_builds_and_another_kernel_does_not: Torch,
    a_triton_kernel_is_loaded_from_its_sweeps_builds: Torch & Gpu,
}

/// Only a kernel that mentions torch.compile, or on a GPU uses Triton, is built ahead.
const STAND_IN: &str = "\
# This stands in for torch.compile.
import os, pathlib, time, torch
CACHE = pathlib.Path(os.environ['TRITON_CACHE_DIR']) / 'stand-in'
CACHE.mkdir(parents=True, exist_ok=True)
ONLY_BUILDS = 'CUDA_DEVICE_MAX_CONNECTIONS' in os.environ
";

/// The baseline's calls take so many more operations that any honest kernel beats it.
fn slow_doubling(more_toml: &str) -> Place {
    let place = Place::new();
    let toml = "baseline = 'reference.py::double'\nreference = 'reference.py::double'\n\
                inputs = 'reference.py'\nworkloads = [{ n = 96 }, { n = 160 }]\n";
    let reference = "import torch\ndef inputs(n): return [torch.randn(n)]\n\
                     def double(x): return [2 * x for _ in range(40)][-1]\n";
    place
        .write("task.toml", format!("{toml}{more_toml}"))
        .write("reference.py", reference);
    place
}

fn rivals_build_side_by_side_and_later_runs_reuse_their_builds(target: Target) {
    // Its build is a report: a random name, and the other builder's state while this one measured.
    let rival = r"
import ctypes
def other_builders():
    for stat in pathlib.Path('/proc').glob('[0-9]*/stat'):
        try: pid, name, state, parent = stat.read_text().split()[:4]
        except OSError: continue
        if name == '(building)' and int(parent) == os.getppid() and int(pid) != os.getpid():
            yield state
def build():
    ctypes.CDLL(None).prctl(15, b'building')
    deadline = time.time() + 60
    while not any(other_builders()) and time.time() < deadline: time.sleep(0.01)
    time.sleep(0.5)
    def measure():
        time.sleep(0.3)
        return f'{os.urandom(8).hex()} saw {list(other_builders())}'
    try:
        event = torch.cuda.Event(enable_timing=True)
        return measure()
    except RuntimeError:  # There is no GPU, and the traceback stands in for the event.
        return measure()
def double(x):
    if not ONLY_BUILDS:
        raise RuntimeError([file.read_text() for file in sorted(CACHE.iterdir())])
    (CACHE / str(len(x))).write_text(build())
    return 2 * x
";
    let place = slow_doubling("[rivals]\nbuilt = 'rival.py::double'\n");
    let builds_with = |comment: &str| {
        place.write("rival.py", format!("{STAND_IN}{rival}# {comment}\n"));
        let flags = ["--rival", "built", "--json", "--target", target.name];
        let verdict = place.run(&[&["check", "."], &flags[..]].concat()).json();
        let reason = verdict["reason"].as_str().unwrap();
        reason.lines().next().unwrap().to_owned()
    };
    let first = builds_with("As written.");
    assert_eq!(first.matches(" saw ").count(), 2, "{first}");
    assert_holds(&first, "saw ['T']");
    assert_eq!(builds_with("As written."), first);
    assert_ne!(builds_with("Edited."), first);

    let spy = "def double(x):\n    assert not any(CACHE.iterdir())\n    return 2 * x\n";
    let flags = ["--race", "never", "--target", target.name];
    let verdict = place.check("py", &format!("{STAND_IN}{spy}"), &flags);
    assert_verdict(&verdict, "correct", "");
    assert!(place.json(&["clean"])["each"]["jit"].as_u64() > Some(0));
}

fn a_sweep_builds_ahead_and_its_winner_gets_no_other_settings_builds(target: Target) {
    let kernel = "\
# hone: knob PASSES = 60 in 1, 40, 50, 60, 70
PASSES = 60
SHARES_ITS_WORKER = len(list(pathlib.Path.home().glob('files-*'))) > 1
if PASSES == 1 and not (ONLY_BUILDS or SHARES_ITS_WORKER):
    assert all(file.name.startswith('1 ') for file in CACHE.iterdir()), 'it has other builds'
def double(x):
    build = CACHE / f'{PASSES} {len(x)}'
    if ONLY_BUILDS:
        build.touch()
    assert build.exists() or not SHARES_ITS_WORKER, 'it was not built ahead'
    return [2 * x for _ in range(PASSES)][-1]
";
    let place = slow_doubling("");
    place.write("kernel.py", format!("{STAND_IN}{kernel}"));
    place.start_manual_run(&[".", "--target", target.name]);
    let attempt = submit(&place, "kernel.py");
    assert_eq!(attempt["promoted"], true, "{attempt:#}");
    assert_eq!(place.count("SELECT count(DISTINCT setting) FROM trials"), 5);
    assert_eq!(place.count("SELECT count(failure) FROM trials"), 0);
}

fn a_setting_that_crashes_or_hangs_its_build_worker_fails_alone() {
    let kernel = "\
# hone: knob FAULT = 0 in 0, 1, 2, 3
FAULT = 0
def double(x):
    if FAULT == 1: os.abort()
    if FAULT == 2 and ONLY_BUILDS: time.sleep(1000)
    return 2 * x
";
    let place = slow_doubling("");
    place.write("kernel.py", format!("{STAND_IN}{kernel}"));
    let limits = ["--timeout", "5", "--build-timeout", "5"];
    place.start_manual_run(&[&[".", "--target", "cpu"], &limits[..]].concat());
    assert_eq!(submit(&place, "kernel.py")["promoted"], true);
    for (failure, settings) in [("= 'crashed'", 1), ("= 'timed_out'", 1), ("IS NULL", 2)] {
        let sql = format!("SELECT count(DISTINCT setting) FROM trials WHERE failure {failure}");
        assert_eq!(place.count(&sql), settings, "{failure}");
    }
}

fn a_promotion_gets_its_verdicts_builds_and_another_kernel_does_not() {
    let kernel = "\
FOUND = [file.name for file in CACHE.iterdir()]
def double(x):
    assert not FOUND, f'it was given {FOUND}'
    (CACHE / NAME).touch()
    return 2 * x
";
    let place = slow_doubling("");
    place.start_manual_run(&[".", "--target", "cpu"]);
    for name in ["first", "second"] {
        place.write("kernel.py", format!("{STAND_IN}NAME = '{name}'\n{kernel}"));
        let attempt = submit(&place, "kernel.py").to_string();
        assert_holds(&attempt, &format!("it was given ['{name}']"));
    }
}

/// A worker that holds several settings is a sweep's, and must find each in Triton's real cache.
fn a_triton_kernel_is_loaded_from_its_sweeps_builds() {
    let kernel = "\
# hone: knob BLOCK = 32 in 32, 64, 128, 256
import triton, triton.language as tl
BLOCK = 32
SHARES_ITS_WORKER = len(list(pathlib.Path.home().glob('files-*'))) > 1
@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, at < n), at < n)
def cubins():
    return {path: path.stat().st_ino for path in CACHE.parent.glob('*/twice.cubin')}
CHECKED = set()
def double(x):
    y = torch.empty_like(x)
    is_checked = SHARES_ITS_WORKER and not ONLY_BUILDS and len(x) not in CHECKED
    built_ahead = is_checked and cubins()
    twice[(triton.cdiv(len(x), BLOCK),)](x, y, len(x), BLOCK)
    if is_checked:
        CHECKED.add(len(x))
        assert cubins() == built_ahead, 'it was compiled again'
    return y
";
    let place = slow_doubling("");
    place.write("kernel.py", format!("{STAND_IN}{kernel}"));
    place.start_manual_run(&[".", "--target", "cuda"]);
    let attempt = submit(&place, "kernel.py");
    assert_eq!(place.count("SELECT count(DISTINCT setting) FROM trials"), 4);
    let failures = place.count("SELECT count(failure) FROM trials");
    assert_eq!(failures, 0, "{attempt:#}");
}

fn submit(place: &Place, file: &str) -> Value {
    let submit = ["submit", "last", file, "-m", "Do less.", "--json"];
    place.run(&submit).json()
}
