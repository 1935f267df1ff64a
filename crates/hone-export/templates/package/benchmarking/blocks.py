"""Times blocks of calls, as the race that judged the kernel did.

A block is as many calls as fill `BLOCK_SECONDS`, after as many untimed ones. In context a
neighbour runs before each call, and the time of the neighbours alone is subtracted.
"""

import collections
import contextlib
import functools
import gc
import math
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from samples import DEVICE  # type: ignore[import-not-found]

from .neighbour import Neighbour
from .slots import Slots

BLOCK_SECONDS = {"cuda": 0.5e-3, "cpu": 2e-3}
# A call this long needs no warm-up.
LONG_CALL_SECONDS = 2e-3
NEIGHBOUR_WARM_UP_CALLS = 8
MAX_NEIGHBOUR_READINGS = 5
# No launch costs less. It keeps a call's time positive when noise exceeds it.
MIN_CALL_SECONDS = 50e-9
# A graph's memory stays reserved after the graph is gone.
MAX_RESERVED_BYTES = 4 << 30

Launch = Callable[[], Any]
# Gives the call on one slot's arguments.
Side = Callable[[int], Launch]


class Size(NamedTuple):
    calls: int
    warm_up_calls: int

    def matched_to(self, other: "Size") -> "Size":
        """A block's fixed cost cancels out of a ratio only between blocks of one size."""
        return other if abs(self.calls - other.calls) <= other.calls // 4 else self


class Block(NamedTuple):
    calls: int
    warm_up: Launch
    timed: Launch


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """The garbage collector would be timed, and freeing an old graph would break a capture."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def captured(calls: Launch) -> Launch:
    if torch.cuda.memory_reserved() > MAX_RESERVED_BYTES:
        torch.cuda.empty_cache()
    graph = torch.cuda.CUDAGraph()
    with without_collection():
        graph.capture_begin()
        try:
            returned = calls()
        finally:
            graph.capture_end()

    def replay() -> Any:
        graph.replay()
        return returned

    return replay


class Timer:
    """On a GPU, torch's current stream must not be the default one, which cannot be captured."""

    def __init__(self, slots: Slots, in_graph: bool, neighbour: Neighbour | None) -> None:
        self.slots = slots
        self.in_graph = in_graph
        self.neighbour = neighbour
        # By the number of calls: a block of the neighbours alone, and its latest times.
        self.alone: dict[int, tuple[Block, collections.deque[float]]] = {}

    def launcher(self, side: Side | None, slots: range, count: int) -> Launch:
        steps: list[tuple[int | None, Launch]] = []
        for call in range(count if slots else 0):
            slot = slots[call % len(slots)]
            if self.neighbour:
                address = self.slots.address(slot)
                steps.append((None, functools.partial(self.neighbour.launch, address)))
            if side:
                steps.append((slot, side(slot)))

        # Each slot's result is kept, or torch would give its warm memory to the next call.
        def calls() -> Any:
            return {slot: step() for slot, step in steps}

        return captured(calls) if self.in_graph and steps else calls

    def block(self, side: Side | None, size: Size) -> Block:
        warm_up = self.launcher(side, self.slots.warm_up, size.warm_up_calls)
        return Block(size.calls, warm_up, self.launcher(side, self.slots.timed, size.calls))

    def size_of(self, side: Side) -> Size:
        """A short block's fixed cost makes its calls look slow, so it grows until that settles."""
        # A first call may build or allocate, which cannot be captured.
        self.slots.stage(1)
        side(self.slots.timed[0])()
        size = Size(1, 1)
        while True:
            block = self.block(side, size)
            seconds = min(self.gross_seconds(block) for _ in range(2)) / size.calls
            calls = min(math.ceil(BLOCK_SECONDS[DEVICE] / seconds), self.slots.max_calls)
            grown = Size(calls, calls if seconds < LONG_CALL_SECONDS else 0)
            if calls <= size.calls + size.calls // 4:
                return grown
            size = grown

    def call_seconds(self, block: Block) -> float:
        neighbours = self.neighbours_seconds(block.calls) if self.neighbour else 0.0
        return max((self.gross_seconds(block) - neighbours) / block.calls, MIN_CALL_SECONDS)

    def neighbours_seconds(self, calls: int) -> float:
        if calls not in self.alone:
            block = self.block(None, Size(calls, NEIGHBOUR_WARM_UP_CALLS))
            self.alone[calls] = (block, collections.deque(maxlen=MAX_NEIGHBOUR_READINGS))
        block, readings = self.alone[calls]
        readings.append(self.run(block))
        # Noise only ever adds time.
        return min(readings)

    def gross_seconds(self, block: Block) -> float:
        self.slots.stage(block.calls)
        return self.run(block)

    def run(self, block: Block) -> float:
        with without_collection():
            return self.run_on_the_gpu(block) if DEVICE == "cuda" else self.run_on_the_cpu(block)

    def run_on_the_gpu(self, block: Block) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        # An event is created when it is first recorded.
        start.record()
        stop.record()
        torch.cuda.synchronize()
        block.warm_up()
        start.record()
        _returned = block.timed()
        if not self.in_graph:
            # Eager calls may leave work on another stream.
            torch.cuda.synchronize()
        stop.record()
        torch.cuda.synchronize()
        return float(start.elapsed_time(stop)) / 1e3

    def run_on_the_cpu(self, block: Block) -> float:
        block.warm_up()
        start = time.perf_counter()
        _returned = block.timed()
        return time.perf_counter() - start
