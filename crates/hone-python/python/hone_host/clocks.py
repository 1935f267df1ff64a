"""Running a block of calls, and timing it.

A block is a sequence of steps, each of which names a kernel and a slot. `hone-device`'s
`host/block.rs` defines it, and `host/timer.rs` does for native code what this file does.

Preparing a kernel sets torch's precision switches and the import path for the whole process. So in
a block of several kernels, those of the last to be prepared hold for all.
"""

import ctypes
import gc
import itertools
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any, Literal, NamedTuple, TypedDict

import torch

from .driver import NON_BLOCKING, carve_out, driver, handle, restore_carve_out
from .kernels import Kernel
from .neighbour import Neighbour

M_PERTURB = -6

Method = Literal["graph", "eager"]
Program = Kernel | Neighbour


class StepJson(TypedDict):
    program: int
    slot: int


class SequenceJson(TypedDict):
    steps: list[StepJson]
    repeats: int
    rotation: int


class BlockJson(TypedDict):
    warm_up: SequenceJson
    timed: SequenceJson
    method: Method
    checked: bool


class ReportedTime(TypedDict):
    seconds: float
    host_seconds: float


class Step(NamedTuple):
    kernel: Program
    slot: int


Steps = tuple[Step, ...]
# What the last call of each step returned. Holding on to it keeps torch from reusing its memory,
# which would let the next call write to warm cache lines.
Returned = dict[Step, Any]
# Makes a sequence's calls, either one by one or by replaying a CUDA graph.
Launch = Callable[[], Returned]


def expand(sequence: SequenceJson, kernels: Sequence[Program]) -> Steps:
    """Every call of a sequence, in the order in which it runs."""
    return tuple(
        Step(kernels[step["program"]], step["slot"] + repeat % sequence["rotation"])
        for repeat in range(sequence["repeats"])
        for step in sequence["steps"]
    )


def slots_by_kernel(steps: Steps) -> dict[Kernel, list[int]]:
    slots: dict[Kernel, list[int]] = {}
    for kernel, slot in steps:
        if not isinstance(kernel, Neighbour):
            slots.setdefault(kernel, []).append(slot)
    return slots


def eagerly(steps: Steps) -> Launch:
    return lambda: {step: step.kernel.call(step.slot) for step in steps}


def capture(steps: Steps) -> Launch:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    returned = eagerly(steps)()
    graph.capture_end()

    def replay() -> Returned:
        graph.replay()
        return returned

    return replay


NO_CALLS = eagerly(())


class CpuClock:
    def __init__(self) -> None:
        self.warm_up = NO_CALLS
        self.timed = NO_CALLS
        # Only glibc has it.
        self.mallopt = getattr(ctypes.CDLL(None), "mallopt", None)

    def prepare(self, block: BlockJson, kernels: Sequence[Program]) -> None:
        """Does everything that the next `run` needs and that no clock should count."""
        warm_up = expand(block["warm_up"], kernels)
        timed = expand(block["timed"], kernels)
        for kernel, slots in slots_by_kernel(warm_up + timed).items():
            kernel.prepare(slots, block["checked"])
        self.warm_up, self.timed = self.launchers([warm_up, timed], block["method"])
        self.poison_allocations(block["checked"])

    def launchers(self, sequences: list[Steps], method: Method) -> list[Launch]:
        return [eagerly(steps) for steps in sequences]

    def poison_allocations(self, on: bool) -> None:
        """Fills free memory, so that a kernel cannot rely on what `torch.empty` happens to hold."""
        if self.mallopt:
            self.mallopt(M_PERTURB, 0xA5 if on else 0)

    def run(self) -> tuple[ReportedTime, Returned]:
        """Runs the block that was last prepared."""
        gc.disable()
        try:
            return self.time()
        finally:
            gc.enable()
            self.warm_up = self.timed = NO_CALLS

    def time(self) -> tuple[ReportedTime, Returned]:
        self.warm_up()
        start = perf_counter()
        returned = self.timed()
        seconds = perf_counter() - start
        return {"seconds": seconds, "host_seconds": seconds}, returned

    def synchronize(self) -> None:
        """Waits until the judge server can see all that has been written."""

    def release_memory(self) -> None:
        """Frees cached memory that other workers may need."""

    def release_memory_between_blocks(self) -> None:
        """Frees cached memory during a race, but only if it can be had again outside the clock."""


