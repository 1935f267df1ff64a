"""Times the forward and the backward pass apart, and measures the memory that they take."""

import os
from itertools import accumulate
from time import perf_counter
from typing import Any, TypedDict

import torch
from torch.autograd.profiler import profile

from .backward import Held, Passes

CALLS = 3
# The GPU waits for about 5 ms while the host queues both passes, so the host's time is left out.
HEAD_START_CYCLES = 10_000_000
SILENT = "6"


class PassCosts(TypedDict):
    """`PassCosts` in `hone-core`'s `verdict.rs`."""

    forward_seconds: float
    backward_seconds: float
    peak_bytes: int | None


def measure(
    passes: Passes, function: Any, values: list[Any], held: Held, device: str, needs_peak: bool
) -> PassCosts:
    """A GPU's peak comes with its times. The CPU's takes one more call, if `needs_peak`."""
    once = on_the_gpu if device == "cuda" else on_the_cpu
    calls = [once(passes, function, values, held) for _ in range(CALLS)]
    peak_bytes = calls[-1]["peak_bytes"]
    if needs_peak and peak_bytes is None:
        peak_bytes = peak_on_the_cpu(passes, function, values, held)
    return {
        "forward_seconds": min(call["forward_seconds"] for call in calls),
        "backward_seconds": min(call["backward_seconds"] for call in calls),
        "peak_bytes": peak_bytes,
    }


def on_the_cpu(passes: Passes, function: Any, values: list[Any], held: Held) -> PassCosts:
    start = perf_counter()
    forward = passes.forward(function, values, held)
    between = perf_counter()
    passes.backward(forward, values)
    return {
        "forward_seconds": between - start,
        "backward_seconds": perf_counter() - between,
        "peak_bytes": None,
    }


def peak_on_the_cpu(passes: Passes, function: Any, values: list[Any], held: Held) -> int:
    """The CPU's allocator keeps no statistics, but tells the profiler what it allocates and frees.

    The profiler slows the call, so this one is not timed.
    """
    # The profiler's log would otherwise be quoted with the output of a kernel that crashes later.
    os.environ.setdefault("KINETO_LOG_LEVEL", SILENT)
    with profile(profile_memory=True) as profiler:
        passes.both(function, values, held)
    assert profiler.kineto_results
    events = [event for event in profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    # An event that frees memory has a negative size.
    sizes: list[int] = [event.nbytes() for event in events]
    return max(accumulate(sizes, initial=0))


def on_the_gpu(passes: Passes, function: Any, values: list[Any], held: Held) -> PassCosts:
    start, between, stop = (torch.cuda.Event(enable_timing=True) for _ in range(3))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    torch.cuda._sleep(HEAD_START_CYCLES)
    start.record()
    forward = passes.forward(function, values, held)
    between.record()
    passes.backward(forward, values)
    stop.record()
    torch.cuda.synchronize()
    return {
        "forward_seconds": start.elapsed_time(between) / 1e3,
        "backward_seconds": between.elapsed_time(stop) / 1e3,
        "peak_bytes": torch.cuda.max_memory_allocated() - before,
    }
