"""`scripts/check_training.py`, at tiny sizes, with stand-ins for the packages."""

import runpy
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import tomllib

SCRIPT = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[4] / "scripts/check_training.py"))
)
TINY = SCRIPT.Sizes(16, 16, 32, 4, 32, steps=12, layers=1)


def faults(factor: float = 1, fast_calls: int = 1) -> Any:
    """The gradient of SwiGLU's gate is multiplied by `factor`."""
    _, ops = SCRIPT.rival("cpu")
    honest = ops["swiglu"]

    def swiglu(gate: Any, up: Any) -> Any:
        gate.register_hook(lambda gradient: gradient * factor)
        return honest(gate, up)

    packages = SimpleNamespace(
        ops=ops | {"swiglu": swiglu}, calls=Counter(rope=1), fast_calls=Counter(rope=fast_calls)
    )
    return SCRIPT.check(packages, TINY, 0, "cpu")


def test_honest_kernels_pass() -> None:
    assert faults() == []


@pytest.mark.parametrize("factor", [2, float("nan")])
def test_a_wrong_gradient_fails(factor: float) -> None:
    [fault] = faults(factor)
    assert "times as far off" in fault


def test_a_call_that_the_baseline_served_fails() -> None:
    [fault] = faults(fast_calls=0)
    assert "`rope` left 1" in fault


@pytest.mark.parametrize("device", ["cuda", "cpu"])
@pytest.mark.parametrize("task", ["rmsnorm", "swiglu", "rope", "linear-cross-entropy"])
def test_the_tasks_packages_serve_its_sizes(task, device):
    listing = tomllib.loads((SCRIPT.TASKS / task / "task.toml").read_text(encoding="utf-8"))
    sizes = SCRIPT.SIZES[device]._asdict()
    if task == "swiglu":
        sizes["width"] = sizes["intermediate"]
    workloads = listing[device]["workloads"]
    for name in workloads[0].keys() - {"weight"}:
        values = {workload[name] for workload in workloads}
        # A package serves a range only if the workloads differ in that size.
        if len(values) > 1:
            assert sizes[name] <= listing["sizes"][name]["max"]
        else:
            assert {sizes[name]} == values
