"""The judged workloads, with inputs for each, for the tests and the benchmark."""

import functools
import importlib
import json
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).parent
SAMPLES = json.loads((HERE / "samples.json").read_text(encoding="utf-8"))
WORKLOADS = SAMPLES["workloads"]
package = importlib.import_module(SAMPLES["module"])
best = getattr(package, SAMPLES["function"])
baseline = package.baseline
tensors_in = package._shared.tensors.tensors_in
DEVICE = package._runtime.CONTRACT["device"]


def drawn(arg: Any) -> Any:
    if "value" in arg:
        return arg["value"]
    tensor = torch.empty_strided(
        arg["shape"], arg["strides"], dtype=getattr(torch, arg["dtype"]), device=DEVICE
    )
    wide = torch.empty(arg["shape"], device=DEVICE)
    match arg["values"]:
        case None:
            wide.zero_()
        case {"constant": value}:
            wide.fill_(value)
        case {"normal": {"mean": mean, "deviation": deviation}}:
            wide.normal_(mean, deviation)
        case {"uniform": {"low": low, "high": high}}:
            wide.uniform_(low, high)
        case {"integers": {"low": low, "high": high}}:
            wide = torch.randint(low, high, arg["shape"], device=DEVICE)
        case "provided" if tensor.is_floating_point() and not arg["fixed"]:
            wide.normal_()
        case _:
            raise unittest.SkipTest(
                "an input comes from a file or a generator: make it in `drawn` of samples.py"
            )
    return tensor.copy_(wide)


def variant_of(workload: Any) -> Any:
    return package._kernel.variants[workload["signature"]]


@functools.cache
def task_sources() -> Any:
    return package._sources.Sources(HERE / "task")


def scripted(workload: Any) -> dict[int, Any]:
    """What the task's own script makes, by the arguments' places."""
    maker = SAMPLES["maker"]
    plan = variant_of(workload).spec["plan"]
    with torch.device(DEVICE):
        made = getattr(task_sources().module(maker["file"]), maker["symbol"])(
            **(workload["case"] or {})
        )
    if maker["as_one"] or not isinstance(made, list | tuple | dict):
        made = [made]
    pending = [
        ({"dict": plan["kwargs"]} if isinstance(made, dict) else {"list": plan["args"]}, made)
    ]
    leaves = {}
    while pending:
        part, value = pending.pop()
        if "leaf" in part:
            leaves[part["leaf"]] = value.to(DEVICE) if isinstance(value, torch.Tensor) else value
        pending += ((child, value[key]) for key, child in package._plans.children(part))
    if plan["state"]:
        reference = SAMPLES["reference"]
        kind = getattr(task_sources().module(reference["file"]), reference["symbol"])
        init = package._plans.decoded(plan["init"], task_sources().unpickle)["json"]
        module = package._shared.modules.instantiate(kind, init, DEVICE)
        weights = package._shared.tensors.state_of(module)
        leaves |= {index: weights[name].detach() for name, index in plan["state"].items()}
    return leaves


def inputs(workload: Any) -> list[Any]:
    made = scripted(workload) if SAMPLES["maker"] else {}
    given = [
        made[index] if index in made else drawn(workload["args"][index])
        for index in variant_of(workload).given
    ]
    return [*given, *workload["sizes"]]


def has_backward(workload: Any) -> bool:
    return "backward" in (variant_of(workload).spec["plan"] or {})


def with_leaves(given: list[Any], workload: Any) -> list[Any]:
    """The inputs, of which those whose gradients were verified now require them."""
    trained = variant_of(workload).trained
    return [one.detach().requires_grad_() if at in trained else one for at, one in enumerate(given)]


def with_backward(forward: Callable[..., Any], workload: Any) -> Callable[..., Any]:
    """A function that returns the gradients. Every such function has the same upstream ones."""
    variant = variant_of(workload)
    upstream: list[torch.Tensor] = []

    @torch.enable_grad()
    def call(*inputs: Any) -> Any:
        given = with_leaves(list(inputs), workload)
        results = variant.differentiable(list(tensors_in(forward(*given))))
        if not upstream:
            generator = torch.Generator(DEVICE).manual_seed(0)
            upstream.extend(
                one.new_empty(one.shape).normal_(generator=generator) for one in results
            )
        return torch.autograd.grad(results, [given[place] for place in variant.trained], upstream)

    return call


def caller(function: Callable[..., Any], workload: Any) -> Callable[..., Any]:
    """`best` or `baseline`, taking a workload's `inputs`."""
    variant = variant_of(workload)
    # They tell one signature from another.
    settings = variant.settings if len(package._kernel.variants) > 1 else {}
    return lambda *given: function(**{**settings, **dict(zip(variant.names, given, strict=True))})


def copied(given: list[Any]) -> list[Any]:
    return [package._memory.cloned(one) if isinstance(one, torch.Tensor) else one for one in given]
