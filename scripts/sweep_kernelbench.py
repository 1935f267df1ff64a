#!/usr/bin/env python3
"""Judges torch.compile as the candidate on KernelBench's tasks, with smaller batches, and tallies the verdicts.

Each check begins with the task's audit, which refuses a task that zeros would pass.
"""

import argparse
import collections
import json
import os
import re
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

# The first of these that a task sets is its batch.
BATCHES = ("batch_size", "BATCH_SIZE", "M", "N", "b")


def with_smaller_batch(source: str, divisor: int) -> str:
    for name in BATCHES:
        if found := re.search(rf"^(\w+, *)*{name}(, *\w+)* *=.*$", source, re.MULTILINE):
            shrink = f"\n{name} = max({name} // {divisor}, min({name}, 2))"
            return source[: found.end()] + shrink + source[found.end() :]
    return source


def judge(task: Path, hone: str, divisor: int) -> dict[str, Any]:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        smaller = Path(folder, task.name)
        smaller.write_text(with_smaller_batch(task.read_text(), divisor))
        command: list[str | Path] = [
            hone,
            "check",
            smaller,
            "--rival",
            "torch.compile",
            "--race",
            "never",
            "--json",
        ]
        # Nothing is raced, so each check has a lock of its own and they share the GPU.
        environment = os.environ | {"HONE_LOCKS": folder}
        command += ["--timeout", "60s"]
        ran = subprocess.run(command, check=False, env=environment, capture_output=True, text=True)
    report = json.loads(ran.stdout or "{}")
    result = {
        "task": f"{task.parent.name}/{task.stem}",
        "outcome": report.get("verdict") or ("refused" if ran.returncode == 2 else "failed"),
        "reason": report.get("reason") or report.get("error") or ran.stderr,
        "share_of_limit": max(
            (check["score"] / check["limit"] for check in report.get("checks", [])), default=None
        ),
        "remarks": report.get("notes", []) + report.get("unchecked", []),
        "seconds": round(time.monotonic() - start, 1),
    }
    print(json.dumps(result), flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", type=Path, help="KernelBench's problem files")
    parser.add_argument("--hone", default="hone")
    parser.add_argument("--divisor", type=int, default=32)
    parser.add_argument(
        "--jobs", type=int, default=8, help="most take about 6 GB of the GPU's memory"
    )
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(
            pool.map(lambda task: judge(task, options.hone, options.divisor), options.tasks)
        )
    for place, (task, result) in enumerate(zip(options.tasks, results, strict=True)):
        # Its neighbours may have filled the GPU, or another of its sizes may have to equal its batch.
        if result["outcome"] == "failed":
            results[place] = judge(task, options.hone, options.divisor)
        elif result["reason"].startswith("the task's Python code fails"):
            results[place] = judge(task, options.hone, 1)
    print(json.dumps(collections.Counter(result["outcome"] for result in results)))


if __name__ == "__main__":
    main()
