#!/usr/bin/env python3
"""Times each published run's exported op, called outside a graph, beside the eager code it replaces.

A time is the wall time of a block of calls, until the GPU has finished them, divided by their
number. So it is the host's cost or the kernel's, whichever is longer. The host's cost is also given
alone. The functions take turns, and each figure is a median. A run whose patch adds a guard to
Python code gets a second row, for the patched function.

Run it with a Python that has torch and Triton. It exits with 1 if any row is slower than eager.
"""

import argparse
import json
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

ROUNDS = 9
# Few enough that the GPU's queue of launches never fills, which would make the host wait.
MAX_CALLS = 64
BLOCK_SECONDS = 0.01
# For the runs whose baseline is not Python.
EAGER = {"gemm": torch.nn.functional.linear}


def exported(program: str, home: Path, run: str) -> Path:
    """Returns the package's own folder, with its library built."""
    folder = home / run
    command = [program, "--home", str(home), "--json", "export", run, "-o", str(folder)]
    ran = subprocess.run(command, check=False, capture_output=True, text=True)
    if ran.returncode:
        raise SystemExit(f"error: {run}: {ran.stderr}")
    package = folder / str(json.loads(ran.stdout)["module"])
    if (script := package / "native" / "build.sh").exists():
        subprocess.run(["sh", script], check=True)
    return package


def patched(package: Path, baseline: Any) -> Any:
    """The user's function once the patch is applied, or None if that adds no guard."""
    patch = package.parent / "change.patch"
    if not baseline or "_optimized_guard.py" not in patch.read_text(encoding="utf-8"):
        return None
    checkout = package.parent / "checkout"
    shutil.copytree(package / "kernels" / "baseline", checkout)
    # The package's copy has gained a line that names the entry.
    main = checkout / baseline["main"]
    source = main.read_text(encoding="utf-8")
    main.write_text(source.removesuffix(f"# hone: entry = {baseline['entry']}\n"), encoding="utf-8")
    subprocess.run(["git", "apply", patch], cwd=checkout, check=True)
    sys.path.insert(0, str(checkout))
    return runpy.run_path(str(main))[baseline["entry"]]


def block(function: Callable[..., Any], given: list[Any], calls: int) -> tuple[float, float]:
    """A call's microseconds: until the GPU is done, and on the host alone."""
    is_on_a_gpu = torch.cuda.is_initialized()
    start = time.perf_counter()
    for _ in range(calls):
        function(*given)
    issued = time.perf_counter()
    if is_on_a_gpu:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls * 1e6, (issued - start) / calls * 1e6


def race(functions: dict[str, Any], given: list[Any]) -> dict[str, list[float]]:
    for function in functions.values():
        block(function, given, 2)
    slowest = max(block(function, given, 2)[0] for function in functions.values())
    calls = max(4, min(MAX_CALLS, int(BLOCK_SECONDS * 1e6 / slowest)))
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in functions}
    for _ in range(ROUNDS):
        for name, function in functions.items():
            times[name].append(block(function, given, calls))
    return {
        name: [statistics.median(column) for column in zip(*rows, strict=True)]
        for name, rows in times.items()
    }


def rows_of(package: Path) -> Iterator[dict[str, Any]]:
    sys.path.insert(0, str(package.parent))
    samples = runpy.run_path(str(package.parent / "samples.py"))
    task = samples["SAMPLES"]["function"]
    ours = {"op": samples["best"]}
    if function := patched(package, samples["package"]._runtime.CONTRACT["baseline"]):
        ours["patch"] = function
    for workload in samples["WORKLOADS"]:
        baseline = samples["variant_of"](workload).baseline
        eager = baseline.function if baseline else EAGER[task]
        times = race({"eager": eager, **ours}, samples["inputs"](workload))
        for form in ours:
            yield {
                "task": task,
                "workload": workload["name"],
                "form": form,
                "eager_us": times["eager"][0],
                "eager_host_us": times["eager"][1],
                "us": times[form][0],
                "host_us": times[form][1],
            }


def line(row: dict[str, Any]) -> str:
    name = f"{row['task']} {row['workload']} ({row['form']})"
    eager = f"eager {row['eager_us']:7.1f} us (host {row['eager_host_us']:5.1f})"
    ours = f"ours {row['us']:7.1f} us (host {row['host_us']:5.1f})"
    return f"{name:<48} {eager}  {ours}  {row['eager_us'] / row['us']:.2f}x"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", help="the starts of run ids [default: every run]")
    parser.add_argument("--hone", default="hone", help="the program [default: hone]")
    parser.add_argument(
        "--home",
        type=Path,
        default=Path(__file__).parents[1],
        help="holds ledgers/ and candidates/",
    )
    parser.add_argument("--json", action="store_true", help="print each row as a line of JSON")
    options = parser.parse_args()
    runs = [path.stem for path in sorted(options.home.glob("ledgers/*.sqlite"))]
    runs = [run for run in runs if run.startswith(tuple(options.runs or [""]))]
    if not runs:
        raise SystemExit(f"error: no such run in {options.home}\nhint: see `hone ledger runs`")
    if not shutil.which(options.hone):
        raise SystemExit(f"error: cannot find {options.hone}\nhint: give its path with --hone")

    losses = 0
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        # An export commits to its run's repository, so it is made from a copy.
        home = Path(scratch)
        for folder in ("ledgers", "candidates"):
            shutil.copytree(options.home / folder, home / folder)
        # Every build ends before any timing, since a busy host would be timed too.
        with ThreadPoolExecutor(len(runs)) as pool:
            packages = list(pool.map(lambda run: exported(options.hone, home, run), runs))
        for package in packages:
            for row in rows_of(package):
                print(json.dumps(row) if options.json else line(row), flush=True)
                losses += row["us"] > row["eager_us"]
    return int(losses > 0)


if __name__ == "__main__":
    sys.exit(main())
