#!/usr/bin/env python3
"""Measures how well several runs share one GPU: how soon they open, and how many verdicts they get.

Each of the given KernelBench tasks gets a run, and all are opened at once. Then each run is handed
one new kernel after another through `hone submit`. The kernel is the task's own model followed by a
Triton copy, so every verdict has a JIT build, all the checks and a race.
"""

import argparse
import collections
import itertools
import json
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

CANDIDATE = """
import triton
import triton.language as tl


@triton.jit
def copy_{number}(source, target, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, at < count), at < count)


class ModelNew(Model):
    def forward(self, *inputs):
        source = super().forward(*inputs).contiguous()
        target = torch.empty_like(source)
        copy_{number}[(triton.cdiv(source.numel(), 1024),)](source, target, source.numel(), 1024)
        return target
"""


@dataclass
class Run:
    program: str
    task: Path
    home: Path

    def hone(self, *arguments: str | Path) -> Any:
        command = [self.program, "--home", self.home, "--json", *arguments]
        ran = subprocess.run(command, check=False, capture_output=True, text=True)
        if ran.returncode not in (0, 1):
            raise SystemExit(f"error: {self.task.stem}: {ran.stderr}")
        return json.loads(ran.stdout)

    def open(self) -> float:
        """Returns the seconds until its first brief."""
        start = time.monotonic()
        endless = ["--go-on", "--rounds", "1000", "--research-sources", "0"]
        self.hone("run", self.task, "--agent", "manual", *endless)
        self.hone("next")
        seconds = time.monotonic() - start
        print(f"{self.task.stem}: open after {seconds:.0f} s", flush=True)
        return seconds

    def submit_until(self, deadline: float) -> list[str]:
        """Returns the verdicts. The last may come after `deadline`."""
        verdicts = []
        for number in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count()):
            kernel = self.home / "candidate.py"
            kernel.write_text(self.task.read_text() + CANDIDATE.format(number=number))
            start = time.monotonic()
            verdict = self.hone("submit", "last", kernel, "-m", "Copy the result")["verdict"]
            print(f"{self.task.stem}: {verdict} in {time.monotonic() - start:.1f} s", flush=True)
            verdicts.append(verdict)
        return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="+", type=Path, help="KernelBench's problem files")
    parser.add_argument("--hone", default="hone")
    parser.add_argument("--seconds", type=float, default=60, help="for how long to submit")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as homes, ThreadPoolExecutor(len(options.tasks)) as pool:
        runs = [Run(options.hone, task, Path(homes, task.stem)) for task in options.tasks]
        for run in runs:
            run.home.mkdir()
        opened = max(pool.map(Run.open, runs))
        start = time.monotonic()
        each = pool.map(lambda run: run.submit_until(start + options.seconds), runs)
        verdicts = collections.Counter(itertools.chain.from_iterable(each))
        minutes = (time.monotonic() - start) / 60
    print(f"{len(runs)} runs opened in {opened:.0f} s")
    print(f"{verdicts.total() / minutes:.1f} verdicts a minute: {dict(verdicts)}")


if __name__ == "__main__":
    main()
