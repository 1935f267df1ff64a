"""Timing each kernel of one call, with torch's profiler. It needs no access to the GPU's counters."""

from collections.abc import Callable, Iterable
from typing import Any, TypedDict

import torch
from torch._C._autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

MAX_SHAPES = 3


class TracedKernel(TypedDict):
    """`TracedKernel` in `hone-judge`'s `worker/protocol.rs`."""

    name: str
    seconds: float
    operator: str | None


def trace(call: Callable[[], object]) -> list[TracedKernel]:
    torch.cuda.synchronize()
    activities = [ProfilerActivity.CPU, ProfilerActivity.CUDA]
    with profile(activities=activities, record_shapes=True) as profiler:
        call()
        torch.cuda.synchronize()
    return kernels_among(profiler.events() or [])


def kernels_among(events: Iterable[Any]) -> list[TracedKernel]:
    """The profiler's events that are kernels, in the order in which they began."""
    launchers = {}
    kernels = []
    for event in events:
        if event.device_type == DeviceType.CPU:
            # Older releases of torch link an operator to its kernels by nothing else.
            launchers.update({(kernel.name, kernel.duration): event for kernel in event.kernels})
        elif is_kernel(event):
            kernels.append(event)
    traced: list[TracedKernel] = []
    for kernel in sorted(kernels, key=lambda kernel: kernel.time_range.start):
        microseconds = kernel.time_range.end - kernel.time_range.start
        operator = operator_around(launchers.get((kernel.name, microseconds)))
        traced.append({"name": kernel.name, "seconds": microseconds / 1e6, "operator": operator})
    return traced


def is_kernel(event: Any) -> bool:
    """The GPU's timeline also has copies, fills, and spans that only name a stretch of it."""
    is_span = getattr(event, "is_user_annotation", False)
    return not is_span and not event.name.startswith(("Memcpy", "Memset"))


def operator_around(event: Any) -> str | None:
    """The outermost operator is the one that the kernel's source calls."""
    outermost = None
    while event is not None:
        if event.name.startswith("aten::"):
            outermost = event
        event = event.cpu_parent
    if outermost is None:
        return None
    shapes = [str(list(shape)) for shape in outermost.input_shapes or [] if shape]
    return f"{outermost.name.removeprefix('aten::')}({', '.join(shapes[:MAX_SHAPES])})"
