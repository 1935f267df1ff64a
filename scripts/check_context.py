#!/usr/bin/env python3
"""Checks hone's timing against a stack of Llama-shaped layers, on a GPU.

A layer has two add + RMSNorms, a SiLU-multiply and four cuBLAS GEMMs. The published kernels save
some time in it over torch.compile, with PDL and without. `hone check` predicts that time, and this
measures it. Inductor's autotuner does not always make the same choice, so the stack is given the
choices that it made under `hone`. It exits with 1 unless each prediction is within 30%, or 0.3 µs a layer.

Run it in a checkout, with a Python that has torch and Triton.
"""

import argparse
import importlib
import json
import os
import random
import re
import runpy
import shutil
import statistics
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

CHECKOUT = Path(__file__).resolve().parent.parent
HIDDEN, QKV, INTERMEDIATE, LAYERS = 4096, 6144, 14336, 4
ROWS = (16, 1024)
# Each kernel's task in the suite, its width, and its calls in a layer.
KERNELS = {"add_rmsnorm": ("add-rmsnorm", HIDDEN, 2), "silu_mul": ("silu-mul", INTERMEDIATE, 1)}
RIVALS = {"torch.compile": False, "torch.compile+PDL": True}
OURS = "ours"
# As the task rounds it, so that torch.compile generates the same code here.
EPSILON = torch.tensor(1e-6).item()
# Where the activations happen to lie moves a layer's time by as much as a kernel saves.
PLACEMENTS, ROUNDS = 20, 12
RELATIVE_TOLERANCE, TOLERANCE_MICROSECONDS = 0.3, 0.3

Ops = dict[str, Callable[..., Any]]


def hone(program: str, home: Path, *arguments: str | Path) -> Any:
    command = [program, "--home", home, "--json", *arguments]
    variables = {**os.environ, "HONE_CACHE": str(home / "cache")}
    ran = subprocess.run(command, check=False, capture_output=True, text=True, env=variables)
    if ran.returncode:
        raise SystemExit(f"error: hone {arguments[0]}: {ran.stderr or ran.stdout}")
    return json.loads(ran.stdout)


def export(program: str, home: Path, kernel: str) -> None:
    """Puts the published run's package in the folder `kernel`, and its task beside it."""
    run = next((home / "ledgers").glob(f"{kernel}-*.sqlite")).stem
    module = hone(program, home, "export", run, "-o", home / kernel)["module"]
    subprocess.run(["sh", home / kernel / module / "native" / "build.sh"], check=True)
    task, cols, _ = KERNELS[kernel]
    listing = Path(shutil.copytree(CHECKOUT / "tasks" / "suite" / task, home / task), "task.toml")
    workloads = ", ".join(f"{{ rows = {rows}, cols = {cols} }}" for rows in ROWS)
    text = listing.read_text(encoding="utf-8")
    text = re.sub(r"workloads = \[[^]]*\]", f"workloads = [{workloads}]", text, count=1)
    listing.write_text(text, encoding="utf-8")


def judged_microseconds(program: str, home: Path, kernel: str, side: str) -> list[float]:
    """The time of the kernel's calls in one layer, for each of `ROWS`."""
    task, _, calls = KERNELS[kernel]
    ours = list((home / kernel / "kernel").glob("*.cu"))
    candidate = ours if side == OURS else ["--rival", side]
    verdict = hone(program, home, "check", home / task, *candidate, "--quick")
    return [1e6 * calls * workload["candidate_seconds"] for workload in verdict["workloads"]]


def adopt_tuning(home: Path) -> None:
    """Puts the choices of the rivals' autotuners in this process's own Inductor cache."""
    for path in (home / "cache" / "jit").iterdir():
        with zipfile.ZipFile(path) as pack:
            pack.extractall(home, [it for it in pack.namelist() if it.endswith(".best_config")])
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(home / "torchinductor_cache_dir")


def tuned_kernels(home: Path) -> set[Path]:
    return set((home / "torchinductor_cache_dir").glob("*/*.best_config"))


def ops_of(home: Path, side: str) -> Ops:
    ops = {}
    for kernel, (task, _, _) in KERNELS.items():
        if side == OURS:
            sys.path.append(str(home / kernel))
            ops[kernel] = getattr(importlib.import_module(f"{kernel}_kernel"), kernel)
        else:
            reference = runpy.run_path(str(home / task / f"{kernel}.py"))[kernel]
            options: dict[str, Any] = {"triton.enable_pdl": RIVALS[side]}
            ops[kernel] = torch.compile(reference, dynamic=False, options=options)
    return ops


