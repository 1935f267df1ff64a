"""Races the kernel against the baseline and the best rival, by the method that the ledger used."""

import argparse
import json
import math
import random
import statistics
import sys
import unittest
from typing import Any

import torch
from benchmarking import sides  # type: ignore[import-not-found]
from benchmarking.blocks import Timer  # type: ignore[import-not-found]
from benchmarking.neighbour import Neighbour  # type: ignore[import-not-found]
from benchmarking.slots import Slots  # type: ignore[import-not-found]
from samples import DEVICE, SAMPLES, WORKLOADS, best, package  # type: ignore[import-not-found]

ROUNDS = 30
# The share of the rounds that a speed-up leaves out at each end.
TRIM = 0.2
TIMINGS = {
    "in-context": "in context",
    "back-to-back": "back to back, in a CUDA graph",
    "eager": "eagerly",
}


def note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)


def reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def speedup(slower: list[float], faster: list[float]) -> float:
    gains = sorted(math.log(one / other) for one, other in zip(slower, faster, strict=True))
    cut = int(TRIM * len(gains))
    return math.exp(statistics.fmean(gains[cut : len(gains) - cut]))


def race(timer: Any, entrants: dict[str, Any], sizes: dict[str, Any]) -> dict[str, list[float]]:
    """Each one's seconds a call, in each round."""
    blocks = {
        name: timer.block(side, sizes[name].matched_to(sizes["kernel"]))
        for name, side in entrants.items()
    }
    times: dict[str, list[float]] = {name: [] for name in blocks}
    for _ in range(ROUNDS + 1):
        for name in random.sample(list(blocks), len(blocks)):
            times[name].append(timer.call_seconds(blocks[name]))
    # The first round uploads the graphs.
    return {name: rounds[1:] for name, rounds in times.items()}


def measure(workload: Any, timing: str, races_rival: bool) -> dict[str, Any]:
    ledger = workload["ledger"]
    torch.manual_seed(0)
    slots = Slots(workload)
    package._shared.precision.pin_precision(workload["precision"])
    neighbour = None
    if timing == "in-context":
        try:
            neighbour = Neighbour(workload["neighbour"])
        except (OSError, RuntimeError) as error:
            note(f"calls run back to back, since NVRTC cannot build the neighbour: {reason(error)}")
            timing = "back-to-back"
    timer = Timer(slots, timing != "eager", neighbour)

    entrants = {"baseline": sides.baseline(slots), "kernel": sides.through_the_package(best, slots)}
    # The ledger has no time for the package's guards, which count only outside a graph.
    if timing == "eager" and (own_code := sides.python_kernel(slots)):
        entrants |= {"kernel": own_code, "package": entrants["kernel"]}
    sizes = {name: timer.size_of(side) for name, side in entrants.items()}
    if ledger["rival"] and races_rival:
        try:
            side = sides.rival(ledger["rival"], slots)
            sizes["rival"] = timer.size_of(side)
            entrants["rival"] = side
        except Exception as error:
            note(f"{ledger['rival']} is not raced on {workload['name']}: {reason(error)}")

    times = race(timer, entrants, sizes)
    medians = {name: statistics.median(rounds) for name, rounds in times.items()}
    has_rival = "rival" in times
    return {
        "workload": workload["name"],
        "timing": timing,
        "seconds": medians["kernel"],
        "package_seconds": medians.get("package"),
        "baseline_seconds": medians["baseline"],
        "speedup": speedup(times["baseline"], times["kernel"]),
        "rival": ledger["rival"] if has_rival else None,
        "rival_seconds": medians.get("rival"),
        "over_rival": speedup(times["rival"], times["kernel"]) if has_rival else None,
        **{f"ledger_{key}": value for key, value in ledger.items()},
    }


def figures(seconds: float, ratio: float | None) -> str:
    return f"{seconds * 1e6:9.2f} us {f'{ratio:.2f}x' if ratio else '':>8}"


def table(row: dict[str, Any]) -> str:
    def line(name: str, seconds: str, ratio: str = "") -> str:
        judged = row.get(f"ledger_{seconds}")
        ledger = figures(judged, row.get(f"ledger_{ratio}")) if judged else ""
        return f"  {name:<24}{figures(row[seconds], row.get(ratio))}{ledger}".rstrip()

    method = f"timed {TIMINGS[row['timing']]}"
    if row["timing"] == row["ledger_timing"]:
        method += ", as the ledger was"
    else:
        method += f"; the ledger was timed {TIMINGS[row['ledger_timing']]}"
    lines = [f"{row['workload']}: {method}", f"{'here':>38}{'ledger':>21}"]
    lines.append(line("kernel", "seconds"))
    if row["package_seconds"]:
        lines.append(line("through the package", "package_seconds"))
    if row["rival"]:
        lines.append(line(row["rival"], "rival_seconds", "over_rival"))
    lines.append(line("baseline", "baseline_seconds", "speedup"))
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="", help="only those with this in the name")
    parser.add_argument(
        "--timing",
        choices=list(TIMINGS) if DEVICE == "cuda" else ["eager"],
        help="in place of the ledger's method",
    )
    parser.add_argument("--no-rival", action="store_true", help="it may take a while to compile")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    workloads = [one for one in WORKLOADS if options.workload in one["name"]]
    if not workloads:
        names = "; ".join(one["name"] for one in WORKLOADS)
        sys.exit(f"error: no workload has `{options.workload}` in its name\nhint: they are {names}")
    if DEVICE == "cuda":
        if not torch.cuda.is_available():
            sys.exit("error: torch finds no GPU\nhint: `nvidia-smi` shows whether the driver does")
        torch.cuda.set_stream(torch.cuda.Stream())
        if torch.cuda.get_device_name() != SAMPLES["device"]:
            note(f"the ledger's times are from another GPU: {SAMPLES['device']}")

    rows = []
    for workload in workloads:
        timing = options.timing or workload["ledger"]["timing"]
        try:
            rows.append(measure(workload, timing, not options.no_rival))
        except unittest.SkipTest as error:
            note(f"{workload['name']} is left out, since {error}")
            continue
        if DEVICE == "cuda":
            torch.cuda.empty_cache()
        if not options.json:
            print(table(rows[-1]), flush=True)
    if options.json:
        print(json.dumps(rows, indent=2))


if __name__ == "__main__":
    with torch.no_grad():
        main()