class GpuClock(CpuClock):
    MAX_IDLE_BYTES = 1 << 30
    MAX_BYTES_BETWEEN_BLOCKS = 4 << 30

    def __init__(self) -> None:
        super().__init__()
        torch.cuda.init()
        torch.cuda.synchronize()
        # Unlike torch's own streams, this one is ordered with the default stream, on which many
        # extensions launch. So their work is timed, and a capture fails rather than leave it out.
        self.stream = handle("cuStreamCreate", 0)
        self.take_stream()
        self.side_stream = handle("cuStreamCreate", NON_BLOCKING)
        self.events = [handle("cuEventCreate", 0) for _ in range(2)]
        self.carve_out = carve_out()
        # Only one block's graphs are kept, since a graph holds on to all of its outputs.
        self.graphs: dict[Steps, Launch] = {}
        self.is_eager = True

    def take_stream(self) -> None:
        """A kernel may have left torch on another stream than the events' and the neighbours'."""
        torch.cuda.set_stream(torch.cuda.ExternalStream(self.stream.value))

    def launchers(self, sequences: list[Steps], method: Method) -> list[Launch]:
        self.take_stream()
        self.is_eager = method == "eager"
        if self.is_eager:
            return super().launchers(sequences, method)
        wanted = dict.fromkeys(steps for steps in sequences if steps)
        if any(steps not in self.graphs for steps in wanted):
            self.graphs = {}
            self.release_memory()
            self.graphs = {steps: capture(steps) for steps in wanted}
            # Capturing has drawn from torch's generator, which preparing a kernel seeds again.
            for kernel in slots_by_kernel(tuple(itertools.chain(*wanted))):
                kernel.prepare([])
        return [self.graphs.get(steps, NO_CALLS) for steps in sequences]

    def poison_allocations(self, on: bool) -> None:
        for segment in torch.cuda.memory_snapshot() if on else ():
            address = segment["address"]
            for block in segment["blocks"]:
                # A graph's own pool may hold what the graph needs.
                if block["state"] == "inactive" and not any(segment.get("segment_pool_id", ())):
                    driver(
                        "cuMemsetD8Async",
                        ctypes.c_uint64(address),
                        0xFF,
                        ctypes.c_size_t(block["size"]),
                        self.stream,
                    )
                address += block["size"]

    def time(self) -> tuple[ReportedTime, Returned]:
        start, stop = self.events
        self.warm_up()
        driver("cuEventRecord", start, self.stream)
        began = perf_counter()
        returned = self.timed()
        host_seconds = perf_counter() - began
        if self.is_eager:
            # A graph holds all of a call's work, or its capture fails. Eager calls may leave work
            # on another stream, which the stop event would not wait for.
            self.synchronize()
        driver("cuEventRecord", stop, self.stream)
        self.synchronize()
        milliseconds = ctypes.c_float()
        driver("cuEventElapsedTime", ctypes.byref(milliseconds), start, stop)
        restore_carve_out(self.carve_out)
        return {"seconds": milliseconds.value / 1e3, "host_seconds": host_seconds}, returned

    def synchronize(self) -> None:
        driver("cuCtxSynchronize")

    def release_memory(self) -> None:
        if torch.cuda.memory_reserved() > self.MAX_IDLE_BYTES:
            self.graphs = {}
            torch.cuda.empty_cache()

    def release_memory_between_blocks(self) -> None:
        if self.graphs and torch.cuda.memory_reserved() > self.MAX_BYTES_BETWEEN_BLOCKS:
            self.release_memory()
