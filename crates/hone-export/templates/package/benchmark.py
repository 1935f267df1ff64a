"""Times the kernel and the baseline in turns.

On a GPU each runs in a CUDA graph, over enough copies of the inputs to keep L2 cold.
"""

import collections
import json
import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from samples import DEVICE, WORKLOADS, baseline, best, caller, copied, inputs, tensors_in  # type: ignore[import-not-found]

ROUNDS, MAX_COPIES = 30, 1024
# Beside a block this long, the few microseconds that starting it takes do not show.
BLOCK_SECONDS = 2e-3


def clock(function: Callable[..., Any], copies: list[list[Any]], laps: int) -> Callable[[], float]:
    """Returns a function that goes `laps` times through `copies`, and gives a call's seconds."""
    calls = copies * laps

    def on_the_cpu() -> float:
        start = time.perf_counter()
        for given in calls:
            function(*given)
        return (time.perf_counter() - start) / len(calls)

    if DEVICE != "cuda":
        return on_the_cpu
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function(*calls[0])
    with torch.cuda.graph(graph, stream=stream):
        # A lap's results are kept, so that they rotate out of L2 too.
        collections.deque((function(*given) for given in calls), maxlen=len(copies))

    def on_the_gpu() -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / len(calls)

    return on_the_gpu


def measure(workload: Any) -> dict[str, Any]:
    given, count = inputs(workload), 1
    if DEVICE == "cuda":
        cache = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
        count = min(
            3 * cache // max(sum(tensor.nbytes for tensor in tensors_in(given)), 1) + 2, MAX_COPIES
        )
    copies = [copied(given) for _ in range(count)]
    clocks = []
    for function in (caller(baseline, workload), caller(best, workload)):
        trial = clock(function, copies, laps=1)
        lap_seconds = count * min(trial(), trial())
        clocks.append(clock(function, copies, laps=math.ceil(BLOCK_SECONDS / lap_seconds)))
    rounds = [[read() for read in clocks] for _ in range(ROUNDS + 1)][1:]
    before, after = (statistics.median(times) for times in zip(*rounds, strict=True))
    speedup = statistics.median(one / other for one, other in rounds)
    found = {"baseline_seconds": before, "seconds": after, "speedup": speedup}
    return {"workload": workload["name"], **found, "ledger_speedup": workload["speedup"]}


if __name__ == "__main__":
    with torch.no_grad():
        rows = [measure(workload) for workload in WORKLOADS]
    if "--json" in sys.argv:
        sys.exit(print(json.dumps(rows, indent=2)))
    for row in rows:
        judged = f"; the ledger has {row['ledger_speedup']:.2f}x" if row["ledger_speedup"] else ""
        times = f"{row['baseline_seconds'] * 1e6:.1f} us -> {row['seconds'] * 1e6:.1f} us"
        print(f"{row['workload']}: {times}, {row['speedup']:.2f}x{judged}")
