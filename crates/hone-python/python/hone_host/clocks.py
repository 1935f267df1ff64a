"""Running a block of calls, and timing it."""

import ctypes
import gc
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch

from .channel import Json
from .driver import NON_BLOCKING, carve_out, driver, handle, restore_carve_out
from .kernels import Kernel

# What the last call on each slot returned. Holding it keeps the next call from writing to warm memory.
Returned = dict[int, Any]
Issue = Callable[[], Returned]

M_PERTURB = -6


def slots_of(calls: Json) -> tuple[int, ...]:
    return tuple(calls["first_slot"] + call % calls["slots"] for call in range(calls["count"]))


def eagerly(kernel: Kernel, slots: tuple[int, ...]) -> Issue:
    return lambda: {slot: kernel.call(slot) for slot in slots}


class CpuClock:
    def __init__(self) -> None:
        self.warm_up: Issue = dict
        self.timed: Issue = dict
        self.mallopt = getattr(ctypes.CDLL(None), "mallopt", max)

    def prepare(self, kernel: Kernel, block: Json) -> None:
        warm_up, timed = slots_of(block["warm_up"]), slots_of(block["timed"])
        kernel.prepare([*warm_up, *timed], block["checked"])
        self.warm_up, self.timed = self.issues(kernel, [warm_up, timed], block["method"])
        self.poison_allocations(block["checked"])

    def issues(self, kernel: Kernel, lists: list[tuple[int, ...]], method: str) -> list[Issue]:
        return [eagerly(kernel, slots) for slots in lists]

    def poison_allocations(self, on: bool) -> None:
        """So that a kernel cannot lean on what `torch.empty` happens to hold."""
        self.mallopt(M_PERTURB, 0xA5 if on else 0)

    def run(self) -> tuple[Json, Returned]:
        gc.disable()
        try:
            return self.time()
        finally:
            gc.enable()
            self.warm_up = self.timed = dict

    def time(self) -> tuple[Json, Returned]:
        self.warm_up()
        start = perf_counter()
        returned = self.timed()
        seconds = perf_counter() - start
        return {"seconds": seconds, "host_seconds": seconds}, returned

    def finish(self) -> None:
        """Waits until what was written is there for the oracle to see."""

    def rest(self) -> None:
        """Gives back memory that others may need."""

    def end_turn(self) -> None:
        """Likewise between blocks, where only what can be had again outside the clock is given back."""


class GpuClock(CpuClock):
    MOST_IDLE_BYTES = 1 << 30
    MOST_BYTES_BETWEEN_TURNS = 4 << 30

    def __init__(self) -> None:
        super().__init__()
        torch.cuda.init()
        torch.cuda.synchronize()
        # Unlike torch's own streams, this one keeps order with the default stream, where many extensions
        # launch. Their work is then timed, and capturing it fails rather than leaving it out.
        self.stream = handle("cuStreamCreate", 0)
        torch.cuda.set_stream(torch.cuda.ExternalStream(self.stream.value))
        self.side_stream = handle("cuStreamCreate", NON_BLOCKING)
        self.events = [handle("cuEventCreate", 0) for _ in range(2)]
        self.carve_out = carve_out()
        # Of one block only, since a graph holds on to all its outputs.
        self.graphs: dict[tuple[Kernel, tuple[int, ...]], Issue] = {}
        self.is_eager = True

    def issues(self, kernel: Kernel, lists: list[tuple[int, ...]], method: str) -> list[Issue]:
        self.is_eager = method == "eager"
        if self.is_eager:
            return super().issues(kernel, lists, method)
        keys = [(kernel, slots) for slots in lists if slots]
        if any(key not in self.graphs for key in keys):
            self.graphs = {}
            self.rest()
            self.graphs = {key: capture(*key) for key in dict.fromkeys(keys)}
            # Capturing has drawn from the generator.
            kernel.prepare([])
        return [self.graphs.get((kernel, slots), dict) for slots in lists]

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

    def time(self) -> tuple[Json, Returned]:
        start, stop = self.events
        self.warm_up()
        driver("cuEventRecord", start, self.stream)
        began = perf_counter()
        returned = self.timed()
        host_seconds = perf_counter() - began
        if self.is_eager:
            # A graph holds all of a call's work or fails. Eager calls may leave some on another stream.
            self.finish()
        driver("cuEventRecord", stop, self.stream)
        self.finish()
        milliseconds = ctypes.c_float()
        driver("cuEventElapsedTime", ctypes.byref(milliseconds), start, stop)
        restore_carve_out(self.carve_out)
        return {"seconds": milliseconds.value / 1e3, "host_seconds": host_seconds}, returned

    def finish(self) -> None:
        driver("cuCtxSynchronize")

    def rest(self) -> None:
        if torch.cuda.memory_reserved() > self.MOST_IDLE_BYTES:
            self.graphs = {}
            torch.cuda.empty_cache()

    def end_turn(self) -> None:
        if self.graphs and torch.cuda.memory_reserved() > self.MOST_BYTES_BETWEEN_TURNS:
            self.rest()


def capture(kernel: Kernel, slots: tuple[int, ...]) -> Issue:
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    returned = eagerly(kernel, slots)()
    graph.capture_end()

    def replay() -> Returned:
        graph.replay()
        return returned

    return replay
