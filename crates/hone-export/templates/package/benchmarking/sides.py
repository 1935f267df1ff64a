"""The kernel, the baseline and the best rival, each as calls on a workload's slots."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from samples import DEVICE, SAMPLES, caller, package, variant_of  # type: ignore[import-not-found]

from .blocks import Launch, Side
from .slots import Slots


def through_the_package(function: Callable[..., Any], slots: Slots) -> Side:
    keywords_of = caller(dict, slots.workload)

    def bound(slot: int) -> Launch:
        return functools.partial(function, **keywords_of(*slots.arguments(slot)))

    return functools.cache(bound)


def directly(kernel: Any, slots: Slots) -> Side:
    """A Python kernel as the user's own code would call it, without the package's guards."""
    variant = variant_of(slots.workload)
    held = kernel.weighted.held if kernel.weighted else {}

    def bound(slot: int) -> Launch:
        given = slots.arguments(slot)
        values = variant.values(given, variant.rules.layouts(*variant.known(given)), kernel)
        args = package._plans.rebuild(kernel.args, values, {})
        kwargs = package._plans.rebuild(kernel.kwargs, values, {})
        weights = [(weight, values[kernel.state[name]]) for name, weight in held.items()]

        def call() -> Any:
            for weight, value in weights:
                weight.data = value
            return kernel.function(*args, **kwargs)

        return call

    return functools.cache(bound)


def baseline(slots: Slots) -> Side:
    kernel = variant_of(slots.workload).baseline
    return directly(kernel, slots) if kernel else through_the_package(package.baseline, slots)


def python_kernel(slots: Slots) -> Side | None:
    """The fast kernel's own code, or None if that is compiled."""
    variant = variant_of(slots.workload)
    kernel = variant.parts[variant.rules.part(*variant.known(slots.arguments(0)))]
    return directly(kernel, slots) if kernel else None


def rival(name: str, slots: Slots) -> Side:
    code = rival_code(name)
    if code is None:
        raise RuntimeError("it needs a process of its own, as `hone compare` gives it")
    variant = variant_of(slots.workload)
    # torch.compile gives up on a function once it has seen a few shapes.
    torch.compiler.reset()
    return directly(package._python.PythonKernel(code, variant.spec, variant.baseline), slots)


@functools.cache
def rival_code(name: str) -> Any:
    """None if it is not Python, or if it changes how cuDNN chooses for the other sides too."""
    spec = SAMPLES["rivals"].get(name)
    if spec is None:
        return None
    folder = Path(__file__).resolve().parent / "kernels" / spec["folder"]
    before = torch.backends.cudnn.benchmark
    code = package._python.Code({**spec, "folder": folder}, DEVICE, False)
    is_changed = torch.backends.cudnn.benchmark != before
    torch.backends.cudnn.benchmark = before
    return None if is_changed else code
