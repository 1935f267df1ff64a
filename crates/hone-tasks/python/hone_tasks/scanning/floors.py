"""Estimates the least time that calls could take, from this device's speed at a copy and a GEMM."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from .calls import Node

# A backward pass has two GEMMs for each of the forward pass, and moves about twice its bytes.
TRAINING_FACTOR = 3
TRIES = 5


@dataclass
class Peaks:
    bytes_per_second: float
    flops_per_second: float

    @staticmethod
    def measured(device: torch.device, dtype: torch.dtype) -> "Peaks":
        # A GPU's copy must not fit in L2. A CPU's small tensors are in its caches.
        size, side = (1 << 28, 4096) if device.type == "cuda" else (1 << 20, 512)
        source = torch.ones(size, dtype=torch.uint8, device=device)
        target = torch.empty_like(source)
        matrix = torch.ones(side, side, dtype=dtype, device=device)
        return Peaks(
            2 * size / least_seconds(lambda: target.copy_(source), device),
            2 * side**3 / least_seconds(lambda: matrix @ matrix, device),
        )

    def floor(self, node: Node) -> float:
        flops = sum(part.flops for part in node.subtree())
        forward = max(node.bytes / self.bytes_per_second, flops / self.flops_per_second)
        is_trained = any(part.backward_seconds for part in node.subtree())
        return forward * (TRAINING_FACTOR if is_trained else 1)


def least_seconds(work: Callable[[], object], device: torch.device) -> float:
    times = []
    for _ in range(TRIES):
        start = time.perf_counter()
        work()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return min(times)
