"""Copies of a workload's arguments, laid out in one buffer as they were when the kernel was judged.

A slot holds one call's tensors. With a cold cache, every timed call has a slot of its own, and the
warm-up's slots span twice L2.
"""

import math
from typing import Any

import torch
from samples import DEVICE, SAMPLES, inputs, package, variant_of  # type: ignore[import-not-found]

MAX_SLOTS = 1024
MAX_BYTES = {"cuda": 2 << 30, "cpu": 128 << 20}


def gpu() -> Any:
    return torch.cuda.get_device_properties(torch.cuda.current_device())


class Slots:
    def __init__(self, workload: Any) -> None:
        self.workload = workload
        self.bytes: int = workload["slot"]["bytes"]
        self.is_warm: bool = SAMPLES["warm_cache"]
        l2_bytes = 0
        budget = MAX_BYTES[DEVICE]
        if DEVICE == "cuda":
            l2_bytes = gpu().L2_cache_size
            budget = min(budget, gpu().total_memory // 8)
        capacity = max(budget // self.bytes, 1)
        if self.is_warm:
            count = max(min(l2_bytes // 4 // self.bytes, capacity, MAX_SLOTS), 1)
            self.warm_up = self.timed = range(count)
        else:
            twice_l2 = max(math.ceil(2 * l2_bytes / self.bytes), 1)
            self.warm_up = range(min(twice_l2, capacity // 2, MAX_SLOTS))
            first = self.warm_up.stop
            self.timed = range(first, min(capacity, first + MAX_SLOTS))
        self.max_calls = MAX_SLOTS if self.is_warm else len(self.timed)

        self.rows = torch.empty(self.timed.stop, self.bytes // 8, dtype=torch.int64, device=DEVICE)
        self.filler = torch.zeros(2 * l2_bytes // 4, device=DEVICE)
        self.inputs = inputs(workload)
        self.rows[0].zero_()
        for own, drawn in zip(self.arguments(0), self.inputs, strict=True):
            if isinstance(own, torch.Tensor):
                distinct = tuple(slice(None if stride else 1) for stride in own.stride())
                own[distinct].copy_(drawn[distinct])
        self.fresh = self.rows[0].clone()

    def address(self, slot: int) -> int:
        return self.rows.data_ptr() + slot * self.bytes

    def arguments(self, slot: int) -> list[Any]:
        """As `samples.inputs` gives them."""
        given = list(self.inputs)
        for place, index in enumerate(variant_of(self.workload).given):
            if isinstance(given[place], torch.Tensor):
                given[place] = self.tensor(slot, index)
        return given

    def tensor(self, slot: int, index: int) -> torch.Tensor:
        """It has a storage of its own, so that torch sees no aliasing between arguments."""
        arg = self.workload["args"][index]
        dtype = getattr(torch, arg["dtype"])
        shaped = torch.empty_strided(arg["shape"], arg["strides"], dtype=dtype, device="meta")
        start = slot * self.bytes + self.workload["slot"]["offsets"][index]
        end = start + package._memory.span(shaped) * dtype.itemsize
        storage = self.rows.untyped_storage()[start:end]
        tensor = torch.empty(0, dtype=dtype, device=DEVICE)
        return tensor.set_(storage, 0, arg["shape"], arg["strides"])

    def stage(self, calls: int) -> None:
        """Restores the inputs of a block, which a kernel may have updated, and flushes L2."""
        for used in (self.warm_up[:calls], self.timed[:calls]):
            self.rows[used.start : used.stop].copy_(self.fresh)
        if not self.is_warm:
            # Reading leaves no dirty lines, whose write-back the calls would be charged for.
            self.filler.sum()