def normal(*shape: int) -> torch.Tensor:
    """A matrix is scaled so that a product with it keeps its input's size."""
    scale = shape[-1] ** -0.5 if len(shape) == 2 else 1.0
    return scale * torch.randn(*shape, dtype=torch.bfloat16, device="cuda")


def layer_weights() -> list[torch.Tensor]:
    matrices = [(QKV, HIDDEN), (HIDDEN, HIDDEN), (2 * INTERMEDIATE, HIDDEN), (HIDDEN, INTERMEDIATE)]
    return [normal(*shape) for shape in [(HIDDEN,), (HIDDEN,), *matrices]]


def run_stack(ops: Ops, layers: list[list[torch.Tensor]], x: torch.Tensor) -> None:
    """Attention is left out: the queries go straight to the output projection."""
    linear = torch.nn.functional.linear
    residual = x.clone()
    for first_gain, second_gain, qkv, output, gate_up, down in layers:
        x, residual = ops["add_rmsnorm"](x, residual, first_gain, EPSILON)
        x = linear(linear(x, qkv)[:, :HIDDEN], output)
        x, residual = ops["add_rmsnorm"](x, residual, second_gain, EPSILON)
        x = linear(ops["silu_mul"](linear(x, gate_up)), down)


def layer_microseconds(graph: torch.cuda.CUDAGraph) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return 1e3 * float(start.elapsed_time(end)) / LAYERS


def saved_in_stack(sides: dict[str, Ops], rows: int) -> dict[str, float]:
    """The µs a layer that our kernels save over each rival, on newly allocated tensors."""
    layers, x = [layer_weights() for _ in range(LAYERS)], normal(rows, HIDDEN)
    # One pool gives every side's activations the same addresses.
    pool, graphs = torch.cuda.graph_pool_handle(), {}
    for side, ops in sides.items():
        run_stack(ops, layers, x)
        graphs[side] = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graphs[side], pool=pool):
            run_stack(ops, layers, x)
    rounds = []
    for _ in range(ROUNDS):
        order = random.sample(list(graphs), len(graphs))
        rounds.append({side: layer_microseconds(graphs[side]) for side in order})
    return {rival: statistics.median(it[rival] - it[OURS] for it in rounds) for rival in RIVALS}


def measure(sides: dict[str, Ops], rows: int) -> dict[str, list[float]]:
    placements, padding = [], []
    for _ in range(PLACEMENTS):
        torch.cuda.empty_cache()
        padding.append(normal(random.randrange(1 << 20, 1 << 24)))
        placements.append(saved_in_stack(sides, rows))
    return {rival: [saved[rival] for saved in placements] for rival in RIVALS}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hone", default="hone")
    program = parser.parse_args().hone
    torch.set_grad_enabled(False)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        home = Path(folder)
        for published in ("ledgers", "candidates"):
            shutil.copytree(CHECKOUT / published, home / published)
        list(pool.map(lambda kernel: export(program, home, kernel), KERNELS))
        jobs = [(kernel, side) for kernel in KERNELS for side in (OURS, *RIVALS)]
        times = pool.map(lambda job: judged_microseconds(program, home, *job), jobs)
        judged = dict(zip(jobs, times, strict=True))
        adopt_tuning(home)
        adopted = tuned_kernels(home)
        sides = {side: ops_of(home, side) for side in (OURS, *RIVALS)}
        measured = [measure(sides, rows) for rows in ROWS]
        if tuned_kernels(home) != adopted:
            print("warning: torch.compile tuned other kernels here than it did under hone")

    print(f"µs saved a layer, on {torch.cuda.get_device_name()}")
    for (kernel, side), each in judged.items():
        print(f"  hone: {kernel} by {side} takes {' and '.join(f'{it:.2f}' for it in each)}")
    misses = 0
    for index, rows in enumerate(ROWS):
        for rival, each in measured[index].items():
            predicted = sum(judged[it, rival][index] - judged[it, OURS][index] for it in KERNELS)
            saved = statistics.mean(each)
            tolerance = max(RELATIVE_TOLERANCE * abs(saved), TOLERANCE_MICROSECONDS)
            agrees = abs(predicted - saved) <= tolerance
            misses += not agrees
            error = statistics.stdev(each) / len(each) ** 0.5
            print(
                f"{rows:5} rows, over {rival:18} hone {predicted:5.2f}, the stack {saved:5.2f} "
                f"(standard error {error:.2f}): {'agrees' if agrees else 'DIFFERS'}"
            )
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
